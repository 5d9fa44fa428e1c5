"""A move, a redrive or an edit makes no queue, pushes no message out, and respects the disk's watermark."""

import json
import shutil

import pytest

from harness import policy, texts, wait_until

from .client import Api, at


def last_line(api, queue, verb, **request):
    return json.loads(api.expect(200, "POST", f"{at(queue)}/{verb}", request).body.splitlines()[-1])


def dead_letter(broker, queue, bodies):
    """Needs `max_delivery_attempts = 1`."""
    consumer = broker.consumer(f"/queue/{queue}", ack="client-individual")
    for body in bodies:
        consumer.send(f"/queue/{queue}", body)
        consumer.nack(consumer.receive())
    consumer.disconnect()
    broker.wait_for_metric("belfry_queue_messages", len(bodies), queue=f"DLQ.{queue}")


def test_a_move_makes_no_queue(api):
    path = at("orders", api.send("orders", "x"))
    for route, request in [(path, {}), ("/queues/orders", {}), ("/queues/orders", {"dry_run": True})]:
        assert "'ordres'" in api.error(404, "POST", f"{route}/move", request | {"to": "ordres"})
    assert ([queue["name"] for queue in api.items("/queues")], api.previews("orders")) == (["orders"], ["x"])


@pytest.mark.parametrize("limit", [{"max_length": 3}, {"max_bytes": "12B"}], ids=str)
@pytest.mark.parametrize("on_full", ["drop-oldest", "block", "refuse"])
@pytest.mark.parametrize("verb", ["move", "redrive"])
def test_work_stops_at_a_full_queue(start_broker, verb, on_full, limit):
    api = Api(start_broker(policy("q", max_delivery_attempts=1, on_full=on_full, **limit)))
    dead_letter(api.broker, "q", ["dl-1", "dl-2", "dl-3", "dl-4"])
    api.send("q", "live")
    request = {"to": "q"} if verb == "move" else {}
    last = last_line(api, "DLQ.q", verb, **request)
    assert (last["count"], last["done"], last.get("error")) == (2, False, "queue 'q' is full")
    assert "is full" in api.error(429, "POST", f"/queues/DLQ.q/{verb}", request)

    path = at("DLQ.q", api.messages("DLQ.q")[0])
    api.do("POST", f"{path}/hold")
    assert "is full" in api.error(429, "POST", f"{path}/{'move' if request else 'retry'}", request)
    for _ in range(2):
        assert api.previews("q") == ["live", "dl-1", "dl-2"]
        assert [(found["preview"], found["state"]) for found in api.messages("DLQ.q")] == [
            ("dl-3", "held"),
            ("dl-4", "ready"),
        ]
        api.broker.restart(kill=True)
    api.expect(200, "POST", "/queues/q/purge")
    assert (api.bulk("DLQ.q", verb, **request), api.previews("q")) == (2, ["dl-3", "dl-4"])


@pytest.mark.parametrize("config", [policy("q", max_length=1, on_full="drop-oldest", message_log="1h")])
def test_a_resend_pushes_no_message_out(api, broker):
    api.send("q", "old")
    consumer = broker.consumer("/queue/q")
    consumer.receive()
    done = api.only("q", state="done")
    consumer.disconnect()
    api.send("q", "live")
    assert "is full" in api.error(429, "POST", f"{at('q', done)}/retry")
    assert api.previews("q") == ["live"]


@pytest.mark.parametrize("config", [policy("q", max_bytes="10B", on_full="drop-oldest")])
def test_a_longer_body_pushes_no_message_out(api):
    api.send("q", "live")
    path = at("q", api.send("q", "held"))
    api.do("POST", f"{path}/hold")
    assert "max_bytes" in api.error(429, "PUT", f"{path}/body", "1234567")
    api.do("PUT", f"{path}/body", "123456")
    assert api.previews("q") == ["live", "123456"]


@pytest.mark.parametrize("config", [policy("q", sequential=True) + policy("full", max_length=1)])
def test_a_held_message_that_cannot_move_still_blocks_its_queue(api, broker):
    api.send("full")
    path = at("q", api.send("q", "first"))
    api.send("q", "second")
    api.do("POST", f"{path}/hold")
    consumer = broker.consumer("/queue/q")
    api.error(429, "POST", f"{path}/move", {"to": "full"})
    api.do("POST", f"{path}/retry")
    assert texts(consumer.take(2)) == ["first", "second"]


@pytest.mark.rocksdb("the watermark is on the data folder's disk")
@pytest.mark.parametrize("config", [policy("q", max_delivery_attempts=1)])
@pytest.mark.parametrize("times_what_is_free", [1.5, 4])
def test_a_short_disk_stops_what_adds_data_and_not_what_frees_it(api, broker, config, tmp_path, times_what_is_free):
    dead_letter(broker, "q", ["1", "2", "3", "4"])
    api.send("other", "held")
    held = at("other", api.only("other"))
    broker.reload(f'{config}[limits]\nmin_free_disk = "{int(shutil.disk_usage(tmp_path).free * times_what_is_free)}B"')
    wait_until(lambda: api.get("/overview")["publishers_blocked"], "the disk to be short")
    path = at("DLQ.q", api.messages("DLQ.q")[0])
    for request in [
        ("POST", "/queues/DLQ.q/redrive", {}),
        ("POST", "/queues/DLQ.q/move", {"to": "other"}),
        ("POST", f"{path}/retry"),
        ("POST", f"{path}/move", {"to": "other"}),
        ("PUT", f"{path}/body", "longer"),
        ("PUT", f"{path}/properties", {"a": 1}),
    ]:
        assert "min_free_disk" in api.error(429, *request)
    assert api.previews("DLQ.q") == list("1234")
    api.do("POST", f"{held}/hold")
    api.do("POST", f"{held}/retry")
    api.do("DELETE", path)
    assert api.bulk("DLQ.q", "delete", limit=1) == 1
    assert api.expect(200, "POST", "/queues/DLQ.q/purge").json == {"removed": 2}
    assert api.expect(200, "DELETE", "/queues/other").json == {"removed": 1}
