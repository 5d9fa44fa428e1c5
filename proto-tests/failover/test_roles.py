"""Which node serves, and what the others do."""

import contextlib
import socket
import threading
from collections import Counter

import pytest

from api.client import Api
from connectors.forwarding import forwarder
from connectors.http_server import HttpServer, hang
from harness import DEADLINE, Clock, texts, wait_until
from harness.psql import end_lease
from reliability import format_1

from .cluster import SHORT_LEASE

pytestmark = pytest.mark.interop


def roles(node):
    return {sample.labels["role"] for sample in node.samples("belfry_role") if sample.value}


def answers(client):
    """The receipts and messages that come before its connection ends."""
    return [frame for frame in client.read_until_closed() if frame.command != "ERROR"]


def test_a_standby_refuses_clients_and_says_who_serves(node, postgres):
    active, standby = node("a", postgres.url).start(), node("b", postgres.url).join()
    assert [standby.http(path)[0] for path in ("/healthz", "/readyz", "/api/queues")] == [200, 503, 503]
    assert "standby" in standby.http("/readyz")[1]
    Api(standby).error(503, "POST", "/queues/q/messages", "refused")
    for port in (standby.stomp_port, standby.amqp_port):
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.1", port))
    expected = {"node": "b", "role": "standby", "active_node": "a", "store": "postgres", "store_name": "default"}
    assert Api(standby).get("/node") == expected
    assert (roles(active), roles(standby)) == ({"active"}, {"standby"})
    assert not active.data_dir.exists()
    standby.stop()
    active.stomp().send("/queue/q")


def test_sigterm_hands_over_without_waiting_for_the_lease(node, postgres):
    old, new = node("a", postgres.url).start(), node("b", postgres.url).join()
    for n in range(3):
        old.stomp().send("/queue/q", str(n))
        old.stop()
        new.wait_for_role("active")
        old, new = new, old.join()
    copies = old.consumer("/queue/q").drain("/queue/q")
    assert [(copy.text, copy.redelivered) for copy in copies] == [("0", False), ("1", False), ("2", False)]


def test_sigterm_hands_over_though_a_consumer_and_an_endpoint_are_stuck(node, postgres, cleanup):
    endpoint = cleanup.enter_context(contextlib.closing(HttpServer()))
    endpoint.script.append(hang)
    old = node("a", postgres.url, forwarder(queue="out", url=endpoint.url, timeout="10m")).start()
    new = node("b", postgres.url).join()
    old.consumer("/queue/unread", ack="client")
    old.stomp().send_many("/queue/unread", [bytes(1_000_000)] * 20)
    old.stomp().send("/queue/out")
    endpoint.wait_for(1)
    old.stop()
    api = Api(new.wait_for_role("active"))
    assert [api.get(f"/queues/{queue}")["messages"]["total"] for queue in ("unread", "out")] == [20, 1]


def test_of_nodes_that_start_together_on_an_empty_database_one_serves(node, postgres):
    nodes = [node(name, postgres.url) for name in "abcd"]
    for each in nodes:
        each.launch()
    wait_until(lambda: Counter(each.role for each in nodes) == {"active": 1, "standby": 3}, "the roles to settle")
    assert sum(each.metric("belfry_lease_takeovers_total") for each in nodes) == 1


