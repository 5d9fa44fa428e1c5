"""Cron on the simulated clock, which starts on Monday 7 January 2030 at 10:00:30 UTC."""

from contextlib import closing

import pytest

from harness import Timeline, browse_jobs, refused, run_belfry
from harness.broker import reserve_port


def utc(*times):
    return [f"2030-{time}Z" for time in times]


def test_every_minute_with_repeat_5_gives_6_each_minute(timeline):
    job = timeline.schedule(AMQ_SCHEDULED_CRON="* * * * *", AMQ_SCHEDULED_REPEAT=5)
    copies = []
    for tick in (30_000, 90_000, 150_000):
        timeline.at(tick - 1, 0)
        copies += timeline.at(tick, 6)
    assert [(c["scheduledJobId"], int(c["BELFRY_OCCURRENCE"])) for c in copies] == [(job, n) for n in range(1, 19)]


@pytest.mark.parametrize(
    ("expression", "times"),
    [
        ("0,30 9 * * *", utc("01-08T09:00", "01-08T09:30", "01-09T09:00")),
        ("1-10/3 * * * *", utc("01-07T10:01", "01-07T10:04", "01-07T10:07", "01-07T10:10", "01-07T11:01")),
        ("0 0 */2 * *", utc("01-09T00:00", "01-11T00:00")),
        ("0 0 13 * FRI", utc("01-11T00:00", "01-13T00:00", "01-18T00:00")),
        ("0 0 */2 * MON", utc("01-21T00:00", "02-11T00:00")),
        ("0 0 * * MONDAY", utc("01-14T00:00", "01-21T00:00")),
        ("0 0 1 January,July *", ["2030-07-01T00:00Z", "2031-01-01T00:00Z"]),
        ("CRON_TZ=Asia/Tokyo 0 9 * * *", utc("01-08T00:00", "01-09T00:00")),
        ("0 0 * * 7", utc("01-13T00:00", "01-20T00:00")),
        ("@daily", utc("01-08T00:00", "01-09T00:00")),
        ("0 0 29 FEB *", ["2032-02-29T00:00Z", "2036-02-29T00:00Z"]),
        ("*/20 * * * * ?", utc("01-07T10:00:40", "01-07T10:01:00")),
        ("0 0 12 ? * 1", utc("01-13T12:00", "01-20T12:00")),
        ("0 0 12 L * ?", utc("01-31T12:00", "02-28T12:00")),
        ("0 0 12 2W * ?", utc("02-01T12:00", "03-01T12:00", "04-02T12:00")),
        ("0 0 12 ? * TUE#2", utc("01-08T12:00", "02-12T12:00")),
        ("0 0 12 * * MON", utc("01-07T12:00", "01-14T12:00")),
    ],
)
def test_an_expression_fires_at_its_times(timeline, expression, times):
    timeline.schedule(AMQ_SCHEDULED_CRON=expression)
    timeline.fires_at(*times)


def test_a_job_ends_with_its_last_year(timeline):
    timeline.schedule(AMQ_SCHEDULED_CRON="0 0 0 1 1 ? 2031")
    timeline.fires_at("2031-01-01T00:00Z")
    timeline.broker.wait_for_metric("belfry_scheduled_jobs", 0)


def test_a_weekday_that_spring_and_quartz_read_differently_is_refused(timeline):
    with refused("names"):
        timeline.schedule(AMQ_SCHEDULED_CRON="0 0 9 * * 1-5")


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("0 12 * * ? *", r'AWS.*At 12:00.*"0 0 12 \* \* \? \*".*Quartz.*"0 12 \* \* \* \*"'),
        ("0 12 ? * MON-FRI *", r'AWS.*"0 0 12 \? \* MON-FRI \*"'),
        ("*/90 * * * *", "minute field.*AMQ_SCHEDULED_PERIOD"),
        ("0/120 * * * * ?", "second field.*AMQ_SCHEDULED_PERIOD"),
    ],
)
def test_an_expression_that_would_fire_at_other_times_than_it_says_is_refused(client, expression, cause):
    with refused(cause):
        client.send("/queue/a", AMQ_SCHEDULED_CRON=expression)


def test_the_stored_form_of_both_day_fields_can_be_sent_again(timeline):
    job = {"AMQ_SCHEDULED_CRON": "0 0 */2 * MON", "BELFRY_JOB_ID": "j"}
    timeline.schedule(**job)
    [listed] = browse_jobs(timeline.broker, 1)
    timeline.schedule(**{**job, "AMQ_SCHEDULED_CRON": listed["AMQ_SCHEDULED_CRON"]})
    timeline.down_until(0, kill=True)
    timeline.fires_at(*utc("01-21T00:00", "02-11T00:00"))


def test_two_different_zones_are_refused(client):
    with refused("Asia/Tokyo.*Europe/Berlin"):
        client.send("/queue/a", AMQ_SCHEDULED_CRON="CRON_TZ=Asia/Tokyo @daily", BELFRY_TIMEZONE="Europe/Berlin")


