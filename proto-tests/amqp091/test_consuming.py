import pytest
from pika import spec
from pika.exceptions import UnroutableError

from .client import closes_channel, texts
from .raw import method, publication

REPLY_TO = "amq.rabbitmq.reply-to"


def starred_if_redelivered(deliveries):
    """Each body, with a `*` if it is redelivered."""
    return [each.text + "*" * each.method.redelivered for each in deliveries]


def test_consume_ok_comes_first_and_names_an_unnamed_consumer(raw, name):
    raw.declare(name)
    raw.write(publication(name))
    tag = raw.consume(name, "").consumer_tag
    assert tag.startswith("amq.ctag-")
    assert raw.delivery()[0].consumer_tag == tag


def test_gets_and_deliveries_share_a_channel_s_tags(channel, queue):
    channel.publish(queue, "a", "b", "c", "d")
    first = channel.get(queue)
    assert (first.tag, first.method.message_count) == (1, 3)
    assert channel.connection.channel().get(queue).tag == 1
    assert channel.get(queue, auto_ack=True).tag == 2
    assert channel.consumer(queue).receive().tag == 3
    assert channel.poll(queue) is None


@pytest.mark.parametrize(
    ("settle", "left"),
    [
        (lambda channel: channel.basic_ack(2), ["a*", "c*", "d*"]),
        (lambda channel: channel.basic_ack(3, multiple=True), ["d*"]),
        (lambda channel: channel.basic_ack(0, multiple=True), []),
        (lambda channel: channel.basic_nack(2, multiple=True, requeue=False), ["c*", "d*"]),
        (lambda channel: channel.basic_reject(3, requeue=False), ["a*", "b*", "d*"]),
    ],
    ids=["ack", "ack many", "ack all", "nack many", "reject"],
)
def test_what_is_not_settled_returns_when_the_channel_closes(connection, channel, queue, settle, left):
    channel.publish(queue, "a", "b", "c", "d")
    taker = connection.channel()
    taker.get(queue)
    taker.consumer(queue).take(3)
    settle(taker)
    taker.close()
    channel.wait_for_count(queue, len(left))
    assert starred_if_redelivered(channel.drain(queue)) == left


@pytest.mark.parametrize(
    "give_back",
    [
        lambda channel: channel.basic_nack(2, multiple=True),
        lambda channel: (channel.basic_reject(2), channel.basic_reject(1)),
        lambda channel: channel.basic_recover(requeue=True),
        lambda channel: channel.connection.close(),
    ],
    ids=["nack", "reject", "recover", "close"],
)
def test_requeued_messages_take_their_old_place(connect, channel, queue, give_back):
    channel.publish(queue, "a", "b", "c")
    taker = connect().channel()
    taker.get(queue)
    taker.get(queue)
    give_back(taker)
    channel.wait_for_count(queue, 3)
    assert starred_if_redelivered(channel.drain(queue)) == ["a*", "b*", "c"]


def test_a_lost_connection_returns_its_deliveries(raw, channel, queue):
    channel.publish(queue, "a", "b")
    raw.consume(queue)
    raw.delivery()
    raw.delivery()
    raw.close()
    assert starred_if_redelivered(channel.consumer(queue).take(2)) == ["a*", "b*"]


@pytest.mark.usefixtures("belfry")
def test_only_the_oldest_delivery_of_a_lost_connection_counts_as_failed(raw, channel, queue):
    channel.publish(queue, "a", "b")
    raw.consume(queue)
    raw.delivery()
    raw.delivery()
    raw.close()
    assert [got.headers["x-delivery-count"] for got in channel.consumer(queue).take(2)] == [1, 0]


@pytest.mark.parametrize(
    "tags", [[(9, False)], [(9, True)], [(0, False)], [(1, False), (1, False)], [(2, False)]], ids=str
)
def test_an_unknown_or_settled_tag_closes_the_channel(channel, queue, tags):
    channel.publish(queue, "a", "b")
    channel.get(queue)
    channel.get(queue, auto_ack=True)
    for tag, multiple in tags:
        channel.basic_ack(tag, multiple)
    with closes_channel(406, f"unknown delivery tag {tags[-1][0]}"):
        channel.round_trip()


def test_prefetch_limits_each_consumer(channel, queue):
    channel.basic_qos(prefetch_count=2)
    first, second = channel.consumer(queue), channel.consumer(queue)
    channel.publish(queue, *"abcdefg")
    held = first.take(2) + second.take(2)
    assert channel.count(queue) == 3
    channel.basic_ack(held[0].tag)
    assert first.receive().text == "e"
    assert channel.count(queue) == 2


