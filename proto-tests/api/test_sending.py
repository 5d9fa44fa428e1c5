import base64
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import DEADLINE, ROOT, policy, texts

from .client import Api, at

MESSAGES = "/queues/q/messages"


def test_a_message_keeps_its_body_type_and_properties_over_a_crash(api, broker):
    query = {"region": "Zoë: a\nb&c", "priority": 7, "correlation-id": "c1"}
    sent = api.send("q", '{"é": 1}', {"Content-Type": "application/json"}, **query)
    broker.restart(kill=True)
    shown = api.get(at("q", sent))
    assert (shown["state"], shown["attempts"], shown["priority"]) == ("ready", 0, 7)
    assert (shown["properties"], shown["headers"]) == ({"region": query["region"]}, {"correlation_id": "c1"})
    message = broker.consumer("/queue/q").receive()
    assert (message.text, message["content-type"]) == ('{"é": 1}', "application/json")
    assert (message["region"], message["message-id"]) == (query["region"], shown["message_id"])


def test_text_and_bytes(api):
    for content_type, body, kind in [
        (None, b"a\0b", "text"),
        ("application/soap+xml; charset=utf-8", b"<a/>", "text"),
        ("application/x-www-form-urlencoded", b"a=1", "text"),
        ("text/plain; charset=latin1", b"\xe9", "binary"),
        ("application/octet-stream", b"abc", "binary"),
        (None, b"", "text"),
    ]:
        sent = api.send("q", body, {"Content-Type": content_type} if content_type else {})
        assert (api.get(at("q", sent))["body_kind"], api.body("q", sent)) == (kind, body)


def test_a_topic_says_whether_anyone_got_it(api, broker):
    assert not api.expect(201, "POST", "/topics/t/messages", "lost").json["routed"]
    subscriber = broker.consumer("/topic/t")
    assert api.expect(201, "POST", "/topics/t/messages", "heard").json["routed"]
    assert subscriber.receive().text == "heard"


def test_an_idempotency_key_stores_once(api, broker):
    key = {"Idempotency-Key": "k1"}
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda _: api.request("POST", MESSAGES, "a", key), range(8)))
    assert sorted((answer.status, answer.json["duplicate"]) for answer in answers) == [(200, True)] * 7 + [(201, False)]
    broker.restart(kill=True)
    assert api.expect(200, "POST", MESSAGES, "a", key).json["duplicate"]
    assert "another body" in api.error(409, "POST", MESSAGES, "b", key)
    assert api.previews("q") == ["a"]


def test_a_bad_send_names_its_cause_and_stores_nothing(api):
    for path, cause in [
        (f"{MESSAGES}?AMQ_SCHEDULED_DELAY=soon", "AMQ_SCHEDULED_DELAY"),
        (f"{MESSAGES}?priority=high", "priority"),
        (f"{MESSAGES}?destination=Paris", "destination"),
        (f"{MESSAGES}?a=1&a=2", "twice"),
        (f"{MESSAGES}?a=%00", "NUL"),
        (f"{MESSAGES}?a=%E9", "utf-8"),
        ("/queues/a%0Ab/messages", "control character"),
        ("/queues/%FF/messages", "UTF-8"),
        ("/topics/ActiveMQ.Scheduler.Management/messages?AMQ_SCHEDULER_ACTION=REMOVEALL", "/api/jobs"),
    ]:
        assert cause in api.error(400, "POST", path, "x")
    overview = api.get("/overview")
    assert (overview["messages"]["total"], overview["jobs"]) == (0, 0)


@pytest.mark.parametrize("config", ['[limits]\nmax_message_size = "1KiB"\nmax_header_size = "1KiB"\nmax_headers = 9'])
def test_limits(api, broker):
    api.send("q", "x" * 1024)
    assert "max_message_size" in api.error(413, "POST", MESSAGES, "x" * 1025)
    chunked = b"Transfer-Encoding: chunked\r\n\r\n401\r\n" + b"x" * 1025 + b"\r\n"
    for unfinished in [b"Content-Length: 9999999999\r\n\r\n", chunked]:
        with socket.create_connection(("127.0.0.1", broker.http_port), DEADLINE) as raw:
            raw.sendall(b"POST /api/queues/q/messages HTTP/1.1\r\nHost: localhost\r\n" + unfinished)
            assert raw.recv(4096).startswith(b"HTTP/1.1 413")
    assert "max_header_size" in api.error(413, "POST", MESSAGES, note="x" * 1024)
    assert "max_headers" in api.error(413, "POST", MESSAGES, **{f"p{n}": n for n in range(10)})
    assert len(api.messages("q")) == 1


@pytest.mark.parametrize("config", [policy(max_length=1, on_full=way) for way in ("block", "refuse")])
def test_a_full_queue_is_429(api):
    api.send("q", "a")
    assert "full" in api.error(429, "POST", MESSAGES, "b", {"Idempotency-Key": "b"})
    api.expect(200, "POST", "/queues/q/purge")
    api.send("q", "b", {"Idempotency-Key": "b"})
    assert api.previews("q") == ["b"]


