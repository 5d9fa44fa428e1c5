"""Chosen job ids, and the actions of ActiveMQ.Scheduler.Management."""

import pytest

from harness import MANAGEMENT, browse_jobs, manage, refused, texts

# Before every job of these tests.
EARLY = 1_700_000_000_000


@pytest.fixture
def three_jobs(timeline):
    """Due at 1, 2 and 3 seconds."""
    for second in (3, 1, 2):
        timeline.schedule(str(second), AMQ_SCHEDULED_TIME=timeline.start + second * 1000)


def test_browse_lists_each_job_with_its_schedule(timeline):
    job = timeline.schedule("body", AMQ_SCHEDULED_CRON="* * * * *", AMQ_SCHEDULED_REPEAT=2, own="kept")
    [reply] = browse_jobs(timeline.broker, 1)
    assert reply.text == "body"
    assert {
        "scheduledJobId": job,
        "original-destination": timeline.QUEUE,
        "AMQ_SCHEDULED_CRON": "* * * * *",
        "AMQ_SCHEDULED_REPEAT": "2",
        "own": "kept",
        "BELFRY_NEXT_TIME": str(timeline.start + 30_000),
        "BELFRY_PAUSED": "false",
    }.items() <= reply.headers.items()
    timeline.at(30_000, 3)


def test_browse_replies_to_a_temporary_queue_and_the_request_is_never_enqueued(timeline):
    timeline.schedule(AMQ_SCHEDULED_DELAY=1000)
    client = timeline.broker.consumer("/temp-queue/jobs")
    management_queue = MANAGEMENT.replace("/topic/", "/queue/")
    client.send(management_queue, "", {"AMQ_SCHEDULER_ACTION": "BROWSE", "reply-to": "/temp-queue/jobs"})
    assert client.receive().text == "job"
    assert not timeline.broker.metric("belfry_queue_messages", queue="ActiveMQ.Scheduler.Management")


@pytest.mark.usefixtures("three_jobs")
@pytest.mark.parametrize(
    ("start", "end", "inside"),
    [
        (None, None, "123"),
        (2000, 2000, "2"),
        (1001, 2999, "2"),
        (2000, None, "23"),
        (None, 2000, "12"),
        (3001, None, ""),
    ],
)
def test_a_window_includes_its_bounds_and_is_open_where_it_has_none(timeline, start, end, inside):
    window = {"ACTION_START_TIME": start and timeline.start + start, "ACTION_END_TIME": end and timeline.start + end}
    assert texts(browse_jobs(timeline.broker, len(inside), **window)) == list(inside)
    manage(timeline.client, "REMOVEALL", **window)
    outside = [body for body in "123" if body not in inside]
    assert texts(timeline.at(3000, len(outside))) == outside


@pytest.mark.parametrize(
    "headers",
    [{"traceparent": "00-1-2-01"}, {"own": "x", "ACTION_START_TIME": 0, "ACTION_END_TIME": 2**63 - 1}],
    ids=["tracing", "whole window"],
)
def test_removeall_ignores_headers_that_cannot_be_meant_as_filters(timeline, headers):
    timeline.schedule(AMQ_SCHEDULED_DELAY=1000)
    manage(timeline.client, "REMOVEALL", **headers)
    timeline.at(1001, 0)


@pytest.mark.parametrize("count", [0, 300])
def test_browse_correlates_its_replies_and_marks_their_end_on_request(timeline, count):
    job = {"AMQ_SCHEDULED_DELAY": 1000, "correlation-id": "own", "priority": 0}
    timeline.client.send_many(timeline.QUEUE, [(str(n), job) for n in range(count)])
    asker = timeline.broker.consumer("/temp-queue/jobs")
    manage(asker, "BROWSE", **{"reply-to": "/temp-queue/jobs", "correlation-id": "asked"}, BELFRY_END_MARKER=True)
    *replies, end = asker.take(count + 1)
    assert texts(replies) == [str(n) for n in range(count)]
    assert all((reply["correlation-id"], reply["original-correlation-id"]) == ("asked", "own") for reply in replies)
    assert (end.text, end["correlation-id"], end["BELFRY_BROWSE_END"]) == ("", "asked", str(count))
    assert not any("BELFRY_BROWSE_END" in reply for reply in replies)
    assert {copy["correlation-id"] for copy in timeline.at(1001, count)} <= {"own"}


