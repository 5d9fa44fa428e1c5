import pytest

from amqp091.client import Connection


@pytest.fixture
def channel(broker):
    """An AMQP 0-9-1 channel to `broker`, in confirm mode."""
    connection = Connection(broker.amqp_port)
    yield connection.channel()
    connection.discard()
