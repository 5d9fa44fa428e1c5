import struct
import time

import pytest
from pika import spec

from harness import wait_until

from .client import closes_channel, texts, unique
from .raw import METHOD, Frame

BUILT_IN = {
    "amq.direct": "direct",
    "amq.fanout": "fanout",
    "amq.topic": "topic",
    "amq.headers": "headers",
    "amq.match": "headers",
}


def test_the_built_in_exchanges_can_be_redeclared(channel):
    for name, kind in BUILT_IN.items():
        assert channel.exchange_declare(name, kind, durable=True).method.NAME == "Exchange.DeclareOk"


REFUSALS = {
    "a new amq. exchange": (403, lambda channel, queue: channel.exchange("direct", "amq.mine")),
    "a new amq. queue": (403, lambda channel, queue: channel.queue("amq.mine")),
    "deleting an amq. exchange": (403, lambda channel, queue: channel.exchange_delete("amq.direct")),
    "deleting the default exchange": (403, lambda channel, queue: channel.exchange_delete("")),
    "declaring the default exchange": (403, lambda channel, queue: channel.exchange_declare("", "direct")),
    "looking for the default exchange": (403, lambda channel, queue: channel.exchange_declare("", passive=True)),
    "binding to the default exchange": (403, lambda channel, queue: channel.queue_bind(queue, "", "key")),
    "binding the default exchange": (403, lambda channel, queue: channel.exchange_bind("", "amq.direct", "key")),
    "a missing queue": (404, lambda channel, queue: channel.count(unique())),
    "a missing exchange": (404, lambda channel, queue: channel.exchange_declare(unique(), passive=True)),
    "binding a missing queue": (404, lambda channel, queue: channel.queue_bind(unique(), "amq.direct")),
    "binding to a missing exchange": (404, lambda channel, queue: channel.queue_bind(queue, unique())),
    "binding a missing exchange": (404, lambda channel, queue: channel.exchange_bind(unique(), "amq.direct")),
    "getting from a missing queue": (404, lambda channel, queue: channel.poll(unique())),
    "consuming a missing queue": (404, lambda channel, queue: channel.consumer(unique())),
    "purging a missing queue": (404, lambda channel, queue: channel.queue_purge(unique())),
    "no name and no last queue": (404, lambda channel, queue: channel.connection.channel().queue_purge("")),
    "an unknown exchange type": (406, lambda channel, queue: channel.exchange("sideways")),
    "a bad x-match": (406, lambda channel, queue: channel.queue_bind(queue, "amq.match", "", {"x-match": "most"})),
}


@pytest.mark.parametrize(("code", "request_"), REFUSALS.values(), ids=REFUSALS)
def test_a_refusal_closes_only_the_channel(channel, queue, code, request_):
    with closes_channel(code):
        request_(channel, queue)
    assert channel.connection.channel().count(queue) == 0


def test_deleting_or_unbinding_what_is_missing_is_no_error(channel, queue, name):
    assert channel.queue_delete(name).method.message_count == 0
    channel.exchange_delete(name)
    channel.queue_unbind(queue, "amq.direct", name)
    channel.queue_unbind(name, name, name)
    channel.exchange_unbind("amq.fanout", "amq.direct", name)
    assert channel.count(queue) == 0


@pytest.mark.parametrize(
    ("first", "second", "culprit"),
    [
        ({}, {"durable": False}, "durable"),
        ({}, {"auto_delete": True}, "auto_delete"),
        ({}, {"message_ttl": 5}, "x-message-ttl"),
        ({"max_length": 5}, {}, "x-max-length"),
        ({"max_priority": 5}, {"max_priority": 6}, "x-max-priority"),
        ({"dead_letter_exchange": "a"}, {"dead_letter_exchange": ""}, "x-dead-letter-exchange"),
        ({}, {"queue_type": "quorum"}, "x-queue-type"),
    ],
)
def test_a_queue_cannot_be_redeclared_differently(channel, first, second, culprit):
    queue = channel.queue(**first)
    with closes_channel(406, f"inequivalent arg '{culprit}'"):
        channel.queue(queue, **second)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"mine": 1}, {"mine": 2}),
        ({}, {"consumer_timeout": 60_000}),
        ({}, {"queue_type": "classic"}),
        ({"queue_type": "classic"}, {}),
        ({"exclusive": True, "durable": True}, {"exclusive": True, "durable": False}),
        ({"queue_mode": "lazy", "ha_policy": "all"}, {"queue_mode": "lazy", "ha_policy": "all"}),
    ],
)
def test_a_redeclare_ignores_harmless_differences(channel, first, second):
    queue = channel.queue(**first)
    assert channel.queue(queue, **second) == queue


