"""What Belfry would not obey is refused, and what frameworks pass along harmlessly is not."""

import pytest
from pika import spec

from harness import policy

from .client import closes_channel, texts
from .raw import method, publication

pytestmark = pytest.mark.usefixtures("belfry")


@pytest.mark.parametrize(
    ("given", "advice"),
    [
        ({"x-max-age": "7D"}, "streams"),
        ({"x-stream-max-segment-size-bytes": 1000}, "streams"),
        ({"x-message-deduplication": True}, "BELFRY_DEDUP_ID"),
        ({"x-delayed-retry-type": "all"}, "retry_delays"),
        ({"x-message-tll": 5}, "'x-message-ttl'"),
        ({"x-max-lenght": 5}, "'x-max-length'"),
        ({"x_dead_letter_exchange": "dead"}, "'x-dead-letter-exchange'"),
        ({"deadLetterExchange": "dead"}, "'x-dead-letter-exchange'"),
    ],
    ids=str,
)
def test_a_queue_argument_that_would_do_nothing_is_refused(channel, name, given, advice):
    with closes_channel(406, advice):
        channel.queue_declare(name, arguments=given)


@pytest.mark.parametrize(
    "given",
    [
        {"x-queue-mode": "lazy", "x-queue-version": 2, "x-ha-policy": "all"},
        {"x-queue-master-locator": "client-local", "x-queue-leader-locator": "client-local"},
        {"x-queue-type": "quorum", "x-quorum-initial-group-size": 3, "x-quorum-target-group-size": 3},
        {"x-queue-type": "quorum", "x-max-in-memory-length": 0, "x-max-in-memory-bytes": 0},
        {"x-message-deduplication": False, "x-owner": "billing", "team": "a"},
    ],
    ids=str,
)
def test_storage_hints_and_an_application_s_own_arguments_are_accepted(channel, name, given):
    channel.queue_declare(name, durable=True, arguments=given)
    channel.publish(name, "a")
    assert channel.get(name).text == "a"


def test_the_stream_that_nservicebus_probes_with_is_answered_and_not_made(channel):
    probe = "nsb.v2.verify-stream-flag-enabled"
    assert channel.queue(probe, queue_type="stream") == probe
    assert not channel.exists(probe)


@pytest.mark.parametrize(
    ("given", "advice"),
    [({"x-alternate-exchange": "other"}, "'alternate-exchange'"), ({"x-message-deduplication": True}, "DEDUP_ID")],
    ids=str,
)
def test_an_exchange_argument_that_would_do_nothing_is_refused(channel, given, advice):
    with closes_channel(406, advice):
        channel.exchange("direct", arguments=given)


@pytest.mark.parametrize(
    ("given", "advice"),
    [
        ({"x-stream-offset": "first"}, "streams"),
        ({"x-credit": {"credit": 0, "drain": False}}, "basic.qos"),
        ({"priority": 5}, "'x-priority'"),
        ({"x-consumer-timeout": "5m"}, "milliseconds"),
        ({"x-consumer-timeout": -1}, "milliseconds"),
        ({"selector": "size ="}, "selector"),
        ({"selector": 5}, "expected text"),
        ({"selector": "a = 1", "x-selector": "a = 2"}, "a selector already"),
    ],
    ids=str,
)
def test_a_consumer_argument_that_would_do_nothing_is_refused(channel, queue, given, advice):
    with closes_channel(406, advice):
        channel.consumer(queue, arguments=given)


@pytest.mark.parametrize("argument", ["selector", "x-selector", "JMSSelector"])
def test_a_consumer_s_selector_is_obeyed(channel, queue, argument):
    channel.publish(queue, "small", headers={"size": 1})
    channel.publish(queue, "large", headers={"size": 2})
    assert channel.consumer(queue, arguments={argument: "size > 1"}).receive().text == "large"
    assert channel.get(queue).text == "small"


def test_a_consumer_may_pass_what_frameworks_do(channel, queue):
    consumer = channel.consumer(queue, arguments={"x-cancel-on-ha-failover": True, "x-priority": 0, "app": "billing"})
    channel.publish(queue, "a")
    assert consumer.receive().text == "a"


@pytest.mark.parametrize("on_full", ["refuse", "block"])
def test_a_publisher_without_confirms_is_disconnected_when_its_message_is_refused(start_broker, socket_to, on_full):
    client = socket_to(start_broker(policy("full", max_length=1, on_full=on_full))).open()
    client.declare("full")
    client.declare("other")
    # A connection that may owe acks cannot be blocked.
    client.consume("other")
    client.write(publication("full"), publication("full"), method(spec.Basic.Qos()))
    assert "queue 'full'" in client.expect_close(506).reply_text


def test_reject_publish_turns_messages_away_without_closing_anything(connection):
    channel = connection.channel(confirms=False)
    queue = channel.queue(max_length=1, overflow="reject-publish")
    channel.publish(queue, "kept", "turned away")
    assert texts(channel.drain(queue)) == ["kept"]
