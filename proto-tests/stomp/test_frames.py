"""The wire format, and what happens to frames that break it."""

import random

import pytest

from harness import policy, refused, texts

LIMITS = '[limits]\nmax_message_size = "64KiB"\nmax_header_size = "4KiB"\nmax_headers = 20\n'


def test_headers_are_escaped_as_each_version_wants(broker, client):
    consumers = {version: broker.stomp(version=version) for version in ("1.0", "1.1", "1.2")}
    for consumer in consumers.values():
        consumer.subscribe("/topic/a")
    client.write(b"SEND\ndestination:/topic/a\npath:c\\c\\\\dir\n\n\0")
    assert "path:c:\\dir" in consumers["1.0"].receive().lines
    assert "path:c\\c\\\\dir" in consumers["1.1"].receive().lines
    assert "path:c\\c\\\\dir" in consumers["1.2"].receive().lines


def test_names_and_values_survive_whatever_they_hold(client):
    headers = {
        "a:b\n\\": "line\r\nbreak: \\n",
        "padded": "  x  ",
        "empty": "",
        "größe": "鐘楼 🔔",
        "Case": "1",
        "case": "2",
    }
    client.subscribe("/queue/a")
    client.send("/queue/a", "", headers)
    assert headers.items() <= client.receive().headers.items()


def test_a_line_break_in_a_value_cannot_forge_a_header_for_a_1_0_consumer(broker, client):
    old = broker.stomp(version="1.0")
    old.subscribe("/queue/a")
    client.send("/queue/a", "body", note="x\nforged:yes\n\nother body")
    message = old.receive()
    assert "forged" not in message
    assert message.text == "body"


def test_1_0_takes_backslashes_literally_and_trims_values(broker, client):
    client.subscribe("/queue/a")
    broker.stomp(version="1.0").write(b"SEND\ndestination: /queue/a\npath: c:\\new\\table \n\n\0")
    assert client.receive()["path"] == "c:\\new\\table"


@pytest.mark.parametrize("version", ["1.1", "1.2"])
def test_a_backslash_that_begins_no_escape_is_kept(broker, client, version):
    client.subscribe("/queue/a")
    broker.stomp(version=version).write(b"SEND\ndestination:/queue/a\npath:D:\\temp\\\n\n\0")
    assert client.receive()["path"] == "D:\\temp\\"


def test_crlf_blank_lines_and_a_raw_colon_are_accepted(client):
    client.subscribe("/queue/a")
    client.write(b"\r\n\n\r\nSEND\r\ndestination:/queue/a\r\nurl:http://x\r\n\r\nbody\r\n\0\r\n")
    message = client.receive()
    assert (message["url"], message.body) == ("http://x", b"body\r\n")


def test_the_first_of_a_repeated_header_wins(client):
    client.subscribe("/queue/a")
    client.write(b"SEND\ndestination:/queue/a\ndestination:/queue/b\nn:1\nn:2\n\n\0")
    assert client.receive()["n"] == "1"


@pytest.mark.parametrize("size", [1, 256, 100_000, 5_000_000])
def test_a_binary_body_arrives_intact_after_a_crash(broker, client, size):
    body = b"\0" + random.Random(size).randbytes(size - 1)
    client.send("/queue/a", body)
    broker.restart(kill=True)
    assert broker.consumer("/queue/a").receive().body == body


def test_content_length_tells_bytes_from_text(client):
    client.subscribe("/queue/a")
    client.send("/queue/a", "text")
    client.send("/queue/a", b"bytes")
    assert [message.headers.get("content-length") for message in client.take(2)] == [None, "5"]


def test_a_frame_may_come_a_byte_at_a_time(client):
    client.subscribe("/queue/a")
    for byte in client.encode("SEND", {"destination": "/queue/a", "k": "a:é"}, b"x\0y"):
        client.write(bytes([byte]))
    message = client.receive()
    assert (message["k"], message.body) == ("a:é", b"x\0y")


