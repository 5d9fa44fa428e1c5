import datetime

import pytest
from pika import spec
from pika.exceptions import NackError

from harness import now_ms, policy

from .client import closes_channel, texts
from .raw import method


@pytest.fixture
def dead(channel):
    return channel.queue()


@pytest.fixture
def dead_lettering_queue(channel, dead):
    """Declares a queue whose dead letters go to `dead`."""
    return lambda **given: channel.queue(dead_letter_exchange="", dead_letter_routing_key=dead, **given)


def reasons(delivery):
    return [(death["queue"], death["reason"], death["count"]) for death in delivery.headers["x-death"]]


def test_a_rejected_message_tells_how_it_died(channel, name):
    source, graveyard = channel.exchange("direct"), channel.exchange("direct")
    queue, dead = channel.queue(dead_letter_exchange=graveyard), channel.bound_queue(graveyard, name)
    channel.queue_bind(queue, source, name)
    channel.publish(name, "a", exchange=source, expiration="600000", message_id="m", headers={"mine": 1})
    channel.basic_reject(channel.get(queue).tag, requeue=False)

    letter = channel.get(dead)
    assert (letter.text, letter.method.exchange, letter.method.routing_key) == ("a", graveyard, name)
    assert not letter.method.redelivered
    assert (letter.properties.expiration, letter.properties.message_id, letter.headers["mine"]) == (None, "m", 1)
    (death,) = letter.headers["x-death"]
    assert abs(death.pop("time").replace(tzinfo=datetime.UTC).timestamp() - now_ms() / 1000) < 120
    assert death == {
        "count": 1,
        "reason": "rejected",
        "queue": queue,
        "exchange": source,
        "routing-keys": [name],
        "original-expiration": "600000",
    }
    for end in ("first", "last"):
        summary = [letter.headers[f"x-{end}-death-{part}"] for part in ("queue", "reason", "exchange")]
        assert summary == [queue, "rejected", source]


def test_without_a_dead_letter_exchange_a_rejected_message_is_dropped(channel, queue):
    channel.publish(queue, "a")
    channel.basic_nack(channel.get(queue).tag, requeue=False)
    channel.basic_recover(requeue=True)
    assert channel.drain(queue) == []
    assert not channel.exists(f"DLQ.{queue}")


@pytest.mark.parametrize(
    ("queue_ttl", "expiration"), [(300, None), (None, "300"), (600_000, "300"), (300, "600000")], ids=str
)
def test_the_lower_time_to_live_applies(channel, dead_lettering_queue, dead, queue_ttl, expiration):
    queue = dead_lettering_queue(**({"message_ttl": queue_ttl} if queue_ttl else {}))
    consumer = channel.consumer(dead)
    sent = now_ms()
    channel.publish(queue, "a", expiration=expiration)
    letter = consumer.receive()
    assert letter.received_at >= sent + 299
    assert reasons(letter) == [(queue, "expired", 1)]
    assert letter.properties.expiration is None


def test_a_queue_s_time_to_live_does_not_show_in_the_message(channel):
    queue = channel.queue(message_ttl=600_000)
    source = channel.queue(dead_letter_exchange="", dead_letter_routing_key=queue)
    channel.publish(source, "a", expiration="0", timestamp=7)
    letter = channel.get(queue)
    assert (letter.properties.expiration, letter.properties.timestamp) == (None, 7)
    channel.publish(queue, "b")
    assert channel.get(queue).properties.expiration is None


def test_with_no_time_to_live_only_a_waiting_consumer_gets_the_message(channel, dead_lettering_queue, dead):
    queue = dead_lettering_queue(message_ttl=0)
    channel.publish(queue, "missed")
    assert channel.get(dead).text == "missed"
    consumer = channel.consumer(queue)
    channel.publish(queue, "caught")
    assert consumer.receive().text == "caught"


def test_death_counts_grow_in_a_retry_loop_and_restart_on_a_republish(channel, name):
    wait = channel.queue(message_ttl=10, dead_letter_exchange="", dead_letter_routing_key=name)
    work = channel.queue(name, dead_letter_exchange="", dead_letter_routing_key=wait)
    consumer = channel.consumer(work)
    channel.publish(work, "a")
    for _ in range(3):
        channel.basic_reject(consumer.receive().tag, requeue=False)
    letter = consumer.receive()
    assert reasons(letter) == [(wait, "expired", 3), (work, "rejected", 3)]
    assert (letter.headers["x-first-death-queue"], letter.headers["x-last-death-queue"]) == (work, wait)

    channel.publish(wait, "b", headers=letter.headers)
    assert reasons(consumer.receive()) == [(wait, "expired", 1)]


