"""An edited message reaches a consumer of its own protocol as if it had been sent that way."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pika
from proton import Message, float32, int32, short
from proton.utils import BlockingConnection

from harness import DEADLINE

from .client import at


@contextmanager
def held(api, queue="q"):
    """Gives the path of the queue's one message, which is retried afterwards."""
    path = at(queue, api.only(queue))
    api.do("POST", f"{path}/hold")
    yield path
    api.do("POST", f"{path}/retry")


def proton(broker):
    return closing(BlockingConnection(f"127.0.0.1:{broker.amqp_port}", timeout=DEADLINE))


def test_stomp_text_stays_text_and_bytes_stay_bytes(api, broker, client):
    for queue, old, new, is_counted in [
        ("text", "old", "néw and longer".encode(), False),
        ("nul", "old", b"a\0b", True),
        ("bytes", b"old", b"\xff\0 longer", True),
    ]:
        client.send(f"/queue/{queue}", old, {"content-type": "x/y"}, timestamp=1234, kept="yes")
        with held(api, queue) as path:
            api.do("PUT", f"{path}/body", new)
            assert api.get(path)["body_kind"] == ("binary" if queue == "bytes" else "text")
        got = broker.consumer(f"/queue/{queue}").receive()
        assert (got.body, "content-length" in got) == (new, is_counted)
        assert (got["content-type"], got["timestamp"], got["kept"]) == ("x/y", "1234", "yes")


def test_a_refused_edit_changes_nothing(api):
    api.send("q", "old", a="1")
    with held(api) as path:
        assert "UTF-8" in api.error(400, "PUT", f"{path}/body", b"\xff")
        assert "JSON" in api.error(400, "PUT", f"{path}/properties", "[1]")
        for name in ["message-id", "JMSXGroupID", "", "x" * 256]:
            api.error(400, "PUT", f"{path}/properties", {"a": "2", name: "x"})
    message = api.only("q")
    assert (message["preview"], message["properties"]) == ("old", {"a": "1"})
    assert "edited" not in api.events("q", message)


def test_amqp10_bodies_keep_their_kind(api, broker):
    cases = {
        "text": ("old", False, "né" * 200, "né" * 200),
        "data": (b"old", True, b"\xff" * 300, b"\xff" * 300),
        "binary": (b"old", False, b"\xff", b"\xff"),
        "empty": (None, False, "something", "something"),
        "sequence": ([short(1), "a"], True, '[2, "b", true]', [short(2), "b", True]),
        "map": ({"n": short(1), "raw": b"\1"}, False, '{"n": 2, "raw": "01"}', {"n": short(2), "raw": b"\1"}),
    }
    with proton(broker) as connection:
        for queue, (old, inferred, new, _) in cases.items():
            connection.create_sender(queue).send(Message(old, inferred=inferred, durable=True, subject="s", id="m1"))
            with held(api, queue) as path:
                api.do("PUT", f"{path}/body", new)
    broker.restart(kill=True)
    assert json.loads(api.body("map", api.only("map"))) == {"n": 2, "raw": "01"}
    with held(api, "map") as path:
        assert "JSON" in api.error(400, "PUT", f"{path}/body", "{")
    with proton(broker) as connection:
        got = {queue: connection.create_receiver(queue).receive() for queue in cases}
    for queue, (_, inferred, _, expected) in cases.items():
        message = got[queue]
        assert (message.body, message.inferred, message.subject, message.id) == (expected, inferred, "s", "m1"), queue
    assert (type(got["map"].body["n"]), type(got["sequence"].body[0])) == (short, short)


def test_amqp10_properties_keep_their_types(api, broker):
    old = {"kept": float32(0.5), "changed": short(1), "grown": short(1), "gone": "x"}
    with proton(broker) as connection:
        connection.create_sender("q").send(Message("body", properties=old))
        with held(api) as path:
            api.do("PUT", f"{path}/properties", {"kept": 0.5, "changed": 2, "grown": 1 << 40, "new": 3})
        got = connection.create_receiver("q").receive().properties
    assert got == {"kept": 0.5, "changed": 2, "grown": 1 << 40, "new": 3}
    assert [type(got[name]) for name in ["kept", "changed", "new"]] == [float32, short, int32]


