"""A power cut can keep later pages of a log and lose earlier ones, which then read as zeros."""

import os

import pytest

from harness import texts, wait_until

pytestmark = pytest.mark.rocksdb("its logs are damaged")

PAGE, BLOCK = 4096, 32768


def newest_log(broker):
    return max(broker.data_dir.rglob("*.log"))


def zero(log, start, end):
    with log.open("r+b") as file:
        file.seek(start)
        file.write(bytes(end - start))


def page_after(offset):
    return (offset // PAGE + 1) * PAGE


def spill(broker, client, megabytes):
    """Messages that are not persistent are written without a sync once they leave memory."""
    client.send_many("/queue/spilled", ((os.urandom(10_000), {"persistent": "false"}) for _ in range(100 * megabytes)))


def serves_what_was_confirmed(broker):
    for _ in range(2):
        assert broker.start_or_refuse(), broker.log
        client = broker.stomp()
        assert texts(client.browse("/queue/a")) == ["confirmed"]
        assert len(client.browse("/queue/spilled")) == broker.metric("belfry_queue_messages", queue="spilled")
        broker.kill()


@pytest.fixture
def broker(new_broker):
    broker = new_broker(config='[limits]\nqueue_memory = "64KiB"').start()
    broker.stomp().send("/queue/spilled", "makes the queue")
    broker.stomp().send("/queue/a", "confirmed")
    return broker


@pytest.mark.parametrize("where", ["at the last sync", "within a block", "at the start of a block"])
def test_zeros_beyond_the_last_sync_lose_nothing_confirmed(broker, where):
    log = newest_log(broker)
    synced = log.stat().st_size
    spill(broker, broker.stomp(), 1)
    wait_until(lambda: log.stat().st_size > 10 * BLOCK, "unsynced writes")
    broker.kill()
    start = {"at the last sync": synced, "within a block": 2 * BLOCK + PAGE, "at the start of a block": 3 * BLOCK}
    zero(log, start[where], page_after(start[where]))
    serves_what_was_confirmed(broker)


def test_a_log_that_lost_its_unsynced_end_is_not_continued_by_the_next(broker):
    log = newest_log(broker)
    synced = log.stat().st_size
    # The kill must come before the flush that follows a new log, so the folder is put back as it was then.
    older = broker.folder / "older"
    older.mkdir()
    manifest = {path: path.read_bytes() for path in (*log.parent.glob("MANIFEST-*"), log.parent.parent / "last-sync")}
    os.link(log, older / log.name)
    spill(broker, broker.stomp(), 40)
    wait_until(lambda: newest_log(broker) != log and newest_log(broker).stat().st_size > BLOCK, "a second log")
    broker.kill()
    for path, content in manifest.items():
        path.write_bytes(content)
    for table in log.parent.glob("*.sst"):
        table.unlink()
    (older / log.name).replace(log)
    os.truncate(log, synced)
    serves_what_was_confirmed(broker)


@pytest.mark.parametrize("start", [PAGE, BLOCK])
def test_zeros_before_the_last_sync_are_refused(broker, start):
    client = broker.stomp()
    for _ in range(30):
        client.send("/queue/a", os.urandom(4000))
    broker.kill()
    zero(newest_log(broker), start, start + PAGE)
    for _ in range(2):
        assert not broker.start_or_refuse()
