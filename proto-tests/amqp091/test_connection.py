"""Handshakes, framing and protocol errors, on a bare socket."""

import struct
import time

import pytest
from pika import spec
from pika.exceptions import AMQPConnectionError

from .raw import CONTENT_HEADER, HEADER, HEARTBEAT, METHOD, Frame, body, content_header, headers, method, publication

PUBLISH = method(spec.Basic.Publish(routing_key="nowhere"))


def test_the_greeting_is_what_clients_look_for(socket_to, port):
    client = socket_to(port)
    start = client.start()
    assert (start.version_major, start.version_minor, start.locales) == (0, 9, b"en_US")
    assert set(start.mechanisms.split()) == {b"PLAIN", b"AMQPLAIN", b"ANONYMOUS"}
    assert start.server_properties["version"]
    assert start.server_properties["capabilities"] == {
        "authentication_failure_close": True,
        "basic.nack": True,
        "connection.blocked": True,
        "consumer_cancel_notify": True,
        "consumer_priorities": True,
        "direct_reply_to": True,
        "exchange_exchange_bindings": True,
        "per_consumer_qos": True,
        "publisher_confirms": True,
    }
    tune = client.call(spec.Connection.StartOk({}, "PLAIN", b"\0guest\0guest"), spec.Connection.Tune, 0)
    assert (tune.channel_max, tune.frame_max, tune.heartbeat) == (2047, 131072, 60)


def test_the_product_is_belfry(socket_to, belfry):
    assert socket_to(belfry).start().server_properties["product"] == "Belfry"


def test_the_header_of_0_9_is_accepted(socket_to, port):
    assert socket_to(port).start(b"AMQP\x01\x01\x00\x09").version_minor == 9


def test_a_handshake_may_arrive_a_byte_at_a_time(socket_to, port):
    client = socket_to(port)
    for byte in HEADER + method(spec.Connection.StartOk({}, "PLAIN", b"\0guest\0guest"), 0):
        client.write(bytes([byte]))
        time.sleep(0.001)
    client.expect(spec.Connection.Start)
    client.expect(spec.Connection.Tune)


@pytest.mark.parametrize(
    ("mechanism", "response"),
    [("AMQPLAIN", b"\x05LOGINS\0\0\0\x05guest\x08PASSWORDS\0\0\0\x05guest"), ("ANONYMOUS", b"")],
    ids=["AMQPLAIN", "ANONYMOUS"],
)
def test_every_offered_mechanism_works(socket_to, port, name, mechanism, response):
    assert socket_to(port).open(mechanism=mechanism, response=response).declare(name).queue == name


@pytest.mark.parametrize(("mechanism", "response"), [("PLAIN", b"guest"), ("AMQPLAIN", b""), ("MAGIC", b"")])
def test_a_login_that_cannot_be_read_is_refused(socket_to, belfry, mechanism, response):
    client = socket_to(belfry)
    client.log_in(mechanism, response)
    assert mechanism in client.expect_close(403).reply_text


def test_a_refused_login_is_only_dropped_for_a_client_that_expects_no_close(socket_to, port):
    client = socket_to(port)
    client.log_in(response=b"guest", capabilities={})
    assert client.read() is None


def test_a_login_must_fit_in_a_frame_of_8_kib(socket_to, belfry):
    fitting, oversized = socket_to(belfry), socket_to(belfry)
    fitting.log_in(response=b"\0guest\0" + b"x" * 8000)
    fitting.expect(spec.Connection.Tune)
    oversized.log_in(response=b"\0guest\0" + b"x" * 8192)
    assert "8192" in oversized.expect_close(501).reply_text


def test_an_unknown_virtual_host_is_refused(connect):
    with pytest.raises(AMQPConnectionError, match=r"530.*NOT_ALLOWED.*elsewhere"):
        connect(virtual_host="elsewhere")


def test_bodies_are_cut_for_each_consumer(raw, socket_to, port, name):
    raw.declare(name)
    data = bytes(range(256)) * 100
    raw.write(method(spec.Basic.Publish(routing_key=name)), content_header(len(data)), body(data))
    raw.write(publication(name, b""))
    small = socket_to(port).open(frame_max=8192)
    small.consume(name, no_ack=True)
    small.expect(spec.Basic.Deliver)
    parts = small.read_content()[1]
    assert b"".join(parts) == data
    assert max(map(len, parts)) == 8192 - 8
    small.expect(spec.Basic.Deliver)
    assert small.read_content()[1] == []
    small.declare(name, passive=True)


