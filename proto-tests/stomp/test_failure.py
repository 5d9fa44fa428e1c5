"""Attempts, retry delays, dead letters and hold. A delay is rounded up to the next millisecond."""

import pytest

from harness import now_ms, policy, refused, texts

AT_ONCE = ["0s"]


def failing_consumer(broker, queue="/queue/a", **more):
    return broker.consumer(queue, ack="client-individual", **more)


def test_a_message_that_always_fails_comes_n_times_and_is_then_a_dead_letter(start_broker):
    broker = start_broker(policy(max_delivery_attempts=3))
    consumer = failing_consumer(broker)
    consumer.send("/queue/a", b"\0poison", {"own": "kept", "correlation-id": "c"})
    for attempt in (1, 2, 3):
        message = consumer.receive()
        assert (message["JMSXDeliveryCount"], message.redelivered) == (str(attempt), attempt > 1)
        consumer.nack(message, message=f"failure {attempt}")
    broker.restart(kill=True)
    dead = broker.consumer("/queue/DLQ.a").receive()
    assert dead.body == b"\0poison"
    assert {
        "destination": "/queue/DLQ.a",
        "own": "kept",
        "correlation-id": "c",
        "original-destination": "/queue/a",
        "BELFRY_DEAD_REASON": "exhausted",
        "BELFRY_ATTEMPTS": "3",
        "BELFRY_LAST_ERROR": "failure 3",
    }.items() <= dead.headers.items()
    assert failing_consumer(broker).drain("/queue/a") == []


def test_by_default_there_are_ten_attempts_with_growing_delays(start_broker, clock):
    broker = start_broker(clock=clock)
    consumer = failing_consumer(broker)
    consumer.send("/queue/a", "x")
    message = consumer.receive()
    for seconds in (0, 0, 1, 2, 5, 15, 30, 60, 60):
        consumer.nack(message)
        if seconds:
            clock.advance(ms=seconds * 1000)
            assert consumer.drain("/queue/a") == []
            assert broker.metric("belfry_queue_messages", queue="a", state="retrying") == 1
            clock.advance(ms=1)
        message = consumer.receive()
    consumer.nack(message)
    assert broker.consumer("/queue/DLQ.a").receive()["BELFRY_ATTEMPTS"] == "10"


@pytest.mark.parametrize("jitter", [0.0, 1.0])
def test_a_retry_never_comes_early_and_the_last_delay_repeats(start_broker, jitter):
    consumer = failing_consumer(start_broker(policy(retry_delays=["100ms", "300ms"], retry_jitter=jitter)))
    consumer.send("/queue/a", "x")
    message = consumer.receive()
    for delay in (100, 300, 300):
        failed_at = now_ms()
        consumer.nack(message)
        message = consumer.receive()
        assert message.received_at - failed_at >= delay


def test_a_nack_can_set_its_own_delay(start_broker, clock):
    broker = start_broker(policy(retry_delays=["1h"]), clock)
    consumer = failing_consumer(broker)
    consumer.send_many("/queue/a", ["policy", "minute", "now"])
    for message, delay in zip(consumer.take(3), (None, 60_000, 0), strict=True):
        consumer.nack(message, BELFRY_RETRY_DELAY=delay)
    assert consumer.receive().text == "now"
    clock.advance(minutes=1, ms=1)
    message = consumer.receive()
    assert message.text == "minute"
    with refused("BELFRY_RETRY_DELAY"):
        consumer.nack(message, BELFRY_RETRY_DELAY="soon")
    consumer.ack(message)
    assert consumer.drain("/queue/a") == []


def test_a_message_in_a_retry_delay_frees_its_prefetch_slot_and_keeps_its_position(start_broker, clock):
    broker = start_broker(policy(retry_delays=["1m"]), clock)
    consumer = failing_consumer(broker, prefetch=1)
    consumer.send_many("/queue/a", "abc")
    consumer.nack(consumer.receive())
    second = consumer.receive()
    clock.advance(minutes=1, ms=1)
    broker.wait_for_metric("belfry_queue_messages", 2, queue="a", state="ready")
    consumer.ack(second)
    assert texts([second, consumer.receive()]) == ["b", "a"]


def test_attempts_and_retry_delays_outlive_a_crash(start_broker, clock):
    broker = start_broker(policy(max_delivery_attempts=2, retry_delays=["1h"]), clock)
    consumer = failing_consumer(broker)
    consumer.send("/queue/a", "x")
    consumer.nack(consumer.receive())
    broker.restart(kill=True)
    consumer = failing_consumer(broker)
    assert consumer.drain("/queue/a") == []
    clock.advance(hours=1, ms=1)
    message = consumer.receive()
    assert (message.redelivered, message["JMSXDeliveryCount"]) == (True, "2")
    consumer.nack(message)
    assert broker.consumer("/queue/DLQ.a").receive()["BELFRY_ATTEMPTS"] == "2"


@pytest.mark.parametrize("persistent", [True, False])
def test_a_nack_without_requeue_exhausts_at_once(broker, persistent):
    consumer = failing_consumer(broker)
    consumer.send("/queue/a", "x", persistent=persistent)
    consumer.nack(consumer.receive(), requeue=False)
    assert broker.consumer("/queue/DLQ.a").receive()["BELFRY_DEAD_REASON"] == "rejected"


