"""Deliveries that a consumer does not acknowledge in time, and acks that come late."""

import time

import pytest

from harness import now_ms, policy, refused, texts


def hold_one_delivery(broker):
    """Returns a consumer and its one unacknowledged delivery."""
    stuck = broker.consumer("/queue/a", ack="client-individual", prefetch=1)
    stuck.send("/queue/a", "x")
    return stuck, stuck.receive()


def skip_if_stalled(since, seconds):
    """Some rules show only if the client acts before a timeout, which an overloaded machine can prevent."""
    if time.monotonic() - since >= seconds:
        pytest.skip("the machine stalled for longer than the timeout")


def wait_out_a_timeout(broker):
    """Returns once a delivery made after this call has timed out."""
    witness = broker.consumer("/queue/witness", ack="client")
    witness.send("/queue/witness")
    witness.take(2)


def test_with_3_attempts_an_unacknowledged_message_arrives_exactly_3_times(start_broker):
    broker = start_broker(policy(ack_timeout="1s", max_delivery_attempts=3))
    consumer = broker.stomp_py()
    consumer.subscribe("/queue/a", ack="client-individual")
    sent_at = now_ms()
    consumer.send("/queue/a", "x")
    dead = broker.consumer("/queue/DLQ.a").receive()
    assert dead.received_at - sent_at >= 3000
    assert dead["BELFRY_ATTEMPTS"] == "3"
    consumer.send("/queue/a", "marker")
    arrivals = [consumer.receive() for _ in range(4)]
    assert [(m.body, m.headers.get("redelivered"), m.headers["JMSXDeliveryCount"]) for m in arrivals] == [
        ("x", None, "1"),
        ("x", "true", "2"),
        ("x", "true", "3"),
        ("marker", None, "1"),
    ]
    assert broker.metric("belfry_ack_timeouts_total", queue="a") >= 3


def test_a_nack_can_ask_for_more_time(start_broker):
    broker = start_broker(policy(ack_timeout="2s"))
    started = time.monotonic()
    worker, message = hold_one_delivery(broker)
    try:
        worker.nack(message, BELFRY_EXTEND=3_600_000)
    finally:
        skip_if_stalled(started, 2)
    wait_out_a_timeout(broker)
    assert not broker.metric("belfry_ack_timeouts_total", queue="a")
    worker.ack(message)
    assert worker.drain("/queue/a") == []


@pytest.mark.parametrize(
    ("command", "headers"),
    [
        ("ACK", {"BELFRY_EXTEND": 1000}),
        ("ACK", {"BELFRY_RETRY_DELAY": 1000}),
        ("NACK", {"BELFRY_EXTEND": 1000, "requeue": False}),
        ("NACK", {"BELFRY_EXTEND": "long"}),
    ],
)
def test_an_ack_or_nack_that_contradicts_itself_settles_nothing(broker, command, headers):
    worker, message = hold_one_delivery(broker)
    with refused("BELFRY_"):
        worker.request(command, {"id": message["ack"], **headers})
    worker.ack(message)


def test_a_subscription_can_set_its_own_ack_timeout(client):
    client.subscribe("/queue/a", {"x-consumer-timeout": 100}, ack="client-individual")
    client.send("/queue/a", "x")
    assert [message.redelivered for message in client.take(2)] == [False, True]


def test_a_timed_out_message_goes_to_another_consumer_without_a_retry_delay(start_broker):
    broker = start_broker(policy(ack_timeout="1s", retry_delays=["1h"], max_delivery_attempts=0))
    stuck, _ = hold_one_delivery(broker)
    assert broker.consumer("/queue/a").receive().redelivered
    stuck.send("/queue/b", "the connection is still open")


def test_only_the_oldest_of_a_stuck_prefetch_spends_an_attempt(start_broker):
    broker = start_broker(policy(ack_timeout="2s", max_delivery_attempts=1))
    client = broker.stomp()
    client.send_many("/queue/a", "abcd")
    started = time.monotonic()
    broker.consumer("/queue/a", ack="client-individual").take(4)
    rescuer = broker.consumer("/queue/a")
    skip_if_stalled(started, 2)
    assert [(m.text, m.redelivered) for m in rescuer.take(3)] == [("b", True), ("c", True), ("d", True)]
    letters = broker.consumer("/queue/DLQ.a")
    assert texts([letters.receive(), *letters.drain("/queue/DLQ.a")]) == ["a"]


def test_a_slow_consumer_that_keeps_acknowledging_never_times_out(start_broker):
    broker = start_broker(policy(ack_timeout="3s"))
    broker.stomp().send_many("/queue/a", map(str, range(20)))
    last_progress = time.monotonic()
    consumer = broker.consumer("/queue/a", ack="client-individual")
    for message in consumer.take(20):
        time.sleep(0.2)
        acking_at = time.monotonic()
        consumer.ack(message)
        skip_if_stalled(last_progress, 3)
        last_progress = acking_at
    assert consumer.drain("/queue/a") == []
    assert not broker.metric("belfry_ack_timeouts_total", queue="a")


