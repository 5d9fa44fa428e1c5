"""RabbitMQ's headers on SUBSCRIBE and SEND make the queue that an AMQP 0-9-1 declare would."""

import pytest

from amqp091.client import arguments, closes_channel
from harness import login, refused, texts, user, wait_until

ARGUMENTS = {
    "message_ttl": 600_000,
    "expires": 700_000,
    "max_length": 10,
    "max_length_bytes": 2000,
    "dead_letter_exchange": "amq.direct",
    "dead_letter_routing_key": "dead",
    "max_priority": 6,
}
DURABLE = {"id": "d", "durable": True, "auto-delete": False}
KEEP_ONE = {"x-max-length": 1}


def queues(broker):
    return {sample.labels["queue"] for sample in broker.samples("belfry_queue_consumers")}


@pytest.mark.parametrize("verb", ["subscribe", "send"])
def test_a_declare_agrees_with_the_headers(client, channel, verb):
    getattr(client, verb)("/queue/a", headers=arguments(ARGUMENTS))
    channel.queue("a", **ARGUMENTS)
    with closes_channel(406):
        channel.queue("a")


@pytest.mark.parametrize("headers", [{"auto-delete": True}, {"exclusive": True}, {"durable": False}], ids=str)
def test_a_browser_tabs_queue_goes_with_its_connection(broker, headers):
    tab = broker.consumer("/queue/replies-user1", headers)
    broker.stomp().send("/queue/replies-user1", "x")
    assert tab.receive().text == "x"
    tab.close()
    wait_until(lambda: broker.http("/api/queues/replies-user1")[0] == 404, "the queue to go")


def test_an_exclusive_queue_keeps_other_consumers_out(broker, client):
    broker.consumer("/queue/a", exclusive=True)
    with refused("exclusive"):
        client.subscribe("/queue/a")


