"""JMS selectors on SUBSCRIBE."""

import pytest

from harness import refused, texts

HEADERS = {
    "n": 10,
    "m": 9,
    "order-type": "rush",
    "content-type": "text/plain",
    "f": 1.5,
    "s": "abc",
    "b": True,
    "quote": "it's",
    "pct": "50%",
    "priority": 7,
    "type": "order",
    "correlation-id": "c1",
    "JMSXGroupID": "g",
}
MATCHING = [
    "",
    "n = 10",
    "n = '10'",
    "n > 9",
    "n > 5.5",
    "f > 1 AND f < 2",
    "n + 1 = 11",
    "n * 2 - m = 11",
    "-n < 0",
    "n = 0xA",
    "n between 10 and 11",
    "n NOT BETWEEN 1 AND 9",
    "b",
    "b = TRUE",
    "TRUE = b",
    "NOT n = 3",
    "s IN ('x', 'abc')",
    "s LIKE 'a_%'",
    "pct LIKE '50!%' ESCAPE '!'",
    "quote = 'it''s'",
    "missing IS NULL AND s IS NOT NULL",
    "missing = 1 OR n = 10",
    "NOT (missing = 1 AND n = 3)",
    "n = 10 OR n = 1 AND n = 2",
    "JMSPriority = 7 AND JMSType = 'order' AND JMSCorrelationID = 'c1'",
    "JMSDeliveryMode = 'PERSISTENT' AND JMSXGroupID = 'g'",
    "JMSMessageID IS NOT NULL AND JMSTimestamp > 0",
    """("order-type" = 'rush') AND "n" > "m" AND s = ("s")""",
    """("correlation-id" = 'c1') AND "content-type" LIKE 'text/%'""",
    "AMQPriority = 7 AND AMQDurable = 'DURABLE' AND AMQExpiration = 0 AND AMQGroupID = 'g'",
    "AMQTimestamp > 0 AND AMQSize > 0 AND AMQUserID = JMSMessageID AND AMQAddress LIKE 's%'",
]
FAILING = [
    "n = 11",
    "AMQPriority = 4",
    """("order-type" = 'slow')""",
    "s = 'ABC'",
    "S = 'abc'",
    "s > 5",
    "s LIKE 'b'",
    "s LIKE 'a.c'",
    "s NOT IN ('abc')",
    "missing <> 'a'",
    "NOT (missing = 'a')",
    "missing NOT IN ('a')",
    "missing NOT LIKE 'a'",
    "missing = missing",
    "s <> missing",
    "n / 0 = 1",
]


@pytest.mark.parametrize("kind", ["queue", "topic"])
def test_only_a_true_selector_selects(client, kind):
    selected = []
    for number, selector in enumerate(MATCHING + FAILING):
        destination = f"/{kind}/s{number}"
        client.subscribe(destination, selector=selector and f"marker = 1 OR ({selector})")
        client.send(destination, "x", HEADERS)
        if client.drain(destination, marker=1):
            selected.append(selector)
    assert selected == MATCHING


@pytest.mark.parametrize(("selector", "position"), [("n = 1 AND ? = 2", 11), ("colour != 'red'", 8), ("s = 'open", 5)])
def test_a_bad_selector_is_refused_with_the_position_of_its_fault(client, selector, position):
    with refused(rf"selector.*\b{position}\b"):
        client.subscribe("/queue/a", selector=selector)
    client.subscribe("/queue/a")


@pytest.mark.parametrize("selector", ['colour = "red"', '"dark-red" <> colour'])
def test_a_string_in_double_quotes_is_not_taken_for_a_name(client, selector):
    with refused("single quotes"):
        client.subscribe("/queue/a", selector=selector)


def test_a_selector_nested_without_end_is_refused(client):
    with refused("selector"):
        client.subscribe("/queue/a", selector="(" * 20_000 + "n = 1" + ")" * 20_000)


def test_messages_that_a_selector_skips_stay_in_order_for_others(broker, client):
    client.send_many("/queue/a", [(str(n), {"n": n}) for n in range(10)])
    assert texts(broker.consumer("/queue/a", selector="n BETWEEN 3 AND 5").take(3)) == ["3", "4", "5"]
    assert texts(broker.consumer("/queue/a").drain("/queue/a")) == list("0126789")


def test_a_selector_sees_a_message_that_returns_behind_its_cursor(broker, client):
    holder = broker.consumer("/queue/a", ack="client", prefetch=1)
    client.send("/queue/a", "first", colour="red")
    holder.receive()
    picky = broker.consumer("/queue/a", selector="colour = 'red'")
    client.send("/queue/a", "second", colour="red")
    assert picky.receive().text == "second"
    holder.close()
    assert picky.receive().text == "first"
