import pytest
from pika.exceptions import UnroutableError

from .client import closes_channel, texts


def test_the_default_exchange_routes_by_name_and_creates_nothing(channel, queue, name):
    channel.publish(queue, "a")
    method = channel.get(queue).method
    assert (method.exchange, method.routing_key) == ("", queue)
    channel.publish(name, "dropped")
    assert not channel.exists(name)


def test_direct_and_fanout(channel):
    direct, fanout = channel.exchange("direct"), channel.exchange("fanout")
    red, blue = channel.bound_queue(direct, "red"), channel.bound_queue(direct, "*")
    for queue in (red, blue):
        channel.queue_bind(queue, fanout, "ignored")
    channel.publish("red", "one", exchange=direct)
    channel.publish("green", "both", exchange=fanout)
    got = channel.drain(red)
    assert [(each.text, each.method.exchange, each.method.routing_key) for each in got] == [
        ("one", direct, "red"),
        ("both", fanout, "green"),
    ]
    assert texts(channel.drain(blue)) == ["both"]


def test_binding_twice_makes_one_binding_and_arguments_tell_bindings_apart(channel):
    exchange = channel.exchange("direct")
    queue = channel.bound_queue(exchange, "key")
    channel.queue_bind(queue, exchange, "key")
    channel.queue_bind(queue, exchange, "key", {"a": 1, "b": 2})
    channel.publish("key", "once", exchange=exchange)
    channel.queue_unbind(queue, exchange, "key")
    channel.publish("key", "still", exchange=exchange)
    channel.queue_unbind(queue, exchange, "key", {"b": 2, "a": 1})
    channel.publish("key", "no more", exchange=exchange)
    assert texts(channel.drain(queue)) == ["once", "still"]


KEYS = ["", "a", "b", "a.b", "a..b", "a.x.b", "a.x.y.b", "ab", "a*", "a.>", "."]
PATTERNS = {
    "": [""],
    "#": KEYS,
    "#.#": KEYS,
    "*": ["a", "b", "ab", "a*"],
    "*.*": ["a.b", "a.>", "."],
    "a.#": ["a", "a.b", "a..b", "a.x.b", "a.x.y.b", "a.>"],
    "#.b": ["b", "a.b", "a..b", "a.x.b", "a.x.y.b"],
    "a.*.b": ["a..b", "a.x.b"],
    "a.#.b": ["a.b", "a..b", "a.x.b", "a.x.y.b"],
    "#.x.#.*": ["a.x.b", "a.x.y.b"],
    "a*": ["a*"],
    "a.>": ["a.>"],
}


def test_topic_patterns(channel):
    exchange = channel.exchange("topic")
    queues = {pattern: channel.bound_queue(exchange, pattern) for pattern in PATTERNS}
    for key in KEYS:
        channel.publish(key, key, exchange=exchange)
    assert {pattern: texts(channel.drain(queue)) for pattern, queue in queues.items()} == PATTERNS


MESSAGES = {"none": None, "a": {"a": 1}, "ab": {"a": 1, "b": 2}, "text": {"a": "1"}, "ax": {"a": 1, "x-k": 3}}
BINDINGS = [
    ({"a": 1, "b": 2}, ["ab"]),
    ({"x-match": "any", "a": 1, "b": 2}, ["a", "ab", "ax"]),
    ({"x-match": "all", "a": 1, "x-k": 4}, ["a", "ab", "ax"]),
    ({"x-match": "any", "x-k": 3}, []),
    ({"x-match": "all-with-x", "a": 1, "x-k": 3}, ["ax"]),
    ({"x-match": "any-with-x", "b": 2, "x-k": 3}, ["ab", "ax"]),
    ({"a": None}, ["a", "ab", "text", "ax"]),
    ({"x-match": "all"}, list(MESSAGES)),
    ({"x-match": "any"}, []),
]


def test_headers_bindings(channel):
    exchange = channel.exchange("headers")
    queues = [channel.bound_queue(exchange, arguments=arguments) for arguments, _ in BINDINGS]
    for name, headers in MESSAGES.items():
        channel.publish("ignored", name, exchange=exchange, headers=headers)
    assert [texts(channel.drain(queue)) for queue in queues] == [expected for _, expected in BINDINGS]


def test_exchanges_bound_in_a_cycle_give_a_queue_one_copy(channel):
    first, second = channel.exchange("fanout"), channel.exchange("topic", internal=True)
    channel.exchange_bind(second, first)
    channel.exchange_bind(first, second, "#")
    both, inner = channel.bound_queue(first), channel.bound_queue(second, "k.*")
    channel.queue_bind(both, second, "#")
    channel.publish("k.1", "a", exchange=first)
    channel.exchange_unbind(second, first)
    channel.publish("k.1", "b", exchange=first)
    assert texts(channel.drain(both)) == ["a", "b"]
    assert [(got.text, got.method.exchange) for got in channel.drain(inner)] == [("a", first)]


def test_alternate_exchanges_chain_and_satisfy_mandatory(channel):
    last = channel.exchange("fanout")
    middle = channel.exchange("direct", arguments={"alternate-exchange": last})
    first = channel.exchange("direct", arguments={"alternate-exchange": middle})
    matched, rest = channel.bound_queue(first, "known"), channel.bound_queue(last)
    channel.publish("known", "a", exchange=first, mandatory=True)
    channel.publish("unknown", "b", exchange=first, mandatory=True)
    assert (texts(channel.drain(matched)), texts(channel.drain(rest))) == (["a"], ["b"])


def test_an_alternate_exchange_may_be_missing(channel, name):
    exchange = channel.exchange("direct", arguments={"alternate-exchange": name})
    with pytest.raises(UnroutableError):
        channel.publish("key", "a", exchange=exchange, mandatory=True)


@pytest.mark.parametrize("exchange", ["", "amq.direct", "amq.topic"])
def test_cc_and_bcc_add_routing_keys(channel, exchange):
    queues = to, cc, bcc = [channel.queue() for _ in range(3)]
    for queue in queues if exchange else []:
        channel.queue_bind(queue, exchange, queue)
    channel.publish(to, "a", exchange=exchange, headers={"CC": [cc, to], "BCC": [bcc]})
    for queue in queues:
        (got,) = channel.drain(queue)
        assert (got.method.exchange, got.method.routing_key, got.headers) == (exchange, to, {"CC": [cc, to]})


def test_cc_must_be_an_array(channel, queue):
    with closes_channel(406, "CC"):
        channel.publish(queue, "a", headers={"CC": "other"})


def test_publishing_needs_an_exchange_that_is_not_internal(connection, channel, name):
    with closes_channel(404, f"no exchange '{name}'"):
        connection.channel().publish("key", "a", exchange=name)
    with closes_channel(403, "internal"):
        channel.publish("key", "a", exchange=channel.exchange("fanout", internal=True))


def test_a_headers_exchange_can_match_on_the_group(channel):
    exchange = channel.exchange("headers")
    queue = channel.bound_queue(exchange, arguments={"JMSXGroupID": "eu", "JMSXGroupSeq": 1})
    for group in ("us", "eu"):
        channel.publish("", group, exchange=exchange, headers={"JMSXGroupID": group, "JMSXGroupSeq": 1})
    assert texts(channel.drain(queue)) == ["eu"]
