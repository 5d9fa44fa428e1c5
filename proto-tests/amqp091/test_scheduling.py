"""The delayed exchange, and schedule headers on any exchange."""

import decimal
import re

import pytest
from pika.exceptions import UnroutableError

from harness import ROOT, now_ms

from .client import closes_channel, texts

pytestmark = pytest.mark.usefixtures("belfry")

MANAGEMENT = "ActiveMQ.Scheduler.Management"
DAY = 86_400_000


def delayed_exchange(channel, kind="direct", name=None, **options):
    return channel.exchange("x-delayed-message", name, arguments={"x-delayed-type": kind}, **options)


@pytest.mark.parametrize("kind", [None, "sideways", "x-delayed-message", 1])
def test_a_delayed_exchange_needs_another_type_to_route_by(channel, kind):
    with closes_channel(406, "x-delayed-type"):
        channel.exchange("x-delayed-message", arguments=kind and {"x-delayed-type": kind})


def test_a_redeclare_compares_the_type_and_the_delayed_type(connection, channel):
    exchange = delayed_exchange(channel, "direct")
    delayed_exchange(channel, "direct", exchange)
    with closes_channel(406, "inequivalent arg 'x-delayed-type'"):
        delayed_exchange(connection.channel(), "topic", exchange)
    with closes_channel(406, "inequivalent arg 'type'"):
        channel.exchange("direct", exchange)


def test_a_delayed_type_is_refused_on_an_exchange_that_would_delay_nothing(channel):
    with closes_channel(406, "x-delayed-message"):
        channel.exchange("direct", arguments={"x-delayed-type": "direct"})


@pytest.mark.parametrize("delay", [300, "300", 300.9, decimal.Decimal(300)], ids=repr)
def test_a_message_is_held_and_shows_its_delay_negated(channel, delay):
    exchange = delayed_exchange(channel, "topic")
    consumer = channel.consumer(channel.bound_queue(exchange, "order.*"))
    sent = now_ms()
    channel.publish("order.1", "a", exchange=exchange, headers={"x-delay": delay, "mine": 1}, message_id="m")
    got = consumer.receive()
    assert got.received_at >= sent + 300
    assert (got.method.exchange, got.method.routing_key, got.properties.message_id) == (exchange, "order.1", "m")
    assert (got.headers["x-delay"], got.headers["mine"]) == (-300, 1)


@pytest.mark.parametrize("headers", [None, {"x-delay": 0}, {"x-delay": -DAY}], ids=str)
def test_without_a_positive_delay_a_message_is_routed_at_once(channel, headers):
    exchange = delayed_exchange(channel, "fanout")
    queue = channel.bound_queue(exchange)
    channel.publish("", "a", exchange=exchange, headers=headers)
    assert [got.properties.headers for got in channel.drain(queue)] == [headers]


def test_x_delay_means_nothing_to_another_exchange(channel, queue):
    channel.publish(queue, "a", headers={"x-delay": DAY})
    assert [got.headers for got in channel.drain(queue)] == [{"x-delay": DAY}]


def test_a_held_message_is_not_returned(channel):
    exchange = delayed_exchange(channel)
    channel.publish("key", "held", exchange=exchange, mandatory=True, headers={"x-delay": DAY})
    with pytest.raises(UnroutableError):
        channel.publish("key", "not held", exchange=exchange, mandatory=True)


@pytest.mark.parametrize(
    "headers", [{"x-delay": "soon"}, {"AMQ_SCHEDULED_DELAY": -1}, {"AMQ_SCHEDULED_CRON": "often"}], ids=str
)
def test_a_bad_schedule_is_refused_with_the_header_s_name(channel, headers):
    with closes_channel(406, next(iter(headers))):
        channel.publish("key", "a", exchange=delayed_exchange(channel), headers=headers)