def test_a_received_message_leaves_only_when_it_is_acknowledged(api, broker):
    api.send("q", b"\xff")
    api.send("q", "second")
    broker.restart()
    taken = api.expect(200, "POST", "/queues/q/receive").json
    assert base64.b64decode(taken["body_base64"]) == b"\xff"
    assert [message["state"] for message in api.messages("q")] == ["in-flight", "ready"]
    api.do("POST", f"/leases/{taken['lease']}/release")
    again = api.expect(200, "POST", "/queues/q/receive").json
    assert (again["message_id"], again["attempts"]) == (taken["message_id"], 0)
    api.do("POST", f"/leases/{again['lease']}/ack")
    assert "no lease" in api.error(404, "POST", f"/leases/{again['lease']}/ack")
    broker.restart(kill=True)
    assert api.previews("q") == ["second"]


def test_receive_waits_and_a_lease_runs_out(api, broker):
    api.expect(201, "PUT", "/queues/q")
    api.do("POST", "/queues/q/receive")
    api.send("q", "late", AMQ_SCHEDULED_DELAY=300)
    assert api.expect(200, "POST", "/queues/q/receive", wait=20_000, lease=50).json["body"] == "late"
    assert api.expect(200, "POST", "/queues/q/receive", wait=20_000).json["attempts"] == 1
    broker.restart()
    assert api.only("q")["attempts"] == 1


def test_the_frank_preset(start_broker, clock):
    broker = start_broker((ROOT / "config/frank.toml").read_text(), clock)
    api, key = Api(broker), {"Idempotency-Key": "k"}
    api.send("q", "bad", key)
    consumer = broker.consumer("/queue/q", ack="client-individual")
    for _ in range(1 + 5):
        consumer.nack(consumer.receive())
        clock.advance(minutes=1)
    held = api.only("q", state="held")
    assert held["attempts"] == 6
    api.do("PUT", f"{at('q', held)}/body", "good")
    api.do("POST", f"{at('q', held)}/retry")
    consumer.ack(consumer.receive())

    clock.advance(days=29, hours=23)
    assert api.expect(200, "POST", MESSAGES, "bad", key).json["duplicate"]
    assert api.previews("q", state="done") == ["good"]
    clock.advance(hours=2)
    api.wait_for_none("q", state="done")
    api.send("q", "bad", key)
    assert texts(consumer.drain("/queue/q")) == ["bad"]


def test_extending_a_lease_sets_when_it_runs_out(api):
    api.send("q", "x")
    lease = api.expect(200, "POST", "/queues/q/receive", lease=3_600_000).json["lease"]
    assert "at most" in api.error(400, "POST", f"/leases/{lease}/extend", lease=3_600_001)
    api.do("POST", f"/leases/{lease}/extend", lease=3_600_000)
    assert api.previews("q", state="in-flight") == ["x"]
    api.do("POST", f"/leases/{lease}/extend", lease=1)
    assert api.only("q", state="ready")["attempts"] == 1
    assert "no lease" in api.error(404, "POST", f"/leases/{lease}/extend")


def receive_and_let_expire(api):
    lease = api.expect(200, "POST", "/queues/q/receive", lease=1).json["lease"]
    api.only("q", state="ready")
    return lease


def test_a_late_ack_finishes_the_message(api):
    api.send("q", "slow")
    lease = receive_and_let_expire(api)
    api.send("q", "next")
    assert (api.previews("q", state="ready"), api.items("/consumers")) == (["slow", "next"], [])
    api.do("POST", f"/leases/{lease}/ack")
    assert api.previews("q") == ["next"]


@pytest.mark.parametrize("order", [1, -1], ids=["late one first", "late one last"])
def test_of_two_leases_on_a_message_the_first_ack_finishes_it_and_the_second_is_no_error(api, order):
    api.send("q", "slow")
    leases = [receive_and_let_expire(api), api.expect(200, "POST", "/queues/q/receive").json["lease"]]
    for lease in leases[::order]:
        api.do("POST", f"/leases/{lease}/ack")
        assert api.messages("q") == []
    assert api.get(at("q"))["counters"]["acknowledged"] == 1


def test_a_late_release_leaves_the_message_with_its_new_receiver(api):
    api.send("q", "slow")
    lease = receive_and_let_expire(api)
    api.expect(200, "POST", "/queues/q/receive")
    api.do("POST", f"/leases/{lease}/release")
    assert api.previews("q", state="in-flight") == ["slow"]


def test_only_the_last_thousand_expired_leases_are_kept(api):
    api.send("q", "slow")
    oldest = receive_and_let_expire(api)
    for _ in range(1000):
        api.send("other")
        newest = api.expect(200, "POST", "/queues/other/receive", lease=1).json["lease"]
    api.wait_for_none("other", state="in-flight")
    api.error(404, "POST", f"/leases/{oldest}/ack")
    api.do("POST", f"/leases/{newest}/ack")


def test_a_duplicate_id_in_the_wrong_place_is_refused(api):
    for header in ["BELFRY_DEDUP_ID", "Belfry-Dedup-Id"]:
        assert "in the query" in api.error(400, "POST", MESSAGES, "x", {header: "1"})
    assert "HTTP header" in api.error(400, "POST", f"{MESSAGES}?Idempotency-Key=1", "x")
    assert api.items("/queues") == []


def test_queue_headers_are_refused_in_the_query_and_are_data_in_message_properties(api):
    for name, value in [("x-max-length", 1), ("x-message-ttl", "soon"), ("auto-delete", "true")]:
        error = api.error(400, "POST", MESSAGES, "x", **{name: value})
        assert name in error and "policy" in error
    assert api.items("/queues") == []
    api.send("q", "x", {"Message-Properties": "x-max-length=1&Idempotency-Key=k"}, durable="true")
    assert api.only("q")["properties"] == {"x-max-length": "1", "Idempotency-Key": "k", "durable": "true"}