def test_after_a_timeout_a_consumer_gets_one_at_a_time_until_it_settles_one(start_broker):
    broker = start_broker(policy(ack_timeout="1s", max_delivery_attempts=0))
    broker.stomp().send_many("/queue/a", "abc")
    consumer = broker.consumer("/queue/a", ack="client-individual")
    assert texts(consumer.take(3)) == ["a", "b", "c"]
    probes = consumer.take(2)
    assert texts(probes) == ["a", "a"]
    consumer.ack(probes[-1])
    while (message := consumer.receive()).text == "a":
        pass
    assert texts([message, consumer.receive()]) == ["b", "c"]


def test_a_late_ack_completes_a_message_that_nobody_else_has(start_broker):
    broker = start_broker(policy(ack_timeout="500ms", max_delivery_attempts=0))
    stuck, delivery = hold_one_delivery(broker)
    stuck.receive()
    stuck.ack(delivery)
    broker.wait_for_metric("belfry_messages_acknowledged_total", 1, queue="a")
    assert broker.metric("belfry_queue_messages", queue="a") == 0


@pytest.fixture
def acked_by_another_consumer(start_broker):
    """A delivery timed out, and another consumer has acknowledged the message in an open transaction."""
    broker = start_broker(policy(ack_timeout="2s", max_delivery_attempts=0))
    started = time.monotonic()
    stuck, delivery = hold_one_delivery(broker)
    other = broker.consumer("/queue/a", ack="client-individual")
    transaction = other.begin()
    other.ack(other.receive(), transaction=transaction)
    skip_if_stalled(started, 2 + 2)
    return broker, stuck, delivery, other, transaction


def test_a_late_ack_finishes_a_message_that_another_consumer_has_and_the_second_ack_is_no_error(start_broker):
    broker = start_broker(policy(ack_timeout="1s", max_delivery_attempts=0))
    slow, delivery = hold_one_delivery(broker)
    other = broker.consumer("/queue/a", ack="client-individual")
    again = other.receive()
    slow.ack(delivery)
    assert broker.metric("belfry_queue_messages", queue="a") == 0
    other.ack(again)
    assert broker.metric("belfry_messages_acknowledged_total", queue="a") == 1


def test_a_late_ack_leaves_a_message_with_the_transaction_that_acknowledged_it_first(acked_by_another_consumer):
    broker, stuck, delivery, other, transaction = acked_by_another_consumer
    stuck.ack(delivery)
    assert broker.metric("belfry_queue_messages", queue="a") == 1
    other.commit(transaction)
    broker.wait_for_metric("belfry_queue_messages", 0, queue="a")


def test_a_transaction_fails_to_commit_if_another_acknowledged_its_timed_out_message_first(acked_by_another_consumer):
    _, stuck, delivery, _, _ = acked_by_another_consumer
    transaction = stuck.begin()
    stuck.send("/queue/result", "twice", transaction=transaction)
    stuck.ack(delivery, transaction=transaction)
    with refused("another|timed out|timeout"):
        stuck.commit(transaction)
    assert stuck.browse("/queue/result") == []


def test_a_late_ack_that_comes_first_commits_its_transaction_and_fails_the_other(start_broker):
    broker = start_broker(policy(ack_timeout="1s", max_delivery_attempts=0))
    slow, delivery = hold_one_delivery(broker)
    other = broker.consumer("/queue/a", ack="client-individual")
    again = other.receive()
    first, second = slow.begin(), other.begin()
    for client, message, transaction in [(slow, delivery, first), (other, again, second)]:
        client.send("/queue/result", "done", transaction=transaction)
        client.ack(message, transaction=transaction)
    with refused("another ack came first"):
        other.commit(second)
    slow.commit(first)
    assert (texts(slow.browse("/queue/result")), broker.metric("belfry_queue_messages", queue="a")) == (["done"], 0)


def test_an_ack_in_a_transaction_stops_the_timer(start_broker):
    broker = start_broker(policy(ack_timeout="2s") + policy("witness", ack_timeout="3s"))
    started = time.monotonic()
    consumer, delivery = hold_one_delivery(broker)
    transaction = consumer.begin()
    consumer.ack(delivery, transaction=transaction)
    skip_if_stalled(started, 2)
    wait_out_a_timeout(broker)
    consumer.commit(transaction)
    assert consumer.drain("/queue/a") == []
    assert not broker.metric("belfry_ack_timeouts_total", queue="a")


def test_a_timeout_of_0s_turns_it_off(start_broker):
    broker = start_broker(policy(ack_timeout="300ms") + policy("a", ack_timeout="0s"))
    consumer, delivery = hold_one_delivery(broker)
    wait_out_a_timeout(broker)
    consumer.ack(delivery)
    assert consumer.drain("/queue/a") == []


def test_a_step_of_the_wall_clock_times_nothing_out(timeline):
    consumer, delivery = hold_one_delivery(timeline.broker)
    timeline.at(24 * 3_600_000, 0)
    consumer.ack(delivery)
    assert consumer.drain("/queue/a") == []
