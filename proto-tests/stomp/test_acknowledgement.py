"""The three modes, prefetch, and what returns when a consumer goes."""

import pytest

from harness import policy, refused, texts

ONE_ATTEMPT = policy(max_delivery_attempts=1)


def left_in(broker, queue):
    return texts(broker.consumer(queue).drain(queue))


def test_in_auto_mode_a_message_is_acknowledged_on_delivery(broker, client):
    client.send_many("/queue/a", "abc")
    consumer = broker.consumer("/queue/a")
    consumer.take(3)
    consumer.disconnect()
    broker.restart()
    assert left_in(broker, "/queue/a") == []


@pytest.mark.parametrize("version", ["1.0", "1.1", "1.2"])
@pytest.mark.parametrize(("mode", "left"), [("client", ["c"]), ("client-individual", ["a", "c"])])
def test_an_ack_covers_what_its_mode_says_and_outlives_a_crash(broker, version, mode, left):
    consumer = broker.stomp(version=version)
    consumer.send_many("/queue/a", "abc")
    consumer.subscribe("/queue/a", ack=mode)
    consumer.ack(consumer.take(3)[1])
    broker.restart(kill=True)
    assert left_in(broker, "/queue/a") == left


def test_a_cumulative_ack_stays_within_its_subscription(broker, client):
    for queue in ("/queue/a", "/queue/b"):
        client.subscribe(queue, ack="client")
        client.send(queue, queue)
        last = client.receive()
    client.ack(last)
    client.disconnect()
    assert (left_in(broker, "/queue/a"), left_in(broker, "/queue/b")) == (["/queue/a"], [])


@pytest.mark.parametrize(("mode", "returned"), [("client", ["a", "b"]), ("client-individual", ["b"])])
def test_a_nack_covers_what_its_mode_says(client, mode, returned):
    client.send_many("/queue/a", "abc")
    client.subscribe("/queue/a", ack=mode)
    client.nack(client.take(3)[1])
    again = client.take(len(returned)) + client.drain("/queue/a")
    assert [(m.text, m.redelivered, m["JMSXDeliveryCount"]) for m in again] == [(t, True, "2") for t in returned]


def test_a_second_ack_is_refused(client):
    client.subscribe("/queue/a", ack="client-individual")
    client.send("/queue/a", "x")
    message = client.receive()
    client.ack(message)
    with refused("ack|delivery"):
        client.ack(message)
    assert client.drain("/queue/a") == []


def test_one_connection_cannot_ack_for_another(broker, client):
    owner = broker.consumer("/queue/a", ack="client")
    client.send("/queue/a", "x")
    message = owner.receive()
    with refused("ack|delivery"):
        client.ack(message)
    owner.ack(message)


@pytest.mark.parametrize("header", ["activemq.prefetchSize", "prefetch-count"])
def test_prefetch_limits_what_is_unacknowledged(broker, client, header):
    client.send_many("/queue/a", "abcde")
    consumer = broker.consumer("/queue/a", {header: 2}, ack="client-individual")
    first, _ = consumer.take(2)
    assert broker.consumer("/queue/a", ack="client", prefetch=1).receive().text == "c"
    consumer.ack(first)
    assert consumer.receive().text == "d"
    assert left_in(broker, "/queue/a") == ["e"]


def test_the_default_prefetch_is_1000(broker, client):
    client.send_many("/queue/a", map(str, range(1001)))
    broker.consumer("/queue/a", ack="client").take(1000)
    assert left_in(broker, "/queue/a") == ["1000"]


@pytest.mark.parametrize(("header", "count"), [("prefetch-count", 1200), ("activemq.prefetchSize", 1)])
def test_a_prefetch_of_0_still_delivers(client, header, count):
    client.send_many("/queue/a", map(str, range(count)))
    client.subscribe("/queue/a", {header: 0}, ack="client")
    assert client.take(count)[-1].text == str(count - 1)


@pytest.mark.parametrize("leave", ["close", "disconnect", "unsubscribe"])
def test_unacknowledged_messages_return_in_order_marked_redelivered(broker, client, leave):
    client.send_many("/queue/a", "abcd")
    consumer = broker.consumer("/queue/a", ack="client", prefetch=3, id="s")
    first = consumer.take(3)
    getattr(consumer, leave)(*["s"] * (leave == "unsubscribe"))
    broker.wait_for_metric("belfry_queue_messages", 4, queue="a", state="ready")
    again = broker.consumer("/queue/a").take(4)
    assert [(m.text, m.redelivered) for m in again] == [("a", True), ("b", True), ("c", True), ("d", False)]
    assert [m["message-id"] for m in again[:3]] == [m["message-id"] for m in first]


@pytest.mark.parametrize(
    ("leave", "settles_one", "dead"),
    [("close", False, ["a"]), ("close", True, ["b"]), ("disconnect", False, ["a"]), ("disconnect", True, [])],
)
def test_a_disconnect_spends_an_attempt_of_the_oldest_delivery_at_most(start_broker, leave, settles_one, dead):
    broker = start_broker(ONE_ATTEMPT)
    consumer = broker.consumer("/queue/a", ack="client-individual")
    consumer.send_many("/queue/a", "abcd")
    first, *_ = consumer.take(4)
    if settles_one:
        consumer.ack(first)
    getattr(consumer, leave)()
    alive = [text for text in "abcd"[settles_one:] if text not in dead]
    assert texts(broker.consumer("/queue/a").take(len(alive))) == alive
    letters = broker.consumer("/queue/DLQ.a")
    assert texts(letters.take(len(dead)) + letters.drain("/queue/DLQ.a")) == dead


@pytest.mark.parametrize("kill", [False, True], ids=["SIGTERM", "SIGKILL"])
def test_a_restart_marks_messages_in_flight_redelivered_and_spends_no_attempt(start_broker, kill):
    broker = start_broker(ONE_ATTEMPT)
    broker.stomp().send_many("/queue/a", "abc")
    broker.consumer("/queue/a", ack="client", prefetch=2).take(2)
    broker.restart(kill=kill)
    again = broker.consumer("/queue/a").drain("/queue/a")
    assert texts(again) == ["a", "b", "c"]
    assert [(m.redelivered, int(m["JMSXDeliveryCount"]) > 1) for m in again[:2]] == [(True, True)] * 2
    # After a crash the broker may not know that the third was never delivered.
    assert kill or not again[2].redelivered
