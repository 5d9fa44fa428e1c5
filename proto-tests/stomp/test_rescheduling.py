"""RESCHEDULE changes what it is given, and the rest of a job stays. The clock starts at 10:00:30."""

import pytest

from harness import manage, refused

DELAY, TIME, PERIOD, REPEAT, CRON = (f"AMQ_SCHEDULED_{name}" for name in ("DELAY", "TIME", "PERIOD", "REPEAT", "CRON"))
MINUTELY = {CRON: "* * * * *"}
ENDLESS = {DELAY: 29_999, PERIOD: 60_000, REPEAT: -1}
PAST = "2030-01-07T09:00:00Z"


@pytest.mark.parametrize(
    ("change", "times"),
    [
        ({PERIOD: 5000}, [8000, 13_000, 18_000]),
        ({DELAY: 2999}, [10_000, 11_000, 12_000]),
        ({TIME: "2030-01-07T10:01:00Z"}, [30_000, 31_000, 32_000]),
        ({REPEAT: 1}, [8000, 9000]),
        ({"BELFRY_UNTIL": "2030-01-07T10:00:39Z"}, [8000, 9000]),
        ({"BELFRY_MISSED": "all"}, [8000, 9000, 10_000]),
    ],
    ids=["period", "delay", "time", "repeat", "until", "missed"],
)
def test_a_job_with_3_of_10_copies_left_keeps_what_is_not_changed(timeline, change, times):
    job = timeline.schedule(**{DELAY: 999, PERIOD: 1000, REPEAT: 9})
    timeline.at(7000, 7)
    manage(timeline.client, "RESCHEDULE", job, **change)
    assert [int(copy["BELFRY_OCCURRENCE"]) for copy in timeline.fires_at(*times)] == [8, 9, 10][: len(times)]
    timeline.broker.wait_for_metric("belfry_scheduled_jobs", 0)


@pytest.mark.parametrize(
    ("schedule", "change", "times"),
    [
        (ENDLESS, {CRON: "*/2 * * * *"}, [90_000, 210_000]),
        (MINUTELY, {TIME: "2030-01-07T10:02:30Z"}, [150_000, 210_000]),
        (MINUTELY, {CRON: "", PERIOD: 1000, REPEAT: -1}, [30_000, 31_000]),
        (MINUTELY, {**MINUTELY, DELAY: 500}, [30_500, 90_500]),
        ({**MINUTELY, "BELFRY_UNTIL": "2030-01-07T10:01:00Z"}, {"BELFRY_UNTIL": ""}, [30_000, 90_000]),
        ({CRON: "0 9 * * *", "BELFRY_TIMEZONE": "Asia/Tokyo"}, {CRON: "0 8 * * *"}, ["2030-01-08T08:00+09:00"]),
        ({CRON: "0 9 * * *"}, {"BELFRY_TIMEZONE": "Asia/Tokyo"}, ["2030-01-08T09:00+09:00"]),
    ],
)
def test_cron_is_added_changed_and_removed(timeline, schedule, change, times):
    manage(timeline.client, "RESCHEDULE", timeline.schedule(**schedule), **change)
    timeline.fires_at(*times)


@pytest.mark.parametrize(
    ("schedule", "change", "cause"),
    [
        (ENDLESS, {TIME: PAST}, "has passed"),
        (MINUTELY, {TIME: PAST}, "has passed"),
        (MINUTELY, {DELAY: 5000}, "every tick"),
        (ENDLESS, {PERIOD: 0}, "endless"),
        (ENDLESS, {"BELFRY_UNTIL": PAST}, "never fire"),
        (ENDLESS, {"BELFRY_TIMEZONE": "Asia/Tokyo"}, CRON),
        ({DELAY: 29_999}, {PERIOD: 5000}, REPEAT),
        ({DELAY: 29_999, "BELFRY_UNTIL": "2030-01-07T10:02:00Z"}, {DELAY: 3_600_000}, "never fire"),
    ],
)
def test_a_change_that_would_end_a_job_or_do_nothing_is_refused(timeline, schedule, change, cause):
    job = timeline.schedule(**schedule)
    with refused(cause):
        manage(timeline.client, "RESCHEDULE", job, **change)
    timeline.fires_at(30_000)


def test_a_job_of_one_copy_may_be_moved_into_the_past(timeline):
    manage(timeline.client, "RESCHEDULE", timeline.schedule(**{DELAY: 5000}), **{TIME: PAST})
    timeline.at(0, 1)