def test_a_removed_job_stays_removed(timeline):
    job = timeline.schedule("removed", AMQ_SCHEDULED_PERIOD=1000, AMQ_SCHEDULED_REPEAT=-1)
    timeline.schedule("kept", AMQ_SCHEDULED_DELAY=9000)
    [copy] = timeline.at(1001, 1)
    manage(timeline.client, "REMOVE", copy["scheduledJobId"])
    timeline.down_until(2000, kill=True)
    manage(timeline.client, "REMOVE", job)
    assert texts(timeline.at(10_000, 1)) == ["kept"]


@pytest.mark.parametrize("new_time", [1000, 9000], ids=["earlier", "later"])
def test_reschedule_moves_a_job_and_keeps_its_content(timeline, new_time):
    job = timeline.schedule("body", AMQ_SCHEDULED_DELAY=5000, own="kept")
    manage(timeline.client, "RESCHEDULE", job, AMQ_SCHEDULED_TIME=timeline.start + new_time)
    timeline.down_until(0, kill=True)
    [copy] = timeline.fires_at(new_time)
    assert (copy.text, copy["own"], copy["scheduledJobId"]) == ("body", "kept", job)
    timeline.at(20_000, 0)


def test_a_paused_job_waits_across_a_crash_until_it_is_resumed(timeline):
    job = timeline.schedule(AMQ_SCHEDULED_DELAY=1000)
    manage(timeline.client, "PAUSE", job)
    timeline.down_until(5000, kill=True)
    timeline.at(5000, 0)
    assert [reply["BELFRY_PAUSED"] for reply in browse_jobs(timeline.broker, 1)] == ["true"]
    manage(timeline.client, "RESUME", job)
    timeline.at(5000, 1)


def test_fire_ends_a_job_of_one_copy(timeline):
    manage(timeline.client, "FIRE", timeline.schedule(AMQ_SCHEDULED_DELAY=5000))
    timeline.at(0, 1)
    timeline.at(9000, 0)


def test_fire_leaves_a_recurring_schedule_as_it_is(timeline):
    manage(timeline.client, "FIRE", timeline.schedule(AMQ_SCHEDULED_PERIOD=1000, AMQ_SCHEDULED_REPEAT=1))
    copies = timeline.at(0, 1) + timeline.fires_at(1001, 2001)
    assert [copy["BELFRY_OCCURRENCE"] for copy in copies] == ["1", "2", "3"]


@pytest.mark.parametrize(
    ("action", "job", "headers", "cause"),
    [
        ("PURGE", "known", {}, "PURGE"),
        (None, "known", {}, "AMQ_SCHEDULER_ACTION"),
        ("BROWSE", None, {}, "reply-to"),
        ("REMOVE", None, {}, "scheduledJobId"),
        ("REMOVEALL", None, {"ACTION_END_TIME": "noon"}, "ACTION_END_TIME"),
        ("REMOVEALL", None, {"ACTION_ENDTIME": EARLY}, "ACTION_END_TIME"),
        ("REMOVEALL", None, {"action_end_time": EARLY}, "ACTION_END_TIME"),
        ("REMOVEALL", None, {"AMQ_SCHEDULER_ACTION_END_TIME": EARLY}, "nearest is ACTION_END_TIME"),
        ("REMOVEALL", None, {"endTime": EARLY, "ACTION_START_TIME": 0}, "ACTION_END_TIME"),
        ("REMOVEALL", None, {"before": EARLY}, "before"),
        ("REMOVEALL", None, {"queue": "other"}, "queue"),
        ("REMOVEALL", None, {"ACTION_START_TIME": 2_000_000_000}, "seconds"),
        ("REMOVEALL", None, {"ACTION_END_TIME": EARLY * 1000}, "microseconds"),
        ("REMOVEALL", "other", {}, "does not take scheduledJobId"),
        ("REMOVE", "known", {"ACTION_END_TIME": EARLY}, "does not take ACTION_END_TIME"),
        ("REMOVE", "known", {"BELFRY_JOB_ID": "other"}, "different jobs"),
        ("PAUSE", "known", {"BELFRY_UNTIL": EARLY}, "does not take BELFRY_UNTIL"),
        ("FIRE", "known", {"BELFRY_DEDUP_ID": "1"}, "does not take BELFRY_DEDUP_ID"),
        ("BROWSE", "known", {"reply-to": "/queue/jobs"}, "does not take scheduledJobId"),
        ("BROWSE", None, {"reply-to": "/queue/jobs", "BELFRY_END_MARKER": "yes"}, "true or false"),
        ("RESCHEDULE", "known", {"AMQ_SCHEDULED_DELAY": 1, "BELFRY_UNTILL": EARLY}, "BELFRY_UNTIL"),
        ("PAUSE", "ghost", {}, "ghost"),
        ("RESUME", "ghost", {}, "ghost"),
        ("FIRE", "ghost", {}, "ghost"),
        ("RESCHEDULE", "ghost", {"AMQ_SCHEDULED_DELAY": 1}, "ghost"),
        ("RESCHEDULE", "known", {}, "schedule"),
        ("RESCHEDULE", "known", {"AMQ_SCHEDULED_DELAY": -1}, "AMQ_SCHEDULED_DELAY"),
    ],
)
def test_a_bad_request_is_refused_and_changes_nothing(timeline, action, job, headers, cause):
    timeline.schedule(AMQ_SCHEDULED_DELAY=1000, BELFRY_JOB_ID="known")
    with refused(cause):
        manage(timeline.client, action, job, **headers)
    timeline.fires_at(1001)


