import re
from contextlib import closing

import pika
import pytest
from proton.utils import BlockingConnection, ConnectionClosed

from amqp091.client import Connection
from harness import DEADLINE, policy, refused, texts, wait_until

from .client import at


def names(api, **query):
    return [queue["name"] for queue in api.items("/queues", **query)]


def reject_into_errors(api, broker):
    """`errors` is a queue like any other, until a dead-letter exchange routes to it."""
    with closing(Connection(broker.amqp_port)) as connection:
        channel = connection.channel()
        channel.queue("q", dead_letter_exchange="", dead_letter_routing_key="errors")
        channel.publish("q", "dead", delivery_mode=2)
        channel.basic_reject(channel.basic_get("q")[0].delivery_tag, requeue=False)
    wait_until(lambda: names(api, attention="true") == ["errors"], "the dead letter")


def test_a_queue_is_created_paused_purged_and_deleted(api, broker):
    name = "a/b <c>?#%é"
    queue = at(name)
    assert api.expect(201, "PUT", queue).json["name"] == name
    api.expect(200, "PUT", queue)
    api.do("POST", f"{queue}/pause")
    api.send(name, "purged")
    broker.restart(kill=True)
    consumer = broker.consumer(f"/queue/{name}")
    assert (api.get(queue)["paused"], api.get(queue)["why_stalled"]) == (True, "paused by an operator")
    assert api.expect(200, "POST", f"{queue}/purge").json == {"removed": 1}
    api.send(name, "kept")
    api.do("POST", f"{queue}/resume")
    assert texts(consumer.drain(f"/queue/{name}")) == ["kept"]
    consumer.disconnect()
    api.send(name, "deleted")
    assert api.expect(200, "DELETE", queue).json == {"removed": 1}
    broker.restart(kill=True)
    assert name in api.error(404, "GET", queue)


def test_why_nothing_moves(api, broker):
    assert api.expect(201, "PUT", "/queues/q").json["why_stalled"] is None
    api.send("q")
    api.send("q")
    assert api.get("/queues/q")["why_stalled"] == "no consumer"
    broker.consumer("/queue/q", ack="client-individual", prefetch=1).receive()
    assert "prefetch" in api.get("/queues/q")["why_stalled"]


@pytest.mark.parametrize("config", [policy(max_delivery_attempts=3) + policy("orders.*", message_log="7d")])
def test_each_setting_says_where_it_came_from(api):
    settings = {setting["key"]: setting for setting in api.expect(201, "PUT", "/queues/orders.eu").json["settings"]}
    assert settings["max_delivery_attempts"]["value"] == "3"
    sources = [settings[key]["source"] for key in ["max_delivery_attempts", "message_log", "ack_timeout"]]
    assert sources == ['policy ">"', 'policy "orders.*"', "default"]


def test_queues_are_filtered_sorted_paged_and_summed(api):
    for name, depth in [("b.Orders", 3), ("c", 1), ("a.orders", 2)]:
        sent = [api.send(name) for _ in range(depth)]
    api.do("POST", f"{at('a.orders', sent[0])}/hold")
    assert names(api, limit=2) == ["a.orders", "b.Orders", "c"]
    assert names(api, sort="total", descending="true") == ["b.Orders", "a.orders", "c"]
    assert names(api, search="ORDERS", descending="true") == ["b.Orders", "a.orders"]
    assert names(api, attention="true") == ["a.orders"]
    assert api.get("/queues", search="orders", limit=1)["total"] == 2
    overview = api.get("/overview")
    assert (overview["queues"], overview["queues_needing_attention"], overview["counters"]["enqueued"]) == (3, 1, 6)
    assert (overview["messages"]["ready"], overview["messages"]["held"]) == (5, 1)


def test_a_dead_letter_behind_a_backlog_needs_attention_after_a_restart(api, broker, client):
    client.send_many("/queue/errors", ["more than a page of ordinary messages"] * 1100)
    reject_into_errors(api, broker)
    broker.restart(kill=True)
    assert names(api, attention="true") == ["errors"]


@pytest.mark.parametrize("emptied_by", ["purge", "delete"])
def test_a_queue_that_is_rid_of_its_dead_letters_is_ordinary_again(api, broker, emptied_by):
    api.expect(201, "PUT", "/queues/errors")
    reject_into_errors(api, broker)
    if emptied_by == "purge":
        api.expect(200, "POST", "/queues/errors/purge")
    else:
        api.do("DELETE", at("errors", api.only("errors")))
    api.send("errors")
    assert (names(api, attention="true"), api.get("/queues/errors")["kind"]) == ([], "queue")
    broker.restart(kill=True)
    assert (names(api, attention="true"), api.get("/queues/errors")["kind"]) == ([], "queue")


@pytest.mark.parametrize("config", ['virtual_hosts = ["staging"]'])
def test_virtual_hosts_are_apart(api, broker):
    assert [host["name"] for host in api.items("/vhosts")] == ["/", "staging"]
    api.send("q", "x", vhost="staging")
    assert (names(api), api.messages("q", vhost="staging")[0]["properties"]) == ([], {})
    assert "nowhere" in api.error(404, "GET", "/queues", vhost="nowhere")
    assert broker.stomp({"host": "staging"}).send("/queue/q", "y").command == "RECEIPT"
    assert [len(api.items("/connections", vhost=name)) for name in ["/", "staging"]] == [0, 1]


