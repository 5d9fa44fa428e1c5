"""The name that a STOMP, WebSocket or AMQP 1.0 client gives for its host."""

import pytest
import websocket

from amqp10.raw import Peer
from harness import DEADLINE, Refused, login, refused, user

STAGING = 'virtual_hosts = ["staging"]\n'


def over_stomp(broker, name):
    try:
        broker.stomp({"host": name})
    except Refused as refusal:
        return str(refusal)
    return None


def over_websocket(broker, name):
    socket = websocket.create_connection(f"ws://127.0.0.1:{broker.http_port}/ws", DEADLINE, http_no_proxy=["127.0.0.1"])
    socket.send(f"CONNECT\naccept-version:1.2\nhost:{name}\n\n\0")
    answer = socket.recv()
    socket.shutdown()
    return None if answer.startswith("CONNECTED\n") else answer


def over_amqp(broker, name):
    peer = Peer(broker.amqp_port)
    has_failed = "amqp:connection-establishment-failed" in peer.open(hostname=name).properties
    refusal = peer.expect("close").error.description if has_failed else None
    peer.drop()
    return refusal


@pytest.fixture(params=[over_stomp, over_websocket, over_amqp])
def refusal_of(request):
    return request.param


def test_a_mistyped_virtual_host_is_refused_with_the_remedy(start_broker, refusal_of):
    broker = start_broker(STAGING)
    for name in ("stagin", "/staging", "Staging", "/staging.eu", "mq"):
        refusal = refusal_of(broker, name) or "it was let in"
        assert f"no virtual host '{name}'" in refusal
        assert "'staging'" in refusal
        assert "broker_names" in refusal


def test_a_name_of_the_broker_is_let_in(start_broker, refusal_of):
    broker = start_broker(STAGING + 'broker_names = ["mq"]')
    names = ["/", "staging", "", "localhost", "localhost:61613", "10.0.0.1", "::1", "[::1]:5672", "mq.example", "MQ"]
    assert [refusal_of(broker, name) for name in names] == [None] * len(names)


def test_with_one_virtual_host_any_name_is_let_in(broker, refusal_of):
    assert refusal_of(broker, "stagin") is None


def test_a_refusal_names_only_the_users_own_virtual_hosts(start_broker):
    broker = start_broker(STAGING + user("ann"))
    with refused("name one of '/', or"):
        broker.stomp(login("ann") | {"host": "stagin"})