def test_an_exhausted_message_can_be_dropped(start_broker):
    broker = start_broker(policy(max_delivery_attempts=1, on_exhausted="drop"))
    consumer = failing_consumer(broker)
    consumer.send("/queue/a", "x")
    consumer.nack(consumer.receive())
    broker.wait_for_metric("belfry_messages_dropped_total", 1, queue="a")
    assert consumer.drain("/queue/a") == consumer.browse("/queue/DLQ.a") == []


def test_a_held_message_stays_undelivered_across_a_crash_and_blocks_nothing(start_broker):
    broker = start_broker(policy(max_delivery_attempts=1, on_exhausted="hold"))
    consumer = failing_consumer(broker)
    consumer.send("/queue/a", "held")
    consumer.nack(consumer.receive())
    consumer.send("/queue/a", "next")
    consumer.ack(consumer.receive())
    broker.restart(kill=True)
    assert broker.consumer("/queue/a").drain("/queue/a") == []
    assert broker.metric("belfry_queue_messages", queue="a", state="held") == 1


def test_0_attempts_means_no_limit(start_broker):
    consumer = failing_consumer(start_broker(policy(max_delivery_attempts=0, retry_delays=AT_ONCE)))
    consumer.send("/queue/a", "x")
    for _ in range(30):
        consumer.nack(consumer.receive())
    assert consumer.receive()["JMSXDeliveryCount"] == "31"


def test_a_dead_letter_queue_has_no_attempt_limit_unless_a_policy_names_it(start_broker):
    config = policy(max_delivery_attempts=1, retry_delays=AT_ONCE)
    broker = start_broker(config + policy("DLQ.b", max_delivery_attempts=1, dead_letter_queue="grave"))
    for queue in ("/queue/a", "/queue/b"):
        consumer = failing_consumer(broker, queue)
        consumer.send(queue, "x")
        consumer.nack(consumer.receive())
    broker.restart()
    unlimited, named = failing_consumer(broker, "/queue/DLQ.a"), failing_consumer(broker, "/queue/DLQ.b")
    for _ in range(15):
        unlimited.nack(unlimited.receive())
    named.nack(named.receive())
    assert unlimited.receive().text == broker.consumer("/queue/grave").receive().text == "x"


def test_for_each_key_the_last_matching_policy_wins(start_broker):
    broker = start_broker(
        policy(">", max_delivery_attempts=1, dead_letter_queue="dead.{queue}")
        + policy("orders.*", max_delivery_attempts=2)
        + policy("orders.eu", dead_letter_queue="eu-dead")
    )
    for queue, attempts, target in [
        ("other", 1, "dead.other"),
        ("orders.us", 2, "dead.orders.us"),
        ("orders.eu", 2, "eu-dead"),
    ]:
        consumer = failing_consumer(broker, queue)
        consumer.send(queue, queue)
        for _ in range(attempts):
            consumer.nack(consumer.receive())
        assert broker.consumer(target).receive()["BELFRY_ATTEMPTS"] == str(attempts)


def test_one_subscribers_failure_does_not_affect_another(start_broker):
    broker = start_broker(policy("news", max_delivery_attempts=2, dead_letter_queue="dead"))
    failing, healthy = failing_consumer(broker, "/topic/news"), broker.consumer("/topic/news")
    healthy.send("/topic/news", "x")
    for _ in range(2):
        failing.nack(failing.receive())
    assert broker.consumer("/queue/dead").receive()["original-destination"] == "/topic/news"
    assert texts(healthy.drain("/topic/news")) == ["x"]


@pytest.mark.parametrize(
    ("header", "cause"),
    [
        ("BELFRY_RETRY_DELAI", "write it as BELFRY_RETRY_DELAY"),
        ("BELFRY_EXTENT", "write it as BELFRY_EXTEND"),
        ("BELFRY_LATER", "takes BELFRY_RETRY_DELAY or BELFRY_EXTEND"),
        ("requeu", "write it as requeue"),
    ],
)
def test_a_nack_with_a_misspelt_header_is_refused_and_settles_nothing(broker, header, cause):
    consumer = broker.consumer("/queue/a", ack="client-individual")
    consumer.send("/queue/a", "x")
    message = consumer.receive()
    with refused(cause):
        consumer.nack(message, **{header: 0})
    consumer.ack(message, requeued=1, reason="done")


def test_a_nack_may_copy_the_headers_of_its_message(broker):
    consumer = broker.consumer("/queue/a", ack="client-individual")
    consumer.send("/queue/a", "x", AMQ_SCHEDULED_DELAY=1, requeues=0)
    message = consumer.receive()
    assert "BELFRY_DUE_TIME" in message.headers
    with refused("write it as BELFRY_EXTEND"):
        consumer.nack(message, **message.headers, BELFRY_EXTENT=1)
    consumer.nack(message, **message.headers, BELFRY_RETRY_DELAY=0)
    assert consumer.receive()["JMSXDeliveryCount"] == "2"
