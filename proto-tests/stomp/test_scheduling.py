"""Delay, time, period and repeat. A delay is rounded up to the next millisecond, so 1000 is due at 1001."""

from datetime import datetime, timedelta, timezone

import pytest

from harness import Timeline, browse_jobs, now_ms, refused, texts

DELAY, TIME, PERIOD, REPEAT, CRON = (f"AMQ_SCHEDULED_{name}" for name in ("DELAY", "TIME", "PERIOD", "REPEAT", "CRON"))
HOUR = 3_600_000


def test_a_delayed_message_is_never_early(client):
    client.subscribe("/queue/a")
    earliest = {}
    for delay in range(400, 0, -10):
        earliest[str(delay)] = now_ms() + delay
        client.send("/queue/a", str(delay), {DELAY: delay})
    for message in client.take(len(earliest)):
        assert message.received_at >= int(message["BELFRY_DUE_TIME"]) >= earliest.pop(message.text)


def test_period_200_with_repeat_5_gives_6(broker):
    client = broker.stomp_py()
    client.subscribe("/queue/a")
    sent_at = now_ms()
    job = client.send("/queue/a", "x", **{PERIOD: 200, REPEAT: 5}).headers["scheduledJobId"]
    copies = [client.receive().headers for _ in range(6)]
    assert now_ms() - sent_at >= 1200
    first = int(copies[0]["BELFRY_DUE_TIME"])
    assert [(c["scheduledJobId"], int(c["BELFRY_OCCURRENCE"]), int(c["BELFRY_DUE_TIME"])) for c in copies] == [
        (job, n + 1, first + 200 * n) for n in range(6)
    ]
    assert len({copy["message-id"] for copy in copies}) == 6
    client.send("/queue/a", "marker", **{DELAY: 400})
    assert client.receive().body == "marker"


@pytest.mark.parametrize(
    ("headers", "times"),
    [
        ({DELAY: 5000}, [5001]),
        ({PERIOD: 1000}, [1001]),
        ({DELAY: 5000, PERIOD: 1000}, [5001]),
        ({PERIOD: 1000, REPEAT: 2}, [1001, 2001, 3001]),
        ({DELAY: 0, PERIOD: 1000, REPEAT: 1}, [1001, 2001]),
        ({DELAY: 5000, PERIOD: 1000, REPEAT: 2}, [5001, 6001, 7001]),
        ({DELAY: 400 * 24 * HOUR}, [400 * 24 * HOUR + 1]),
        ({"x-opt-delivery-delay": 5000, "x-opt-delivery-period": 1000, "x-opt-delivery-repeat": 1}, [5001, 6001]),
    ],
    ids=["D", "P", "D+P", "P+R", "0+P+R", "D+P+R", "over a year", "annotations"],
)
def test_each_combination_fires_at_its_times_and_then_ends(timeline, headers, times):
    timeline.schedule(**headers)
    timeline.fires_at(*times)
    timeline.at(times[-1] + HOUR, 0)
    timeline.broker.wait_for_metric("belfry_scheduled_jobs", 0)


def test_an_absolute_time_in_every_spelling(timeline):
    due = timeline.start + 5000
    in_india = datetime.fromtimestamp(due / 1000, timezone(timedelta(hours=5, minutes=30))).isoformat()
    for headers in ({TIME: due}, {TIME: in_india}, {"_AMQ_SCHED_DELIVERY": due}, {TIME: due, DELAY: 1}):
        timeline.schedule(**headers)
    timeline.at(4999, 0)
    assert {copy["BELFRY_DUE_TIME"] for copy in timeline.at(5000, 4)} == {str(due)}


def test_a_delay_of_0_and_a_past_time_make_jobs_that_are_due_now(timeline):
    jobs = [timeline.schedule(**{DELAY: 0}), timeline.schedule(**{TIME: timeline.start - HOUR})]
    assert [copy["scheduledJobId"] for copy in timeline.at(0, 2)] == jobs


