"""Negotiation, heart-beats and the end of a connection."""

import time

import pytest

from harness import refused, texts


@pytest.mark.parametrize("command", ["CONNECT", "STOMP"])
@pytest.mark.parametrize(
    ("offer", "chosen"),
    [
        (None, "1.0"),
        ("1.0", "1.0"),
        ("1.0,1.1", "1.1"),
        ("1.2,1.0", "1.2"),
        ("1.0, 1.1, 1.2", "1.2"),
        ("1.1,2.0", "1.1"),
    ],
)
def test_the_highest_shared_version_is_chosen(broker, command, offer, chosen):
    client = broker.socket()
    client.post(command, {"accept-version": offer})
    answer = client.read()
    assert (answer.command, answer.headers.get("version", "1.0")) == ("CONNECTED", chosen)


def test_with_no_shared_version_the_error_lists_the_versions(broker):
    client = broker.socket()
    client.post("CONNECT", {"accept-version": "2.0"})
    [error] = client.read_until_closed()
    assert (error.command, error["version"]) == ("ERROR", "1.0,1.1,1.2")


def test_connected_names_the_server_and_the_session(broker):
    first, second = broker.stomp().connected, broker.stomp().connected
    assert "belfry" in first["server"].lower()
    assert first["heart-beat"] == "0,0"
    assert first["session"] != second["session"]


@pytest.mark.parametrize("login", [{}, {"login": "guest", "passcode": "guest"}, {"login": "a:b", "passcode": "c\\t"}])
def test_without_users_any_login_is_accepted(broker, login):
    assert broker.stomp(login).send("/queue/a", "x").command == "RECEIPT"


def test_a_frame_before_connect_closes_the_connection(broker, client):
    early = broker.socket()
    early.post("SEND", {"destination": "/queue/a"}, "x")
    [error] = early.read_until_closed()
    assert "CONNECT" in error["message"]
    assert client.browse("/queue/a") == []


def test_a_client_id_has_one_connection_at_a_time(broker):
    first = broker.stomp({"client-id": "billing"})
    with refused("billing"):
        broker.stomp({"client-id": "billing"})
    first.disconnect()
    broker.stomp({"client-id": "billing"})


def test_the_receipt_of_disconnect_covers_every_earlier_frame(broker, client):
    sends = b"".join(client.encode("SEND", {"destination": "/queue/a"}, str(n)) for n in range(200))
    client.write(sends + client.encode("DISCONNECT", {"receipt": "bye"}))
    [receipt] = client.read_until_closed()
    assert receipt["receipt-id"] == "bye"
    broker.restart(kill=True)
    assert texts(broker.consumer("/queue/a").drain("/queue/a")) == [str(n) for n in range(200)]


def test_sends_count_even_if_the_client_leaves_without_waiting(broker, client):
    client.write(b"".join(client.encode("SEND", {"destination": "/queue/a"}, str(n)) for n in range(50)))
    client.close()
    assert texts(broker.consumer("/queue/a").take(50)) == [str(n) for n in range(50)]


def test_the_broker_sends_heart_beats_when_asked(broker):
    client = broker.stomp({"heart-beat": "0,200"})
    sends, _ = map(int, client.connected["heart-beat"].split(","))
    assert 0 < sends <= 1000
    beats = b""
    while len(beats) < 4:
        beats += client.socket.recv(4) or b"closed"
    assert set(beats) == set(b"\n")


def test_a_silent_client_is_dropped_and_its_message_returns(broker, client):
    client.send("/queue/a", "x")
    silent = broker.socket()
    last_word = time.monotonic()
    silent.write(
        silent.encode("CONNECT", {"accept-version": "1.2", "heart-beat": "1000,0"})
        + silent.encode("SUBSCRIBE", {"destination": "/queue/a", "id": "1", "ack": "client"})
    )
    assert silent.read_until_closed()[1].text == "x"
    assert time.monotonic() - last_word >= 3
    broker.wait_for_log("(?i)heart")
    assert broker.consumer("/queue/a").receive().redelivered


def test_a_client_that_sends_heart_beats_outlives_one_that_does_not(broker):
    beating = broker.stomp_py(heartbeats=(3000, 0))
    broker.stomp({"heart-beat": "3500,0"}).read_until_closed()
    beating.send("/queue/a", "still here")


@pytest.mark.parametrize("value", ["soon", "1000", "-1,0"])
def test_a_bad_heart_beat_is_refused(broker, value):
    with refused("heart-beat"):
        broker.stomp({"heart-beat": value})


def test_a_listed_virtual_host_is_separate_and_any_other_means_the_default(start_broker):
    broker = start_broker('virtual_hosts = ["staging"]')
    broker.stomp({"host": "staging"}).send("/queue/a", "staged")
    broker.stomp({"host": "broker.example"}).send("/queue/a", "default")
    broker.restart(kill=True)
    assert texts(broker.stomp({"host": "staging"}).browse("/queue/a")) == ["staged"]
    assert texts(broker.stomp({"host": "/"}).browse("/queue/a")) == ["default"]
    broker.wait_for_metric("belfry_queue_messages", 1, vhost="staging", queue="a")