def test_an_amqp091_dead_letter_is_edited_and_returned(api, broker):
    def connect():
        return closing(pika.BlockingConnection(pika.ConnectionParameters("127.0.0.1", broker.amqp_port)))

    with connect() as connection:
        channel = connection.channel()
        channel.confirm_delivery()
        channel.queue_declare("errors", durable=True)
        dead_letters = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "errors"}
        channel.queue_declare("q", durable=True, arguments=dead_letters)
        sent = pika.BasicProperties(content_type="application/json", delivery_mode=2, headers={"n": 1, "gone": "x"})
        channel.basic_publish("", "q", b"{", sent)
        channel.basic_reject(channel.basic_get("q")[0].delivery_tag, requeue=False)
    dead = api.only("errors")
    assert (dead["dead_letter_of"], dead["preview"]) == ("q", "{")
    api.do("PUT", f"{at('errors', dead)}/body", "{}")
    properties = {name: value for name, value in dead["properties"].items() if name != "gone"}
    api.do("PUT", f"{at('errors', dead)}/properties", properties | {"n": 2})
    broker.restart(kill=True)
    assert [queue["name"] for queue in api.items("/queues", attention="true")] == ["errors"]
    api.do("POST", f"{at('errors', dead)}/retry")
    with connect() as connection:
        method, got, body = connection.channel().basic_get("q")
    assert (method.routing_key, body, got.content_type, got.headers["n"]) == ("q", b"{}", "application/json", 2)
    assert "gone" not in got.headers


def test_an_edit_does_not_overwrite_one_that_it_has_not_seen(api, broker):
    api.expect(201, "PUT", "/queues/other")
    path = at("q", api.send("q", "old", a="1"))
    seen = {"If-Match": api.expect(200, "GET", path).headers["ETag"]}
    assert api.get(path)["etag"] == api.expect(200, "GET", f"{path}/body").headers["ETag"] == seen["If-Match"]
    api.expect(204, "POST", f"{path}/hold", None, seen)
    first = {"If-Match": api.expect(204, "PUT", f"{path}/body", "first", seen).headers["ETag"]}
    broker.restart(kill=True)
    for request in [
        ("PUT", f"{path}/body", "second"),
        ("PUT", f"{path}/properties", {}),
        ("POST", f"{path}/retry", None),
        ("POST", f"{path}/move", {"to": "other"}),
        ("DELETE", path, None),
    ]:
        assert "edited" in api.error(412, *request, seen)
    resumed = api.expect(200, "GET", f"{path}/body", None, {"Range": "bytes=2-", "If-Range": seen["If-Match"]})
    assert resumed.body == b"first"
    api.expect(204, "PUT", f"{path}/properties", {"a": "2"}, first)
    api.error(412, "PUT", f"{path}/body", "second", first)
    assert "quotes" in api.error(400, "PUT", f"{path}/body", "second", {"If-Match": "abc"})
    api.expect(204, "POST", f"{path}/retry", None, {"If-Match": "*"})
    assert (api.only("q")["preview"], api.only("q")["properties"]) == ("first", {"a": "2"})


def test_of_edits_at_the_same_time_one_wins(api):
    path = at("q", api.send("q", "old"))
    api.do("POST", f"{path}/hold")
    seen = {"If-Match": api.get(path)["etag"]}
    with ThreadPoolExecutor(8) as pool:
        statuses = list(pool.map(lambda n: api.request("PUT", f"{path}/body", str(n), seen).status, range(8)))
    assert (sorted(statuses), api.previews("q")) == ([204] + [412] * 7, [str(statuses.index(204))])
