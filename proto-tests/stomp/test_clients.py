"""Clients that others wrote."""

import json
import subprocess
from pathlib import Path

import pytest

from harness import DEADLINE, now_ms

CLIENTS = Path(__file__).parent / "clients"


@pytest.mark.parametrize("version", ["1.0", "1.1", "1.2"])
def test_stomp_py_sends_schedules_receives_and_acknowledges(broker, version):
    client = broker.stomp_py(version)
    client.subscribe("/queue/a", ack="client")
    sent_at = now_ms()
    client.send("/queue/a", "now: größe", note="a:b")
    job = client.send("/queue/a", "later", AMQ_SCHEDULED_DELAY=200).headers["scheduledJobId"]
    now, later = client.receive(), client.receive()
    assert now_ms() - sent_at >= 200
    assert (now.body, now.headers["note"]) == ("now: größe", "a:b")
    assert (later.body, later.headers["scheduledJobId"]) == ("later", job)
    client.ack(later)
    broker.wait_for_metric("belfry_messages_acknowledged_total", 2, queue="a")


@pytest.mark.parametrize("version", ["1.1", "1.2"])
def test_stomp_py_nacks_and_commits(broker, version):
    client = broker.stomp_py(version, auto_decode=False)
    client.subscribe("/queue/a", ack="client-individual")
    client.send("/queue/a", b"\0\xff")
    client.nack(client.receive())
    message = client.receive()
    assert (message.body, message.headers["redelivered"]) == (b"\0\xff", "true")
    transaction = client.connection.begin()
    client.ack(message, transaction=transaction)
    client.send("/queue/b", "result", transaction=transaction)
    client.confirm(client.connection.commit, transaction)
    broker.wait_for_metric("belfry_queue_messages", 0, queue="a")
    broker.wait_for_metric("belfry_queue_messages", 1, queue="b")


def test_1_2_may_acknowledge_by_message_id_as_stomp_php_does(broker, client):
    client.subscribe("/queue/a", ack="client-individual")
    client.send("/queue/a", "x")
    client.request("ACK", {"id": client.receive()["message-id"]})
    broker.wait_for_metric("belfry_messages_acknowledged_total", 1, queue="a")


def test_the_address_as_host_and_long_heart_beats_as_go_stomp_sends_them(broker):
    offer = {"accept-version": "1.0,1.1,1.2", "host": "127.0.0.1", "heart-beat": "60000,60000"}
    client = broker.stomp(offer)
    subscription = client.subscribe("/queue/a", ack="client-individual")
    client.send("/queue/a", b"x", AMQ_SCHEDULED_DELAY=1)
    client.ack(client.receive())
    client.unsubscribe(subscription)
    client.disconnect()
    broker.wait_for_metric("belfry_messages_acknowledged_total", 1, queue="a")


@pytest.mark.interop
@pytest.mark.parametrize(
    ("script", "version"), [("stompjs.js", "1.2"), ("stompjs.js", "1.1"), ("stompjs.js", "1.0"), ("stompit.js", "1.2")]
)
def test_a_javascript_client_sends_schedules_receives_and_acknowledges(broker, script, version):
    port = broker.http_port if script == "stompjs.js" else broker.stomp_port
    done = subprocess.run(["node", CLIENTS / script, str(port), version], capture_output=True, timeout=DEADLINE)
    assert done.returncode == 0, done.stderr.decode()
    now, later = json.loads(done.stdout)
    assert bytes(now["body"]) == b"\0\xff\n"
    assert now["headers"]["note"] == "größe"
    assert bytes(later["body"]) == b"later"
    assert later["elapsed"] >= 300
    assert later["headers"]["BELFRY_OCCURRENCE"] == "1"
    broker.wait_for_metric("belfry_messages_acknowledged_total", 2, queue="interop")
    assert broker.stomp().browse("/queue/interop") == []