def test_repeat_without_a_period_gives_all_copies_at_once(timeline):
    timeline.schedule(**{DELAY: 1000, REPEAT: 999})
    timeline.at(1000, 0)
    assert [int(copy["BELFRY_OCCURRENCE"]) for copy in timeline.at(1001, 1000)] == list(range(1, 1001))


@pytest.mark.parametrize("headers", [{REPEAT: 3}, {"x-delay": HOUR}])
def test_some_headers_alone_make_no_job(client, headers):
    client.subscribe("/queue/a")
    assert "scheduledJobId" not in client.send("/queue/a", "x", headers)
    assert texts(client.drain("/queue/a")) == ["x"]


def test_periods_count_from_the_due_time(timeline):
    timeline.schedule(**{PERIOD: 1000, REPEAT: 2})
    timeline.at(1700, 1)
    timeline.fires_at(2001, 3001)


def test_an_endless_repeat_stops_at_its_end_time(timeline):
    timeline.schedule(**{TIME: timeline.start + 1000, PERIOD: 1000, REPEAT: -1}, BELFRY_UNTIL=timeline.start + 4000)
    timeline.fires_at(1000, 2000, 3000, 4000)
    timeline.at(9000, 0)
    timeline.broker.wait_for_metric("belfry_scheduled_jobs", 0)


def test_jobs_fire_by_due_time_and_then_in_sending_order(timeline):
    jobs = [(str(n), {TIME: timeline.start + 3000 - n % 3 * 1000}) for n in range(300)]
    timeline.client.send_many(timeline.QUEUE, jobs)
    assert texts(timeline.at(3000, 300)) == [body for body, headers in sorted(jobs, key=lambda job: job[1][TIME])]


def test_a_copy_keeps_its_content_and_loses_its_schedule(timeline):
    schedule = {DELAY: 1000, PERIOD: 1000, REPEAT: 1, "BELFRY_JOB_ID": "mine", "BELFRY_MISSED": "all"}
    content = {"own": "kept", "priority": "7", "correlation-id": "c"}
    timeline.schedule("body", **schedule, **content)
    [copy] = timeline.at(1001, 1)
    assert (copy.text, copy["scheduledJobId"], copy["BELFRY_OCCURRENCE"]) == ("body", "mine", "1")
    assert content.items() <= copy.headers.items()
    assert not schedule.keys() & copy.headers.keys()


def test_a_copy_sent_on_with_a_delay_becomes_a_new_job(timeline):
    jobs = [timeline.schedule(**{DELAY: 0})]
    [copy] = timeline.at(0, 1)
    for retry in (1, 2):
        jobs.append(timeline.schedule("retry", **copy.headers, **{DELAY: 999}))
        [copy] = timeline.fires_at(retry * 1000)
        assert (copy["scheduledJobId"], copy["BELFRY_OCCURRENCE"]) == (jobs[-1], "1")
    assert len(set(jobs)) == 3
    assert timeline.broker.metric("belfry_schedules_ignored_total") == 0


def test_a_job_id_that_the_sender_set_means_send_now_and_that_is_logged(timeline):
    timeline.schedule(**{CRON: "@yearly"}, BELFRY_OCCURRENCE=1)
    [listed] = browse_jobs(timeline.broker, 1)
    timeline.client.send(timeline.QUEUE, "own id", {DELAY: HOUR}, scheduledJobId="mine")
    timeline.client.send(timeline.QUEUE, "a reply to BROWSE", {**listed.headers, "destination": timeline.QUEUE})
    assert texts(timeline.at(0, 2)) == ["own id", "a reply to BROWSE"]
    timeline.broker.wait_for_log("scheduledJobId")
    assert timeline.broker.metric("belfry_schedules_ignored_total") == 2


def test_a_job_is_routed_when_it_fires(timeline):
    timeline.client.send("/topic/t", "x", {DELAY: 1000})
    latecomer = timeline.broker.consumer("/topic/t")
    timeline.at(1001, 0)
    assert latecomer.receive().text == "x"


