import os

import pytest

from .program import Program


@pytest.fixture
def belfry(broker):
    return Program(broker.http_port)


@pytest.fixture
def closed_pipe():
    """As after `head` has had enough."""
    reader, writer = os.pipe()
    os.close(reader)
    yield writer
    os.close(writer)