def test_a_cycle_without_a_rejection_drops_the_message(channel):
    exchange = channel.exchange("fanout")
    looping, witness = channel.queue(message_ttl=10, dead_letter_exchange=exchange), channel.bound_queue(exchange)
    channel.queue_bind(looping, exchange)
    consumer = channel.consumer(witness)
    for body in "abc":
        channel.publish(looping, body)
        assert consumer.receive().text == body


@pytest.mark.parametrize("limit", [{"max_length": 2}, {"max_length_bytes": 4}], ids=str)
def test_a_full_queue_drops_its_oldest(channel, dead_lettering_queue, dead, limit):
    queue = dead_lettering_queue(**limit)
    channel.publish(queue, "in")
    channel.get(queue)
    channel.publish(queue, "aa", "bb", "cc", headers={"not counted": "towards the limit"})
    letter = channel.get(dead)
    assert (letter.text, reasons(letter)) == ("aa", [(queue, "maxlen", 1)])
    assert texts(channel.drain(queue)) == ["bb", "cc"]


def test_a_length_of_zero_holds_nothing(channel, dead_lettering_queue, dead):
    queue = dead_lettering_queue(max_length=0)
    channel.publish(queue, "a")
    assert channel.get(dead).text == "a"
    assert channel.count(queue) == 0


@pytest.mark.parametrize(("overflow", "letters"), [("reject-publish", []), ("reject-publish-dlx", ["b"])])
def test_a_full_queue_can_refuse(channel, dead_lettering_queue, dead, overflow, letters):
    queue = dead_lettering_queue(max_length=1, overflow=overflow)
    channel.publish(queue, "a")
    with pytest.raises(NackError):
        channel.publish(queue, "b")
    assert texts(channel.drain(queue)) == ["a"]
    channel.wait_for_count(dead, len(letters))
    assert texts(channel.drain(dead)) == letters
    channel.publish(queue, "room again")


def test_a_full_queue_does_not_keep_a_message_from_the_others(channel):
    exchange = channel.exchange("fanout")
    channel.queue_bind(channel.queue(max_length=1, overflow="reject-publish"), exchange)
    roomy = channel.bound_queue(exchange)
    channel.publish("", "a", exchange=exchange)
    with pytest.raises(NackError):
        channel.publish("", "b", exchange=exchange)
    channel.wait_for_count(roomy, 2)


@pytest.mark.parametrize(
    ("given", "order"),
    [({}, ["None", "1", "5", "200", "0"]), ({"max_priority": 5}, ["5", "200", "1", "None", "0"])],
    ids=str,
)
def test_priority_counts_only_up_to_the_queue_s_maximum(channel, given, order):
    queue = channel.queue(**given)
    for priority in (None, 1, 5, 200, 0):
        channel.publish(queue, str(priority), priority=priority)
    got = channel.drain(queue)
    assert texts(got) == order
    assert [str(each.properties.priority) for each in got] == order


@pytest.mark.usefixtures("belfry")
def test_a_quorum_queue_has_no_limit_unasked(channel):
    queue = channel.queue(queue_type="quorum")
    channel.publish(queue, "a")
    for _ in range(30):
        channel.basic_reject(channel.get(queue).tag)
    assert texts(channel.drain(queue)) == ["a"]


def test_a_quorum_queue_has_two_priorities(channel):
    queue = channel.queue(queue_type="quorum")
    for priority in (1, 5, None, 4, 9):
        channel.publish(queue, str(priority), priority=priority)
    assert texts(channel.drain(queue)) == ["5", "9", "1", "None", "4"]


def test_at_least_once_holds_a_dead_letter_that_has_nowhere_to_go(broker, connect_to):
    channel = connect_to(broker).channel()
    for strategy in ("at-most-once", "at-least-once"):
        channel.queue(strategy, queue_type="quorum", dead_letter_exchange="missing", dead_letter_strategy=strategy)
        channel.publish(strategy, "a")
        channel.basic_reject(channel.get(strategy).tag, requeue=False)
    broker.wait_for_metric("belfry_queue_messages", 1, queue="at-least-once", state="held")
    broker.wait_for_metric("belfry_queue_messages", 0, queue="at-most-once")


