"""A protocol error ends a link, a session or the connection, says why, and loses nothing."""

import random
import struct

import pytest
from proton import symbol

from harness import policy

from .raw import AMQP, Peer, make, payload, seen

WINDOW = {"next_outgoing_id": 0, "incoming_window": 10, "outgoing_window": 10}


def framed(body):
    return struct.pack(">IBBH", len(body) + 8, 2, 0, 0) + body


def nested(depth):
    value = b"\x45"
    for _ in range(depth):
        value = b"\xd0" + struct.pack(">II", len(value) + 4, 1) + value
    return value


CONNECTION_ERRORS = {
    "huge frame": (b"\x10\0\0\0\x02\0\0\0", "amqp:connection:framing-error"),
    "tiny frame": (b"\0\0\0\x04\x02\0\0\0", "amqp:connection:framing-error"),
    "unknown frame type": (b"\0\0\0\x08\x02\x07\0\0", "amqp:connection:framing-error"),
    "second header": (AMQP, "amqp:connection:framing-error"),
    "late SASL": (Peer.frame("sasl_init", mechanism="PLAIN"), "amqp:connection:framing-error"),
    "no performative": (framed(b"\xa1\x02hi"), "amqp:decode-error"),
    "false count": (framed(b"\0\x53\x13\xd0\0\0\0\x04\xff\xff\xff\xff"), "amqp:decode-error"),
    "missing field": (Peer.frame("detach"), "amqp:decode-error"),
    "second open": (Peer.frame("open", container_id="again"), "amqp:illegal-state"),
    "channel in use": (Peer.frame("begin", **WINDOW), "amqp:illegal-state"),
    "unasked answer": (Peer.frame("begin", channel=1, remote_channel=5, **WINDOW), "amqp:illegal-state"),
    "channel without a session": (Peer.frame("flow", channel=5, **WINDOW), "amqp:illegal-state"),
    "channel past the limit": (Peer.frame("begin", channel=65535, **WINDOW), "amqp:connection:framing-error"),
    "handle past the limit": (
        Peer.frame("attach", name="x", handle=2**32 - 1, role=True),
        "amqp:connection:framing-error",
    ),
}

SESSION_ERRORS = {
    "handle in use": (Peer.frame("attach", name="x", handle=0, role=True), "amqp:session:handle-in-use"),
    "transfer without a link": (Peer.frame("transfer", handle=5, delivery_id=9), "amqp:session:unattached-handle"),
    "flow without a link": (Peer.frame("flow", handle=5, **WINDOW), "amqp:session:unattached-handle"),
}


@pytest.fixture
def holder(peer):
    """A receiver with handle 0 that holds one unsettled message."""
    peer.sender("q").send_texts("held")
    receiver = peer.receiver("q", 1, handle=0)
    receiver.receive()
    return receiver


def assert_returned(peer):
    assert seen([peer.receiver("q").receive()]) == [("held", 1)]


@pytest.mark.parametrize(("data", "condition"), CONNECTION_ERRORS.values(), ids=CONNECTION_ERRORS)
def test_connection_errors(peer, join, holder, data, condition):
    peer.write(data)
    error = peer.expect("close").error
    assert (error.condition, bool(error.description)) == (condition, True)
    peer.expect_end_of_stream()
    assert_returned(join())


@pytest.mark.parametrize(("data", "condition"), SESSION_ERRORS.values(), ids=SESSION_ERRORS)
def test_session_errors(peer, holder, data, condition):
    peer.write(data)
    error = peer.expect("end").error
    assert (error.condition, bool(error.description)) == (condition, True)
    # Until the client's own end, what it sends on the channel is dropped.
    peer.write(data)
    peer.post("end")
    peer.begin()
    assert_returned(peer)


def test_a_transfer_from_the_receiving_end_ends_the_link(peer, holder):
    holder.post(payload("backwards"))
    assert holder.ended().condition == "amqp:illegal-state"
    assert_returned(peer)


def test_a_first_frame_needs_a_delivery_id(peer):
    sender = peer.sender("q")
    sender.more(payload("a"))
    assert sender.ended().condition == "amqp:invalid-field"


def test_a_delivery_must_end_before_the_next_begins(peer):
    sender = peer.sender("q")
    sender.post(payload("a"), more=True)
    sender.post(payload("b"))
    assert sender.ended().condition == "amqp:invalid-field"
    assert peer.receiver("q", 0).drain() == []


@pytest.mark.parametrize(
    "frame", [Peer.frame("begin", **WINDOW), Peer.frame("open", container_id="c", max_frame_size=8)]
)
def test_an_error_before_open_comes_after_an_open(dial, frame):
    peer = dial()
    peer.write(AMQP + frame)
    assert peer.read_bytes(8) == AMQP
    assert "amqp:connection-establishment-failed" in peer.read().properties
    assert peer.read().error.description


