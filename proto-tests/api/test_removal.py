"""Purging and deleting go no further than the operator was shown, and leave no job unaccounted for."""

import json
from contextlib import closing

import pika
import pytest

from amqp091.client import Connection

from .client import Api, at

HOUR = 3_600_000


def fill(client, numbers):
    client.send_many("/queue/q", [(str(n), {"n": n, "priority": n % 3}) for n in numbers])


def numbers_in(api, queue="q"):
    return sorted(map(int, api.previews(queue)))


def job_ids(api):
    return sorted(job["id"] for job in api.items("/jobs"))


def schedule(client, destination, name):
    client.send(destination, name, {"BELFRY_JOB_ID": name, "AMQ_SCHEDULED_DELAY": HOUR})


@pytest.mark.parametrize(("counted", "late"), [(12, 0), (12, 5), (1300, 5)])
def test_a_purge_spares_what_came_after_the_count(api, broker, client, counted, late):
    fill(client, range(counted))
    api.do("POST", f"{at('q', api.only('q', selector='n = 3'))}/hold")
    through = api.get("/queues/q")["through"]
    for n in range(counted, counted + late):
        api.send("q", str(n), priority=9)
    assert api.expect(200, "POST", "/queues/q/purge", through=through).json == {"removed": counted}
    broker.wait_for_log(f'queue purged .*"q with {counted} messages"')
    broker.restart(kill=True)
    assert numbers_in(api) == list(range(counted, counted + late))
    assert api.get("/queues/q")["messages"]["total"] == late


@pytest.mark.parametrize("verb", ["delete", "move", "redrive"])
def test_bulk_work_spares_what_came_after_its_dry_run(api, client, verb):
    def hold_all():
        for message in api.messages("q", state="ready"):
            api.do("POST", f"{at('q', message)}/hold")

    api.expect(201, "PUT", "/queues/other")
    request = {"selector": "n >= 0"} | ({"to": "other"} if verb == "move" else {})
    fill(client, range(12))
    hold_all()
    counted = json.loads(
        api.expect(200, "POST", f"/queues/q/{verb}", request | {"dry_run": True}).body.splitlines()[-1]
    )
    fill(client, range(12, 17))
    hold_all()
    assert api.bulk("q", verb, **request, through=counted["through"]) == counted["count"] == 12
    assert sorted(map(int, api.previews("q", state="held"))) == list(range(12, 17))


@pytest.mark.parametrize("cause", ["restarted", "another queue"])
def test_a_count_does_not_carry_over_to_other_messages(api, broker, cause):
    api.send("q", "1", persistent="false")
    through = api.get("/queues/q")["through"]
    if cause == "restarted":
        broker.restart(kill=True)
    else:
        api.expect(200, "DELETE", "/queues/q")
    api.send("q", "2")
    assert cause in api.error(409, "POST", "/queues/q/purge", through=through)
    assert cause in api.error(409, "POST", "/queues/q/delete", {"through": through})
    assert cause in api.error(409, "DELETE", "/queues/q", through=through)
    assert "through" in api.error(400, "POST", "/queues/q/purge", through="")
    assert numbers_in(api) == [2]


def test_a_queue_that_has_grown_since_the_count_is_not_deleted(api, client):
    api.send("q", "1")
    through = api.get("/queues/q")["through"]
    api.send("q", "2")
    assert "arrived" in api.error(409, "DELETE", "/queues/q", through=through)

    through = api.get("/queues/q")["through"]
    schedule(client, "/queue/q", "late")
    assert "'late'" in api.error(409, "DELETE", "/queues/q", through=through, jobs="cancel")
    assert (numbers_in(api), job_ids(api)) == ([1, 2], ["late"])
    through = api.get("/queues/q")["through"]
    answer = api.expect(200, "DELETE", "/queues/q", through=through, jobs="cancel")
    assert answer.json == {"removed": 2, "cancelled_jobs": 1}


def test_a_queue_is_deleted_only_if_told_what_to_do_with_its_jobs(start_broker, clock):
    api = Api(start_broker(clock=clock))
    client = api.broker.stomp()
    client.send_many("/queue/q", [("job", {"AMQ_SCHEDULED_DELAY": HOUR})] * 600)
    for destination, name in [("/queue/q", "paused"), ("/topic/q", "topic"), ("/queue/kept", "kept")]:
        schedule(client, destination, name)
    api.do("POST", "/jobs/paused/pause")
    assert "pending jobs (601)" in api.error(409, "DELETE", "/queues/q")
    assert "cancel" in api.error(400, "DELETE", "/queues/q", jobs="drop")
    assert api.expect(200, "DELETE", "/queues/q", jobs="cancel").json == {"removed": 0, "cancelled_jobs": 601}
    api.expect(200, "DELETE", "/queues/kept", jobs="keep")
    api.broker.restart(kill=True)
    assert (job_ids(api), api.items("/queues")) == (["kept", "topic"], [])
    clock.set("2030-01-08T00:00:00Z")
    assert api.only("kept")["preview"] == "kept"
    api.error(404, "GET", "/queues/q")


def test_a_job_for_several_queues_does_not_go_with_one_of_them(api, client):
    schedule(client, "/queue/q", "own")
    schedule(client, "/queue/q,/queue/other", "shared")
    assert "'shared'" in api.error(409, "DELETE", "/queues/q", jobs="cancel")
    assert job_ids(api) == ["own", "shared"]


def test_amqp091_cannot_delete_a_queue_that_its_jobs_would_make_again(api, broker, client):
    schedule(client, "/queue/q", "job")
    with closing(Connection(broker.amqp_port)) as connection:
        with pytest.raises(pika.exceptions.ChannelClosedByBroker, match=r"406.*pending jobs"):
            connection.channel().queue_delete("q")
        api.do("DELETE", "/jobs/job")
        connection.channel().queue_delete("q")
    api.error(404, "GET", "/queues/q")


def test_a_delayed_exchanges_messages_keep_no_queue_from_being_deleted(api, broker):
    with closing(pika.BlockingConnection(pika.ConnectionParameters("127.0.0.1", broker.amqp_port))) as connection:
        channel = connection.channel()
        channel.confirm_delivery()
        channel.exchange_declare("later", "x-delayed-message", arguments={"x-delayed-type": "direct"})
        channel.queue_declare("q", durable=True)
        channel.queue_bind("q", "later", "q")
        channel.basic_publish("later", "q", b"x", pika.BasicProperties(headers={"x-delay": HOUR}))
        channel.queue_delete("q")
    assert (len(job_ids(api)), api.items("/queues")) == (1, [])
