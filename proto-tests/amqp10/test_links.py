"""Attach and detach, addresses, filters, dynamic nodes and subscriptions, frame by frame."""

import pytest
from proton import UNDESCRIBED, Array, Data, Described, symbol, ulong

from harness import policy, texts

from .raw import make, message, payload, seen

SELECTOR = ulong(0x0000468C00000004)
DURABLE = {"durable": 2, "expiry_policy": "never"}


def symbols(*names):
    return Array(UNDESCRIBED, Data.SYMBOL, *map(symbol, names))


@pytest.mark.parametrize("address", ["a b", "queue://a b", "/queue/a b", "/queues/a%20b", "x::a b"])
def test_each_spelling_of_a_queue_is_echoed_and_leads_to_it(peer, client, address):
    sender = peer.sender(address)
    assert sender.reply.target.address == address
    sender.send_texts("in")
    assert texts(client.browse("/queue/a b")) == ["in"]
    receiver = peer.receiver(address, 0)
    assert receiver.reply.source.address == address
    assert seen(receiver.drain()) == [("in", 0)]


@pytest.mark.parametrize(
    ("address", "capability"),
    [("a.b", "topic"), ("topic://a.b", None), ("/topic/a.b", None), ("/exchanges/amq.topic/a%2Eb", None)],
)
def test_each_spelling_of_a_topic_leads_to_it(peer, address, capability):
    capabilities = capability and symbol(capability)
    everything = peer.receiver("topic://a.>", 0)
    receiver = peer.receiver(address, 0, {"capabilities": capabilities})
    peer.sender(target=make("target", address=address, capabilities=capabilities)).send_texts("a")
    assert seen(receiver.drain()) == seen(everything.drain()) == [("a", 0)]


def test_a_topic_without_subscribers_accepts(peer):
    peer.sender("topic://t").send_texts("a")


def test_a_fully_qualified_name_is_a_queue_that_subscribes_to_the_topic(peer):
    peer.receiver("news::archive", 0).detach()
    peer.sender("topic://news").send_texts("a")
    assert seen(peer.receiver("archive", 0).drain()) == [("a", 0)]


def test_the_reply_has_both_termini_and_the_requested_modes(peer):
    modes = {"snd_settle_mode": 0, "rcv_settle_mode": 1}
    reply = peer.receiver("q", target=make("target", address="mine"), **modes).reply
    assert (reply.role, reply.snd_settle_mode, reply.rcv_settle_mode) == (False, 0, 1)
    assert (reply.target.address, reply.initial_delivery_count) == ("mine", 0)
    reply = peer.sender("q", source=make("source", address="mine"), **modes).reply
    assert (reply.role, reply.snd_settle_mode, reply.rcv_settle_mode) == (True, 0, 1)
    assert (reply.source.address, reply.max_message_size) == ("mine", 64 << 20)


def test_one_name_may_serve_a_link_in_each_direction(peer):
    peer.sender("q", name="same").send_texts("a")
    assert seen(peer.receiver("q", 0, name="same").drain()) == [("a", 0)]


@pytest.mark.parametrize("descriptor", [SELECTOR, symbol("apache.org:selector-filter:string")])
def test_a_selector_is_applied_and_returned(peer, descriptor):
    sender = peer.sender("q")
    for size in (1, 2):
        sender.send(payload(str(size), properties={"size": size}))
    filters = {symbol("mine"): Described(descriptor, "size = 2")}
    receiver = peer.receiver("q", 0, {"filter": filters})
    assert receiver.reply.source.filter == {"mine": Described(descriptor, "size = 2")}
    assert seen(receiver.drain()) == [("2", 0)]


@pytest.mark.parametrize(
    ("terminus", "condition"),
    [
        ({"address": "q", "filter": {symbol("s"): Described(SELECTOR, "size >")}}, "amqp:invalid-field"),
        ({"address": "q", "filter": {symbol("s"): Described(SELECTOR, 7)}}, "amqp:invalid-field"),
        ({"address": "a\nb"}, "amqp:invalid-field"),
        ({}, "amqp:invalid-field"),
        ({"address": "temp-queue://gone"}, "amqp:not-found"),
        ({"address": "/exchanges/missing/key"}, "amqp:not-found"),
    ],
)
def test_a_refused_receiver_gets_a_null_source_and_the_session_lives(peer, terminus, condition):
    link = peer.receiver(source=make("source", **terminus))
    assert link.reply.source is None
    assert link.ended().condition == condition
    # fe2o3-amqp answers twice.
    peer.write(peer.frame("detach", handle=link.handle, closed=True) * 2)
    peer.sender("q", handle=link.handle).send_texts("a")


def test_transfers_behind_a_refused_sender_are_dropped(peer):
    link = peer.sender("/exchanges/missing")
    link.post(payload("dropped"))
    assert link.reply.target is None
    assert link.ended().condition == "amqp:not-found"
    peer.sender("q").send_texts("a")


def test_the_anonymous_relay_rejects_only_the_delivery_that_it_cannot_route(peer):
    relay = peer.sender()
    assert relay.send(payload("a")).error.condition == "amqp:invalid-field"
    assert relay.send(payload("b", address="temp-queue://gone")).error.condition == "amqp:not-found"
    assert relay.send(payload("c", address="q")).kind == "accepted"
    assert seen(peer.receiver("q", 0).drain()) == [("c", 0)]