def test_a_quorum_queue_limits_deliveries(channel, dead_lettering_queue, dead):
    queue = dead_lettering_queue(queue_type="quorum", delivery_limit=2)
    consumer = channel.consumer(queue)
    channel.publish(queue, "poison")
    for earlier in range(3):
        got = consumer.receive()
        assert got.headers.get("x-delivery-count", 0) == earlier
        channel.basic_nack(got.tag)
    assert reasons(channel.get(dead)) == [(queue, "delivery_limit", 1)]


def test_a_classic_queue_requeues_without_limit(channel, queue):
    consumer = channel.consumer(queue)
    channel.publish(queue, "a")
    for _ in range(30):
        channel.basic_reject(consumer.receive().tag)
    assert consumer.receive().text == "a"


def test_a_single_active_consumer_gets_everything_until_it_leaves(channel):
    queue = channel.queue(single_active_consumer=True)
    first, second = (channel.consumer(queue, auto_ack=True) for _ in range(2))
    channel.publish(queue, "a", "b", "c")
    assert texts(first.take(3)) == ["a", "b", "c"]
    channel.basic_cancel(first.tag)
    channel.publish(queue, "d")
    assert second.receive().text == "d"
    with closes_channel(403):
        channel.consumer(channel.queue(single_active_consumer=True), exclusive=True)


def test_a_higher_priority_takes_a_quorum_queue_over_once_the_active_consumer_has_settled(channel):
    queue = channel.queue(queue_type="quorum", single_active_consumer=True)
    low = channel.consumer(queue)
    channel.publish(queue, "a")
    held = low.receive()
    high = channel.consumer(queue, auto_ack=True, arguments={"x-priority": 5})
    channel.publish(queue, "b")
    assert channel.count(queue) == 1
    channel.basic_ack(held.tag)
    assert high.receive().text == "b"
    channel.basic_cancel(high.tag)
    channel.publish(queue, "c")
    assert low.receive().text == "c"


@pytest.mark.usefixtures("belfry")
@pytest.mark.parametrize("requeue", [False, True], ids=["rejected", "pushed out"])
def test_a_get_finds_the_dead_letter_that_a_nack_has_just_caused(raw, channel, dead_lettering_queue, dead, requeue):
    queue = dead_lettering_queue(max_length=1)
    channel.publish(queue, "failed", delivery_mode=2)
    tag = raw.call(spec.Basic.Get(queue=queue), spec.Basic.GetOk).delivery_tag
    raw.read_content()
    channel.publish(queue, "next", delivery_mode=2)
    raw.write(method(spec.Basic.Nack(tag, requeue=requeue)), method(spec.Basic.Get(queue=dead)))
    raw.expect(spec.Basic.GetOk)
    assert raw.read_content()[1] == [b"failed"]


@pytest.mark.usefixtures("belfry")
def test_a_consumer_timeout_returns_the_message_and_leaves_the_channel_open(channel):
    queue = channel.queue(consumer_timeout=300)
    stuck = channel.consumer(queue)
    sent = now_ms()
    channel.publish(queue, "a")
    first, second = stuck.take(2)
    assert second.received_at >= sent + 299
    assert (second.text, second.method.redelivered, second.headers["x-delivery-count"]) == ("a", True, 1)
    channel.basic_ack(first.tag)
    channel.basic_ack(second.tag)
    channel.round_trip()


@pytest.mark.usefixtures("belfry")
def test_a_consumer_s_own_timeout_replaces_its_queue_s(channel):
    brief, patient = channel.queue(), channel.queue(consumer_timeout=100)
    hasty = channel.consumer(brief, arguments={"x-consumer-timeout": 300})
    slow = channel.consumer(patient, arguments={"x-consumer-timeout": 3_600_000})
    channel.publish(patient, "long job")
    channel.publish(brief, "stuck")
    job = slow.receive()
    hasty.receive()
    assert hasty.receive().method.redelivered
    channel.basic_ack(job.tag)
    channel.publish(patient, "next")
    assert slow.receive().text == "next"


def test_policies_apply_and_arguments_override_them(start_broker, connect_to):
    channel = connect_to(start_broker(policy(max_delivery_attempts=2))).channel()
    dead = channel.queue()
    for given, deliveries in [({}, 2), ({"queue_type": "quorum", "delivery_limit": 2}, 3)]:
        queue = channel.queue(dead_letter_exchange="", dead_letter_routing_key=dead, **given)
        channel.publish(queue, "a")
        for _ in range(deliveries):
            channel.basic_nack(channel.get(queue).tag)
        assert reasons(channel.get(dead)) == [(queue, "delivery_limit", 1)]