def test_the_time_to_live_starts_at_each_firing(timeline):
    timeline.schedule(**{PERIOD: HOUR, REPEAT: 1}, timestamp=timeline.start, expires=timeline.start + 5000)
    for copy in timeline.fires_at(HOUR + 1, 2 * HOUR + 1):
        fired_at = int(copy["BELFRY_DUE_TIME"])
        assert (int(copy["timestamp"]), int(copy["expires"])) == (fired_at, fired_at + 5000)


def test_a_delay_counts_from_the_commit(timeline):
    transaction = timeline.client.begin()
    timeline.client.send(timeline.QUEUE, "x", {DELAY: 1000}, transaction=transaction)
    timeline.at(5000, 0)
    timeline.client.commit(transaction)
    timeline.fires_at(6001)


@pytest.mark.parametrize("persistent", [True, False])
def test_a_job_and_its_progress_outlive_crashes(timeline, persistent):
    timeline.schedule(**{PERIOD: 1000, REPEAT: 2}, persistent=persistent)
    for occurrence in (1, 2, 3):
        timeline.down_until(occurrence * 1000 - 500, kill=True)
        [copy] = timeline.fires_at(occurrence * 1000 + 1)
        assert copy["BELFRY_OCCURRENCE"] == str(occurrence)
    timeline.down_until(HOUR, kill=True)
    timeline.at(HOUR, 0)


def test_a_clock_step_forward_is_noticed_without_any_traffic(timeline):
    timeline.schedule(**{DELAY: 24 * HOUR})
    timeline.clock.advance(hours=25)
    assert timeline.client.receive().text == "job"


def test_a_clock_step_back_fires_nothing_twice_and_nothing_early(timeline):
    timeline.schedule(**{PERIOD: 10_000, REPEAT: 2})
    timeline.fires_at(10_001, 20_001)
    timeline.at(-HOUR, 0)
    timeline.schedule("made in the past", **{DELAY: 1000})
    assert texts(timeline.fires_at(-HOUR + 1001)) == ["made in the past"]
    timeline.at(20_001, 0)
    assert timeline.fires_at(30_001)[0]["BELFRY_OCCURRENCE"] == "3"


BAD = [
    *({DELAY: value} for value in (-1, "1.5", "", "soon", 2**63 - 1, 10**30)),
    {PERIOD: -1},
    {TIME: "tomorrow"},
    {TIME: "2040-01-01T09:00:00"},
    {REPEAT: -2, PERIOD: 1000},
    {REPEAT: -1, DELAY: 1000},
    {REPEAT: -1, PERIOD: 1000, CRON: "* * * * *"},
    {REPEAT: 1000, DELAY: 1000},
    *({CRON: value} for value in ("", "* * * *", "60 * * * *", "*/0 * * * *", "0 0 31 2 *", "0 0 9 * * 1")),
    {"BELFRY_TIMEZONE": "Mars/Olympus", CRON: "* * * * *"},
    {"BELFRY_UNTIL": "never", DELAY: 1000},
    {"BELFRY_UNTIL": 1000, DELAY: 1000},
    {"BELFRY_MISSED": "some", DELAY: 1000},
    {"BELFRY_JOB_ID": "", DELAY: 1000},
]


def test_a_bad_value_is_refused_by_name_and_nothing_is_stored(broker, client):
    for headers in BAD:
        with refused(next(iter(headers))):
            client.send("/queue/a", "x", headers)
    assert broker.metric("belfry_scheduled_jobs") == 0
    assert client.browse("/queue/a") == []


def test_the_burst_limit_can_be_set_and_does_not_apply_to_periods(start_broker, clock):
    timeline = Timeline(start_broker("[scheduler]\nmax_burst = 3", clock), clock)
    timeline.schedule(**{DELAY: 1000, REPEAT: 2})
    timeline.schedule(**{PERIOD: HOUR, REPEAT: 5000})
    with refused("limit"):
        timeline.schedule(**{DELAY: 1000, REPEAT: 3})
    timeline.at(1001, 3)
