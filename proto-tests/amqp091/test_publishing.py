import datetime
import decimal
import os

import pytest
from pika import spec
from pika.exceptions import UnroutableError

from .client import closes_channel, texts
from .raw import method, publication

PROPERTIES = {
    "content_type": "application/x-mine",
    "content_encoding": "gzip",
    "headers": {
        "text": "zwölf",
        "bytes": b"\xff\0",
        "numbers": [1, -(2**40), decimal.Decimal("1.25")],
        "nested": {"nothing": None, "flag": True},
        "time": datetime.datetime(2030, 1, 7, tzinfo=datetime.UTC),
    },
    "delivery_mode": 2,
    "priority": 200,
    "correlation_id": b"\xfe\xff",
    "reply_to": "replies",
    "expiration": "600000",
    "message_id": "mine",
    "timestamp": 1234,
    "type": "order",
    "user_id": "guest",
    "app_id": "shop",
    "cluster_id": "c",
}


def test_every_property_arrives_as_it_was_sent(channel, queue):
    channel.publish(queue, "all", **PROPERTIES)
    channel.publish(queue, "none")
    assert vars(channel.get(queue).properties) == PROPERTIES
    assert vars(channel.get(queue).properties) == dict.fromkeys(PROPERTIES)


@pytest.mark.parametrize("size", [0, 1, 131_064, 131_065, 5_000_000])
def test_bodies_of_any_size(channel, queue, size):
    body = os.urandom(size)
    channel.publish(queue, body, delivery_mode=2)
    assert channel.get(queue).body == body


@pytest.mark.parametrize(
    ("properties", "text"),
    [({"expiration": "soon"}, "expiration"), ({"expiration": "-1"}, "expiration"), ({"user_id": "root"}, "user_id")],
    ids=str,
)
def test_a_bad_property_closes_the_channel(channel, queue, properties, text):
    with closes_channel(406, text):
        channel.publish(queue, "a", **properties)
    assert channel.connection.channel().count(queue) == 0


def test_each_publish_is_confirmed_once_and_numbered_from_the_select(raw, name):
    raw.declare(name, durable=True)
    raw.write(publication(name))
    raw.call(spec.Confirm.Select(), spec.Confirm.SelectOk)
    kinds = [publication(name, properties=b"\x10\0\x02"), publication(name), publication("nowhere")]
    raw.write(*kinds * 200)
    waiting = set(range(1, 601))
    while waiting:
        ack = raw.expect(spec.Basic.Ack)
        waiting.remove(ack.delivery_tag)
        waiting = {tag for tag in waiting if tag > ack.delivery_tag} if ack.multiple else waiting
    assert raw.declare(name, passive=True).message_count == 401


def test_an_ack_of_many_never_covers_a_refused_publish(raw, name):
    raw.declare(name, durable=True, arguments={"x-max-length": 5, "x-overflow": "reject-publish"})
    raw.call(spec.Confirm.Select(), spec.Confirm.SelectOk)
    raw.write(*[publication(name, properties=b"\x10\0\x02"), publication("nowhere")] * 10)
    outcomes = {}
    while len(outcomes) < 20:
        reply = raw.read_method()
        for tag in range(1 if reply.multiple else reply.delivery_tag, reply.delivery_tag + 1):
            outcomes.setdefault(tag, reply.NAME)
    assert sorted(tag for tag, outcome in outcomes.items() if outcome == "Basic.Nack") == [11, 13, 15, 17, 19]


def test_a_return_comes_whole_and_before_its_confirm(raw, name):
    properties = b"\0\x80\x02id"
    raw.call(spec.Confirm.Select(), spec.Confirm.SelectOk)
    raw.write(publication(name, b"back", properties, exchange="amq.direct", mandatory=True))
    returned = raw.expect(spec.Basic.Return)
    assert vars(returned) == {
        "reply_code": 312,
        "reply_text": "NO_ROUTE",
        "exchange": "amq.direct",
        "routing_key": name,
    }
    assert raw.read_content() == (properties, [b"back"])
    assert raw.expect(spec.Basic.Ack).delivery_tag == 1


