"""STOMP over WebSocket: the handshake, framing and allowed origins."""

import contextlib

import pytest
import websocket

from harness import DEADLINE

CONNECT = "CONNECT\naccept-version:1.2\nhost:localhost\n\n\0"


@pytest.fixture
def open_websocket():
    with contextlib.ExitStack() as cleanup:

        def connect(broker, **options):
            options = {"subprotocols": ["v12.stomp"], "http_no_proxy": ["127.0.0.1"], **options}
            socket = websocket.create_connection(f"ws://127.0.0.1:{broker.http_port}/ws", DEADLINE, **options)
            cleanup.callback(socket.shutdown)
            socket.send(CONNECT)
            assert socket.recv().startswith("CONNECTED\n")
            return socket

        yield connect


@pytest.mark.parametrize(
    ("offer", "chosen"),
    [(["v12.stomp", "v11.stomp", "v10.stomp"], "v12.stomp"), (["v10.stomp"], "v10.stomp"), (None, None)],
)
def test_the_subprotocol_is_negotiated(broker, open_websocket, offer, chosen):
    assert open_websocket(broker, subprotocols=offer).subprotocol == chosen


def test_frames_need_not_line_up_with_websocket_messages(broker, client, open_websocket):
    client.subscribe("/queue/a")
    socket = open_websocket(broker)
    socket.send("SEND\ndestination:/queue/a\n\none\0SEND\ndestin")
    socket.send_binary(b"ation:/queue/a\ncontent-length:2\n\n\xff\0\0")
    assert [message.body for message in client.take(2)] == [b"one", b"\xff\0"]


def test_text_comes_as_text_and_other_bodies_as_binary(broker, client, open_websocket):
    socket = open_websocket(broker)
    socket.send("SUBSCRIBE\nid:1\ndestination:/queue/a\n\n\0")
    client.send("/queue/a", "größe")
    assert socket.recv().rstrip("\n").endswith("\n\ngröße\0")
    client.send("/queue/a", b"\xff\xfe")
    assert socket.recv().rstrip(b"\n").endswith(b"\n\n\xff\xfe\0")


def test_a_lost_websocket_returns_its_messages(broker, client, open_websocket):
    client.send("/queue/a", "x")
    socket = open_websocket(broker)
    socket.send("SUBSCRIBE\nid:1\ndestination:/queue/a\nack:client\n\n\0")
    assert socket.recv().startswith("MESSAGE\n")
    socket.shutdown()
    assert broker.consumer("/queue/a").receive().redelivered


@pytest.mark.parametrize(
    "options", [{}, {"suppress_origin": True}, {"origin": "https://app.example"}], ids=["own", "none", "listed"]
)
def test_an_allowed_origin_may_connect(start_broker, open_websocket, options):
    assert open_websocket(start_broker('[http]\nallowed_origins = ["https://app.example"]'), **options).connected


@pytest.mark.parametrize(
    "origin", ["https://other.example", "http://app.example", "https://app.example.other.example", "null"]
)
def test_any_other_origin_is_refused(start_broker, open_websocket, origin):
    with pytest.raises(websocket.WebSocketBadStatusException) as refusal:
        open_websocket(start_broker('[http]\nallowed_origins = ["https://app.example"]'), origin=origin)
    assert refusal.value.status_code == 403
