import json
import time

import pytest

from harness import policy, texts, wait_until

from .client import at


def fill(client, count, queue="q"):
    client.send_many(f"/queue/{queue}", [(str(n), {"n": n}) for n in range(count)])


def test_move_and_delete_by_selector(api, broker, client):
    fill(client, 1500)
    api.expect(201, "PUT", "/queues/other")
    broker.consumer("/queue/q", ack="client-individual", prefetch=1).receive()
    assert api.bulk("q", "move", selector="n < 1200", to="other", dry_run=True) == 1199
    assert api.get("/queues/q")["messages"]["total"] == 1500
    assert api.previews("other") == []
    assert api.bulk("q", "move", selector="n < 1200", to="other") == 1199
    assert api.bulk("q", "delete", selector="n >= 1400", limit=99) == 99
    broker.restart(kill=True)
    assert api.previews("q") == [str(n) for n in [0, *range(1200, 1400), 1499]]
    assert texts(broker.consumer("/queue/other").take(1199)) == [str(n) for n in range(1, 1200)]


def test_a_redrive_takes_only_what_can_be_retried(api, client):
    fill(client, 5)
    for message in api.messages("q", selector="n IN ('1', '3')"):
        api.do("POST", f"{at('q', message)}/hold")
    assert [api.bulk("q", "redrive", dry_run=True), api.bulk("q", "redrive"), api.bulk("q", "redrive")] == [2, 2, 0]
    assert api.previews("q", state="ready") == list("01234")


@pytest.mark.parametrize("config", [policy("q", max_delivery_attempts=1)])
def test_a_redrive_keeps_its_rate_and_ends_although_messages_fail_again(api, broker, client):
    fill(client, 10)
    consumer = broker.consumer("/queue/q", ack="client-individual")
    for message in consumer.take(10):
        consumer.nack(message)
    broker.wait_for_metric("belfry_queue_messages", 10, queue="DLQ.q")
    began = time.monotonic()
    with api.open("POST", "/queues/DLQ.q/redrive", {"rate": 10}) as response:
        for n in range(10):
            message = consumer.receive()
            assert (message.text, time.monotonic() - began >= n / 10) == (str(n), True)
            consumer.nack(message)
        lines = [json.loads(line) for line in response]
    assert (lines[0]["done"], lines[-1]["done"], lines[-1]["count"]) == (False, True, 10)
    assert consumer.drain("/queue/q") == []


def test_bulk_work_ends_when_its_client_disconnects(api, broker, client):
    fill(client, 5)
    with api.open("POST", "/queues/q/delete", {"rate": 0.01}) as response:
        assert json.loads(response.readline())["count"] == 1
    broker.wait_for_log('bulk delete stopped after 1 messages who="http 127.0.0.1:')
    assert api.previews("q") == list("1234")


def test_the_work_says_why_it_ended_early(api, client):
    fill(client, 100)
    with api.open("POST", "/queues/q/delete", {"rate": 2}) as response:
        api.expect(200, "DELETE", "/queues/q")
        last = json.loads(response.readlines()[-1])
    assert (last["done"], "queue" in last["error"]) == (False, True)


def test_slow_work_does_not_hold_up_a_stop(api, broker, client):
    fill(client, 5)
    api.expect(201, "PUT", "/queues/other")
    with api.open("POST", "/queues/q/move", {"rate": 0.01, "to": "other"}):
        wait_until(lambda: api.previews("other") == ["0"], "the first move")
        broker.restart()
    assert api.previews("q") == list("1234")


def test_a_bad_request_does_nothing(api, client):
    fill(client, 2)
    for verb, request, cause in [
        ("delete", {"selektor": "n = 1"}, "selektor"),
        ("delete", {"selector": "n = "}, "selector"),
        ("delete", {"rate": 0}, "rate"),
        ("delete", {"to": "other"}, "move"),
        ("delete", {"state": "scheduled"}, "/api/jobs"),
        ("delete", "", "JSON"),
        ("delete?dry_run=true", {}, "dry_run"),
        ("purge?selector=n", "", "selector"),
        ("move", {}, "`to`"),
        ("move", {"to": "q", "dry_run": True}, "already"),
    ]:
        assert cause in api.error(400, "POST", f"/queues/q/{verb}", request)
    api.error(404, "POST", "/queues/none/delete", {})
    assert api.previews("q") == ["0", "1"]