def test_integer_arguments_compare_by_value(raw, name):
    for code, width in zip(b"bBsuIilL", (1, 1, 2, 2, 4, 4, 8, 8), strict=True):
        table = b"\x0dx-message-ttl" + bytes([code]) + (5).to_bytes(width)
        declare = struct.pack(f">HHH{len(name) + 1}pBI", 50, 10, 0, name.encode(), 0, len(table)) + table
        raw.write(Frame(METHOD, 1, declare).marshal())
        assert raw.expect(spec.Queue.DeclareOk).queue == name


@pytest.mark.parametrize(
    "given",
    [
        {"message_ttl": "5"},
        {"message_ttl": None},
        {"message_ttl": -1},
        {"message_ttl": 315_360_000_001},
        {"expires": 0},
        {"max_length": -1},
        {"max_length_bytes": "1"},
        {"overflow": "spill"},
        {"dead_letter_routing_key": "key"},
        {"dead_letter_exchange": 1},
        {"max_priority": 256},
        {"single_active_consumer": "yes"},
        {"queue_type": "pile"},
        {"delivery_limit": 1},
        {"dead_letter_strategy": "at-least-once"},
        {"queue_type": "quorum", "durable": False},
        {"queue_type": "quorum", "exclusive": True},
        {"queue_type": "quorum", "auto_delete": True},
        {"queue_type": "quorum", "max_priority": 5},
        {"queue_type": "quorum", "dead_letter_strategy": "often"},
    ],
    ids=str,
)
def test_a_bad_queue_argument_is_refused(channel, given):
    with closes_channel(406):
        channel.queue(**given)


@pytest.mark.usefixtures("belfry")
def test_a_stream_is_refused_by_name(channel):
    with closes_channel(406, "stream"):
        channel.queue(queue_type="stream")


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("topic", {}),
        ("direct", {"durable": True}),
        ("direct", {"auto_delete": True}),
        ("direct", {"internal": True}),
        ("direct", {"arguments": {"alternate-exchange": "other"}}),
    ],
    ids=str,
)
def test_an_exchange_cannot_be_redeclared_differently(channel, kind, options):
    exchange = channel.exchange("direct")
    channel.exchange("direct", exchange, arguments={"mine": 1})
    channel.exchange(kind, exchange, passive=True, **options)
    with closes_channel(406, "inequivalent arg"):
        channel.exchange(kind, exchange, **options)


def test_a_declare_counts_ready_messages_and_consumers(channel, queue):
    channel.publish(queue, "a", "b", "c")
    channel.basic_qos(prefetch_count=1)
    channel.consumer(queue).receive()
    for passive in (True, False):
        declared = channel.queue_declare(queue, passive=passive, durable=not passive).method
        assert (declared.queue, declared.message_count, declared.consumer_count) == (queue, 2, 1)


def test_the_broker_names_a_queue_and_the_empty_name_then_means_it(channel):
    queue = channel.queue("")
    assert queue.startswith("amq.gen-")
    assert channel.connection.channel().queue("") != queue
    channel.queue_bind("", "amq.direct", "")
    channel.publish(queue, "by its own name", exchange="amq.direct")
    assert channel.get("").text == "by its own name"
    assert channel.count(queue) == 0
    with closes_channel(403):
        channel.queue(queue)


USES = {
    "declare": lambda channel, queue: channel.queue(queue, exclusive=True),
    "look": lambda channel, queue: channel.count(queue),
    "bind": lambda channel, queue: channel.queue_bind(queue, "amq.direct"),
    "consume": lambda channel, queue: channel.consumer(queue),
    "get": lambda channel, queue: channel.poll(queue),
    "purge": lambda channel, queue: channel.queue_purge(queue),
    "delete": lambda channel, queue: channel.queue_delete(queue),
}


@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_an_exclusive_queue_is_locked_to_other_connections(channel, connect, use):
    queue = channel.queue(exclusive=True)
    with closes_channel(405):
        use(connect().channel(), queue)


def test_exclusiveness_cannot_change(connection):
    for exclusive in (True, False):
        channel = connection.channel()
        queue = channel.queue(exclusive=exclusive)
        with closes_channel(405):
            channel.queue(queue, exclusive=not exclusive)


