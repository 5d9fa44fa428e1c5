"""The configurations in config/ that make Belfry behave like another broker."""

from harness import ROOT, now_ms, texts


def preset(name):
    return (ROOT / "config" / f"{name}.toml").read_text()


def fail_repeatedly(consumer, clock, attempts):
    for attempt in range(1, attempts + 1):
        message = consumer.receive()
        assert message["JMSXDeliveryCount"] == str(attempt)
        consumer.nack(message)
        clock.advance(hours=1)


def test_activemq_has_one_dead_letter_queue_that_takes_expired_messages_too(start_broker, clock):
    broker = start_broker(preset("activemq"), clock)
    consumer = broker.consumer("/queue/orders", ack="client-individual")
    consumer.send("/queue/orders", "failing")
    fail_repeatedly(consumer, clock, 7)
    consumer.send("/queue/offers", "stale", expires=clock.now + 1000)
    clock.advance(seconds=2)
    letters = broker.consumer("/queue/ActiveMQ.DLQ").take(2)
    assert [(dead.text, dead["original-destination"], dead["BELFRY_DEAD_REASON"]) for dead in letters] == [
        ("failing", "/queue/orders", "exhausted"),
        ("stale", "/queue/offers", "expired"),
    ]


def test_wso2_drops_a_message_after_10_attempts(start_broker, clock):
    broker = start_broker(preset("wso2"), clock)
    consumer = broker.consumer("/queue/a", ack="client-individual")
    consumer.send("/queue/a", "x")
    fail_repeatedly(consumer, clock, 10)
    broker.wait_for_metric("belfry_messages_dropped_total", 1, queue="a")
    assert broker.metric("belfry_queue_messages") == 0


def test_wso2_redelivers_after_10_seconds_without_an_ack(start_broker):
    consumer = start_broker(preset("wso2")).consumer("/queue/a", ack="client-individual")
    sent_at = now_ms()
    consumer.send("/queue/a", "x")
    _, again = consumer.take(2)
    assert again.redelivered
    assert again.received_at - sent_at >= 10_000


def test_maximo_holds_after_5_tries_and_a_sequential_queue_stops(start_broker, clock):
    broker = start_broker(preset("maximo"), clock)
    consumer = broker.consumer("/queue/sqin", ack="client-individual")
    consumer.send_many("/queue/sqin", ["failing", "next"])
    fail_repeatedly(consumer, clock, 5)
    broker.wait_for_metric("belfry_queue_messages", 1, queue="sqin", state="held")
    assert broker.metric("belfry_queue_messages", queue="sqin", state="ready") == 1


def test_maximo_holds_after_5_tries_and_a_continuous_queue_carries_on(start_broker, clock):
    broker = start_broker(preset("maximo"), clock)
    consumer = broker.consumer("/queue/cqin", ack="client-individual")
    consumer.send("/queue/cqin", "failing")
    fail_repeatedly(consumer, clock, 5)
    broker.wait_for_metric("belfry_queue_messages", 1, queue="cqin", state="held")
    consumer.send("/queue/cqin", "next")
    assert texts(consumer.drain("/queue/cqin")) == ["next"]


def test_rabbitmq_redelivers_at_once_without_limit_and_drops_what_is_rejected(start_broker):
    broker = start_broker(preset("rabbitmq"))
    consumer = broker.consumer("/queue/a", ack="client-individual")
    consumer.send("/queue/a", "x")
    for _ in range(30):
        consumer.nack(consumer.receive())
    consumer.nack(consumer.receive(), requeue=False)
    broker.wait_for_metric("belfry_messages_dropped_total", 1, queue="a")
    assert broker.metric("belfry_queue_messages") == 0