@pytest.mark.parametrize("limits", [{"frame_max": 4096}, {"frame_max": 0, "channel_max": 0}])
def test_the_smallest_frame_and_no_preference_are_accepted(socket_to, belfry, name, limits):
    assert socket_to(belfry).open(**limits).declare(name).queue == name


@pytest.mark.parametrize("limits", [(2047, 4095), (2047, 131073), (2048, 131072)])
def test_limits_outside_the_offer_are_refused(socket_to, belfry, limits):
    client = socket_to(belfry)
    client.log_in()
    client.expect(spec.Connection.Tune)
    client.write(method(spec.Connection.TuneOk(*limits, 0), 0))
    assert "_max" in client.expect_close(530).reply_text


def test_a_payload_may_fill_the_whole_frame_size(socket_to, port, name):
    client = socket_to(port).open(frame_max=8192)
    client.declare(name)
    client.consume(name)
    client.write(method(spec.Basic.Publish(routing_key=name)), content_header(8192), body(b"x" * 8192))
    assert client.delivery()[2] == b"x" * 8192


def test_content_of_two_channels_may_interleave(raw, name):
    raw.call(spec.Channel.Open(), spec.Channel.OpenOk, 2)
    raw.declare(name)
    raw.consume(name)
    publish = spec.Basic.Publish(routing_key=name)
    raw.write(method(publish, 1), method(publish, 2), content_header(2, channel=2), content_header(2, channel=1))
    raw.write(body(b"a", 1), body(b"b", 2), Frame(HEARTBEAT, 0, b"").marshal(), body(b"B", 2), body(b"A", 1))
    assert {raw.delivery()[2], raw.delivery()[2]} == {b"aA", b"bB"}


def test_heartbeats_flow_and_a_silent_client_is_dropped(socket_to, port):
    started = time.monotonic()
    client = socket_to(port).open(heartbeat=1)
    received = list(iter(client.read, None))
    assert time.monotonic() - started >= 2
    assert received
    assert {frame.kind for frame in received} == {HEARTBEAT}


ERRORS = {
    "a bad end byte": (501, method(spec.Basic.Qos())[:-1] + b"\0"),
    "an oversized frame": (501, PUBLISH + content_header(140_000) + body(b"x" * 140_000)),
    "an unknown frame type": (501, Frame(9, 1, b"").marshal()),
    "a method that is cut short": (501, Frame(METHOD, 1, b"\0\x32\0\x0a\0").marshal()),
    "a body without a publish": (505, body(b"x")),
    "a header without a publish": (505, content_header(1)),
    "a body in place of a header": (505, PUBLISH + body(b"x")),
    "a method in place of a body": (505, PUBLISH + content_header(1) + method(spec.Basic.Qos())),
    "a heartbeat on a channel": (505, Frame(HEARTBEAT, 1, b"").marshal()),
    "a header of another class": (505, PUBLISH + Frame(CONTENT_HEADER, 1, struct.pack(">HHQH", 50, 0, 0, 0)).marshal()),
    "publishing on an unopened channel": (504, publication("nowhere", channel=5)),
    "opening an open channel": (504, method(spec.Channel.Open())),
    "using an unopened channel": (504, method(spec.Basic.Qos(), 5)),
    "immediate": (540, publication("nowhere", immediate=True)),
    "a prefetch size": (540, method(spec.Basic.Qos(prefetch_size=1))),
    "recover without requeue": (540, method(spec.Basic.Recover(requeue=False))),
    "pausing a channel": (540, method(spec.Channel.Flow(active=False))),
    "an unknown field type": (541, publication("nowhere", properties=headers(b"\x01kZ"))),
}


@pytest.mark.parametrize(("code", "data"), ERRORS.values(), ids=ERRORS)
def test_a_protocol_error_closes_the_connection(raw, code, data):
    raw.write(data)
    raw.expect_close(code)


def test_a_body_longer_than_announced_closes_the_connection(socket_to, belfry):
    client = socket_to(belfry).open()
    client.write(PUBLISH, content_header(1), body(b"xx"))
    client.expect_close(501)


def test_a_channel_beyond_the_limit_is_refused(socket_to, belfry):
    client = socket_to(belfry).open(channel_max=10)
    client.call(spec.Channel.Open(), spec.Channel.OpenOk, 10)
    client.write(method(spec.Channel.Open(), 11))
    assert "channel_max" in client.expect_close(530).reply_text


