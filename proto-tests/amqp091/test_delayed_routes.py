"""A delayed exchange holds a message however the message reaches it."""

import pytest

from .client import closes_channel, texts


@pytest.fixture
def broker(start_broker, clock):
    return start_broker(clock=clock)


@pytest.fixture
def channel(broker, connect_to):
    channel = connect_to(broker).channel()
    channel.exchange("x-delayed-message", "later", durable=True, arguments={"x-delayed-type": "direct"})
    channel.queue_bind(channel.queue("out"), "later", "k")
    return channel


def by_binding(channel, **properties):
    channel.exchange_bind("later", channel.exchange("fanout", "front"))
    channel.publish("k", "a", exchange="front", mandatory=True, **properties)


def as_alternate(channel, **properties):
    channel.exchange("direct", "front", arguments={"alternate-exchange": "later"})
    channel.publish("k", "a", exchange="front", **properties)


def as_dead_letter(channel, **properties):
    queue = channel.queue(dead_letter_exchange="later", dead_letter_routing_key="k")
    channel.publish(queue, "a", **properties)
    channel.basic_reject(channel.get(queue).tag, requeue=False)


@pytest.mark.parametrize("send", [by_binding, as_alternate, as_dead_letter])
def test_a_message_is_held_for_its_delay(broker, channel, clock, send):
    send(channel, headers={"x-delay": 5000})
    channel.round_trip()
    broker.wait_for_metric("belfry_scheduled_jobs", 1)
    assert channel.poll("out") is None
    clock.advance(seconds=6)
    got = channel.get("out")
    assert (got.text, got.method.routing_key, got.headers["x-delay"]) == ("a", "k", -5000)


@pytest.mark.parametrize("send", [by_binding, as_alternate, as_dead_letter])
def test_a_message_is_not_delayed_twice(channel, send):
    send(channel, headers={"x-delay": -5000})
    assert channel.get("out").text == "a"


def test_other_queues_get_their_copies_at_once(channel):
    now = channel.bound_queue(channel.exchange("fanout", "front"))
    by_binding(channel, headers={"x-delay": 5000})
    assert (texts(channel.drain(now)), channel.poll("out")) == (["a"], None)


def test_a_bad_delay_is_refused(channel):
    with closes_channel(406, "x-delay"):
        by_binding(channel, headers={"x-delay": "soon"})


def test_a_dead_letter_with_a_bad_delay_is_routed_at_once(channel):
    as_dead_letter(channel, headers={"x-delay": "soon"})
    assert channel.get("out").text == "a"
