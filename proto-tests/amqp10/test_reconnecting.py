"""A client comes back with its client id, while the broker still has its old socket."""

import contextlib
import ctypes
import socket
import struct
import threading

import pytest
import websocket
from proton import symbol

from harness import DEADLINE, refused

from .raw import seen

SO_ATTACH_FILTER = 26
SOLE = {"desired_capabilities": symbol("sole-connection-for-container")}
DURABLE = {"durable": 2, "expiry_policy": "never"}


def drop_all_packets(sock):
    """The socket's kernel drops every packet from now on, as if the machine had lost power."""
    drop_all = ctypes.create_string_buffer(struct.pack("HBBI", 0x06, 0, 0, 0))
    sock.setsockopt(socket.SOL_SOCKET, SO_ATTACH_FILTER, struct.pack("HP", 1, ctypes.addressof(drop_all)))


def hang_up_on_next_byte(sock):
    """The socket hangs up at the next byte, as a machine that has restarted would."""

    def wait():
        with contextlib.suppress(OSError):
            sock.recv(1)
            sock.shutdown(socket.SHUT_RDWR)

    threading.Thread(target=wait, daemon=True).start()


@pytest.mark.parametrize("die", [drop_all_packets, hang_up_on_next_byte])
def test_a_dead_stomp_client_gives_way_with_what_it_held(broker, client, die):
    durable = {"activemq.subscriptionName": "s", "ack": "client"}
    old = broker.stomp({"client-id": "billing"})
    old.subscribe("/topic/t", durable)
    client.send("/topic/t", "unfinished")
    old.receive()
    die(old.socket)
    new = broker.stomp({"client-id": "billing"})
    new.subscribe("/topic/t", durable)
    assert new.receive().text == "unfinished"


def test_a_dead_websocket_gives_way(broker):
    url = f"ws://127.0.0.1:{broker.http_port}/ws"
    old = websocket.create_connection(url, DEADLINE, http_no_proxy=["127.0.0.1"])
    old.send("CONNECT\naccept-version:1.2\nclient-id:billing\n\n\0")
    assert old.recv().startswith("CONNECTED\n")
    drop_all_packets(old.sock)
    assert broker.stomp({"client-id": "billing"}).connected
    old.shutdown()


def test_a_live_connection_from_the_same_port_does_not_answer_for_a_dead_one(broker):
    """The kernel may give one source port to connections with different destinations."""
    with socket.socket() as dead, socket.socket() as live:
        for sock in (dead, live):
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            sock.settimeout(DEADLINE)
        dead.bind(("127.0.0.1", 0))
        live.bind(dead.getsockname())
        live.connect(("127.0.0.1", broker.amqp_port))
        dead.connect(("127.0.0.1", broker.stomp_port))
        dead.sendall(b"CONNECT\naccept-version:1.2\nclient-id:billing\n\n\0")
        assert dead.recv(1024).startswith(b"CONNECTED\n")
        drop_all_packets(dead)
        assert broker.stomp({"client-id": "billing"}).connected


@pytest.mark.parametrize("fields", [SOLE, {}], ids=["sole", "shared id"])
@pytest.mark.parametrize("die", [drop_all_packets, hang_up_on_next_byte])
def test_a_dead_amqp_1_0_client_gives_way_with_its_subscription(client, dial, die, fields):
    def subscribe(peer):
        assert "amqp:connection-establishment-failed" not in peer.open(container_id="billing", **fields).properties
        peer.begin()
        receiver = peer.receiver("topic://t", 0, DURABLE, name="s")
        assert receiver.reply.source
        return receiver

    old = dial()
    subscribe(old)
    client.send("/topic/t", "kept")
    die(old.socket)
    assert seen(subscribe(dial()).drain()) == [("kept", 0)]


@pytest.mark.parametrize("backlog", [0, 200], ids=["idle", "too busy to read"])
def test_a_live_client_keeps_its_client_id(broker, client, backlog):
    holder = broker.stomp({"client-id": "billing"})
    holder.subscribe("/queue/a")
    for _ in range(backlog):
        client.send("/queue/a", b"x" * 100_000, persistent=False)
    with refused("already connected"):
        broker.stomp({"client-id": "billing"})
    assert len(holder.drain("/queue/a")) == backlog
