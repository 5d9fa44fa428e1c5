"""A limit that a channel's consumers share."""

from .client import Delivery


def test_consumers_of_several_queues_take_turns(channel):
    queues, seen = [channel.queue() for _ in range(3)], []
    for queue in queues:
        channel.publish(queue, *[queue] * 20)
    channel.basic_qos(prefetch_count=1, global_qos=True)
    for queue in queues:
        channel.basic_consume(queue, lambda _, *message: seen.append(Delivery(*message)))
    for count in range(1, 31):
        channel.connection.wait_until(lambda count=count: len(seen) >= count, "a delivery")
        channel.basic_ack(seen[count - 1].tag)
    assert min(sum(delivery.text == queue for delivery in seen[:30]) for queue in queues) >= 7


def test_a_consumer_without_acks_waits_while_the_limit_is_reached(channel):
    acked, unacked = channel.queue(), channel.queue()
    channel.basic_qos(prefetch_count=1, global_qos=True)
    channel.publish(acked, "a")
    blocking = channel.consumer(acked).receive()
    consumer = channel.consumer(unacked, auto_ack=True)
    channel.publish(unacked, "b", "c")
    assert (channel.count(unacked), consumer.inbox) == (2, [])
    channel.basic_ack(blocking.tag)
    assert [delivery.text for delivery in consumer.take(2)] == ["b", "c"]
