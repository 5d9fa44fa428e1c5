"""Protocol headers, SASL, open and close, and idle timeouts."""

import pytest
from proton import symbol

from .raw import AMQP, SASL, WIDE_OPEN, Peer, make, payload, seen

SOLE = symbol("sole-connection-for-container")


def start_sasl(peer):
    peer.write(SASL)
    assert peer.read_bytes(8) == SASL
    return list(peer.read().mechanisms)


def test_open_offers_what_jms_needs(dial):
    reply = dial().open()
    assert {"ANONYMOUS-RELAY", "DELAYED_DELIVERY", "SHARED-SUBS", SOLE} <= set(reply.offered_capabilities)
    assert (reply.properties["queue-prefix"], reply.properties["topic-prefix"]) == ("queue://", "topic://")
    assert reply.properties["product"] == "Belfry"
    assert reply.max_frame_size == 128 * 1024


@pytest.mark.parametrize(("mechanism", "response"), [("PLAIN", b"\0user\0secret"), ("ANONYMOUS", None)])
def test_sasl(dial, mechanism, response):
    peer = dial()
    assert start_sasl(peer) == ["PLAIN", "ANONYMOUS"]
    peer.post("sasl_init", mechanism=mechanism, initial_response=response)
    assert peer.read().code == 0
    assert peer.open().container_id


def test_plain_without_an_initial_response_is_challenged(dial):
    peer = dial()
    start_sasl(peer)
    peer.post("sasl_init", mechanism="PLAIN")
    assert peer.read().kind == "sasl_challenge"
    peer.post("sasl_response", response=b"\0user\0secret")
    assert peer.read().code == 0


@pytest.mark.parametrize(("mechanism", "response"), [("PLAIN", b"no separators"), ("CRAM-MD5", b"")])
def test_a_bad_login_is_refused(dial, mechanism, response):
    peer = dial()
    start_sasl(peer)
    peer.post("sasl_init", mechanism=mechanism, initial_response=response)
    assert peer.read().code == 1
    peer.expect_end_of_stream()


@pytest.mark.parametrize("step", [1, 10_000])
def test_everything_may_be_pipelined_and_cut_anywhere(dial, step):
    window = {"next_outgoing_id": 0, "incoming_window": WIDE_OPEN, "outgoing_window": WIDE_OPEN}
    data = b"".join(
        [
            SASL,
            Peer.frame("sasl_init", mechanism="ANONYMOUS"),
            AMQP,
            Peer.frame("open", container_id="eager"),
            Peer.frame("begin", channel=7, **window),
            Peer.frame("attach", channel=7, name="in", handle=3, role=True, source=make("source", address="q")),
            Peer.frame("flow", channel=7, handle=3, link_credit=1, **window),
        ]
    )
    producer = dial()
    producer.open()
    producer.begin()
    producer.sender("q").send_texts("a")

    peer = dial()
    for start in range(0, len(data), step):
        peer.write(data[start : start + step])
    assert peer.read_bytes(8) == SASL
    assert [peer.read().kind for _ in range(2)] == ["sasl_mechanisms", "sasl_outcome"]
    assert peer.read_bytes(8) == AMQP
    frames = [peer.read() for _ in range(4)]
    assert [frame.kind for frame in frames] == ["open", "begin", "attach", "transfer"]
    assert frames[1].remote_channel == 7
    assert seen(frames[3:]) == [("a", 0)]


@pytest.mark.parametrize("header", [b"AMQP\2\1\0\0", b"AMQP\0\1\1\0"])
def test_another_version_is_answered_with_a_supported_header(dial, header):
    peer = dial()
    peer.write(header)
    assert peer.read_bytes(8) in (AMQP, SASL, b"AMQP\0\0\x09\x01")
    peer.expect_end_of_stream()


def test_a_container_id_is_unique_only_on_request(dial):
    dial().open(container_id="shared")
    assert "amqp:connection-establishment-failed" not in dial().open(container_id="shared").properties

    first, second = dial(), dial()
    first.open(container_id="sole", desired_capabilities=SOLE)
    assert (
        "amqp:connection-establishment-failed" in second.open(container_id="sole", desired_capabilities=SOLE).properties
    )
    error = second.expect("close").error
    assert (error.condition, error.info) == ("amqp:invalid-field", {"invalid-field": "container-id"})
    assert isinstance(error.info["invalid-field"], symbol)

    first.close()
    assert (
        "amqp:connection-establishment-failed"
        not in dial().open(container_id="sole", desired_capabilities=SOLE).properties
    )


@pytest.mark.parametrize("config", ['virtual_hosts = ["blue"]'])
def test_the_hostname_chooses_the_virtual_host(dial, join):
    join(hostname="vhost:blue").sender("q").send_texts("blue")
    join(hostname="broker.example").sender("q").send_texts("default")
    assert seen(join(hostname="blue").receiver("q", 0).drain()) == [("blue", 0)]
    assert seen(join().receiver("q", 0).drain()) == [("default", 0)]

    peer = dial()
    assert "amqp:connection-establishment-failed" in peer.open(hostname="vhost:green").properties
    error = peer.expect("close").error
    assert error.condition == "amqp:not-found"
    assert "green" in error.description


def test_an_idle_connection_gets_empty_frames(dial):
    peer = dial()
    peer.open(idle_time_out=200)
    assert [peer.read_bytes(8) for _ in range(3)] == [b"\0\0\0\x08\x02\0\0\0"] * 3


def test_empty_frames_are_taken_at_any_time(peer):
    peer.write(b"\0\0\0\x08\x02\0\0\0" * 3)
    peer.sender("q").send_texts("a")


def test_close_waits_for_what_was_sent_before_it(peer, join, broker):
    sender = peer.sender("q")
    for number in range(50):
        sender.post(payload(str(number), durable=True), settled=True)
    peer.close()
    broker.restart(kill=True)
    assert len(join().receiver("q", 0).drain()) == 50


def test_a_broker_that_stops_says_so(peer, broker):
    broker.stop()
    assert peer.expect("close").error.condition == "amqp:connection:forced"