def test_a_consumer_tag_cannot_be_used_twice(raw, name):
    raw.declare(name)
    raw.consume(name, "tag")
    raw.write(method(spec.Basic.Consume(queue=name, consumer_tag="tag")))
    close = raw.expect_close(530)
    assert (close.class_id, close.method_id) == (60, 20)
    raw.write(method(spec.Connection.CloseOk(), 0))
    assert raw.read() is None


def test_a_closed_channel_drops_frames_until_close_ok_and_is_then_free(raw, name):
    raw.write(method(spec.Queue.Declare(queue=name, passive=True)), method(spec.Queue.Declare(queue=name)))
    raw.write(publication(name))
    close = raw.expect_channel_close(404)
    assert close.reply_text == f"NOT_FOUND - no queue '{name}' in vhost '/'"
    assert (close.class_id, close.method_id) == (50, 10)
    raw.write(method(spec.Channel.CloseOk()))
    raw.call(spec.Channel.Open(), spec.Channel.OpenOk)
    raw.write(method(spec.Queue.Declare(queue=name, passive=True)))
    raw.expect_channel_close(404)


@pytest.mark.parametrize("stray", ["publish", "ack", "commit", "request"])
def test_frames_that_follow_a_channel_s_close_are_discarded(raw, name, stray):
    strays = {
        "publish": publication(name),
        "ack": method(spec.Basic.Ack(1)),
        "commit": method(spec.Tx.Commit()),
        "request": method(spec.Queue.Delete(queue=name)),
    }
    raw.declare(name)
    raw.write(method(spec.Channel.Close(200, "", 0, 0)), strays[stray])
    raw.expect(spec.Channel.CloseOk)
    raw.call(spec.Channel.Open(), spec.Channel.OpenOk)
    assert raw.declare(name, passive=True).message_count == 0


def test_a_publish_or_an_ack_may_cross_the_close_ok_but_a_request_would_wait_for_ever(socket_to, belfry, name):
    client = socket_to(belfry).open()
    client.declare(name)
    client.call(spec.Channel.Close(200, "", 0, 0), spec.Channel.CloseOk)
    client.write(publication(name), method(spec.Basic.Ack(1)))
    client.call(spec.Channel.Open(), spec.Channel.OpenOk, 2)
    assert client.declare(name, 2, passive=True).message_count == 0
    client.write(method(spec.Basic.Qos()))
    client.expect_close(504)


def test_closes_that_cross_are_both_answered(raw, name):
    raw.write(method(spec.Queue.Declare(queue=name, passive=True)))
    raw.expect_channel_close(404)
    raw.call(spec.Channel.Close(200, "", 0, 0), spec.Channel.CloseOk)
    raw.write(method(spec.Channel.CloseOk()))
    raw.call(spec.Channel.Open(), spec.Channel.OpenOk)


def test_a_close_is_answered_without_waiting_for_a_timeout(socket_to, port):
    """Belfry gives up on the answers that it owes after 2 s, so that would take 40 s here."""
    started = time.monotonic()
    for _ in range(20):
        socket_to(port).open().call(spec.Connection.Close(200, "", 0, 0), spec.Connection.CloseOk, 0)
    assert time.monotonic() - started < 39


def test_a_reply_text_is_cut_to_fit(raw):
    raw.write(method(spec.Queue.Declare(queue="q" * 255, passive=True)))
    assert len(raw.expect_channel_close(404).reply_text) == 255


def test_no_wait_gets_no_reply_but_errors_still_come(raw, name):
    raw.write(
        method(spec.Exchange.Declare(exchange=name, type="fanout", nowait=True)),
        method(spec.Queue.Declare(queue=name, nowait=True)),
        method(spec.Queue.Bind(queue=name, exchange=name, nowait=True)),
        method(spec.Exchange.Bind(destination=name, source="amq.direct", routing_key=name, nowait=True)),
        method(spec.Queue.Purge(queue=name, nowait=True)),
        method(spec.Basic.Consume(queue=name, consumer_tag="c", nowait=True)),
        publication(name, b"routed", exchange="amq.direct"),
    )
    assert raw.delivery()[2] == b"routed"
    raw.write(
        method(spec.Basic.Cancel(consumer_tag="c", nowait=True)),
        method(spec.Confirm.Select(nowait=True)),
        method(spec.Queue.Delete(queue=name, nowait=True)),
        method(spec.Exchange.Delete(exchange=name, nowait=True)),
        method(spec.Queue.Declare(queue=name, passive=True, nowait=True)),
    )
    raw.expect_channel_close(404)


