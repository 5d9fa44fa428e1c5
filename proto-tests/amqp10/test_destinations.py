"""Composites, destination options, and addresses or terminus fields that cannot be obeyed."""

import pytest
from proton import Described, symbol, ulong

from harness import texts

from .raw import encode, make, message, payload, seen

DURABLE = {"durable": 2, "expiry_policy": "never"}
NO_LOCAL = {symbol("no-local"): Described(ulong(0x0000468C00000003), [])}


@pytest.mark.parametrize("relay", [False, True])
def test_a_composite_sends_one_copy_to_each_part(peer, relay):
    subscriber = peer.receiver("topic://t", 0)
    address = "queue://a, b,topic://t,a"
    assert peer.sender(None if relay else address).send(payload("x", address=address)).kind == "accepted"
    for receiver in (subscriber, peer.receiver("a", 0), peer.receiver("b", 0)):
        assert seen(receiver.drain()) == [("x", 0)]


def test_a_composite_receives_from_each_part(peer):
    receiver = peer.receiver("topic://s,t,queue://a", 0)
    for address in ("topic://s", "topic://t", "a"):
        peer.sender(address).send_texts(address)
    assert sorted(seen(receiver.drain())) == [("a", 0), ("topic://s", 0), ("topic://t", 0)]


@pytest.mark.parametrize(
    ("address", "fields"),
    [
        ("q?consumer.exclusive=true", {}),
        ("q?consumer.priority=5", {}),
        ("q", {"properties": {symbol("priority"): 5}}),
        ("q", {"properties": {symbol("rabbitmq:priority"): 5}}),
    ],
)
def test_an_exclusive_or_preferred_consumer_gets_everything(peer, address, fields):
    other, preferred = peer.receiver("q"), peer.receiver(address, **fields)
    peer.sync()
    peer.sender("q").send_texts("a", "b", "c")
    assert other.drain() == []
    assert len(preferred.drain()) == 3


def test_options_select_browse_and_limit_the_prefetch(peer):
    sender = peer.sender("q")
    for size in (1, 2, 3):
        sender.send(payload(str(size), properties={"size": size}))
    assert seen(peer.receiver("q?consumer.browser=true&consumer.selector=size%3D2", 0).drain()) == [("2", 0)]
    assert seen(peer.receiver("q?consumer.prefetchSize=1", 0).drain()) == [("1", 0)]
    assert seen(peer.receiver("q", 0).drain()) == [("2", 0), ("3", 0)]


def test_a_name_with_a_comma_has_a_spelling_of_its_own(peer, client):
    client.send("/queue/requests", "ping", {"reply-to": "/amq/queue/a,b"})
    peer.sender(message(peer.receiver("requests").receive()).reply_to).send_texts("pong")
    assert seen(peer.receiver("/queues/a%2Cb", 0).drain()) == [("pong", 0)]


def test_a_subscription_to_a_topic_with_a_comma_is_not_replaced_by_a_composite(peer):
    literal = "/exchanges/amq.topic/a%2Cb"
    peer.receiver(literal, 0, DURABLE, name="s").detach(closed=False)
    peer.sender(literal).send_texts("kept")
    assert literal in peer.receiver("topic://a,b", 0, DURABLE, name="s").ended().description
    assert seen(peer.receiver(source=None, credit=0, name="s").drain()) == [("kept", 0)]


def test_a_durable_subscription_to_a_composite_is_found_by_its_name(peer):
    peer.receiver("topic://a,b", 0, DURABLE, name="s").detach(closed=False)
    peer.sender("topic://b").send_texts("kept")
    assert seen(peer.receiver(source=None, credit=0, name="s").drain()) == [("kept", 0)]


@pytest.mark.parametrize(
    ("terminus", "cause"),
    [
        ({"address": "q", "filter": {symbol("offset"): Described(symbol("x:stream-offset"), 7)}}, "'offset'"),
        ({"address": "q", "filter": {symbol("jms-selector"): "size = 2"}}, "'jms-selector'"),
        ({"address": "q", "filter": NO_LOCAL}, "no-local"),
        ({"address": "q?consumer.retroactive=true"}, "consumer.retroactive"),
        ({"address": "q?consumer.exclusive=yes"}, "true or false"),
        ({"address": "/amq/queue/typo"}, "typo"),
        ({"address": "/qeue/orders"}, "/qeue/orders"),
        ({"address": "q", "distribution_mode": "peek"}, "peek"),
        ({"address": "topic://t", "expiry_policy": "nevre"}, "nevre"),
        ({"address": "topic://t", "timeout": 60}, "timeout"),
        (
            {"dynamic": True, "dynamic_node_properties": {symbol("lifetime-policy"): Described(ulong(0x2D), [])}},
            "lifetime-policy",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_source_that_cannot_be_obeyed_is_refused_with_the_cause(peer, terminus, cause):
    link = peer.receiver(source=make("source", **terminus))
    assert link.reply.source is None
    assert cause in link.ended().description


@pytest.mark.parametrize("address", ["/qeue/orders", "/topic", "topics://news", "/management", "$cbs"])
def test_a_mistyped_prefix_makes_no_queue_unless_one_is_asked_for(peer, address):
    link = peer.sender(address)
    assert link.reply.target is None
    assert link.ended().condition == "amqp:not-found"
    peer.sender(f"queue://{address}").send_texts("a")
    assert seen(peer.receiver(address, 0).drain()) == [("a", 0)]


@pytest.mark.parametrize("address", ["/amq/queue/typo", "a,/amq/queue/typo"])
def test_amq_queue_makes_no_queue(peer, address):
    assert peer.sender().send(payload("x", address=address)).error.condition == "amqp:not-found"
    sender = peer.sender(address)
    assert sender.reply.target is None
    assert sender.ended().condition == "amqp:not-found"
    assert peer.receiver(address, 0).ended().condition == "amqp:not-found"


def test_amq_queue_leads_to_a_queue_only_while_it_exists(peer, client):
    subscription = client.subscribe("/queue/a b", {"auto-delete": True})
    sender = peer.sender("/amq/queue/a b")
    assert sender.reply.target.address == "/amq/queue/a b"
    sender.send_texts("in time")
    assert client.receive().text == "in time"
    assert peer.receiver("/amq/queue/a b", 0).detach() is None
    client.unsubscribe(subscription)
    # Enough for its credit to be renewed, which must not make the queue either.
    for _ in range(300):
        assert sender.send(payload("late")).error.condition == "amqp:not-found"


def test_a_reply_promises_no_capability_that_is_unknown(peer):
    assert not peer.receiver("q", 0, {"capabilities": symbol("x:teleport")}).reply.source.capabilities


def test_a_delay_among_the_delivery_annotations_is_refused(peer, client):
    section = encode(Described(ulong(0x71), {symbol("x-opt-delivery-delay"): 60_000}))
    outcome = peer.sender("q").send(section + encode(Described(ulong(0x77), "early")))
    assert "not in the delivery annotations" in outcome.error.description
    assert texts(client.browse("/queue/q")) == []