def test_prefetch_limits_neither_gets_nor_auto_ack_consumers(channel, queue):
    channel.basic_qos(prefetch_count=1)
    channel.basic_qos(prefetch_count=1, global_qos=True)
    channel.publish(queue, *"abcde")
    assert texts([channel.get(queue), channel.get(queue)]) == ["a", "b"]
    assert texts(channel.consumer(queue, auto_ack=True).take(3)) == ["c", "d", "e"]


def test_a_global_prefetch_limits_the_channel_and_changes_at_once(channel):
    queues = [channel.queue(), channel.queue()]
    channel.basic_qos(prefetch_count=3, global_qos=True)
    first, second = map(channel.consumer, queues)
    channel.publish(queues[0], "a", "b")
    held = first.take(2)
    channel.publish(queues[1], *"cdefg")
    assert second.receive().text == "c"
    assert channel.count(queues[1]) == 4
    channel.basic_ack(held[0].tag)
    assert second.receive().text == "d"
    channel.basic_qos(prefetch_count=4, global_qos=True)
    assert second.receive().text == "e"
    assert channel.count(queues[1]) == 2
    channel.basic_qos(prefetch_count=100)
    assert texts(second.take(2)) == ["f", "g"]


def test_a_new_prefetch_is_for_later_consumers(channel):
    narrow, wide = channel.queue(), channel.queue()
    channel.basic_qos(prefetch_count=1)
    first = channel.consumer(narrow)
    channel.basic_qos(prefetch_count=3)
    second = channel.consumer(wide)
    for queue in (narrow, wide):
        channel.publish(queue, *"abcde")
    first.take(1)
    second.take(3)
    assert (channel.count(narrow), channel.count(wide)) == (4, 2)


def test_consumers_take_turns_unless_one_ranks_higher(channel, queue):
    first, second = channel.consumer(queue), channel.consumer(queue)
    channel.publish(queue, *"abcd")
    assert sorted([texts(first.take(2)), texts(second.take(2))]) == [["a", "c"], ["b", "d"]]
    channel.basic_qos(prefetch_count=2)
    favourite = channel.consumer(queue, arguments={"x-priority": 5})
    channel.publish(queue, *"efg")
    assert texts(favourite.take(2)) == ["e", "f"]
    channel.connection.wait_until(lambda: first.inbox or second.inbox, "the overflow")
    assert texts(first.inbox + second.inbox) == ["g"]


def test_a_consumer_s_priority_must_be_a_number(channel, queue):
    with closes_channel(406, "x-priority"):
        channel.consumer(queue, arguments={"x-priority": "high"})


def test_an_exclusive_consumer_is_alone(connection, channel, queue):
    shared = channel.consumer(queue)
    with closes_channel(403, "exclusive"):
        connection.channel().consumer(queue, exclusive=True)
    channel.basic_cancel(shared.tag)
    channel.consumer(queue, exclusive=True)
    with closes_channel(403, "exclusive"):
        connection.channel().consumer(queue)


def test_cancel_and_purge_leave_unacked_messages_alone(raw, channel, queue):
    channel.publish(queue, "a", "b")
    raw.consume(queue)
    raw.delivery()
    raw.delivery()
    assert raw.call(spec.Basic.Cancel("c"), spec.Basic.CancelOk).consumer_tag == "c"
    assert raw.call(spec.Basic.Cancel("unknown"), spec.Basic.CancelOk).consumer_tag == "unknown"
    channel.publish(queue, "purged")
    assert channel.queue_purge(queue).method.message_count == 1
    raw.write(method(spec.Basic.Ack(1)))
    raw.call(spec.Channel.Close(200, "", 0, 0), spec.Channel.CloseOk)
    channel.wait_for_count(queue, 1)
    assert starred_if_redelivered(channel.drain(queue)) == ["b*"]


@pytest.mark.parametrize("no_ack", [False, True])
def test_nothing_is_delivered_after_cancel_ok_and_nothing_is_lost(raw, name, no_ack):
    raw.declare(name)
    raw.write(publication(name) * 300, method(spec.Basic.Consume(queue=name, consumer_tag="c", no_ack=no_ack)))
    raw.expect(spec.Basic.ConsumeOk)
    raw.write(method(spec.Basic.Cancel("c")))
    delivered = 0
    while isinstance(reply := raw.read_method(), spec.Basic.Deliver):
        raw.read_content()
        delivered += 1
    assert isinstance(reply, spec.Basic.CancelOk)
    assert raw.declare(name, passive=True).message_count == 300 - delivered


