"""Backlogs many times larger than the memory that the queues may use."""

import random

import pytest

from harness import Timeline, browse_jobs, policy, stored_bytes, texts

SMALL_MEMORY = '[limits]\nqueue_memory = "256KiB"\n'
COUNT = 4000


def numbered(numbers, headers=lambda n: {}):
    return [(f"{n:<1000}", headers(n)) for n in numbers]


def numbers(messages):
    return [int(message.text) for message in messages]


def test_order_holds_across_pages_and_restarts(start_broker):
    broker = start_broker(SMALL_MEMORY)
    seen = []
    for round_number, kill in enumerate([False, True, True, False]):
        broker.stomp().send_many("/queue/a", numbered(range(round_number * 1000, (round_number + 1) * 1000)))
        consumer = broker.consumer("/queue/a", ack="client", prefetch=700)
        taken = consumer.take(450)
        consumer.ack(taken[-1])
        seen += taken
        broker.restart(kill=kill)
    broker.wait_for_metric("belfry_queue_messages", COUNT - len(seen), queue="a")
    assert numbers(seen + broker.consumer("/queue/a").drain("/queue/a")) == list(range(COUNT))


def test_priority_holds_across_pages(start_broker):
    broker = start_broker(SMALL_MEMORY)
    priorities = random.Random(1).choices(range(10), k=COUNT)
    client = broker.stomp()
    client.send_many("/queue/a", numbered(range(COUNT), lambda n: {"priority": priorities[n]}))
    wanted = sorted(range(COUNT), key=lambda n: -priorities[n])
    assert numbers(client.browse("/queue/a")) == wanted
    assert numbers(broker.consumer("/queue/a").take(COUNT)) == wanted


def test_transient_messages_spill_in_order_and_no_persistent_one_is_lost(start_broker):
    broker = start_broker(SMALL_MEMORY)
    for queue in ("/queue/a", "/queue/b"):
        broker.stomp().send_many(queue, numbered(range(COUNT), lambda n: {"persistent": n % 4 == 0}))
    assert numbers(broker.consumer("/queue/a").take(COUNT)) == list(range(COUNT))
    broker.restart(kill=True)
    survivors = numbers(broker.consumer("/queue/b").drain("/queue/b"))
    assert survivors == sorted(survivors)
    assert [n for n in survivors if n % 4 == 0] == list(range(0, COUNT, 4))
    broker.wait_for_metric("belfry_queue_messages", 0, queue="b")


def test_many_queues_share_the_memory(start_broker):
    broker = start_broker(SMALL_MEMORY)
    client = broker.stomp()
    for queue in range(40):
        client.send_many(f"/queue/q.{queue}", numbered(range(100)))
    messages = broker.consumer("/queue/q.*").take(4000)
    for queue in range(40):
        assert numbers(m for m in messages if m["destination"] == f"/queue/q.{queue}") == list(range(100))


def test_a_selector_finds_messages_deep_in_a_paged_queue(start_broker):
    broker = start_broker(SMALL_MEMORY)
    client = broker.stomp()
    client.send_many("/queue/a", numbered(range(COUNT), lambda n: {"n": n, "rare": n % 1000 == 999}))
    picky = broker.consumer("/queue/a", selector="rare = TRUE", ack="client-individual", prefetch=1)
    for n in (999, 1999, 2999, 3999):
        message = picky.receive()
        assert int(message.text) == n
        picky.ack(message)
    client.send("/queue/a", "4000", rare=True)
    picky.ack(picky.receive())
    broker.restart(kill=True)
    assert numbers(broker.consumer("/queue/a").drain("/queue/a")) == [n for n in range(COUNT) if n % 1000 != 999]


