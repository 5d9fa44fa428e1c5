import pytest

from .client import Api


@pytest.fixture
def api(broker):
    return Api(broker)