def test_receipts_come_in_the_order_of_their_frames(client):
    frames = [{"destination": f"/queue/{n % 3}", "persistent": n % 2 == 0, "receipt": n} for n in range(300)]
    client.write(b"".join(client.encode("SEND", headers) for headers in frames))
    assert [client.read()["receipt-id"] for _ in frames] == [str(n) for n in range(300)]


def test_the_receipt_of_subscribe_precedes_its_first_message(client):
    client.send("/queue/a", "x")
    client.post("SUBSCRIBE", {"destination": "/queue/a", "id": "1", "receipt": "r"})
    assert [client.read().command, client.read().command] == ["RECEIPT", "MESSAGE"]


@pytest.mark.parametrize(
    ("frame", "cause"),
    [
        pytest.param(b"PUBLISH\n\n\0", "command", id="unknown command"),
        pytest.param(b"SEND\ndestination:/queue/a\nno colon\n\n\0", "header", id="no colon"),
        pytest.param(b"SEND\ndestination:/queue/a\nk:\xff\n\n\0", "utf-8", id="not UTF-8"),
        pytest.param(b"SEND\ndestination:/queue/a\ncontent-length:-1\n\n\0", "content-length", id="bad length"),
        pytest.param(b"SEND\ndestination:/queue/a\ncontent-length:1\n\nxy\0", "content-length", id="short length"),
        pytest.param(b"SEND\ndestination:/queue/a\ncontent-length:65537\n\n", "limit", id="body announced too large"),
        pytest.param(b"SEND\ndestination:/queue/a\n\n" + b"x" * 70_000, "limit", id="body without end"),
        pytest.param(b"SEND\nk:" + b"x" * 5000, "limit", id="header without end"),
        pytest.param(b"SEND\n" + b"".join(b"k%d:v\n" % n for n in range(21)) + b"\n\0", "limit", id="many headers"),
    ],
)
def test_a_malformed_or_oversized_frame_is_answered_and_closed(start_broker, frame, cause):
    broker = start_broker(LIMITS)
    client = broker.stomp()
    client.write(client.encode("SEND", {"destination": "/queue/a", "receipt": "good"}, "before") + frame)
    receipt, error = client.read_until_closed()
    assert (receipt.command, error.command) == ("RECEIPT", "ERROR")
    assert cause in error["message"].lower()
    assert texts(broker.stomp().browse("/queue/a")) == ["before"]


def test_a_body_of_exactly_the_limit_is_accepted(start_broker):
    client = start_broker(LIMITS).consumer("/queue/a")
    client.send("/queue/a", bytes(65536))
    assert len(client.receive().body) == 65536


def test_the_default_limit_is_64_mib(client):
    client.write(b"SEND\ndestination:/queue/a\ncontent-length:%d\n\n" % (64 * 2**20 + 1))
    [error] = client.read_until_closed()
    assert "67108864" in error["message"] or "64 MiB" in error["message"]


REFUSALS = [
    ("SEND", {}, "destination"),
    ("SEND", {"destination": "/queue/"}, "name"),
    ("SEND", {"destination": "/queue/" + "x" * 2000}, "long"),
    ("SEND", {"destination": "/queue/a", "priority": "high"}, "priority"),
    ("SEND", {"destination": "/queue/a", "expires": "tomorrow"}, "expires"),
    ("SEND", {"destination": "/queue/a", "expires": 60_000}, "use expiration"),
    ("SEND", {"destination": "/queue/a", "expires": 4_000_000_000}, "milliseconds since 1970"),
    ("SEND", {"destination": "/queue/a", "expiration": "-5"}, "expiration"),
    ("SEND", {"destination": "/queue/a", "transaction": "ghost"}, "transaction"),
    ("SUBSCRIBE", {"id": "1"}, "destination"),
    ("SUBSCRIBE", {"destination": "/topic/b", "durable": True}, "needs the header id"),
    ("SUBSCRIBE", {"destination": "/queue/b", "id": "taken"}, "taken"),
    ("SUBSCRIBE", {"destination": "/queue/b", "id": "1", "ack": "sometimes"}, "ack"),
    ("SUBSCRIBE", {"destination": "/queue/b", "id": "1", "activemq.prefetchSize": "many"}, "prefetchSize"),
    ("UNSUBSCRIBE", {"id": "ghost"}, "subscription"),
    ("ACK", {"id": "ghost"}, "ghost"),
    ("NACK", {"id": "ghost"}, "ghost"),
    ("ACK", {}, "id"),
    ("BEGIN", {}, "transaction"),
    ("COMMIT", {"transaction": "ghost"}, "transaction"),
    ("ABORT", {"transaction": "ghost"}, "transaction"),
]