def test_deleting_a_queue_cancels_the_consumers_that_can_be_told(raw, socket_to, port, channel, queue):
    channel.publish(queue, "a")
    raw.consume(queue)
    raw.delivery()
    old = socket_to(port).open(capabilities={})
    old.consume(queue)
    channel.queue_delete(queue)
    cancel = raw.expect(spec.Basic.Cancel)
    assert (cancel.consumer_tag, cancel.nowait) == ("c", True)
    raw.write(method(spec.Basic.Ack(1)))
    raw.consume(channel.queue(), "c")
    old.call(spec.Basic.Qos(), spec.Basic.QosOk)


@pytest.mark.parametrize("durable", [False, True])
def test_a_channel_that_deletes_its_own_queue_gets_delete_ok_before_the_cancel(raw, name, durable):
    raw.declare(name, durable=durable)
    raw.consume(name)
    raw.call(spec.Queue.Delete(queue=name), spec.Queue.DeleteOk)
    assert raw.expect(spec.Basic.Cancel).consumer_tag == "c"


@pytest.mark.usefixtures("belfry")
def test_a_direct_reply_passes_a_full_global_prefetch(channel, queue):
    channel.basic_qos(prefetch_count=1, global_qos=True)
    replies = channel.consumer(REPLY_TO, auto_ack=True)
    channel.publish(queue, "ping", reply_to=REPLY_TO)
    request = channel.consumer(queue).receive()
    channel.publish(request.properties.reply_to, "pong")
    assert replies.receive().text == "pong"


@pytest.mark.usefixtures("belfry")
def test_a_direct_reply_is_copied_to_the_queues_in_cc(channel, queue):
    replies, audit = channel.consumer(REPLY_TO, auto_ack=True), channel.queue()
    channel.publish(queue, "ping", reply_to=REPLY_TO)
    channel.publish(channel.get(queue).properties.reply_to, "pong", headers={"CC": [audit]})
    assert (replies.receive().text, channel.get(audit).text) == ("pong", "pong")


def test_direct_reply_to(connect, channel, queue):
    replies = channel.consumer(REPLY_TO, auto_ack=True)
    channel.publish(queue, "ping", reply_to=REPLY_TO, correlation_id="7")
    server = connect().channel()
    address = server.get(queue).properties.reply_to
    assert address.startswith(REPLY_TO + ".")
    for name in (REPLY_TO, address):
        declared = server.queue_declare(name, passive=True).method
        assert (declared.queue, declared.consumer_count) == (name, 1)
    server.publish(address, "pong", correlation_id="7")
    reply = replies.receive()
    assert (reply.text, reply.properties.correlation_id, reply.method.routing_key) == ("pong", "7", address)

    channel.close()
    server.publish(address, "too late")
    with closes_channel(404):
        server.count(address)


@pytest.mark.usefixtures("belfry")
def test_a_mandatory_direct_reply_is_returned_only_if_nobody_waits(connect, channel, queue):
    replies = channel.consumer(REPLY_TO, auto_ack=True)
    channel.publish(queue, "ping", reply_to=REPLY_TO)
    server = connect().channel()
    address = server.get(queue).properties.reply_to
    server.publish(address, "pong", mandatory=True)
    assert replies.receive().text == "pong"
    channel.basic_cancel(replies.tag)
    with pytest.raises(UnroutableError):
        server.publish(address, "too late", mandatory=True)


def test_direct_reply_to_needs_one_auto_ack_consumer(connection, channel, queue):
    with closes_channel(406):
        connection.channel().consumer(REPLY_TO)
    with closes_channel(406):
        connection.channel().publish(queue, "ping", reply_to=REPLY_TO)
    channel.consumer(REPLY_TO, auto_ack=True)
    with closes_channel(406):
        channel.consumer(REPLY_TO, auto_ack=True)


def test_a_single_active_consumer_goes_on_when_the_one_that_outranked_it_leaves(belfry, channel, connection):
    queue = channel.queue(queue_type="quorum", single_active_consumer=True)
    active = channel.consumer(queue)
    channel.publish(queue, "a")
    active.receive()
    other = connection.channel()
    other.consumer(queue, arguments={"x-priority": 5})
    other.close()
    channel.publish(queue, "b")
    assert active.receive().text == "b"
