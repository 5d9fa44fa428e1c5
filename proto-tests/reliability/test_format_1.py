"""Every later version must open format-1.tar.gz and find all that it holds."""

import shutil
from pathlib import Path

import pytest

from api.client import Api
from harness import Clock, run_belfry, texts

from . import flows
from .format_1 import DURABLE, LARGE, WRITTEN_AT, config


@pytest.mark.parametrize("salvaged", [False, True], ids=["as it is", "salvaged"])
def test_all_is_there(subject, tmp_path, salvaged):
    clock = Clock(tmp_path / "clock", WRITTEN_AT)
    broker = subject(config=config(tmp_path / "inbox"), clock=clock)
    folder = tmp_path / "old" if salvaged else broker.data_dir
    shutil.unpack_archive(Path(__file__).with_name("format-1.tar.gz"), folder, filter="data")
    if salvaged:
        status, report = run_belfry("salvage", folder, broker.data_dir)
        assert status == 0, report
    api, client = Api(broker.start()), broker.stomp({"client-id": "app"})

    with flows.amqp10(broker) as connection:
        receiver = connection.create_receiver("dialects")
        stomp, amqp091, amqp10 = (receiver.receive() for _ in range(3))
    assert (stomp.body, stomp.properties["colour"]) == ("from STOMP", "red")
    assert (bytes(amqp091.body), amqp091.properties["n"], amqp091.correlation_id) == (b"from AMQP 0-9-1", 1, "c")
    assert (amqp10.body, amqp10.properties, amqp10.annotations["x-opt-mine"]) == (
        {"from": "AMQP 1.0"},
        {"n": 2},
        "kept",
    )
    assert texts(broker.stomp({"host": "staging"}).browse("/queue/dialects")) == ["in another host"]
    assert texts(client.browse("/queue/lanes")) == [LARGE, "expires", "low"]

    with flows.amqp091(broker, "declared") as channel:
        channel.confirm_delivery()
        for body, region in [("dropped", "EU"), ("routed", "EU"), ("unrouted", "US")]:
            channel.publish("order.new", body, exchange="events", headers={"region": region})
        assert texts(channel.drain("limited")) == ["routed"]
    client.send("/queue/paused", "waits", BELFRY_DEDUP_ID="once")
    assert (api.get("/queues/paused")["paused"], api.previews("paused")) == (True, ["waits"])
    client.send("/topic/news", "not selected", n=0)
    client.subscribe("/topic/news", DURABLE)
    assert texts(client.drain("/topic/news", n=1)) == ["for the subscriber"]
    assert api.get("/connectors/in")["state"] == "inactive"

    assert api.only("parked", state="retrying")["last_error"] == "try later"
    assert api.previews("parked", state="held") == ["held"]
    assert api.previews("logged", state="done") == ["done"]
    dead = api.only("DLQ.parked")
    assert api.events("DLQ.parked", dead) == ["enqueued", "failed", "dead-lettered"]
    api.request("POST", f"/queues/DLQ.parked/messages/{dead['id']}/retry")
    worker = broker.consumer("/queue/parked")
    assert texts(worker.drain("/queue/parked")) == ["dead"]

    broker.wait_for_metric("belfry_scheduled_jobs", 3)
    assert broker.metric("belfry_queue_messages", queue="fired", state="scheduled") == 3
    assert [job["id"] for job in api.items("/jobs")] == ["cron", "repeat", "paused"]
    clock.advance(hours=2)
    assert texts(worker.take(2)) == ["retrying", "blocked"]
    copies = broker.consumer("/queue/fired").take(3)
    assert [(copy.text, copy["BELFRY_OCCURRENCE"]) for copy in copies] == [(LARGE, "1"), ("cron", "1"), (LARGE, "2")]
    assert texts(flows.contents(broker, "lanes")) == [LARGE, "low"]
    clock.advance(days=2)
    api.wait_for_none("logged", state="done")