@pytest.mark.parametrize(
    "data",
    [
        b"junk",
        b"\0\x53\x77\xa1\x01\xff",
        b"\0\x53\x77\x40\0\x53\x70\x45",
        b"\0\x53\x77\xf0\0\0\0\x05\xff\xff\xff\xff\x40",
        b"\0\x53\x77" + nested(5000),
    ],
    ids=["no section", "not UTF-8", "out of order", "false count", "too deep"],
)
def test_a_bad_message_is_rejected_and_the_link_lives(peer, data):
    sender = peer.sender("q")
    assert sender.send(data).error.condition == "amqp:decode-error"
    sender.send_texts("a")
    assert seen(peer.receiver("q", 0).drain()) == [("a", 0)]


def test_a_refused_presettled_message_ends_the_link(peer):
    sender = peer.sender("q")
    sender.post(payload("a", properties={"AMQ_SCHEDULED_DELAY": "soon"}), settled=True)
    assert "AMQ_SCHEDULED_DELAY" in sender.ended().description


def test_another_message_format_is_rejected(peer):
    assert peer.sender("q").send(payload("a"), message_format=7).error.condition == "amqp:not-implemented"


@pytest.mark.parametrize("config", ['[limits]\nmax_headers = 3\nmax_header_size = "1KiB"'])
def test_the_limits_on_headers_are_named(peer):
    sender = peer.sender("q")
    assert "max_headers" in sender.send(payload(properties=dict.fromkeys("abcd", 1))).error.description
    assert "max_header_size" in sender.send(payload(properties={"a": "x" * 2000})).error.description


def test_a_frame_never_exceeds_the_peers_limit(join):
    peer = join(max_frame_size=512)
    peer.post("attach", name="n", handle=0, role=True, source=make("source", address="/exchanges/" + "é" * 400 + "/k"))
    frames = [peer.read(), peer.read()]
    assert frames[1].error.condition == "amqp:not-found"
    peer.post("attach", name="n" * 600, handle=1, role=True, source=make("source", address="q"))
    frames.append(peer.read())
    assert frames[2].error.condition == "amqp:frame-size-too-small"
    assert max(frame.size for frame in frames) <= 512


def test_the_broker_survives_corrupted_frames(dial, join):
    state = make("transactional", txn_id=bytes(8), outcome=make("released"))
    frames = [
        Peer.frame("open", container_id="c"),
        Peer.frame("begin", **WINDOW),
        Peer.frame(
            "attach", name="a", handle=0, role=False, target=make("target", address="d"), initial_delivery_count=0
        ),
        Peer.frame("attach", name="b", handle=1, role=True, source=make("source", address="d")),
        Peer.frame("attach", name="c", handle=2, role=False, target=make("coordinator"), initial_delivery_count=0),
        Peer.frame("transfer", handle=2, delivery_id=0, payload=payload(make("declare"))),
        Peer.frame("transfer", handle=0, delivery_id=1, payload=payload("a", properties={"n": 1})),
        Peer.frame("flow", handle=1, link_credit=5, drain=True, **WINDOW),
        Peer.frame("disposition", role=True, first=0, last=3, state=state),
        Peer.frame("detach", handle=1),
        Peer.frame("end"),
    ]
    for seed in range(300):
        rng = random.Random(seed)
        chosen = [bytearray(frame) for frame in frames + rng.choices(frames, k=3)]
        chosen.insert(rng.randrange(2, len(chosen)), chosen.pop())
        damaged = rng.choice(chosen)
        damaged[rng.randrange(8, len(damaged))] = rng.randrange(256)
        peer = dial()
        peer.write(AMQP + b"".join(chosen) + Peer.frame("close"))
        assert b"\0\x53\x18" in peer.input.read(), f"no close with seed {seed}"
        peer.drop()
    join().sender("q").send_texts("a")


@pytest.mark.parametrize("config", [policy("q", max_length=1, on_full="block")])
def test_sending_without_credit_ends_the_link(peer):
    peer.sender("q").send_texts("a")
    sender = peer.attach(role=False, target=make("target", address="q"), initial_delivery_count=0)
    sender.post(payload("b"))
    assert sender.ended().condition == "amqp:link:transfer-limit-exceeded"


@pytest.mark.parametrize("config", ['[limits]\nmax_message_size = "64KiB"'])
def test_unfinished_messages_share_one_limit(peer):
    senders = [peer.sender("q") for _ in range(4)]
    for sender in senders[:3]:
        sender.post(bytes(60_000), more=True)
    assert senders[2].ended().condition == "amqp:resource-limit-exceeded"
    senders[0].detach()
    data = payload("x" * 60_000)
    delivery_id = senders[3].post(data[:-1], more=True)
    senders[3].more(data[-1:])
    assert peer.outcome(delivery_id).kind == "accepted"


def test_a_bad_retry_delay_ends_the_link_and_loses_nothing(peer):
    peer.sender("q").send_texts("held")
    receiver = peer.receiver("q", 1)
    annotations = {symbol("BELFRY_RETRY_DELAY"): "soon"}
    peer.settle(receiver.receive(), make("modified", delivery_failed=True, message_annotations=annotations))
    assert "BELFRY_RETRY_DELAY" in receiver.ended().description
    assert_returned(peer)


def test_links_are_limited(peer):
    target = make("target")
    for handle in range(8193):
        peer.post("attach", name="n", handle=handle, role=False, target=target, initial_delivery_count=0)
    detach = peer.expect("detach")
    assert (detach.handle, detach.error.condition) == (8192, "amqp:resource-limit-exceeded")
