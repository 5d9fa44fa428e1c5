import pytest

pytest.register_assert_rewrite("api.client")

from .client import Api  # noqa: E402


@pytest.fixture
def config():
    """A test or a module overrides this, or parametrizes it."""
    return ""


@pytest.fixture
def broker(start_broker, config):
    return start_broker(config)


@pytest.fixture
def api(broker):
    return Api(broker)