@pytest.mark.parametrize("exchange", ["", "amq.topic"])
def test_only_an_unroutable_mandatory_message_is_returned(channel, queue, name, exchange):
    channel.queue_bind(queue, "amq.topic", queue)
    channel.publish(name, "dropped", exchange=exchange)
    channel.publish(queue, "routed", exchange=exchange, mandatory=True)
    with pytest.raises(UnroutableError) as error:
        channel.publish(name, "returned", exchange=exchange, mandatory=True)
    assert [message.body for message in error.value.messages] == [b"returned"]


def test_all_that_was_published_before_a_close_is_kept(connect, channel, queue):
    hasty = connect()
    hasty.channel(confirms=False).publish(queue, *map(str, range(500)), delivery_mode=2)
    hasty.close()
    assert texts(channel.consumer(queue, auto_ack=True).take(500)) == list(map(str, range(500)))


@pytest.fixture
def transacted(connection):
    channel = connection.channel(confirms=False)
    channel.tx_select()
    return channel


def test_a_transaction_publishes_at_its_commit(channel, transacted, queue):
    transacted.publish(queue, "rolled back")
    transacted.tx_rollback()
    transacted.publish(queue, "a", "b", delivery_mode=2)
    assert transacted.count(queue) == 0
    transacted.tx_commit()
    transacted.tx_commit()
    transacted.publish(queue, "never committed")
    transacted.close()
    assert texts(channel.drain(queue)) == ["a", "b"]


def test_a_rollback_leaves_deliveries_unacked_on_the_channel(channel, transacted, queue):
    channel.publish(queue, "a", "b", "c")
    first, second, third = transacted.consumer(queue).take(3)
    transacted.basic_ack(second.tag, multiple=True)
    transacted.basic_reject(third.tag, requeue=False)
    transacted.tx_rollback()
    assert channel.count(queue) == 0
    transacted.basic_ack(first.tag)
    transacted.tx_commit()
    transacted.basic_ack(second.tag)
    transacted.close()
    channel.wait_for_count(queue, 2)
    assert [(got.text, got.method.redelivered) for got in channel.drain(queue)] == [("b", True), ("c", True)]


def test_a_nack_in_a_transaction_waits_for_the_commit(channel, transacted, queue):
    channel.publish(queue, "a")
    transacted.basic_nack(transacted.get(queue).tag)
    assert transacted.count(queue) == 0
    transacted.tx_commit()
    assert channel.get(queue).method.redelivered


def test_returns_come_at_the_commit(raw, name):
    raw.call(spec.Tx.Select(), spec.Tx.SelectOk)
    raw.write(publication(name, b"forgotten", mandatory=True))
    raw.call(spec.Tx.Rollback(), spec.Tx.RollbackOk)
    raw.write(publication(name, b"back", mandatory=True))
    raw.call(spec.Basic.Qos(), spec.Basic.QosOk)
    raw.call(spec.Tx.Commit(), spec.Basic.Return)
    assert raw.read_content()[1] == [b"back"]
    raw.expect(spec.Tx.CommitOk)


def test_a_full_queue_fails_the_commit(channel, transacted):
    queue = channel.queue(max_length=1, overflow="reject-publish")
    channel.publish(queue, "a")
    transacted.publish(queue, "b")
    with closes_channel(406):
        transacted.tx_commit()


@pytest.mark.parametrize(
    "methods",
    [
        [spec.Tx.Commit],
        [spec.Tx.Rollback],
        [spec.Tx.Select, spec.Confirm.Select],
        [spec.Confirm.Select, spec.Tx.Select],
    ],
    ids=lambda methods: " ".join(each.NAME for each in methods),
)
def test_a_channel_is_in_one_mode(raw, methods):
    raw.write(*(method(each()) for each in methods))
    for _ in methods[1:]:
        assert raw.read_method().NAME.endswith("SelectOk")
    raw.expect_channel_close(406)