def test_a_dynamic_source_lives_as_long_as_its_link(peer, join):
    receiver = peer.receiver(terminus={"dynamic": True})
    address = receiver.reply.source.address
    other = join()
    sender = other.sender(address)
    sender.send_texts("a")
    assert seen([receiver.receive()]) == [("a", 0)]
    receiver.detach()
    assert sender.send(payload("late")).error.condition == "amqp:not-found"


def test_a_consumer_is_told_when_its_queue_is_deleted(peer):
    owner = peer.sender(target=make("target", dynamic=True))
    receiver = peer.receiver(owner.reply.target.address)
    owner.detach()
    assert receiver.ended().condition == "amqp:resource-deleted"


def test_a_durable_subscription_is_kept_by_a_detach_and_deleted_by_a_close(peer):
    sender = peer.sender("topic://t")
    peer.receiver("topic://t", 0, DURABLE, name="s").detach(closed=False)
    sender.send_texts("kept")
    again = peer.receiver("topic://t", 0, DURABLE, name="s")
    assert seen(again.drain()) == [("kept", 0)]
    again.detach(closed=True)
    sender.send_texts("lost")
    assert peer.receiver("topic://t", 0, DURABLE, name="s").drain() == []


def test_a_null_source_finds_the_stored_one_after_a_restart(join, broker):
    filters = {symbol("s"): Described(SELECTOR, "size > 1")}
    join().receiver("topic://t", 0, {**DURABLE, "filter": filters}, name="s")
    broker.restart()
    peer = join()
    peer.sender("topic://t").send(payload("a", properties={"size": 2}))
    found = peer.receiver(source=None, credit=0, name="s")
    assert (found.reply.source.address, found.reply.source.durable) == ("topic://t", 2)
    assert list(found.reply.source.filter.values()) == [Described(SELECTOR, "size > 1")]
    assert seen(found.drain()) == [("a", 0)]
    assert join(container_id="other").receiver(source=None, name="s").ended().condition == "amqp:not-found"


def test_a_durable_subscription_has_one_consumer_at_a_time(join):
    join().receiver("topic://t", 0, DURABLE, name="s")
    assert join().receiver("topic://t", 0, DURABLE, name="s").ended().condition == "amqp:resource-locked"


def test_a_global_shared_subscription_is_named_by_the_link_name_before_the_pipe(join):
    shared = {"capabilities": symbols("topic", "shared", "global")}
    first = join(container_id="one").receiver("t", 0, shared, name="s|global-volatile1")
    second = join(container_id="two").receiver("t", 0, shared, name="s|global-volatile2")
    join().sender("topic://t").send_texts("a", "b")
    assert seen(first.drain(1) + second.drain()) == [("a", 0), ("b", 0)]


def test_a_durable_subscription_is_the_same_one_over_stomp(peer, broker):
    peer.receiver("topic://t", 0, DURABLE, name="s").detach(closed=False)
    peer.sender("topic://t").send_texts("a")
    peer.close()
    stomp = broker.stomp({"client-id": "raw"})
    stomp.subscribe("/topic/t", {"durable-subscription-name": "s"})
    assert stomp.receive().text == "a"


@pytest.mark.parametrize("config", [policy("q", max_length=2, on_full="refuse")])
def test_a_full_queue_that_refuses_rejects(peer):
    sender = peer.sender("q")
    sender.send_texts("a", "b")
    assert sender.send(payload("c")).error.condition == "amqp:resource-limit-exceeded"


@pytest.mark.parametrize("config", [policy("q", max_length=10, on_full="block")])
def test_a_full_queue_that_blocks_withholds_credit_until_there_is_room(peer):
    sender = peer.sender("q")
    total = sender.credit
    for number in range(total):
        sender.post(payload(str(number)))
    peer.sender("other").send_texts("the connection is still read")
    peer.flow(handle=sender.handle, delivery_count=total, link_credit=0, echo=True)
    assert sender.expect("flow").link_credit == 0

    receiver = peer.receiver("q", total, snd_settle_mode=1)
    assert seen(receiver.receive() for _ in range(total)) == [(str(number), 0) for number in range(total)]
    assert sender.expect("flow").link_credit > 0
    assert peer.outcome(total - 1).kind == "accepted"


def test_a_reply_address_with_two_colons_leads_back_to_its_queue(peer, client):
    client.send("/queue/requests", "ping", {"reply-to": "/queue/Billing::Replies"})
    peer.sender(message(peer.receiver("requests").receive()).reply_to).send_texts("pong")
    assert texts(client.browse("/queue/Billing::Replies")) == ["pong"]


def test_a_durable_subscription_is_not_lost_to_a_shared_one_of_its_name(peer):
    unshared = DURABLE | {"capabilities": symbols("topic")}
    peer.receiver("t", 0, unshared, name="s").detach(closed=False)
    peer.sender("topic://t").send_texts("kept")
    shared = peer.receiver("t", 0, DURABLE | {"capabilities": symbols("topic", "shared")}, name="s|2")
    assert "exists as unshared" in shared.ended().description
    assert seen(peer.receiver("t", 0, unshared, name="s").drain()) == [("kept", 0)]
