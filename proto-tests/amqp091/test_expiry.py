"""When a time to live begins and ends."""

import pytest

from harness import policy

from .client import texts


@pytest.fixture
def clocked(start_broker, clock):
    return start_broker(clock=clock)


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("ahead", [{"expiration": "60000"}, {}, {"priority": 5}], ids=str)
def test_a_message_expires_on_time_behind_one_that_lives_longer(clocked, clock, connect_to, ahead, restarts):
    channel = connect_to(clocked).channel()
    dead = channel.queue()
    queue = channel.queue(dead_letter_exchange="", dead_letter_routing_key=dead, max_priority=5)
    sends = [("long", ahead), ("short", {"expiration": "300"})]
    for body, properties in reversed(sends) if "priority" in ahead else sends:
        channel.publish(queue, body, delivery_mode=2, **properties)
    if restarts:
        clocked.restart(kill=True)
        channel = connect_to(clocked).channel()
    clock.advance(seconds=1)
    assert channel.get(dead).text == "short"
    assert texts(channel.drain(queue)) == ["long"]


def test_a_message_expires_during_its_retry_delay(start_broker, clock, connect_to):
    broker = start_broker(policy(retry_delays=["1h"]), clock)
    channel = connect_to(broker).channel()
    queue = channel.queue()
    channel.publish(queue, "a", expiration="500")
    channel.basic_nack(channel.get(queue).tag)
    broker.wait_for_metric("belfry_queue_messages", 1, queue=queue, state="retrying")
    clock.advance(seconds=1)
    broker.wait_for_metric("belfry_messages_expired_total", 1, queue=queue)


def test_the_time_to_live_of_a_transacted_publish_counts_from_the_commit(clocked, clock, connect_to):
    channel = connect_to(clocked).channel(confirms=False)
    queue = channel.queue()
    channel.tx_select()
    channel.publish(queue, "a", "b", expiration="1000")
    channel.round_trip()
    clock.advance(ms=1500)
    channel.tx_commit()
    clock.advance(ms=1000)
    assert channel.poll(queue, auto_ack=True).text == "a"
    clock.advance(ms=1)
    assert channel.poll(queue) is None


@pytest.mark.parametrize(("arguments", "properties"), [({"message_ttl": 0}, {}), ({}, {"expiration": "0"})])
def test_a_time_to_live_of_zero_is_only_for_a_waiting_consumer(clocked, connect_to, arguments, properties):
    channel = connect_to(clocked).channel()
    queue = channel.queue(**arguments)
    channel.publish(queue, "missed", **properties)
    assert channel.poll(queue) is None
    consumer = channel.consumer(queue)
    channel.publish(queue, "taken", **properties)
    assert consumer.receive().text == "taken"


def test_a_message_expires_once_although_a_lost_one_had_its_position(clocked, clock, connect_to):
    channel = connect_to(clocked).channel()
    queue = channel.queue()
    channel.publish(queue, "keep", delivery_mode=2)
    channel.publish(queue, "transient", expiration="5000")
    clocked.restart()
    connect_to(clocked).channel().publish(queue, "expires", delivery_mode=2, expiration="3000")
    clocked.stop()
    clock.advance(seconds=6)
    clocked.start()
    clocked.wait_for_metric("belfry_messages_expired_total", 1, queue=queue)
    clocked.restart()
    assert texts(connect_to(clocked).channel().drain(queue)) == ["keep"]
