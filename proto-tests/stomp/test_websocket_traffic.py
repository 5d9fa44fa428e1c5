"""WebSocket connections that carry heavy traffic, send heart-beats, or end."""

import random

import pytest
import websocket

from harness import DEADLINE


@pytest.fixture
def connect():
    sockets = []

    def connect(broker, headers=""):
        url = f"ws://127.0.0.1:{broker.http_port}/ws"
        sockets.append(socket := websocket.create_connection(url, DEADLINE, http_no_proxy=["127.0.0.1"]))
        socket.send(f"CONNECT\naccept-version:1.2\n{headers}\n\0")
        assert socket.recv().startswith("CONNECTED\n")
        return socket

    yield connect
    for socket in sockets:
        socket.shutdown()


def test_each_frame_is_one_message_however_far_behind_the_reader_is(broker, client, connect):
    rng = random.Random(1)
    bodies = [b"\xff" + rng.randbytes(size) for size in [10, 3_000_000, 10, 20_000] * 4]
    socket = connect(broker)
    socket.send("SUBSCRIBE\nid:1\ndestination:/queue/a\n\n\0")
    client.send_many("/queue/a", bodies)
    for body in bodies:
        assert socket.recv().split(b"\n\n", 1)[1] == body + b"\0\n"


def test_too_long_a_message_gets_an_error(start_broker, connect):
    socket = connect(start_broker('[limits]\nmax_message_size = "1KiB"\nmax_header_size = "1KiB"'))
    socket.send(f"SEND\ndestination:/queue/a\n\n{'x' * 5000}\0")
    error = socket.recv()
    assert error.startswith("ERROR\n") and "too long" in error


def test_heart_beats_are_messages_of_their_own(broker, connect):
    socket = connect(broker, "heart-beat:0,100\n")
    assert [socket.recv(), socket.recv()] == ["\n", "\n"]


def test_disconnect_is_answered_before_the_close(broker, connect):
    socket = connect(broker)
    socket.send("DISCONNECT\nreceipt:bye\n\n\0")
    assert socket.recv().startswith("RECEIPT\nreceipt-id:bye\n")
    assert socket.recv_frame().opcode == websocket.ABNF.OPCODE_CLOSE


def test_a_close_is_answered(broker, connect):
    socket = connect(broker)
    socket.send_close()
    assert socket.recv_frame().opcode == websocket.ABNF.OPCODE_CLOSE