@pytest.mark.parametrize("crash", [False, True])
def test_thousands_of_retrying_messages_block_nothing_and_all_return(start_broker, clock, crash):
    broker = start_broker(SMALL_MEMORY + policy(retry_delays=["1h"]), clock)
    broker.stomp().send_many("/queue/a", numbered(range(COUNT)))
    consumer = broker.consumer("/queue/a", ack="client", prefetch=200)
    for _ in range(COUNT // 200):
        consumer.nack(consumer.take(200)[-1])
    consumer.disconnect()
    if crash:
        broker.restart(kill=True)
    consumer = broker.consumer("/queue/a")
    assert consumer.drain("/queue/a") == []
    assert broker.metric("belfry_queue_messages", queue="a", state="retrying") == COUNT
    clock.advance(hours=1, ms=1)
    again = consumer.take(COUNT)
    assert numbers(again) == list(range(COUNT))
    assert all(message.redelivered for message in again)


def test_thousands_of_messages_behind_a_blocked_group_block_no_other(start_broker, clock):
    broker = start_broker(SMALL_MEMORY + policy(retry_delays=["1h"]), clock)
    consumer = broker.consumer("/queue/a", ack="client-individual", prefetch=1)
    consumer.send_many("/queue/a", numbered(range(COUNT), lambda n: {"JMSXGroupID": "stuck"}))
    consumer.send("/queue/a", "free", JMSXGroupID="other")
    consumer.nack(consumer.receive())
    free = consumer.receive()
    assert free.text == "free"
    consumer.ack(free)
    consumer.disconnect()
    clock.advance(hours=1, ms=1)
    assert numbers(broker.consumer("/queue/a").take(COUNT)) == list(range(COUNT))


def test_thousands_of_expired_messages_are_skipped(start_broker, clock):
    broker = start_broker(SMALL_MEMORY, clock)
    broker.stomp().send_many("/queue/a", numbered(range(COUNT), lambda n: {"expiration": 1000 if n % 1000 else None}))
    clock.advance(seconds=2)
    assert numbers(broker.consumer("/queue/a").drain("/queue/a")) == [0, 1000, 2000, 3000]
    broker.wait_for_metric("belfry_messages_expired_total", COUNT - 4, queue="a")


def test_a_durable_subscription_pages_too(start_broker):
    broker = start_broker(SMALL_MEMORY)
    durable = {"durable-subscription-name": "d", "shared": True}
    broker.consumer("/topic/a", durable).disconnect()
    broker.stomp().send_many("/topic/a", numbered(range(COUNT)))
    broker.restart(kill=True)
    assert numbers(broker.consumer("/topic/a", durable).drain("/topic/a")) == list(range(COUNT))


def test_thousands_of_jobs_fire_in_due_order_after_a_crash(start_broker, clock):
    timeline = Timeline(start_broker(SMALL_MEMORY, clock), clock)
    shuffled = random.Random(1).sample(range(COUNT), COUNT)
    timeline.client.send_many(
        timeline.QUEUE, numbered(shuffled, lambda n: {"AMQ_SCHEDULED_TIME": timeline.start + 1000 + n})
    )
    timeline.down_until(0, kill=True)
    assert numbers(browse_jobs(timeline.broker, COUNT)) == list(range(COUNT))
    timeline.schedule("ahead of them all", AMQ_SCHEDULED_DELAY=10)
    assert texts(timeline.at(999, 1)) == ["ahead of them all"]
    assert numbers(timeline.at(1999, 1000)) == list(range(1000))
    assert numbers(timeline.at(1000 + COUNT, COUNT - 1000)) == list(range(1000, COUNT))


def test_a_large_message_to_many_subscriptions_is_stored_once(start_broker):
    broker = start_broker(SMALL_MEMORY)
    subscriptions = [{"durable-subscription-name": str(n), "shared": True} for n in range(30)]
    for headers in subscriptions:
        broker.consumer("/topic/a", headers).disconnect()
    body = random.Random(1).randbytes(4_000_000)
    broker.stomp().send("/topic/a", body)
    broker.stop()
    # The write-ahead log may still hold a copy beside the table.
    assert len(body) < stored_bytes(broker) < 3 * len(body)
    broker.start()
    for number, headers in enumerate(subscriptions):
        subscriber = broker.consumer("/topic/a", headers, ack="client")
        message = subscriber.receive()
        assert message.body == body
        subscriber.ack(message)
        if number == 15:
            broker.restart(kill=True)