def test_pipelined_requests_are_answered_in_order(raw, name):
    raw.write(
        method(spec.Queue.Declare(queue=name, durable=True)),
        publication(name, b"first", properties=b"\x10\0\x02"),
        method(spec.Basic.Qos(prefetch_count=1)),
        method(spec.Basic.Get(queue=name, no_ack=True)),
        method(spec.Queue.Delete(queue=name)),
        method(spec.Channel.Close(200, "", 0, 0)),
    )
    raw.expect(spec.Queue.DeclareOk)
    raw.expect(spec.Basic.QosOk)
    raw.expect(spec.Basic.GetOk)
    assert raw.read_content()[1] == [b"first"]
    assert raw.expect(spec.Queue.DeleteOk).message_count == 0
    raw.expect(spec.Channel.CloseOk)
    raw.call(spec.Connection.Close(200, "", 0, 0), spec.Connection.CloseOk, 0)


def test_old_and_rare_methods_are_answered(raw):
    assert raw.call(spec.Access.Request(), spec.Access.RequestOk).ticket == 1
    assert raw.call(spec.Channel.Flow(active=True), spec.Channel.FlowOk).active
    raw.write(Frame(METHOD, 0, struct.pack(">HHI", 10, 70, 5) + b"guest\0").marshal())
    assert raw.read() == Frame(METHOD, 0, struct.pack(">HH", 10, 71))


def test_every_field_type_passes_unchanged_but_the_spec_s_long(raw, name):
    fields = [b"t\x01", b"V", b"b\xff", b"B\xff", b"s\xff\xfe", b"u\xff\xfe", b"I\0\0\0\x01", b"i\xff\xff\xff\xff"]
    fields += [b"f\x3f\xc0\0\0", b"d\x3f\xf8" + bytes(6), b"D\x02\0\0\0\x7d", b"T" + bytes(7) + b"\x02"]
    fields += [b"S\0\0\0\x01\xff", b"x\0\0\0\x01\0", b"A\0\0\0\x01V", b"F\0\0\0\x03\x01kV", b"L" + bytes(7) + b"\x05"]
    entries = b"".join(bytes([1, ord("a") + index]) + field for index, field in enumerate(fields))
    raw.declare(name)
    raw.consume(name)
    raw.write(publication(name, properties=headers(entries)))
    assert raw.delivery()[1] == headers(entries.replace(b"qL", b"ql"))


def test_deep_nesting_is_refused(socket_to, belfry):
    value = b"V"
    for _ in range(5000):
        value = b"A" + struct.pack(">I", len(value)) + value
    client = socket_to(belfry).open()
    client.write(publication("nowhere", properties=headers(b"\x01k" + value)))
    assert "nested" in client.expect_close(501).reply_text


def test_limits_close_the_channel_before_the_body_arrives(start_broker, socket_to):
    broker = start_broker('[limits]\nmax_message_size = "1MiB"\nmax_header_size = "1KiB"\nmax_headers = 3\n')
    for header, limit in [
        (content_header(2**20 + 1), "max_message_size"),
        (content_header(2**64 - 1), "max_message_size"),
        (content_header(1, headers(b"\x01kS\0\0\x04\0" + bytes(1024))), "max_header_size"),
        (content_header(0, headers(b"\x01aV\x01bV\x01cV\x01dV")), "max_headers"),
    ]:
        client = socket_to(broker).open()
        client.write(PUBLISH, header)
        assert limit in client.expect_channel_close(406).reply_text


def test_half_received_messages_are_bounded_across_channels(start_broker, socket_to):
    client = socket_to(start_broker('[limits]\nmax_message_size = "100KiB"\n')).open()
    for channel in range(2, 12):
        client.call(spec.Channel.Open(), spec.Channel.OpenOk, channel)
    for channel in range(2, 12):
        publish = method(spec.Basic.Publish(routing_key="nowhere"), channel)
        client.write(publish, content_header(102_400, channel=channel), body(bytes(100_000), channel))
    assert "half-received" in client.expect_channel_close(406).reply_text


def test_a_stopping_broker_says_so(broker, socket_to):
    client = socket_to(broker).open()
    broker.stop()
    assert client.expect_close(320).reply_text.startswith("CONNECTION_FORCED")
