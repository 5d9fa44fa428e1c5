"""Message groups and sequential queues."""

from harness import policy, texts


def grouped(*bodies):
    """The first letter of a body is its group."""
    return [(body, {"JMSXGroupID": body[0]}) for body in bodies]


def states(broker):
    return {s.labels["state"]: s.value for s in broker.samples("belfry_queue_messages", queue="a") if s.value}


def test_a_group_stays_with_one_consumer_in_order(broker, client):
    for _ in range(3):
        client.subscribe("/queue/a", ack="client-individual")
    client.send_many("/queue/a", grouped(*(f"{group}{n}" for n in range(10) for group in "uvwxyz")))
    messages = client.take(60)
    for group in "uvwxyz":
        members = [message for message in messages if message["JMSXGroupID"] == group]
        assert texts(members) == [f"{group}{n}" for n in range(10)]
        assert len({message["subscription"] for message in members}) == 1
    assert len({message["subscription"] for message in messages}) > 1


def test_a_group_moves_on_in_order_when_its_consumer_goes(broker, client):
    owner = broker.consumer("/queue/a", ack="client-individual", prefetch=2)
    client.send_many("/queue/a", grouped("g1", "g2", "g3"))
    owner.take(2)
    heir = broker.consumer("/queue/a")
    assert heir.drain("/queue/a") == []
    owner.close()
    assert texts(heir.take(3)) == ["g1", "g2", "g3"]


def test_a_waiting_message_blocks_only_its_group_even_after_a_crash(start_broker, clock):
    broker = start_broker(policy(retry_delays=["1m"]), clock)
    consumer = broker.consumer("/queue/a", ack="client-individual", prefetch=1)
    consumer.send_many("/queue/a", grouped("g1", "g2", "h1", "g3"))
    consumer.nack(consumer.receive())
    other = consumer.receive()
    assert other.text == "h1"
    consumer.ack(other)
    broker.restart(kill=True)
    consumer = broker.consumer("/queue/a")
    assert consumer.drain("/queue/a") == []
    clock.advance(minutes=1, ms=1)
    assert texts(consumer.take(3)) == ["g1", "g2", "g3"]


def test_a_held_message_blocks_only_its_group(start_broker):
    broker = start_broker(policy(on_exhausted="hold"))
    consumer = broker.consumer("/queue/a", ack="client-individual")
    consumer.send("/queue/a", "g1", JMSXGroupID="g")
    consumer.nack(consumer.receive(), requeue=False)
    consumer.send_many("/queue/a", grouped("g2", "h1"))
    assert texts(consumer.drain("/queue/a")) == ["h1"]


def test_a_sequential_queue_has_one_message_in_flight_in_order_of_arrival(start_broker):
    broker = start_broker(policy(sequential=True))
    client = broker.stomp()
    client.send_many("/queue/a", [(str(n), {"priority": n}) for n in range(6)])
    for _ in range(2):
        client.subscribe("/queue/a", ack="client-individual")
    for n in range(6):
        message = client.receive()
        assert message.text == str(n)
        assert states(broker)["in-flight"] == 1
        client.ack(message)


def test_a_failing_message_blocks_a_sequential_queue_while_it_waits(start_broker, clock):
    broker = start_broker(policy(sequential=True, retry_delays=["1m"]), clock)
    consumer = broker.consumer("/queue/a", ack="client-individual")
    consumer.send_many("/queue/a", "ab")
    consumer.nack(consumer.receive())
    assert states(broker) == {"retrying": 1, "ready": 1}
    clock.advance(minutes=1, ms=1)
    again = consumer.receive()
    consumer.ack(again)
    assert texts([again, consumer.receive()]) == ["a", "b"]


def test_a_sequential_queue_holds_an_exhausted_message_and_stops(start_broker):
    broker = start_broker(policy("a", sequential=True, max_delivery_attempts=2))
    consumer = broker.consumer("/queue/a", ack="client-individual")
    consumer.send_many("/queue/a", "ab")
    for _ in range(2):
        consumer.nack(consumer.receive())
    broker.restart(kill=True)
    consumer = broker.consumer("/queue/a,/queue/other", ack="client-individual")
    assert consumer.drain("/queue/other") == []
    assert states(broker) == {"held": 1, "ready": 1}


def test_a_sequential_queue_that_dead_letters_moves_on(start_broker):
    broker = start_broker(policy("a", sequential=True, max_delivery_attempts=1, on_exhausted="dead-letter"))
    consumer = broker.consumer("/queue/a", ack="client-individual")
    consumer.send_many("/queue/a", "ab")
    consumer.nack(consumer.receive())
    assert (consumer.receive().text, broker.consumer("/queue/DLQ.a").receive().text) == ("b", "a")


def test_a_negative_sequence_closes_a_group(broker, client):
    first = broker.consumer("/queue/a", ack="client-individual", prefetch=2)
    second = broker.consumer("/queue/a", ack="client-individual")
    client.send_many("/queue/a", [(str(n), {"JMSXGroupID": "g", "JMSXGroupSeq": n}) for n in (1, -1, 2, 3)])
    assert (texts(first.take(2)), texts(second.take(2))) == (["1", "-1"], ["2", "3"])