def test_a_send_obeys_the_limits_and_does_not_pass_them_on(client):
    client.subscribe("/queue/dead")
    headers = {**KEEP_ONE, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead", "own": "kept"}
    client.send_many("/queue/a", [(body, headers) for body in ("old", "new")])
    assert client.receive().text == "old"
    [message] = client.browse("/queue/a")
    assert (message.text, headers.keys() & message.headers.keys()) == ("new", {"own"})


def test_a_send_declares_again_after_the_queue_was_deleted(client, channel):
    client.send("/queue/a", "x", KEEP_ONE)
    channel.queue_delete("a")
    client.send_many("/queue/a", [(body, KEEP_ONE) for body in ("old", "new")])
    assert texts(client.browse("/queue/a")) == ["new"]


def test_queue_headers_sent_to_a_topic_are_ordinary_headers(client):
    client.subscribe("/topic/a")
    client.send("/topic/a", "x", exclusive="to members")
    assert client.receive()["exclusive"] == "to members"


def test_amq_queue_takes_a_queue_as_it_was_declared(client, channel):
    channel.queue("a", max_priority=5, max_length=10)
    client.subscribe("/amq/queue/a", {"x-max-priority": 5})
    client.send("/amq/queue/a", "x", {"x-max-priority": 5})
    assert client.receive().text == "x"


def test_priorities_above_9_count_where_the_queue_has_them(client):
    client.send_many("/queue/a", [(str(n), {"priority": n, "x-max-priority": 30}) for n in (9, 10, 20)])
    assert [(m.text, m["priority"]) for m in client.browse("/queue/a")] == [(n, n) for n in ("20", "10", "9")]


def test_headers_that_contradict_the_queue_are_refused(client):
    client.send("/queue/a", "x", durable=True, **{"auto-delete": False})
    with refused("inequivalent arg 'x-max-length'"):
        client.send("/queue/a", "refused", KEEP_ONE)
    with refused("inequivalent arg 'auto_delete'"):
        client.subscribe("/queue/a", {"auto-delete": True})
    assert texts(client.browse("/queue/a")) == ["x"]


@pytest.mark.parametrize(
    ("destination", "headers", "cause"),
    [
        ("/queue/a", {"x-expires": "soon"}, "x-expires"),
        ("/queue/a", {"x-queue-type": "stream"}, "x-queue-type"),
        ("/queue/a", {"auto-delete": True, "selector": "n ="}, "selector"),
        ("/queue/a.*", KEEP_ONE, "wildcard"),
        ("/temp-queue/a", KEEP_ONE, "temporary"),
        ("/topic/a", {**KEEP_ONE, "selector": "n = 1"}, "selector"),
        ("/topic/a", {**KEEP_ONE, "durable-subscription-name": "d", "shared": True}, "subscription's name"),
        ("/exchange/ghost/k", {**KEEP_ONE, "x-queue-name": "a"}, "no exchange"),
    ],
)
def test_a_refused_subscription_leaves_no_queue(broker, client, destination, headers, cause):
    with refused(cause):
        client.subscribe(destination, headers)
    assert queues(broker) == set()


def test_a_topic_subscriber_can_limit_its_backlog(client):
    client.subscribe("/topic/a", KEEP_ONE, ack="client", prefetch=1)
    client.send("/topic/a", "out")
    out = client.receive()
    client.send_many("/topic/a", ["dropped", "kept"])
    client.ack(out)
    assert client.receive().text == "kept"


def test_a_named_queue_behind_a_topic_can_go_with_its_consumer(broker, client):
    subscription = client.subscribe("/topic/a", {"x-queue-name": "q", "auto-delete": True})
    assert queues(broker) == {"q"}
    client.unsubscribe(subscription)
    wait_until(lambda: not queues(broker), "the queue to go")


def test_a_durable_subscription_keeps_its_arguments_until_it_is_deleted(broker):
    broker.consumer("/topic/a", DURABLE | KEEP_ONE).disconnect()
    broker.restart(kill=True)
    client = broker.stomp()
    client.send_many("/topic/a", ["old", "new"])
    client.subscribe("/topic/a", DURABLE)
    assert client.receive().text == "new"
    client.unsubscribe("d", {"durable": True})
    assert queues(broker) == set()


def test_arguments_do_not_cost_a_durable_subscription_its_backlog(broker, client):
    broker.consumer("/topic/a", DURABLE).disconnect()
    client.send("/topic/a", "kept")
    with refused("made without queue arguments"):
        client.subscribe("/topic/a", DURABLE | KEEP_ONE)
    assert broker.consumer("/topic/a", DURABLE).receive().text == "kept"


def test_a_user_who_may_only_send_cannot_set_a_new_queues_arguments(start_broker):
    client = start_broker(user("sender", send=["a"])).stomp(login("sender"))
    with refused("access refused"):
        client.send("/queue/a", "x", {"x-message-ttl": 0})
    client.send("/queue/a", "x")


@pytest.mark.parametrize("kept", ["message-id", "subscription", "JMSXDeliveryCount"])
def test_queue_headers_in_a_relayed_message_declare_nothing(broker, client, channel, kept):
    data = {"exclusive": "true", "auto-delete": "true", "x-expires": "soon", "x-message-tll": "1"}
    channel.publish(channel.queue("in"), "x", headers=data)
    relay = broker.consumer("/queue/in")
    received = relay.receive()
    dropped = {"destination", "message-id", "subscription", "JMSXDeliveryCount"} - {kept}
    relay.send("/queue/out", "x", {name: value for name, value in received.headers.items() if name not in dropped})
    relay.disconnect()
    [message] = client.browse("/queue/out")
    assert {name: message[name] for name in data} == data


@pytest.mark.parametrize("verb", ["subscribe", "send"])
def test_a_misspelt_argument_is_refused(broker, client, verb):
    with refused("write it as x-message-ttl"):
        getattr(client, verb)("/queue/a", headers={"x-message-tll": 100})
    assert queues(broker) == set()


def test_an_applications_headers_that_look_like_arguments_are_passed_on(client):
    own = dict.fromkeys(["x-message-id", "x-message-url", "x-expire", "x-queue-time", "x-overflowed"], "1")
    client.send("/queue/a", "x", KEEP_ONE)
    client.send("/queue/a", "y", own)
    [message] = client.browse("/queue/a")
    assert {name: message[name] for name in own} == own