def test_delays_outlast_49_days_and_a_crash_and_route_when_due(start_broker, clock, connect_to):
    broker = start_broker(clock=clock)
    channel = connect_to(broker).channel()
    delayed_exchange(channel, name="later", durable=True)
    for days in (400, 60, 50):
        channel.publish("key", f"{days} days", exchange="later", headers={"x-delay": days * DAY}, expiration="1000")
    broker.restart(kill=True)

    channel = connect_to(broker).channel()
    queue = channel.bound_queue("later", "key")
    consumer = channel.consumer(queue)
    clock.advance(days=61)
    assert texts(consumer.take(2)) == ["50 days", "60 days"]
    broker.wait_for_metric("belfry_scheduled_jobs", 1)


def test_delayed_messages_are_listed_and_cancelled_like_any_job(broker, connect_to):
    channel = connect_to(broker).channel()
    exchange = delayed_exchange(channel)
    channel.publish("key", "a", exchange=exchange, headers={"x-delay": DAY})
    listing = channel.queue("", exclusive=True)
    channel.publish(MANAGEMENT, "", reply_to=listing, headers={"AMQ_SCHEDULER_ACTION": "BROWSE"})
    job = channel.get(listing)
    assert job.text == "a"
    remove = {"AMQ_SCHEDULER_ACTION": "REMOVE", "scheduledJobId": job.headers["scheduledJobId"]}
    broker.wait_for_metric("belfry_scheduled_jobs", 1)
    channel.publish(MANAGEMENT, "", headers=remove)
    broker.wait_for_metric("belfry_scheduled_jobs", 0)


def test_replies_to_browse_carry_its_correlation_id(broker, connect_to):
    channel = connect_to(broker).channel()
    channel.publish(channel.queue(), "a", correlation_id="own", type="kept", headers={"AMQ_SCHEDULED_DELAY": DAY})
    listing = channel.queue("", exclusive=True)
    browse = {"AMQ_SCHEDULER_ACTION": "BROWSE", "BELFRY_END_MARKER": True}
    channel.publish(MANAGEMENT, "", reply_to=listing, correlation_id="asked", headers=browse)
    job = channel.get(listing)
    assert (job.text, job.properties.type, job.properties.correlation_id) == ("a", "kept", "asked")
    end = channel.get(listing)
    assert (end.properties.correlation_id, end.headers["BELFRY_BROWSE_END"]) == ("asked", 1)


@pytest.mark.parametrize("exchange", ["", "amq.direct", "amq.topic"])
def test_schedule_headers_work_on_any_exchange(channel, queue, exchange):
    if exchange:
        channel.queue_bind(queue, exchange, queue)
    consumer = channel.consumer(queue)
    sent = now_ms()
    schedule = {"AMQ_SCHEDULED_DELAY": 200, "AMQ_SCHEDULED_PERIOD": 50, "AMQ_SCHEDULED_REPEAT": 2}
    channel.publish(queue, "tick", exchange=exchange, headers={**schedule, "BELFRY_JOB_ID": queue})
    for occurrence, got in enumerate(consumer.take(3), 1):
        assert got.received_at >= sent + 150 + 50 * occurrence
        assert (int(got.headers["BELFRY_OCCURRENCE"]), got.headers["scheduledJobId"]) == (occurrence, queue)
        assert not got.headers.keys() & {*schedule, "BELFRY_JOB_ID"}


def test_a_job_is_replaced_by_its_id(channel, queue):
    for body, delay in [("old", DAY), ("new", 10)]:
        channel.publish(queue, body, headers={"AMQ_SCHEDULED_DELAY": delay, "BELFRY_JOB_ID": queue})
    assert channel.get(queue).text == "new"


def test_a_duplicate_is_confirmed_but_not_stored(channel, queue):
    channel.publish(queue, "a", "a", mandatory=True, headers={"BELFRY_DEDUP_ID": "once"})
    assert [(got.text, got.headers) for got in channel.drain(queue)] == [("a", {})]


def test_the_manual_s_example_runs(belfry, capsys):
    example = re.search(r"```python\n(.*?)```", (ROOT / "docs/amqp091.md").read_text(), re.DOTALL)[1]
    exec(example.replace("5672", str(belfry.amqp_port)), {})
    assert capsys.readouterr().out == "call back\n"
