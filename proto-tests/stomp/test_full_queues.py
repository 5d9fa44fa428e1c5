"""What a send does when its queue is at its limit."""

import pytest

from harness import policy, refused, texts


@pytest.mark.parametrize("limit", [{"max_length": 2}, {"max_bytes": "25KB"}], ids=["length", "bytes"])
def test_a_full_queue_can_refuse(start_broker, limit):
    broker = start_broker(policy("a", on_full="refuse", **limit))
    body = bytes(10_000)
    client = broker.stomp()
    client.send_many("/queue/a", [body] * 2)
    with refused("full"):
        client.send("/queue/a", body)
    broker.restart(kill=True)
    client = broker.stomp()
    with refused("full"):
        client.send("/queue/a", body)
    client.subscribe("/queue/a")
    client.take(2)
    client.send("/queue/a", body)


def test_messages_in_flight_do_not_count(start_broker):
    consumer = start_broker(policy(max_length=1, on_full="refuse")).consumer("/queue/a", ack="client")
    for body in "abc":
        consumer.send("/queue/a", body)
        assert consumer.receive().text == body


def test_a_full_queue_can_drop_its_oldest(start_broker):
    broker = start_broker(policy("a", max_length=3, on_full="drop-oldest"))
    client = broker.stomp()
    client.send_many("/queue/a", "abcde")
    broker.wait_for_metric("belfry_queue_messages", 3, queue="a")
    assert texts(client.browse("/queue/a")) == ["c", "d", "e"]
    assert broker.metric("belfry_messages_dropped_total", queue="a") == 2


def test_by_default_a_full_queue_holds_its_sender_back_and_loses_nothing(start_broker):
    broker = start_broker(policy("a", max_length=2))
    sender, other = broker.stomp(), broker.stomp()
    sender.send_many("/queue/a", "01")
    for n in range(2, 10):
        sender.post("SEND", {"destination": "/queue/a", "receipt": n}, str(n))
    other.send("/queue/b", "others carry on")
    with pytest.raises(TimeoutError):
        sender.read(timeout=0.3)
    assert broker.metric("belfry_queue_messages", queue="a") == 2
    other.subscribe("/queue/a")
    assert texts(other.take(10)) == list("0123456789")
    for n in range(2, 10):
        sender.receipt(str(n))


def test_a_sender_that_owes_acks_is_refused_rather_than_blocked(start_broker):
    client = start_broker(policy("a", max_length=1)).consumer("/queue/a", ack="client", prefetch=1)
    client.send("/queue/a", "in flight")
    message = client.receive()
    client.send("/queue/a", "waiting")
    with refused("full"):
        client.send("/queue/a", "one too many")
    client.ack(message)
    assert client.receive().text == "waiting"


def test_a_transaction_that_meets_a_full_queue_stores_nothing(start_broker):
    client = start_broker(policy("full", max_length=1, on_full="refuse")).stomp()
    client.send("/queue/full", "x")
    transaction = client.begin()
    client.send("/queue/roomy", "y", transaction=transaction)
    with refused("full"):
        client.send("/queue/full", "y", transaction=transaction)
        client.commit(transaction)
    assert texts(client.browse("/queue/roomy") + client.browse("/queue/full")) == ["x"]


@pytest.mark.parametrize("on_full", ["block", "refuse"])
def test_firings_and_dead_letters_enter_a_full_queue(start_broker, clock, on_full):
    broker = start_broker(policy("full", max_length=1, on_full=on_full) + policy("a", dead_letter_queue="full"), clock)
    client = broker.consumer("/queue/a", ack="client")
    client.send("/queue/full", "fired", AMQ_SCHEDULED_DELAY=1000)
    client.send("/queue/full", "sent")
    client.send("/queue/a", "dead")
    client.nack(client.receive(), requeue=False)
    clock.advance(seconds=2)
    broker.wait_for_metric("belfry_queue_messages", 3, queue="full", state="ready")
    assert texts(client.browse("/queue/full")) == ["sent", "dead", "fired"]