def test_a_delay_offsets_every_tick(timeline):
    timeline.schedule(
        AMQ_SCHEDULED_CRON="* * * * *", AMQ_SCHEDULED_DELAY=5000, AMQ_SCHEDULED_PERIOD=1000, AMQ_SCHEDULED_REPEAT=1
    )
    timeline.fires_at(35_000, 36_000, 95_000, 96_000)


def test_a_tick_cancels_the_remaining_repeats_of_the_previous_tick(timeline):
    timeline.schedule(
        AMQ_SCHEDULED_CRON="* * * * *", AMQ_SCHEDULED_DELAY=1000, AMQ_SCHEDULED_PERIOD=25_000, AMQ_SCHEDULED_REPEAT=9
    )
    timeline.fires_at(31_000, 56_000, 81_000, 91_000, 116_000)


def test_a_start_and_an_end_time_bound_the_ticks(timeline):
    timeline.schedule(
        AMQ_SCHEDULED_CRON="@daily", AMQ_SCHEDULED_TIME="2030-02-01T00:00:00Z", BELFRY_UNTIL="2030-02-02T00:00:00Z"
    )
    timeline.fires_at(*utc("02-01T00:00", "02-02T00:00"))
    timeline.broker.wait_for_metric("belfry_scheduled_jobs", 0)


@pytest.mark.parametrize(
    ("zone", "expression", "start", "times"),
    [
        pytest.param(
            "Europe/Berlin",
            "30 2 * * *",
            "03-30T00:00",
            utc("03-30T01:30", "03-31T01:00", "04-01T00:30"),
            id="a skipped time fires when the gap ends",
        ),
        pytest.param(
            "America/New_York",
            "30 1 * * *",
            "11-02T00:00",
            utc("11-02T05:30", "11-03T05:30", "11-04T06:30"),
            id="a repeated time fires once",
        ),
        pytest.param(
            "Europe/Berlin",
            "0 * * * *",
            "10-26T23:30",
            utc("10-27T00:00", "10-27T01:00", "10-27T02:00"),
            id="hourly keeps its pace in autumn",
        ),
        pytest.param(
            "America/New_York",
            "*/30 * * * *",
            "03-10T06:10",
            utc("03-10T06:30", "03-10T07:00", "03-10T07:30"),
            id="half-hourly keeps its pace in spring",
        ),
        pytest.param(
            "Australia/Lord_Howe",
            "45 1 * * *",
            "04-06T00:00",
            utc("04-06T14:45", "04-07T15:15"),
            id="a change of half an hour",
        ),
    ],
)
def test_when_the_clocks_change(timeline, zone, expression, start, times):
    timeline.at(*utc(start), 0)
    timeline.schedule(AMQ_SCHEDULED_CRON=expression, BELFRY_TIMEZONE=zone)
    timeline.fires_at(*times)


def test_the_default_zone_is_the_brokers_and_stays_with_the_job(start_broker, clock):
    timeline = Timeline(start_broker('[scheduler]\ntimezone = "Asia/Tokyo"', clock), clock)
    timeline.schedule(AMQ_SCHEDULED_CRON="0 9 * * *")
    timeline.down_until(0, config='[scheduler]\ntimezone = "UTC"')
    timeline.fires_at("2030-01-08T09:00+09:00", "2030-01-09T09:00+09:00")


def test_without_a_setting_the_zone_is_the_machines(start_broker, clock):
    timeline = Timeline(start_broker(clock=clock, env={"TZ": "Asia/Kolkata"}), clock)
    timeline.schedule(AMQ_SCHEDULED_CRON="0 9 * * *")
    timeline.fires_at("2030-01-08T09:00+05:30")


@pytest.mark.parametrize("command", ["serve", "check-config", "cron @daily", "send q x --at 2040-01-01"])
def test_a_misspelt_zone_in_the_environment_is_not_taken_for_utc(tmp_path, command):
    # A broker that did start would end at once, because its data folder is a file.
    (tmp_path / "file").touch()
    environment = {"TZ": "Europe/Berln", "BELFRY_DATA_DIR": str(tmp_path / "file")}
    environment |= {f"BELFRY_{protocol}": "127.0.0.1:0" for protocol in ("STOMP", "AMQP", "HTTP")}
    with closing(reserve_port()) as unused:
        environment["BELFRY_URL"] = f"http://127.0.0.1:{unused.getsockname()[1]}"
        status, output = run_belfry(*command.split(), env=environment, cwd=tmp_path)
    assert status != 0
    assert "Europe/Berln" in output


def test_belfry_cron_explains_an_expression_and_lists_its_firings(clock):
    status, output = run_belfry("cron", "30 9 * * FRI", "--timezone", "Europe/Berlin", env=clock.environment())
    assert status == 0
    assert "Friday" in output
    assert output.index("2030-01-11") < output.index("2030-01-18")
    assert "09:30" in output


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [(["61 * * * *"], "minute"), (["0 0 31 2 *"], "never"), (["@daily", "--timezone", "Mars/Olympus"], "Mars/Olympus")],
)
def test_belfry_cron_names_a_fault(arguments, cause):
    status, output = run_belfry("cron", *arguments)
    assert status != 0
    assert cause in output
