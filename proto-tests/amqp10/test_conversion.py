"""Between AMQP 1.0 and STOMP, and from AMQP 1.0 to itself."""

import json
import uuid

import pytest
from proton import Message, byte, float32, int32, symbol, ulong

from harness import now_ms

from .raw import make, message, payload

# Properties, application properties, two data sections and a footer, in encodings that no encoder would choose.
BARE = (
    b"\0\xa3\x14amqp:properties:list\xd0\0\0\0\x0c\0\0\0\x03\xb1\0\0\0\x01m\x40\x40"
    b"\0\x80\0\0\0\0\0\0\0\x74\xd1\0\0\0\x0c\0\0\0\x02\xa1\x01n\x71\0\0\0\x01"
    b"\0\x53\x75\xb0\0\0\0\x01a\0\x53\x75\xa0\x01b"
    b"\0\x53\x78\xc1\x01\0"
)
DURABLE = b"\0\x53\x70\xc0\x02\x01\x41"
DELAYED = b"\0\x53\x72\xc1\x19\x02\xa3\x14x-opt-delivery-delay\x55\x05"


@pytest.mark.parametrize("annotations", [b"", DELAYED], ids=["at once", "delayed"])
def test_the_bare_message_is_unchanged_by_disk_delay_and_redelivery(join, broker, annotations):
    assert join().sender("q").send(DURABLE + annotations + BARE).kind == "accepted"
    broker.restart(kill=True)
    peer = join()
    receiver = peer.receiver("q")
    first = receiver.receive()
    peer.settle(first, make("modified", delivery_failed=True, message_annotations={symbol("x-opt-why"): "busy"}))
    assert first.payload.endswith(BARE)
    assert receiver.receive().payload.endswith(BARE)


def test_a_job_set_by_annotation_is_named_in_annotations(peer):
    peer.sender("q").send(DELAYED + BARE)
    received = message(peer.receiver("q").receive())
    assert {"x-opt-scheduled-job-id", "x-opt-due-time", "x-opt-occurrence"} == set(received.annotations)


def test_fields_reach_stomp(proton, client):
    expires = now_ms() // 1000 + 600
    sent = Message(
        "Grüße",
        durable=True,
        priority=7,
        expiry_time=expires,
        correlation_id="c",
        reply_to="topic://replies",
        subject="order",
        group_id="g",
        group_sequence=3,
        content_type="text/plain",
        properties={"int": int32(-1), "flag": True, "real": float32(1.5), "line": "a:b\nc"},
    )
    proton.create_sender("q").send(sent)
    client.subscribe("/queue/q", selector="int < 0 AND flag")
    frame = client.receive()
    assert (frame.text, "content-length" in frame) == ("Grüße", False)
    assert {
        "persistent": "true",
        "priority": "7",
        "expires": str(expires * 1000),
        "correlation-id": "c",
        "reply-to": "/topic/replies",
        "type": "order",
        "JMSXGroupID": "g",
        "JMSXGroupSeq": "3",
        "content-type": "text/plain",
        "int": "-1",
        "flag": "true",
        "real": "1.5",
        "line": "a:b\nc",
    }.items() <= frame.headers.items()


def test_headers_reach_amqp(proton, client):
    expires = now_ms() // 1000 + 600
    headers = {"correlation-id": "c", "reply-to": "/topic/replies", "JMSXGroupID": "g", "JMSXGroupSeq": 3}
    client.send("/queue/q", "Grüße", headers, priority=7, expires=expires * 1000, type="order", size=10)
    received = proton.create_receiver("q").receive()
    assert (received.body, received.durable, received.priority, received.expiry_time) == ("Grüße", True, 7, expires)
    assert (received.correlation_id, received.reply_to, received.address) == ("c", "topic://replies", "queue://q")
    assert (received.subject, received.group_id, received.group_sequence) == ("order", "g", 3)
    assert received.properties == {"size": "10"}
    assert received.annotations == {"x-opt-jms-msg-type": 5, "x-opt-jms-dest": 0, "x-opt-jms-reply-to": 1}
    assert all(isinstance(number, byte) for number in received.annotations.values())


def test_bytes_stay_bytes_both_ways(proton, client):
    proton.create_sender("out").send(Message(b"\0\xff", inferred=True))
    client.subscribe("/queue/out")
    frame = client.receive()
    assert (frame.body, frame["content-length"]) == (b"\0\xff", "2")
    client.send("/queue/back", b"looks like text")
    received = proton.create_receiver("back").receive()
    assert (bytes(received.body), received.inferred) == (b"looks like text", True)


def test_a_map_reaches_stomp_as_json(proton, client):
    proton.create_sender("q").send(Message({"sizes": [1, 2.5], "name": None}))
    client.subscribe("/queue/q")
    frame = client.receive()
    assert (json.loads(frame.body), frame["content-type"]) == ({"sizes": [1, 2.5], "name": None}, "application/json")


def test_an_expiry_time_in_seconds_is_refused(peer):
    # Proton takes seconds, and multiplies them by 1,000.
    outcome = peer.sender("q").send(payload("a", expiry_time=(now_ms() // 1000 + 60) / 1000))
    assert "absolute-expiry-time must be a time in milliseconds" in outcome.error.description


def test_a_time_to_live_becomes_an_expiry_time(peer, client):
    before = now_ms()
    peer.sender("q").send(payload("a", ttl=600))
    [frame] = client.browse("/queue/q")
    assert before + 600_000 <= int(frame["expires"]) <= now_ms() + 600_000


@pytest.mark.parametrize("correlation", ["plain", uuid.uuid4(), ulong(7)], ids=["string", "uuid", "ulong"])
def test_stomp_answers_an_amqp_request(proton, client, correlation):
    replies = proton.create_receiver(None, dynamic=True)
    request = Message("ping", reply_to=replies.link.remote_source.address, correlation_id=correlation)
    proton.create_sender("requests").send(request)
    client.subscribe("/queue/requests")
    frame = client.receive()
    client.send(frame["reply-to"], "pong", {"correlation-id": frame["correlation-id"]})
    reply = replies.receive()
    assert (reply.body, reply.correlation_id) == ("pong", correlation)


@pytest.mark.parametrize("temporary", ["/temp-queue/r", "/temp-topic/r"])
def test_amqp_answers_a_stomp_request(proton, client, temporary):
    client.subscribe(temporary)
    client.send("/queue/requests", "ping", {"reply-to": temporary})
    request = proton.create_receiver("requests").receive()
    proton.create_sender(request.reply_to).send(Message("pong"))
    reply = client.receive()
    assert (reply.text, reply["destination"]) == ("pong", temporary)
