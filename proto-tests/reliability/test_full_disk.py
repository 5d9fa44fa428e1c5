"""On a real file system that fills up, Belfry can always start, consume and purge."""

import contextlib
import os
import shutil

import pytest

from api.client import Api
from harness import manage, refused, wait_until

pytestmark = pytest.mark.rocksdb("the data folder's disk is filled")

MIB = 1 << 20
STORED = 4000


@pytest.fixture
def disk_size():
    return "256m"


@pytest.fixture
def broker(new_broker, small_disk, clock):
    broker = new_broker(clock=clock)
    broker.data_dir.symlink_to(small_disk)
    return broker.start()


def fill_up(disk, broker):
    """Fills the disk as another program would, except for space that Belfry has released. Returns whether it has."""
    free = shutil.disk_usage(disk).free
    if "using the reserve" in broker.log:
        return True
    with (disk / "other program").open("ab") as file, contextlib.suppress(OSError):
        os.posix_fallocate(file.fileno(), file.tell(), free)
    return False


def is_blocked(broker):
    return broker.metric("belfry_publishers_blocked", cause="disk")


@pytest.mark.parametrize("meanwhile", ["it runs", "it is down"])
def test_a_disk_that_another_program_has_filled(broker, small_disk, meanwhile):
    client = broker.stomp()
    client.send_many("/queue/work", ["first", "second"])
    for _ in range(STORED // 200):
        client.send_many("/queue/backlog", [os.urandom(30_000) for _ in range(200)])
    if meanwhile == "it is down":
        broker.kill()
        fill_up(small_disk, broker)
        assert shutil.disk_usage(small_disk).free == 0
        # Recovery deletes some 36 MiB of logs. Sends are refused only below half of the watermark, and wait above it.
        broker.config_file.write_text('[limits]\nmin_free_disk = "100MiB"')
        broker.start()
    else:
        # A write shows it that the disk is full, and may fail.
        api = Api(broker)
        wait_until(lambda: api.request("POST", "/queues/work/resume") and fill_up(small_disk, broker), "the reserve")
        wait_until(lambda: broker.http("/readyz")[0] == 200, "the broker to be ready")
    with refused("min_free_disk"):
        broker.stomp().send("/queue/work", "no room")

    consumer = broker.consumer("/queue/work", ack="client")
    consumer.ack(consumer.take(2)[1])
    broker.restart(kill=True)
    assert [broker.metric("belfry_queue_messages", queue=queue) for queue in ("work", "backlog")] == [0, STORED]
    Api(broker).expect(200, "POST", "/queues/backlog/purge")
    wait_until(lambda: not is_blocked(broker), "the space to come back")
    broker.stomp().send("/queue/work", "room again")
    wait_until(lambda: (small_disk / "reserve").exists(), "the reserve to be taken again")


def test_endless_jobs_without_a_consumer_stop_at_the_watermark(broker, small_disk, clock):
    jobs, client = 500, broker.stomp()
    endless = {"AMQ_SCHEDULED_PERIOD": 1000, "AMQ_SCHEDULED_REPEAT": -1}
    client.send_many("/queue/a", [(os.urandom(10_000), endless) for _ in range(jobs)])

    # A due time is rounded up to the next millisecond.
    clock.advance(ms=1)

    def stored():
        return broker.metric("belfry_queue_messages", queue="a", state="ready") or 0

    def has_stopped():
        return "scheduled jobs wait" in broker.log or broker.metric("belfry_journal_failures_total")

    def fire_each_job():
        expected = stored() + jobs
        clock.advance(seconds=1)
        wait_until(lambda: stored() >= expected or has_stopped(), f"{expected} messages")

    while not has_stopped():
        fire_each_job()
    assert not broker.metric("belfry_journal_failures_total")
    assert shutil.disk_usage(small_disk).free > 16 * MIB

    broker.restart(kill=True)
    consumer = broker.consumer("/queue/a", {"prefetch-count": 1}, ack="client")
    consumer.ack(consumer.receive())
    consumer.disconnect()
    manage(broker.stomp(), "REMOVEALL")
    Api(broker).expect(200, "POST", "/queues/a/purge")
    wait_until(lambda: not is_blocked(broker), "the space to come back")
    broker.stomp().send("/queue/a", "room again")
