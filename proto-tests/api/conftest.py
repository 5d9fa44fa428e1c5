import pytest

pytest.register_assert_rewrite("api.client")

from .client import Api  # noqa: E402


@pytest.fixture
def api(broker):
    return Api(broker)
