import pytest

pytest.register_assert_rewrite("amqp091.client")

from amqp091.client import Connection  # noqa: E402


@pytest.fixture
def channel(broker):
    """An AMQP 0-9-1 channel to `broker`, in confirm mode."""
    connection = Connection(broker.amqp_port)
    yield connection.channel()
    connection.discard()