@pytest.mark.parametrize("action", ["REMOVE", "REMOVEALL", "PAUSE"])
@pytest.mark.parametrize(("ending", "copies"), [("commit", 0), ("abort", 1)])
def test_an_action_obeys_its_transaction(timeline, action, ending, copies):
    job = timeline.schedule(AMQ_SCHEDULED_DELAY=1000)
    transaction = timeline.client.begin()
    manage(timeline.client, action, None if action == "REMOVEALL" else job, transaction=transaction)
    assert [reply["BELFRY_PAUSED"] for reply in browse_jobs(timeline.broker, 1)] == ["false"]
    getattr(timeline.client, ending)(transaction)
    timeline.at(1001, copies)


def test_sending_a_chosen_id_again_replaces_the_job(timeline):
    for offset, body in [(0, "first"), (900, "second"), (1800, "last")]:
        timeline.at(offset, 0)
        assert timeline.schedule(body, AMQ_SCHEDULED_DELAY=1000, BELFRY_JOB_ID="debounce") == "debounce"
    timeline.down_until(2000, kill=True)
    timeline.broker.wait_for_metric("belfry_scheduled_jobs", 1)
    assert texts(timeline.fires_at(2801)) == ["last"]
    timeline.schedule("used again", AMQ_SCHEDULED_DELAY=1000, BELFRY_JOB_ID="debounce")
    assert texts(timeline.fires_at(3802)) == ["used again"]


def test_replacements_in_a_row_leave_one_job(timeline):
    headers = {"AMQ_SCHEDULED_DELAY": 1000, "BELFRY_JOB_ID": "one"}
    timeline.client.send_many(timeline.QUEUE, [(str(n), headers) for n in range(500)])
    assert texts(timeline.at(1001, 1)) == ["499"]


def test_an_aborted_replacement_leaves_the_old_job(timeline):
    timeline.schedule("old", AMQ_SCHEDULED_DELAY=1000, BELFRY_JOB_ID="j")
    transaction = timeline.client.begin()
    timeline.client.send(timeline.QUEUE, "new", AMQ_SCHEDULED_DELAY=1, BELFRY_JOB_ID="j", transaction=transaction)
    timeline.client.abort(transaction)
    assert texts(timeline.fires_at(1001)) == ["old"]


def test_an_id_in_use_for_another_destination_is_refused(timeline):
    timeline.schedule(AMQ_SCHEDULED_DELAY=1000, BELFRY_JOB_ID="taken")
    with refused("taken"):
        timeline.client.send("/queue/other", AMQ_SCHEDULED_DELAY=1, BELFRY_JOB_ID="taken")
    timeline.fires_at(1001)


def test_an_unchanged_cron_job_sent_again_keeps_its_pause_and_its_overdue_tick(timeline):
    nightly = {"AMQ_SCHEDULED_CRON": "@daily", "BELFRY_JOB_ID": "nightly"}
    manage(timeline.client, "PAUSE", timeline.schedule(**nightly))
    timeline.at("2030-01-08T06:00Z", 0)
    timeline.schedule(**nightly)
    timeline.at("2030-01-08T06:00Z", 0)
    manage(timeline.client, "RESUME", "nightly")
    timeline.at("2030-01-08T06:00Z", 1)
    timeline.fires_at("2030-01-09T00:00Z")