def test_an_exclusive_queue_lives_as_long_as_its_connection(channel, connect):
    owner = connect()
    first = owner.channel()
    queue = first.queue(exclusive=True)
    first.close()
    channel.publish(queue, "from anyone")
    assert owner.channel().get(queue).text == "from anyone"
    assert channel.exists(queue)
    owner.close()
    wait_until(lambda: not channel.exists(queue), "the queue to go")


def test_an_auto_delete_queue_goes_with_its_last_consumer(channel):
    queue = channel.queue(auto_delete=True)
    assert channel.poll(queue) is None
    first, second = channel.consumer(queue), channel.consumer(queue)
    channel.basic_cancel(first.tag)
    assert channel.exists(queue)
    channel.basic_cancel(second.tag)
    wait_until(lambda: not channel.exists(queue), "the queue to go")


def test_auto_delete_exchanges_go_with_their_last_binding(channel):
    outer, inner = (channel.exchange("fanout", auto_delete=True) for _ in range(2))
    channel.exchange_bind(inner, outer)
    first, second = channel.bound_queue(inner), channel.bound_queue(inner)
    channel.queue_unbind(first, inner, "")
    channel.exchange_declare(outer, passive=True)
    channel.queue_delete(second)
    for exchange in (inner, outer):
        with closes_channel(404):
            channel.connection.channel().exchange_declare(exchange, passive=True)


def test_conditional_deletes(connection, channel):
    exchange = channel.exchange("fanout")
    full, used = channel.bound_queue(exchange), channel.queue()
    channel.publish(full, "a", "b")
    channel.consumer(used)
    with closes_channel(406, "not empty"):
        connection.channel().queue_delete(full, if_empty=True)
    with closes_channel(406, "in use"):
        connection.channel().queue_delete(used, if_unused=True)
    with closes_channel(406, "in use"):
        connection.channel().exchange_delete(exchange, if_unused=True)
    assert channel.queue_delete(full, if_unused=True).method.message_count == 2
    channel.exchange_delete(exchange, if_unused=True)


def test_a_recreated_queue_has_neither_messages_nor_bindings(channel, name):
    queue = channel.bound_queue("amq.direct", name)
    channel.publish(queue, "old")
    channel.queue_delete(queue)
    channel.queue(queue)
    channel.publish(name, "unbound", exchange="amq.direct")
    assert channel.drain(queue) == []


def test_an_unused_queue_expires_but_a_consumed_one_stays(channel):
    consumed = channel.queue(expires=1000)
    channel.consumer(consumed)
    started = time.monotonic()
    unused = channel.queue(expires=1000)
    wait_until(lambda: channel.publish(unused, "no use") or not channel.exists(unused), "the queue to expire")
    assert time.monotonic() - started >= 0.99
    assert channel.exists(consumed)


@pytest.mark.parametrize("kill", [False, True], ids=["stop", "kill"])
def test_durable_things_survive_a_restart_and_others_do_not(broker, connect_to, kill):
    channel = connect_to(broker).channel()
    channel.exchange("fanout", "rest", durable=True)
    channel.exchange("topic", "inner", durable=True, arguments={"alternate-exchange": "rest"})
    channel.exchange("fanout", "outer", durable=True)
    channel.exchange("fanout", "transient")
    channel.exchange_bind("inner", "outer")
    channel.queue_bind(channel.queue("orders", max_length=10), "inner", "order.*")
    channel.queue_bind("orders", "inner", "unbound")
    channel.queue_unbind("orders", "inner", "unbound")
    channel.queue_bind(channel.queue("others"), "rest")
    channel.queue("quorum", queue_type="quorum")
    channel.queue("transient", durable=False)
    channel.queue("exclusive", exclusive=True)
    channel.queue_delete(channel.queue("deleted"))
    channel.publish("orders", "kept", delivery_mode=2, headers={"n": 1})
    channel.publish("orders", "lost")
    channel.publish("quorum", "kept anyway")
    channel.publish("transient", "lost", delivery_mode=2)

    broker.restart(kill=kill)

    channel = connect_to(broker).channel()
    channel.publish("order.new", "routed", exchange="outer")
    channel.publish("unbound", "passed on", exchange="outer")
    assert [(got.text, got.headers.get("n")) for got in channel.drain("orders")] == [("kept", 1), ("routed", None)]
    assert texts(channel.drain("others")) == ["passed on"]
    assert texts(channel.drain("quorum")) == ["kept anyway"]
    assert not any(map(channel.exists, ["transient", "exclusive", "deleted"]))
    with closes_channel(406, "x-max-length"):
        channel.queue("orders")
    with closes_channel(404):
        channel.connection.channel().exchange_declare("transient", passive=True)
