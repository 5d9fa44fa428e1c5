"""What a message carries, and its priority, expiry and persistence."""

import pytest

from harness import Timeline, now_ms, policy, texts


def test_a_message_keeps_the_senders_headers_and_gains_the_brokers(client):
    sent = {"correlation-id": "c", "type": "order", "reply-to": "/queue/r", "content-type": "text/plain", "x": "1"}
    subscription = client.subscribe("/queue/a")
    before = now_ms()
    client.send("/queue/a", "body", sent)
    message = client.receive()
    gained = {"destination": "/queue/a", "subscription": subscription, "priority": "4", "JMSXDeliveryCount": "1"}
    assert (sent | gained).items() <= message.headers.items()
    assert before <= int(message["timestamp"]) <= message.received_at
    assert not {"receipt", "ack", "redelivered"} & message.headers.keys()


def test_received_headers_can_be_sent_on(client):
    client.subscribe("/queue/a", ack="client-individual")
    client.send("/queue/a", "x", own="kept")
    client.nack(client.receive())
    original = client.receive()
    subscription = client.subscribe("/queue/b")
    client.send("/queue/b", "x", {**original.headers, "destination": "/queue/b"})
    copy = client.receive()
    assert (copy["own"], copy["subscription"], copy["JMSXDeliveryCount"]) == ("kept", subscription, "1")
    assert copy["message-id"] != original["message-id"]
    assert not {"ack", "redelivered"} & copy.headers.keys()


def test_jms_names_set_the_matching_headers(client):
    client.subscribe("/queue/a")
    client.send("/queue/a", JMSCorrelationID="c", JMSType="t", JMSPriority=7, JMSReplyTo="/queue/r")
    wanted = {"correlation-id": "c", "type": "t", "priority": "7", "reply-to": "/queue/r"}
    assert wanted.items() <= client.receive().headers.items()


def test_message_ids_are_not_reused_after_a_crash(broker):
    ids = set()
    for _ in range(3):
        client = broker.consumer("/topic/a")
        client.send_many("/topic/a", "abc")
        ids |= {message["message-id"] for message in client.take(3)}
        broker.restart(kill=True)
    assert len(ids) == 9


def test_higher_priority_goes_first_and_equals_keep_their_order(client):
    priorities = {"low": 0, "default": None, "high": 9, "four": 4, "capped": 200, "seven": 7}
    client.send_many("/queue/a", [(body, {"priority": priority}) for body, priority in priorities.items()])
    client.subscribe("/queue/a")
    assert texts(client.take(6)) == ["high", "capped", "seven", "default", "four", "low"]


def test_persistent_and_transient_messages_keep_one_order(broker, client):
    consumer = broker.consumer("/queue/a")
    client.send_many("/queue/a", [(str(n), {"persistent": n % 3 == 0}) for n in range(500)])
    assert texts(consumer.take(500)) == [str(n) for n in range(500)]


def test_a_message_is_persistent_unless_it_says_otherwise(broker, client):
    for value in (None, "true", "True", "false", "False"):
        client.send("/queue/a", str(value), persistent=value)
    broker.restart(kill=True)
    assert texts(broker.stomp().browse("/queue/a")) == ["None", "true", "True"]


@pytest.mark.parametrize("header", ["expires", "expiration"])
def test_an_expired_message_is_dropped_and_counted(start_broker, clock, header):
    broker = start_broker(clock=clock)
    client = broker.stomp()
    base = clock.now if header == "expires" else 0
    client.send("/queue/a", "stale", {header: base + 1000})
    client.send("/queue/a", "fresh", {header: base + 1002})
    client.send("/queue/a", "for ever", expires=0)
    clock.advance(ms=1001)
    client.subscribe("/queue/a")
    assert texts(client.drain("/queue/a")) == ["fresh", "for ever"]
    broker.wait_for_metric("belfry_messages_expired_total", 1, queue="a")
    assert client.browse("/queue/DLQ.a") == []


def test_a_message_expires_without_a_consumer_and_can_be_dead_lettered(start_broker, clock):
    broker = start_broker(policy(on_expired="dead-letter"), clock)
    client = broker.stomp()
    client.send("/queue/a", "stale", expires=clock.now + 1000)
    clock.advance(seconds=2)
    broker.wait_for_metric("belfry_queue_messages", 1, queue="DLQ.a")
    clock.advance(days=400)
    dead = broker.consumer("/queue/DLQ.a").receive()
    assert (dead.text, dead["BELFRY_DEAD_REASON"], dead["original-destination"]) == ("stale", "expired", "/queue/a")
    assert dead.headers.get("expires", "0") == "0"


def test_a_message_expires_while_the_broker_is_down(start_broker, clock):
    timeline = Timeline(start_broker(clock=clock), clock)
    timeline.client.send("/queue/a", "stale", expiration=1000)
    timeline.client.send("/queue/a", "fresh", expiration=9000)
    timeline.down_until(5000, kill=True)
    assert texts(timeline.broker.consumer("/queue/a").drain("/queue/a")) == ["fresh"]


def test_padding_does_not_pass_a_header_off_as_the_brokers(client):
    client.send("/queue/a", "x", {" redelivered": "true", "JMSXUserID ": "root", "browser": " end", " mine": "kept"})
    [message] = client.browse("/queue/a")
    assert [name for name in (" redelivered", "JMSXUserID ", "browser", " mine") if name in message] == [" mine"]


def test_a_name_of_only_spaces_is_left_out(client):
    client.send("/queue/a", "x", {"  ": "nameless"})
    [message] = client.browse("/queue/a")
    assert "nameless" not in message.headers.values()


def test_1_and_0_are_true_and_false(broker, client):
    for value in "10":
        client.send("/queue/a", value, persistent=value)
    broker.restart(kill=True)
    assert texts(broker.stomp().browse("/queue/a")) == ["1"]
