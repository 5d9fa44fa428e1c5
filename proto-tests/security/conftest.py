import contextlib

import pika
import pytest

pytest.register_assert_rewrite("amqp091.client", "amqp091.raw", "amqp10.raw")

from proton.utils import BlockingConnection  # noqa: E402

from amqp091.client import Connection  # noqa: E402
from harness import DEADLINE, login, password  # noqa: E402


@pytest.fixture
def cleanup():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def stomp(broker):
    return lambda name, **headers: broker.stomp(login(name) | {key.replace("_", "-"): headers[key] for key in headers})


@pytest.fixture
def amqp091(broker, cleanup):
    """A pika channel in confirm mode."""

    def connect(name="guest", secret=None, port=None, **parameters):
        credentials = pika.PlainCredentials(name, secret or password(name))
        connection = Connection(port or broker.amqp_port, credentials=credentials, **parameters)
        cleanup.callback(connection.discard)
        return connection.channel()

    return connect


@pytest.fixture
def amqp10(broker, cleanup):
    """A Proton connection."""

    def connect(name=None, secret=None, url=None, **options):
        if name:
            options |= {"user": name, "password": secret or password(name), "allowed_mechs": "PLAIN"}
        url = url or f"amqp://127.0.0.1:{broker.amqp_port}"
        connection = BlockingConnection(url, timeout=DEADLINE, allow_insecure_mechs=True, **options)
        cleanup.callback(connection.close)
        return connection

    return connect
