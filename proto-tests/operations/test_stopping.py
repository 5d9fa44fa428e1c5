"""Orderly stops, and damaged data."""

import os
import signal

import pytest

from harness import run_belfry, texts

from .test_starting import ANY_PORTS


def test_sigterm_tells_the_clients_and_keeps_everything(broker, client):
    client.send_many("/queue/a", "abc")
    consumer = broker.consumer("/queue/a", ack="client-individual")
    consumer.post("ACK", consumer.naming(consumer.take(3)[0]))
    transaction = consumer.begin()
    consumer.send("/queue/a", "uncommitted", transaction=transaction)
    broker.stop()
    for connection in (client, consumer):
        [error] = connection.read_until_closed()
        assert error.command == "ERROR"
        assert "shutting down" in error["message"] or "stopping" in error["message"]
    broker.start()
    assert texts(broker.stomp().browse("/queue/a")) == ["b", "c"]


def test_sigterm_amid_sends_keeps_all_that_was_confirmed(broker, client):
    client.write(
        b"".join(client.encode("SEND", {"destination": "/queue/a", "receipt": n}, str(n)) for n in range(2000))
    )
    answers = [client.read()]
    broker.stop()
    answers += client.read_until_closed()
    confirmed = [frame["receipt-id"] for frame in answers if frame.command == "RECEIPT"]
    assert texts(broker.start().stomp().browse("/queue/a"))[: len(confirmed)] == confirmed


def test_no_client_can_hold_up_a_stop(start_broker):
    broker = start_broker('[[policy]]\nmatch = "full"\nmax_length = 1')
    broker.socket().write(b"CONN")
    blocked = broker.stomp()
    blocked.send("/queue/full")
    blocked.post("SEND", {"destination": "/queue/full"})
    broker.consumer("/queue/unread", ack="client")
    broker.stomp().send_many("/queue/unread", [bytes(1_000_000)] * 20)
    broker.restart()
    broker.wait_for_metric("belfry_queue_messages", 20, queue="unread")


def test_ctrl_c_stops_it_in_order(broker, client):
    client.send("/queue/a", "x")
    broker.stop(signal.SIGINT)
    assert texts(broker.start().stomp().browse("/queue/a")) == ["x"]


def flip_a_byte(log):
    data = bytearray(log.read_bytes())
    data[len(data) // 2] ^= 0xFF
    log.write_bytes(data)


@pytest.mark.parametrize(
    "damage",
    [flip_a_byte, lambda log: os.truncate(log, log.stat().st_size // 2), lambda log: log.unlink()],
    ids=["corrupt", "shortened", "missing"],
)
@pytest.mark.rocksdb("its log is damaged")
def test_a_damaged_log_is_refused_rather_than_read_as_a_shorter_queue(broker, client, damage):
    for n in range(100):
        client.send("/queue/a", f"{n:<1000}")
    broker.kill()
    damage(max(broker.data_dir.rglob("*.log"), key=lambda log: log.stat().st_size))
    status, output = run_belfry("serve", "--data-dir", broker.data_dir, *ANY_PORTS)
    assert status == 1
    assert str(broker.data_dir) in output
