"""`BELFRY_MISSED`. Each job is due every minute from 10:01, and nothing can fire until 10:04:30."""

import pytest

from harness import manage

MINUTELY = {"AMQ_SCHEDULED_CRON": "* * * * *"}
SIX_COPIES = {"AMQ_SCHEDULED_TIME": "2030-01-07T10:01:00Z", "AMQ_SCHEDULED_PERIOD": 60_000, "AMQ_SCHEDULED_REPEAT": 5}
BACK = "2030-01-07T10:04:30Z"


def minutes(*numbers):
    return [f"2030-01-07T10:{number:02}:00Z" for number in numbers]


@pytest.fixture(params=["downtime", "pause"])
def miss(request, timeline):
    def schedule_and_miss(**headers):
        job = timeline.schedule(**headers)
        if request.param == "downtime":
            timeline.down_until(BACK, kill=True)
        else:
            manage(timeline.client, "PAUSE", job)
            timeline.at(BACK, 0)
            manage(timeline.client, "RESUME", job)

    return schedule_and_miss


@pytest.mark.parametrize(("policy", "made_up"), [(None, 1), ("once", 1), ("all", 4), ("skip", 0)])
def test_missed_ticks(timeline, miss, policy, made_up):
    miss(**MINUTELY, BELFRY_MISSED=policy)
    due_times = [int(copy["BELFRY_DUE_TIME"]) for copy in timeline.at(BACK, made_up)]
    assert due_times == [timeline.moment(time) for time in minutes(1, 2, 3, 4)[:made_up]]
    timeline.fires_at(*minutes(5, 6))


@pytest.mark.parametrize(
    ("policy", "made_up", "later"), [("once", 1, (5, 6, 7, 8, 9)), ("all", 4, (5, 6)), ("skip", 0, (5, 6))]
)
def test_missed_repeats(timeline, miss, policy, made_up, later):
    miss(**SIX_COPIES, BELFRY_MISSED=policy)
    timeline.at(BACK, made_up)
    timeline.fires_at(*minutes(*later))
    timeline.broker.wait_for_metric("belfry_scheduled_jobs", 0)


def test_skip_does_not_lose_a_job_of_one_copy(timeline, miss):
    miss(AMQ_SCHEDULED_DELAY=1000, BELFRY_MISSED="skip")
    timeline.at(BACK, 1)


def test_a_step_of_the_clock_by_a_year_is_no_flood(timeline):
    timeline.schedule(**MINUTELY)
    # One copy stands for the year. The latest tick is less than a minute late, and so was not missed.
    copies = timeline.at("2031-01-07T10:00:30Z", 2)
    assert int(copies[1]["BELFRY_DUE_TIME"]) == timeline.moment("2031-01-07T10:00:00Z")
    timeline.fires_at("2031-01-07T10:01:00Z")
