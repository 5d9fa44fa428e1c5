"""Jobs on a disk that is nearly full, and jobs that cannot be read."""

import random
import shutil
from pathlib import Path

import pytest

from api.client import Api
from harness import Timeline, browse_jobs, manage, refused, texts

MINUTELY = {"AMQ_SCHEDULED_CRON": "* * * * *"}
ENOUGH_DISK = '[limits]\nmin_free_disk = "1MiB"'
ZONE = "Mars/Olympus"


def run_short_of_disk(broker):
    broker.reload(f'[limits]\nmin_free_disk = "{shutil.disk_usage(broker.folder).free * 3 // 2}B"')
    broker.wait_for_metric("belfry_publishers_blocked", 1, cause="disk")


@pytest.mark.rocksdb("the watermark is on the data folder's disk")
@pytest.mark.parametrize("restart", [False, True])
def test_firings_wait_at_the_disk_watermark_and_then_follow_their_rule(timeline, restart):
    broker = timeline.broker
    for rule in ("once", "all", "skip"):
        timeline.schedule(rule, AMQ_SCHEDULED_CRON="*/10 * * * * ?", BELFRY_MISSED=rule)
    cancelled = timeline.schedule("cancelled", AMQ_SCHEDULED_DELAY=1000)
    run_short_of_disk(broker)
    if restart:
        timeline.client.disconnect()
        broker.restart()
        timeline.client = broker.consumer(timeline.QUEUE)
    timeline.clock.advance(seconds=35)
    # The second request is prepared after any firing that the first has set off.
    for _ in range(2):
        manage(timeline.client, "RESUME", cancelled)
    assert broker.metric("belfry_scheduled_jobs") == 4
    with refused("min_free_disk"):
        manage(timeline.client, "FIRE", cancelled)
    manage(timeline.client, "REMOVE", cancelled)
    assert not timeline.client.inbox

    broker.reload(ENOUGH_DISK)
    assert sorted(texts(timeline.client.take(4))) == ["all", "all", "all", "once"]
    timeline.at(39_999, 0)
    assert sorted(texts(timeline.at(40_000, 3))) == ["all", "once", "skip"]


@pytest.mark.rocksdb("the watermark is on the data folder's disk")
def test_browse_waits_at_the_disk_watermark_and_a_cancellation_passes_it(timeline):
    timeline.schedule("kept", **MINUTELY)
    cancelled = timeline.schedule("cancelled", **MINUTELY)
    asker = timeline.broker.consumer("/queue/jobs")
    run_short_of_disk(timeline.broker)
    manage(asker, "BROWSE", **{"reply-to": "/queue/jobs"}, BELFRY_END_MARKER=True)
    manage(asker, "REMOVE", cancelled)
    assert len(Api(timeline.broker).items("/jobs")) == 1
    timeline.broker.reload(ENOUGH_DISK)
    assert asker.receive().text == "kept"
    assert asker.receive()["BELFRY_BROWSE_END"] == "1"


@pytest.fixture
def zone_file(tmp_path):
    file = tmp_path / "zoneinfo" / ZONE
    file.parent.mkdir(parents=True)
    for copy in (file, file.parent.parent / "UTC"):
        shutil.copy(Path("/usr/share/zoneinfo/UTC"), copy)
    return file


@pytest.fixture
def without_zone(start_broker, clock, zone_file):
    """The job `lost` has fallen due, and its zone has left the machine."""
    timeline = Timeline(start_broker(clock=clock, env={"TZDIR": str(zone_file.parent.parent)}), clock)
    timeline.schedule("lost", **MINUTELY, BELFRY_TIMEZONE=ZONE, BELFRY_JOB_ID="lost")
    timeline.schedule("sound", AMQ_SCHEDULED_DELAY=30_000)
    zone_file.unlink()
    timeline.down_until(0)
    assert texts(timeline.at(30_001, 1)) == ["sound"]
    return timeline


def test_a_job_whose_zone_is_gone_is_set_aside_loudly_until_it_is_back(without_zone, zone_file):
    timeline, broker = without_zone, without_zone.broker
    broker.wait_for_log(f"ERROR.*set aside.*lost.*{ZONE}")
    assert (broker.metric("belfry_jobs_set_aside_total"), broker.metric("belfry_journal_failures_total") or 0) == (1, 0)
    [job] = Api(broker).items("/jobs")
    assert (job["id"], job["paused"], ZONE in job["error"]) == ("lost", True, True)
    assert ZONE in browse_jobs(broker, 1)[0]["BELFRY_LAST_ERROR"]
    for action in ("RESUME", "FIRE"):
        with refused(ZONE):
            manage(timeline.client, action, "lost")

    shutil.copy(zone_file.parent.parent / "UTC", zone_file)
    timeline.down_until(30_001)
    manage(timeline.client, "RESUME", "lost")
    assert texts(timeline.at(30_001, 1) + timeline.fires_at(90_000)) == ["lost", "lost"]


def test_a_job_that_is_set_aside_can_be_given_a_new_schedule(without_zone):
    with refused("cannot be read"):
        manage(without_zone.client, "RESCHEDULE", "lost", BELFRY_MISSED="all")
    manage(without_zone.client, "RESCHEDULE", "lost", **MINUTELY)
    manage(without_zone.client, "RESUME", "lost")
    assert texts(without_zone.fires_at(90_000)) == ["lost"]


@pytest.mark.rocksdb("its files are damaged")
def test_a_job_with_a_damaged_body_is_set_aside_and_can_be_cancelled(timeline):
    broker, body = timeline.broker, random.Random(1).randbytes(100_000)
    timeline.client.send(timeline.QUEUE, body, AMQ_SCHEDULED_DELAY=1000, BELFRY_JOB_ID="damaged")
    timeline.schedule("sound", AMQ_SCHEDULED_PERIOD=2000, AMQ_SCHEDULED_REPEAT=1)
    broker.restart()
    broker.stop()
    [blob] = broker.data_dir.rglob("*.blob")
    blob.write_bytes(blob.read_bytes().replace(body[50_000:50_016], bytes(16)))
    timeline.client = broker.start().consumer(timeline.QUEUE)

    assert texts(timeline.at(2001, 1)) == ["sound"]
    timeline.down_until(2001)
    broker.wait_for_metric("belfry_jobs_set_aside_total", 1)
    api = Api(broker)
    assert [job["id"] for job in api.items("/jobs") if job["error"]] == ["damaged"]
    assert "damaged" in api.error(409, "GET", "/jobs/damaged/body")
    assert "damaged" in api.error(409, "POST", "/jobs/damaged/fire")
    api.do("DELETE", "/jobs/damaged")
    assert texts(timeline.at(4001, 1)) == ["sound"]
    broker.wait_for_metric("belfry_scheduled_jobs", 0)
