"""Detecting a repeated send by its duplicate id."""

import pytest

from harness import policy, refused, texts


@pytest.mark.parametrize("header", ["BELFRY_DEDUP_ID", "_AMQ_DUPL_ID"])
def test_a_duplicate_is_confirmed_and_not_stored_even_after_delivery_and_a_crash(broker, client, header):
    client.subscribe("/queue/a", ack="client")
    client.send_many("/queue/a", [("x", {header: "1"})] * 3)
    message = client.receive()
    assert header not in message
    client.ack(message)
    broker.restart(kill=True)
    client = broker.consumer("/queue/a")
    client.send_many("/queue/a", [("x", {header: "1"}), ("y", {header: "2"})])
    assert texts(client.drain("/queue/a")) == ["y"]


def test_the_same_id_with_another_body_is_refused(client):
    client.send("/queue/a", "x", BELFRY_DEDUP_ID="1")
    with refused("body"):
        client.send("/queue/a", "y", BELFRY_DEDUP_ID="1")
    assert texts(client.browse("/queue/a")) == ["x"]


def test_each_destination_has_its_own_ids(client):
    client.subscribe("/topic/a")
    for destination in ("/queue/a", "/queue/b", "/topic/a") * 2:
        client.send(destination, "x", BELFRY_DEDUP_ID="1")
    assert texts(client.drain("/topic/a") + client.browse("/queue/a") + client.browse("/queue/b")) == ["x"] * 3


def test_an_id_is_forgotten_after_the_window(start_broker, clock):
    client = start_broker(policy(duplicate_window="1h"), clock).stomp()
    for minutes, copy in [(0, "first"), (59, "within"), (2, "after")]:
        clock.advance(minutes=minutes)
        client.send("/queue/a", "x", BELFRY_DEDUP_ID="1", copy=copy)
    assert [message["copy"] for message in client.browse("/queue/a")] == ["first", "after"]


def test_an_abort_frees_the_id_and_a_commit_takes_it(client):
    for ending, body in [(client.abort, "aborted"), (client.commit, "committed"), (client.commit, "committed")]:
        transaction = client.begin()
        client.send("/queue/a", body, BELFRY_DEDUP_ID="1", transaction=transaction)
        client.send("/queue/a", body, BELFRY_DEDUP_ID="1", transaction=transaction)
        ending(transaction)
    assert texts(client.browse("/queue/a")) == ["committed"]


def test_senders_that_race_store_each_id_once(broker, client):
    racers = [broker.stomp() for _ in range(4)]
    for n in range(100):
        for racer in racers:
            racer.post("SEND", {"destination": "/queue/a", "BELFRY_DEDUP_ID": n}, str(n))
    for racer in racers:
        racer.disconnect()
    assert sorted(map(int, texts(client.browse("/queue/a")))) == list(range(100))


def test_a_scheduled_send_is_checked_once_and_its_firings_never(client):
    client.subscribe("/queue/a")
    for _ in range(2):
        client.send("/queue/a", "x", BELFRY_DEDUP_ID="1", AMQ_SCHEDULED_PERIOD=10, AMQ_SCHEDULED_REPEAT=2)
    copies = client.take(3) + client.drain("/queue/a", AMQ_SCHEDULED_DELAY=50)
    assert [copy["BELFRY_OCCURRENCE"] for copy in copies] == ["1", "2", "3"]


def test_an_id_that_reached_no_subscriber_is_not_remembered(client):
    client.send("/topic/a", "x", BELFRY_DEDUP_ID="1")
    client.subscribe("/topic/a")
    for _ in range(2):
        client.send("/topic/a", "x", BELFRY_DEDUP_ID="1")
    assert texts(client.drain("/topic/a")) == ["x"]
