import json

import pytest

from harness import DEADLINE, texts, wait_until

from .program import NO_MESSAGE, NOT_FOUND, OTHER, REFUSED, USAGE, Program

EVERY_BYTE = bytes(range(256))


def test_a_body_comes_from_an_argument_a_file_or_standard_input(belfry, client, tmp_path):
    saved = b"\xef\xbb\xbfone\r\ntwo\r\n"
    (tmp_path / "saved").write_bytes(saved)
    belfry("send", "q", "héllo")
    belfry("send", "q", "-5")
    belfry("send", "q", "")
    belfry("send", "/queue/q", "--file", tmp_path / "saved")
    belfry("send", "q", input=EVERY_BYTE)
    belfry("send", "q", "-", input=EVERY_BYTE * 4096)
    expected = ["héllo".encode(), b"-5", b"", saved, EVERY_BYTE, EVERY_BYTE * 4096]
    assert [message.body for message in client.browse("/queue/q")] == expected


def test_properties_and_names_arrive_as_typed(belfry, client):
    queue, awkward = "a b/c?d#e%20é", "a=b&c+d %41 é"
    flags = ["--content-type", "application/json", "--priority", 7, "--ttl", "1h"]
    belfry("send", queue, "{}", "-p", f"note={awkward}", "-p", "correlation-id=7", *flags)
    [message] = client.browse(f"/queue/{queue}")
    assert (message["note"], message["correlation-id"]) == (awkward, "7")
    assert (message["content-type"], message["priority"]) == ("application/json", "7")
    assert int(message["expires"]) - int(message["timestamp"]) == 3_600_000


def test_a_topic_reaches_its_subscribers_and_says_if_it_has_none(belfry, broker):
    assert "went nowhere" in belfry("send", "/topic/news", "early").error
    subscriber = broker.consumer("/topic/news")
    assert belfry("send", "/topic/news", "late").error == ""
    assert subscriber.receive().text == "late"


def test_a_key_is_stored_once(belfry):
    send = ["send", "q", "--idempotency-key", "clé 1"]
    assert belfry.json(*send, "a")["duplicate"] is False
    assert belfry.json(*send, "a")["duplicate"] is True
    assert "Not sent again" in belfry(*send, "a").text
    belfry(*send, "b", status=REFUSED)
    assert belfry.bodies("q") == ["a"]


@pytest.mark.parametrize("size", [2_000, 30_000, 20_000_000])
def test_a_body_that_is_too_large_is_refused_with_the_cause(start_broker, size):
    belfry = Program(start_broker('[limits]\nmax_message_size = "1KiB"').http_port)
    assert "max_message_size" in belfry("send", "q", input=b"x" * size, status=REFUSED).error


def test_a_faulty_send_names_the_cause_and_stores_nothing(belfry, tmp_path):
    for arguments, status, cause in [
        (["--file", tmp_path / "absent"], OTHER, "absent: No such file"),
        (["--file", tmp_path], OTHER, "directory"),
        (["a", "--file", tmp_path], USAGE, "cannot be used with"),
        (["a", "-p", "region"], USAGE, "NAME=VALUE"),
        (["a", "-p", "vhost=x"], USAGE, "--vhost"),
        (["a", "-p", "priority=1", "--priority", 2], USAGE, "given twice"),
        (["a", "--idempotency-key", ""], USAGE, "empty"),
        (["a", "--in", "10"], USAGE, "unit"),
        (["a", "--in", "1h", "--at", "2040-01-01"], USAGE, "cannot be used with"),
        (["a", "--period", "1h"], USAGE, "--repeat"),
        (["a", "--repeat", 3], USAGE, "--period"),
        (["a", "--job-id", "j"], USAGE, "--cron"),
        (["a", "--cron", "61 * * * *"], USAGE, "CRON"),
        (["a", "--at", "tomorrow"], USAGE, "2027-03-01T09:00"),
        (["a", "--at", "2040-01-01", "--timezone", "Berlin"], USAGE, "IANA"),
    ]:
        assert cause in belfry("send", "q", *arguments, status=status).error
    assert belfry.json("jobs") == []
    assert sum(queue["messages"]["total"] for queue in belfry.json("queues")) == 0


def test_one_message_is_received_byte_for_byte(belfry, client, tmp_path):
    client.send_many("/queue/q", [EVERY_BYTE, "text", "left"])
    with (tmp_path / "out").open("wb") as file:
        belfry("receive", "q", stdout=file)
    assert (tmp_path / "out").read_bytes() == EVERY_BYTE
    assert belfry("receive", "/queue/q").output == b"text"
    assert texts(client.browse("/queue/q")) == ["left"]


def test_several_messages_are_received_a_line_each(belfry, client):
    client.send_many("/queue/q", [(str(n), {"odd": n % 2}) for n in range(7)])
    assert belfry("receive", "q", "--count", 2).text == "0\n1\n"
    lines = belfry("receive", "q", "--all", "--selector", "odd = '1'", "--json").text.splitlines()
    assert [(each["body"], each["properties"]) for each in map(json.loads, lines)] == [(n, {"odd": "1"}) for n in "35"]
    assert belfry("receive", "q", "--count", 100).text == "2\n4\n6\n"
    assert belfry("receive", "q", "--wait", "50ms", status=NO_MESSAGE).output == b""
    belfry("receive", "absent", status=NOT_FOUND)
    belfry("receive", "/topic/t", status=USAGE)


@pytest.mark.parametrize("waiting", [["--wait", "1h"], ["--follow"]])
def test_receive_waits(belfry, waiting):
    belfry("queues", "create", "q")
    belfry("send", "q", "tick", "--in", "300ms", "--period", "100ms", "--repeat", 1)
    assert belfry("receive", "q", "--count", 2, *waiting).text == "tick\ntick\n"


def test_a_message_that_cannot_be_written_stays_in_its_place(belfry, client, closed_pipe):
    client.send_many("/queue/q", ["first", "second"])
    with open("/dev/full", "wb") as full:
        assert "No space left" in belfry("receive", "q", stdout=full, status=OTHER).error
    assert belfry("receive", "q", "--all", stdout=closed_pipe).error == ""
    left = [(each["preview"], each["state"], each["attempts"]) for each in belfry.json("messages", "list", "q")]
    assert left == [("first", "ready", 0), ("second", "ready", 0)]


def test_a_receiver_that_is_killed_while_it_writes_loses_nothing(belfry, client):
    larger_than_a_pipe = b"x" * 2_000_000
    client.send("/queue/q", larger_than_a_pipe)
    with belfry.start("receive", "q", "--lease", "1s") as receiver:
        first = receiver.stdout.read(1)
        receiver.kill()
    assert first == b"x"
    assert belfry("receive", "q", "--wait", "1m").output == larger_than_a_pipe


def test_a_write_that_outlasts_its_lease_still_finishes_the_message(belfry, client):
    client.send("/queue/q", b"x" * 2_000_000)
    with belfry.start("receive", "q", "--lease", "100ms") as receiver:
        wait_until(lambda: belfry.json("messages", "list", "q")[0]["attempts"] == 1, "the lease to end")
        receiver.communicate(timeout=DEADLINE)
    assert (receiver.returncode, belfry.json("messages", "list", "q")) == (0, [])


def test_a_property_may_be_longer_than_a_url(belfry, broker):
    trace = "at Orders.handle(Orders.java:17)\n" * 3400 + "end"
    belfry("send", "errors", "x", "--property", f"trace={trace}")
    assert broker.consumer("/queue/errors").receive()["trace"] == trace
