import pytest

from harness import epoch_ms, texts, wait_until

from .client import at


@pytest.fixture
def broker(start_broker, clock):
    return start_broker(clock=clock)


def ids(api, **query):
    return [job["id"] for job in api.items("/jobs", **query)]


def test_jobs_are_listed_by_queue_and_time(api, clock):
    for name, queue, delay in [("third", "a", 3000), ("first", "a", 1000), ("second", "b", 2000)]:
        assert api.send(queue, name, BELFRY_JOB_ID=name, AMQ_SCHEDULED_DELAY=delay, n=delay)["job_id"] == name
    assert ids(api, limit=1) == ["first", "second", "third"]
    assert ids(api, queue="a") == ["first", "third"]
    assert ids(api, **{"from": clock.now + 1500, "to": clock.now + 2500}) == ["second"]
    assert api.previews("a", state="scheduled", selector="n > 1000") == ["third"]
    api.error(404, "DELETE", at("b", {"id": "first"}))
    api.do("POST", "/jobs/first/pause")
    assert ids(api, limit=2) == ["second", "third", "first"]


def test_a_job_shows_its_next_and_last_firings(api, broker, clock):
    api.send("q", "report", BELFRY_JOB_ID="a/b c", AMQ_SCHEDULED_CRON="0 12 * * *", BELFRY_TIMEZONE="Europe/Berlin")
    path, due = "/jobs/a%2Fb%20c", epoch_ms("2030-01-07T11:00:00Z")
    job = api.get(path)
    assert (job["upcoming"][:2], job["recent"], job["destinations"]) == ([due, due + 86_400_000], [], ["/queue/q"])
    assert "12:00" in job["description"]
    assert api.expect(200, "GET", f"{path}/body").body == b"report"
    clock.set(due + 250)
    wait_until(lambda: api.get(path)["recent"], "the firing")
    broker.restart(kill=True)
    assert api.get(path)["recent"] == [{"at": due + 250, "due_at": due, "late_ms": 250, "queues": ["q"]}]
    assert api.events("q", api.only("q")) == ["scheduled", "enqueued"]


def test_a_job_is_rescheduled_paused_fired_and_cancelled(api, broker, clock):
    api.send("q", "x", BELFRY_JOB_ID="j", AMQ_SCHEDULED_DELAY=1000)
    for schedule, cause in [({}, "schedule"), ({"delay": 5}, "delay"), ({"AMQ_SCHEDULED_CRON": "x"}, "CRON")]:
        assert cause in api.error(400, "POST", "/jobs/j/reschedule", schedule)
    due = clock.now + 60_000
    schedule = {"AMQ_SCHEDULED_TIME": due, "AMQ_SCHEDULED_PERIOD": "3600000", "AMQ_SCHEDULED_REPEAT": -1}
    api.do("POST", "/jobs/j/reschedule", schedule)
    api.do("POST", "/jobs/j/pause")
    broker.restart(kill=True)
    assert (api.get("/jobs/j")["due_at"], api.get("/jobs/j")["paused"]) == (due, True)
    consumer = broker.consumer("/queue/q")
    clock.advance(minutes=2)
    assert consumer.drain("/queue/q") == []
    api.do("POST", "/jobs/j/resume")
    assert consumer.receive().text == "x"
    api.do("POST", "/jobs/j/fire")
    assert texts(consumer.drain("/queue/q")) == ["x"]
    api.do("DELETE", "/jobs/j")
    for method, path in [("GET", ""), ("DELETE", ""), ("POST", "/fire")]:
        assert "no job" in api.error(404, method, f"/jobs/j{path}")


def test_rescheduling_keeps_what_it_is_not_given(api, broker, clock):
    start, path = clock.now, "/jobs/j/reschedule"
    schedule = {"AMQ_SCHEDULED_TIME": start + 1000, "AMQ_SCHEDULED_PERIOD": 1000, "AMQ_SCHEDULED_REPEAT": 9}
    api.send("q", "x", BELFRY_JOB_ID="j", BELFRY_UNTIL=start + 15_000, **schedule)
    clock.advance(seconds=7)
    broker.consumer("/queue/q").take(7)
    assert "has passed" in api.error(400, "POST", path, {"AMQ_SCHEDULED_TIME": start})
    assert "9999" in api.error(400, "POST", path, {"AMQ_SCHEDULED_TIME": 600_000_000_000_000})
    api.do("POST", path, {"AMQ_SCHEDULED_PERIOD": 5000})
    assert api.get("/jobs/j")["upcoming"] == [start + 8000, start + 13_000]
    api.do("POST", path, {"BELFRY_UNTIL": None})
    job = api.get("/jobs/j")
    assert (job["upcoming"], job["repeats_left"]) == ([start + 8000, start + 13_000, start + 18_000], 2)


def test_cron_preview(api):
    preview = api.get("/cron", expression="30 9 * * TUE", timezone="America/New_York", count=2)
    assert preview["upcoming"] == [epoch_ms(f"2030-01-{day}T09:30:00-05:00") for day in ["08", "15"]]
    assert ("Tuesday" in preview["description"], preview["timezone"]) == (True, "America/New_York")
    assert "never" in api.error(400, "GET", "/cron", expression="0 0 30 2 *")
    assert "Mars" in api.error(400, "GET", "/cron", expression="@daily", timezone="Mars")
    assert "expression" in api.error(400, "GET", "/cron")