def test_subscriptions_exchanges_and_bindings(api, broker):
    client = broker.stomp({"client-id": "c"})
    client.subscribe("/topic/t.>", {"activemq.subscriptionName": "s"}, selector="n > 1")
    client.disconnect()
    api.expect(201, "POST", "/topics/t.a/messages", "x", n=2)
    [found] = api.items("/subscriptions")
    assert (found["client_id"], found["name"], found["durable"], found["messages"]) == ("c", "s", True, 1)
    assert (found["sources"], found["selector"], api.previews(found["queue"])) == (["/topic/t.>"], "n > 1", ["x"])
    with closing(pika.BlockingConnection(pika.ConnectionParameters("127.0.0.1", broker.amqp_port))) as connection:
        channel = connection.channel()
        channel.exchange_declare("billing", "headers", durable=True)
        channel.queue_declare("q", durable=True)
        channel.queue_bind("q", "billing", "", {"kind": "invoice"})
    [exchange], [binding] = api.items("/exchanges", search="bill"), api.items("/bindings", search="bill")
    assert (exchange["kind"], binding["target"], binding["arguments"]) == ("headers", "q", {"kind": "invoice"})


def test_a_closed_connection_is_told_why_and_gives_back_its_messages(api, broker):
    stuck, other = broker.stomp({"client-id": "stuck"}), broker.stomp()
    stuck.subscribe("/queue/q", ack="client-individual")
    api.send("q", "x")
    stuck.receive()
    [found] = api.items("/connections", search="stuck")
    assert (found["protocol"], found["peer"]) == ("stomp", f"127.0.0.1:{stuck.socket.getsockname()[1]}")
    api.do("DELETE", f"/connections/{found['id']}", reason="it hangs")
    with refused("operator.*it hangs"):
        stuck.receive()
    broker.wait_for_log(f"connection closed.*{found['peer']}.*it hangs")
    other.subscribe("/queue/q")
    assert other.receive().redelivered
    api.error(404, "DELETE", f"/connections/{found['id']}")


def test_amqp_clients_are_told_why_too(api, broker):
    old = pika.BlockingConnection(pika.ConnectionParameters("127.0.0.1", broker.amqp_port))
    with closing(BlockingConnection(f"127.0.0.1:{broker.amqp_port}", timeout=DEADLINE)) as new:
        connections = api.items("/connections")
        assert [found["protocol"] for found in connections] == ["amqp091", "amqp10"]
        for found in connections:
            api.do("DELETE", f"/connections/{found['id']}", reason="moving")
        with pytest.raises(pika.exceptions.ConnectionClosedByBroker, match=r"320.*moving"):
            old.sleep(DEADLINE)
        with pytest.raises(ConnectionClosed, match="forced"):
            new.wait(lambda: False)


def test_a_closed_consumer_gives_back_its_messages(api, broker):
    api.send("q", "x")
    broker.consumer("/queue/q", ack="client-individual", prefetch=5).receive()
    [found] = api.items("/consumers")
    assert (found["queue"], found["in_flight"], found["prefetch"]) == ("q", 1, 5)
    api.do("DELETE", f"/consumers/{found['id']}")
    assert api.only("q", state="ready")["preview"] == "x"
    wait_until(lambda: not api.items("/consumers"), "the consumer to go")
    api.error(404, "DELETE", f"/consumers/{found['id']}")


@pytest.mark.parametrize("kind", ["connections", "consumers"])
def test_an_id_from_before_a_restart_closes_nobody(api, broker, kind):
    api.expect(201, "PUT", "/queues/q")
    ids = []
    for _ in range(2):
        broker.restart(kill=True)
        consumer = broker.consumer("/queue/q")
        ids += [found["id"] for found in api.items(f"/{kind}")]
    api.error(404, "DELETE", f"/{kind}/{ids[0]}")
    api.send("q", "x")
    assert consumer.receive().text == "x"


def test_every_change_is_logged_with_who_made_it(api, broker):
    first, second = (at("q", api.send("q")) for _ in range(2))
    api.send("other")
    api.do("POST", f"{first}/hold")
    api.do("PUT", f"{first}/body", "secret")
    api.do("PUT", f"{first}/properties", {})
    api.do("DELETE", first)
    api.do("POST", f"{second}/move", {"to": "other"})
    api.bulk("other", "delete", selector="a = '\nforged line'")
    api.do("DELETE", f"/jobs/{api.send('q', AMQ_SCHEDULED_DELAY=3_600_000)['job_id']}")
    api.expect(200, "POST", "/queues/q/purge")
    api.expect(200, "DELETE", "/queues/q")
    api.error(404, "POST", "/queues/q/purge")
    assert re.findall(r'INFO (?:\S+: )?(.*) who="http 127.0.0.1:\d+" vhost="/"', broker.log) == [
        "message held",
        "message body edited",
        "message properties edited",
        "message deleted",
        "message moved",
        "bulk delete finished after 0 messages",
        "job cancelled",
        "queue purged",
        "queue deleted",
    ]
    assert "secret" not in broker.log
    assert "\nforged" not in broker.log
