"""Cases that use `port` state RabbitMQ's behaviour, and share one broker under names of their own.

With PROTO_TESTS_RABBITMQ_PORT they run against the RabbitMQ on that loopback port instead, and the
cases that start a Belfry of their own are skipped.
"""

import contextlib
import os
import uuid

import pytest

from harness import Broker, discard_data

pytest.register_assert_rewrite("amqp091.client", "amqp091.raw")

from .client import Connection  # noqa: E402
from .raw import Raw  # noqa: E402

RABBITMQ_PORT = int(os.environ.get("PROTO_TESTS_RABBITMQ_PORT", "0"))


def pytest_runtest_setup(item):
    if RABBITMQ_PORT and ("start_broker" in item.fixturenames or "belfry" in item.fixturenames):
        pytest.skip("Belfry's own behaviour")


@pytest.fixture(scope="session")
def belfry(tmp_path_factory):
    """The shared broker, for cases that RabbitMQ would not pass."""
    broker = Broker(tmp_path_factory.mktemp("amqp091"))
    try:
        yield broker.start()
    finally:
        broker.close()
        discard_data(broker)


@pytest.fixture(scope="session")
def port(request):
    return RABBITMQ_PORT or request.getfixturevalue("belfry").amqp_port


@pytest.fixture
def name():
    """A name that no other case uses."""
    return f"n{uuid.uuid4().hex[:12]}"


@pytest.fixture
def connect_to():
    """Opens a pika connection to a broker, or to a port."""
    with contextlib.ExitStack() as cleanup:

        def connect(target, **parameters):
            connection = Connection(getattr(target, "amqp_port", target), **parameters)
            cleanup.callback(connection.discard)
            return connection

        yield connect


@pytest.fixture
def connect(connect_to, port):
    return lambda **parameters: connect_to(port, **parameters)


@pytest.fixture
def connection(connect):
    return connect()


@pytest.fixture
def channel(connection):
    """A channel in confirm mode."""
    return connection.channel()


@pytest.fixture
def queue(channel):
    return channel.queue()


@pytest.fixture
def socket_to():
    """Opens a bare socket to a broker, or to a port."""
    with contextlib.ExitStack() as cleanup:
        yield lambda target: cleanup.enter_context(contextlib.closing(Raw(getattr(target, "amqp_port", target))))


@pytest.fixture
def raw(socket_to, port):
    """A connection on a bare socket, with channel 1 open."""
    return socket_to(port).open()