@pytest.mark.parametrize(("command", "headers", "cause"), REFUSALS, ids=[f"{row[0]} {row[2]}" for row in REFUSALS])
def test_a_refusal_names_its_cause_and_receipt_and_the_connection_lives(client, command, headers, cause):
    client.subscribe("/queue/a", id="taken")
    with refused(cause):
        client.request(command, headers)
    assert client.drain("/queue/a") == []


def test_disconnect_reports_the_frames_that_were_refused_without_a_receipt(start_broker):
    broker = start_broker(policy("full", max_length=1, on_full="refuse"))
    client = broker.stomp()
    client.send("/queue/full", "stored")
    client.post("SEND", {"destination": "/queue/full"}, "refused by the queue")
    client.post("SEND", {"destination": "/queue/a", "priority": "high"}, "refused by the protocol")
    client.post("SEND", {"destination": "/queue/a"}, "stored")
    client.post("DISCONNECT", {"receipt": "bye"})
    first, _, last = client.read_until_closed()
    assert (last.command, last["receipt-id"]) == ("ERROR", "bye")
    assert last["message"] == f"2 earlier frames were refused, the first because: {first['message']}"
    assert [message.text for message in broker.stomp().browse("/queue/a")] == ["stored"]


def test_disconnect_does_not_repeat_a_refusal_that_answered_a_receipt(client):
    with refused("priority"):
        client.send("/queue/a", priority="high")
    assert client.request("DISCONNECT", {}).command == "RECEIPT"


def test_a_refusal_is_sent_even_without_a_receipt(client):
    client.post("SEND", {})
    error = client.read()
    assert error.command == "ERROR"
    assert "receipt-id" not in error


def test_damaged_frames_harm_no_other_client(broker, client):
    rng = random.Random(1)
    frames = [
        client.encode("SUBSCRIBE", {"destination": "/queue/f.>", "id": 1, "ack": "client", "selector": "n > 1"}),
        client.encode("BEGIN", {"transaction": "t"}),
        client.encode("SEND", {"destination": "/queue/f.a", "transaction": "t", "priority": 9, "n": 2}, b"a\0b"),
        client.encode("SEND", {"destination": "/queue/f.b", "AMQ_SCHEDULED_CRON": "0 9 * * 1-5", "expires": 10**13}),
        client.encode("COMMIT", {"transaction": "t"}),
        client.encode("NACK", {"id": "1-1", "BELFRY_RETRY_DELAY": 100}),
    ]
    for _ in range(150):
        data = bytearray(b"".join(frames))
        for _ in range(rng.randint(1, 4)):
            at = rng.randrange(len(data))
            data[at : at + rng.randint(0, 3)] = rng.choice([b"", b"\0", b"\n", b":", b"\\", b"\xff", b"-", b"9" * 20])
        damaged = broker.stomp()
        damaged.write(data)
        damaged.close()
    broker.wait_for_metric("belfry_connections", 1, protocol="stomp")
    client.subscribe("/queue/a")
    assert client.drain("/queue/a") == []
