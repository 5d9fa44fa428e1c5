import contextlib

import pytest

pytest.register_assert_rewrite("amqp10.raw")

from proton.utils import BlockingConnection  # noqa: E402

from amqp10.raw import Peer  # noqa: E402
from harness import DEADLINE  # noqa: E402


@pytest.fixture
def dial(broker):
    """Makes raw peers that have sent nothing yet."""
    with contextlib.ExitStack() as cleanup:

        def dial():
            peer = Peer(broker.amqp_port)
            cleanup.callback(peer.drop)
            return peer

        yield dial


@pytest.fixture
def join(dial):
    """Makes raw peers with a connection and a session."""

    def join(**open_fields):
        peer = dial()
        peer.open(**open_fields)
        peer.begin()
        return peer

    return join


@pytest.fixture
def peer(join):
    return join()


@pytest.fixture
def connect(broker):
    """Makes Proton connections."""
    with contextlib.ExitStack() as cleanup:

        def connect(**options):
            connection = BlockingConnection(f"amqp://127.0.0.1:{broker.amqp_port}", timeout=DEADLINE, **options)
            cleanup.callback(connection.close)
            return connection

        yield connect


@pytest.fixture
def proton(connect):
    return connect()
