"""What is deleted gives its space back, though nothing more is written and an old message stays."""

import os

import pytest

from api.client import Api
from harness import manage, policy, texts, wait_until

from .disk import size_of

pytestmark = pytest.mark.rocksdb("the data folder is measured")

MIB = 1 << 20
QUEUE = "/queue/a"


def fill(broker, size=30_000, **headers):
    """24 MiB around one message that stays, all in table files."""
    client = broker.stomp()
    count = 24 * MIB // size
    for last in ("old", None):
        client.send_many(QUEUE, ((os.urandom(size), headers) for _ in range(count // 2)))
        if last:
            client.send("/queue/stays", last * (size // 3))
    broker.restart()
    assert size_of(broker.data_dir) > 23 * MIB
    return count // 2 * 2


def drain(broker, count):
    broker.consumer(QUEUE).take(count)


def wait_for_reclaimed_space(broker):
    """Waits until the disk space is reclaimed. Belfry may keep up to 4 MiB."""
    wait_until(lambda: size_of(broker.data_dir) < 5 * MIB, lambda: f"the space of {size_of(broker.data_dir)} bytes")
    broker.restart(kill=True)
    assert [text[:3] for text in texts(broker.stomp().browse("/queue/stays"))] == ["old"]


@pytest.mark.parametrize("size", [30_000, 200_000], ids=["small bodies", "large bodies"])
def test_space_is_reclaimed_after_a_drain(broker, size):
    drain(broker, fill(broker, size))
    wait_for_reclaimed_space(broker)


@pytest.mark.parametrize("crash", [False, True], ids=["", "and a crash"])
def test_space_is_reclaimed_after_a_purge(broker, crash):
    fill(broker)
    Api(broker).expect(200, "POST", "/queues/a/purge")
    if crash:
        broker.restart(kill=True)
    wait_for_reclaimed_space(broker)


def test_space_is_reclaimed_after_the_message_log_has_expired(start_broker, clock):
    broker = start_broker(policy("a", message_log="1h"), clock)
    drain(broker, fill(broker))
    broker.wait_for_metric("belfry_queue_bytes", 0, queue="a")
    broker.restart()
    assert size_of(broker.data_dir) > 23 * MIB
    clock.advance(hours=2)
    wait_for_reclaimed_space(broker)


def test_space_is_reclaimed_after_jobs_are_cancelled(broker):
    fill(broker, AMQ_SCHEDULED_DELAY=3_600_000)
    manage(broker.stomp(), "REMOVEALL")
    wait_for_reclaimed_space(broker)


def test_space_is_reclaimed_when_messages_have_only_passed_through(broker, client):
    client.send("/queue/stays", "old")
    consumer = broker.consumer(QUEUE)
    for _ in range(8):
        client.send_many(QUEUE, [os.urandom(30_000)] * 100)
        consumer.take(100)
    wait_for_reclaimed_space(broker)