def test_a_node_that_wakes_after_its_lease_confirms_and_delivers_nothing(node, postgres, cleanup):
    endpoint, frozen = cleanup.enter_context(contextlib.closing(HttpServer())), threading.Event()
    endpoint.usual = lambda _: frozen.wait(DEADLINE) and 200
    old = node("a", postgres.url, forwarder(queue="out", url=endpoint.url, interval="0s"), lease=SHORT_LEASE).start()
    new = node("b", postgres.url).join()
    publishers, listener = [old.stomp(), old.stomp()], old.consumer("/queue/late")
    for queue in ("/queue/q", "/queue/out"):
        publishers[0].send_many(queue, ["first", "second"])
    consumer = old.consumer("/queue/q", ack="client-individual", prefetch=1)
    first = consumer.receive()
    endpoint.wait_for(1)
    publishers[0].send("/queue/fired", "job", AMQ_SCHEDULED_DELAY=1000)

    old.freeze()
    frozen.set()
    consumer.post("ACK", consumer.naming(first))
    for publisher, persistent in zip(publishers, (True, False), strict=True):
        publisher.post("SEND", {"destination": "/queue/late", "receipt": "late", "persistent": persistent})
    Api(new.wait_for_role("active")).only("fired", state="ready")
    old.thaw()

    assert [answers(client) for client in (*publishers, listener, consumer)] == [[]] * 4
    old.wait_for_role("standby")
    assert endpoint.texts == ["first"]
    assert old.metric("belfry_lease_losses_total") == 1
    new.stop()
    client = old.wait_for_role("active").stomp()
    stored = [texts(client.browse(f"/queue/{queue}")) for queue in ("q", "late", "fired")]
    assert stored == [["first", "second"], [], ["job"]]


@pytest.mark.parametrize("cut", ["silence", "reset"])
def test_a_node_that_is_cut_off_stands_down_before_another_serves(node, postgres, relay, cut):
    old, new = node("a", relay.url, lease=SHORT_LEASE).start(), node("b", postgres.url).join()
    client = old.stomp()
    client.send("/queue/q", "before")
    getattr(relay, cut)()
    client.post("SEND", {"destination": "/queue/q", "receipt": "cut off"}, "cut off")
    new.wait_for_role("active")
    assert old.http("/readyz")[0] == 503
    assert answers(client) == []
    new.stomp().send("/queue/q", "after")
    # After a silence, its write reaches the database only now.
    relay.mend()
    old.wait_for_role("standby")
    new.stop()
    assert texts(old.wait_for_role("active").stomp().browse("/queue/q")) == ["before", "after"]


def test_a_node_that_still_believes_in_its_lease_is_fenced_off(node, postgres):
    old, new = node("a", postgres.url).start(), node("b", postgres.url).join()
    client = old.stomp()
    client.send("/queue/q", "before")
    # As if the database's clock had jumped ahead.
    end_lease(postgres.url)
    new.wait_for_role("active")
    client.post("SEND", {"destination": "/queue/q", "receipt": "fenced"}, "fenced")
    assert answers(client) == []
    old.wait_for_role("standby")
    new.stop()
    assert texts(old.wait_for_role("active").stomp().browse("/queue/q")) == ["before"]


def test_the_lease_goes_by_the_databases_clock(node, postgres, tmp_path):
    behind = Clock(tmp_path / "behind", "2001-01-01T00:00:00Z")
    ahead = Clock(tmp_path / "ahead", "2099-01-01T00:00:00Z")
    active = node("a", postgres.url, clock=behind).start()
    standby = node("b", postgres.url, clock=ahead).join()
    behind.advance(days=1)
    active.stomp().send("/queue/q")
    assert (active.role, standby.metric("belfry_lease_takeovers_total")) == ("active", 0)


def test_every_kind_of_record_is_there_after_a_failover(node, postgres, tmp_path):
    clock, config = Clock(tmp_path / "clock", format_1.WRITTEN_AT), format_1.config(tmp_path / "inbox")
    format_1.fill(node("a", postgres.url, config, clock).start(), clock)
    end_lease(postgres.url)
    format_1.assert_all_is_there(node("b", postgres.url, config, clock).start(), clock)


def test_brokers_of_different_names_share_a_database_and_nothing_else(node, postgres):
    names = ["orders", "Orders", "o'rders\"; DROP SCHEMA public; --", "é" * 28]
    brokers = [node(f"n{n}", postgres.url, name=name).start() for n, name in enumerate(names)]
    for broker, name in zip(brokers, names, strict=True):
        broker.stomp().send("/queue/q", name)
    heir = node("heir", postgres.url, name=names[0]).join()
    brokers[0].stop()
    brokers[0] = heir.wait_for_role("active")
    for broker, name in zip(brokers, names, strict=True):
        broker.restart()
        assert texts(broker.stomp().browse("/queue/q")) == [name]
