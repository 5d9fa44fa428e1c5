import contextlib

import pytest

pytest.register_assert_rewrite("connectors.http_server")

from .http_server import HttpServer  # noqa: E402


@pytest.fixture
def http_server():
    with contextlib.closing(HttpServer()) as server:
        yield server
