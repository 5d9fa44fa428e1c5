"""Frames on a bare socket, for what a client library would not send or would hide. pika encodes them."""

import socket
import struct
from typing import NamedTuple

from pika import frame, spec

from harness import DEADLINE

HEADER = b"AMQP\x00\x00\x09\x01"
METHOD, CONTENT_HEADER, BODY, HEARTBEAT = 1, 2, 3, 8
CAPABILITIES = {"consumer_cancel_notify": True, "connection.blocked": True, "authentication_failure_close": True}


class Frame(NamedTuple):
    kind: int
    channel: int
    payload: bytes

    def marshal(self):
        return struct.pack(">BHI", self.kind, self.channel, len(self.payload)) + self.payload + b"\xce"


def method(method, channel=1):
    return frame.Method(channel, method).marshal()


def content_header(size, properties=b"\0\0", channel=1):
    return Frame(CONTENT_HEADER, channel, struct.pack(">HHQ", 60, 0, size) + properties).marshal()


def body(data, channel=1):
    return Frame(BODY, channel, data).marshal()


def headers(entries):
    """The properties of a message with nothing but these encoded headers."""
    return b"\x20\0" + struct.pack(">I", len(entries)) + entries


def publication(key, data=b"x", properties=b"\0\0", channel=1, **options):
    publish = method(spec.Basic.Publish(routing_key=key, **options), channel)
    parts = [body(data[start : start + 4000], channel) for start in range(0, len(data), 4000)]
    return b"".join([publish, content_header(len(data), properties, channel), *parts])


class Raw:
    def __init__(self, port):
        self.socket = socket.create_connection(("127.0.0.1", port), timeout=DEADLINE)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._input = self.socket.makefile("rb")

    def close(self):
        self._input.close()
        self.socket.close()

    def write(self, *data):
        self.socket.sendall(b"".join(data))

    def read_bytes(self, count):
        try:
            return self._input.read(count)
        except ConnectionResetError:
            return b""

    def read(self):
        """The next frame, or `None` once the broker has closed the socket."""
        if not (prefix := self.read_bytes(7)):
            return None
        kind, channel, size = struct.unpack(">BHI", prefix)
        payload = self.read_bytes(size)
        assert self.read_bytes(1) == b"\xce"
        return Frame(kind, channel, payload)

    def read_method(self):
        while (received := self.read()) and received.kind == HEARTBEAT:
            pass
        assert received, "the broker closed the socket"
        assert received.kind == METHOD, received
        return frame.decode_frame(received.marshal())[1].method

    def expect(self, kind):
        received = self.read_method()
        assert isinstance(received, kind), received
        return received

    def call(self, request, reply, channel=1):
        self.write(method(request, channel))
        return self.expect(reply)

    def read_content(self):
        """The encoded properties, and the payload of each body frame."""
        header = self.read()
        assert header.kind == CONTENT_HEADER, header
        (size,) = struct.unpack_from(">Q", header.payload, 4)
        parts = []
        while sum(map(len, parts)) < size:
            part = self.read()
            assert part.kind == BODY, part
            parts.append(part.payload)
        return header.payload[12:], parts

    def start(self, header=HEADER):
        self.write(header)
        return self.expect(spec.Connection.Start)

    def log_in(self, mechanism="PLAIN", response=b"\0guest\0guest", capabilities=CAPABILITIES):
        self.start()
        self.write(method(spec.Connection.StartOk({"capabilities": capabilities}, mechanism, response), 0))

    def open(self, channel_max=2047, frame_max=131072, heartbeat=0, **login):
        self.log_in(**login)
        self.expect(spec.Connection.Tune)
        self.write(method(spec.Connection.TuneOk(channel_max, frame_max, heartbeat), 0))
        self.call(spec.Connection.Open("/"), spec.Connection.OpenOk, 0)
        self.call(spec.Channel.Open(), spec.Channel.OpenOk)
        return self

    def declare(self, queue, channel=1, **options):
        return self.call(spec.Queue.Declare(queue=queue, **options), spec.Queue.DeclareOk, channel)

    def consume(self, queue, tag="c", **options):
        return self.call(spec.Basic.Consume(queue=queue, consumer_tag=tag, **options), spec.Basic.ConsumeOk)

    def delivery(self):
        deliver = self.expect(spec.Basic.Deliver)
        properties, parts = self.read_content()
        return deliver, properties, b"".join(parts)

    def expect_close(self, code):
        close = self.expect(spec.Connection.Close)
        assert close.reply_code == code, close
        return close

    def expect_channel_close(self, code):
        close = self.expect(spec.Channel.Close)
        assert close.reply_code == code, close
        return close
