"""An AMQP 1.0 peer on a bare socket, for what no client library would send or show. Proton encodes the values."""

import itertools
import socket
import struct
from types import SimpleNamespace

from proton import Data, Described, Message, symbol, ubyte, uint, ulong, ushort

from harness import DEADLINE, Closed

AMQP = b"AMQP\0\1\0\0"
SASL = b"AMQP\3\1\0\0"
WIDE_OPEN = 2**31 - 1

TERMINUS = "address durable:I expiry_policy:S timeout:I dynamic dynamic_node_properties"
CAPABILITIES = "offered_capabilities desired_capabilities properties"
COMPOSITES = {
    "open": (0x10, f"container_id hostname max_frame_size:I channel_max:H idle_time_out:I out in {CAPABILITIES}"),
    "begin": (0x11, "remote_channel:H next_outgoing_id:I incoming_window:I outgoing_window:I handle_max:I"),
    "attach": (
        0x12,
        "name handle:I role snd_settle_mode:B rcv_settle_mode:B source target unsettled incomplete_unsettled "
        f"initial_delivery_count:I max_message_size:L {CAPABILITIES}",
    ),
    "flow": (
        0x13,
        "next_incoming_id:I incoming_window:I next_outgoing_id:I outgoing_window:I handle:I delivery_count:I "
        "link_credit:I available:I drain echo properties",
    ),
    "transfer": (
        0x14,
        "handle:I delivery_id:I delivery_tag message_format:I settled more rcv_settle_mode:B state resume aborted",
    ),
    "disposition": (0x15, "role first:I last:I settled state"),
    "detach": (0x16, "handle:I closed error"),
    "end": (0x17, "error"),
    "close": (0x18, "error"),
    "error": (0x1D, "condition:S description info"),
    "received": (0x23, "section_number:I section_offset:L"),
    "accepted": (0x24, ""),
    "rejected": (0x25, "error"),
    "released": (0x26, ""),
    "modified": (0x27, "delivery_failed undeliverable_here message_annotations"),
    "source": (0x28, f"{TERMINUS} distribution_mode:S filter default_outcome outcomes capabilities"),
    "target": (0x29, f"{TERMINUS} capabilities"),
    "coordinator": (0x30, "capabilities"),
    "declare": (0x31, "global_id"),
    "discharge": (0x32, "txn_id fail"),
    "declared": (0x33, "txn_id"),
    "transactional": (0x34, "txn_id outcome"),
    "sasl_mechanisms": (0x40, "mechanisms"),
    "sasl_init": (0x41, "mechanism:S initial_response hostname"),
    "sasl_challenge": (0x42, "challenge"),
    "sasl_response": (0x43, "response"),
    "sasl_outcome": (0x44, "code:B"),
}
TYPES = {"B": ubyte, "H": ushort, "I": uint, "L": ulong, "S": symbol, "": lambda value: value}
KINDS = {code: kind for kind, (code, _) in COMPOSITES.items()}


def make(kind, /, **given):
    code, fields = COMPOSITES[kind]
    values = []
    for field in fields.split():
        name, _, letter = field.partition(":")
        value = given.pop(name, None)
        values.append(None if value is None else TYPES[letter](value))
    assert not given, f"{kind} has no {given}"
    return Described(ulong(code), values)


def encode(value):
    data = Data()
    data.put_object(value)
    return bytes(data.encode())


def decode(encoded):
    """The first value, and the bytes after it."""
    data = Data()
    used = data.decode(encoded)
    data.rewind()
    data.next()
    return plain(data.get_object()), encoded[used:]


def plain(value):
    if isinstance(value, memoryview):
        return bytes(value)
    if isinstance(value, Described) and value.descriptor in KINDS:
        kind = KINDS[value.descriptor]
        names = [field.partition(":")[0] for field in COMPOSITES[kind][1].split()]
        values = itertools.chain(map(plain, value.value), itertools.repeat(None))
        return SimpleNamespace(kind=kind, **dict(zip(names, values, strict=False)))
    return value


def payload(body="", **fields):
    return bytes(Message(body, **fields).encode())


def message(transfer):
    decoded = Message()
    decoded.decode(transfer.payload)
    return decoded


ACCEPTED = make("accepted")


class Peer:
    """A client connection. It uses channel 0 by default, and does not validate what it sends."""

    def __init__(self, port):
        self.socket = socket.create_connection(("127.0.0.1", port), timeout=DEADLINE)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.input = self.socket.makefile("rb")
        self.inbox = []
        self.heartbeats = 0
        self.window = WIDE_OPEN
        self.frames_sent = self.frames_received = self.next_delivery = 0
        self.handles = itertools.count(10)

    def drop(self):
        self.input.close()
        self.socket.close()

    def write(self, data):
        self.socket.sendall(data)

    @staticmethod
    def frame(kind, /, payload=b"", channel=0, **fields):
        body = encode(make(kind, **fields)) + payload
        return struct.pack(">IBBH", len(body) + 8, 2, kind.startswith("sasl"), channel) + body

    def post(self, kind, /, **fields):
        self.frames_sent = (self.frames_sent + (kind == "transfer")) % 2**32
        self.write(self.frame(kind, **fields))

    def read_bytes(self, count):
        data = self.input.read(count)
        if len(data) < count:
            raise Closed("the broker closed the connection")
        return data

    def read(self):
        """The next frame on the socket."""
        while True:
            size, offset, _, channel = struct.unpack(">IBBH", self.read_bytes(8))
            if body := self.read_bytes(size - 8)[offset * 4 - 8 :]:
                frame, rest = decode(body)
                frame.payload, frame.channel, frame.size = rest, channel, size
                self.frames_received += frame.kind == "transfer"
                return frame
            self.heartbeats += 1

    def expect(self, kind, matches=lambda frame: True):
        """Returns the first matching frame and keeps the others. An unexpected end or close fails the test."""
        for frame in self.inbox:
            if frame.kind == kind and matches(frame):
                self.inbox.remove(frame)
                return frame
        while not ((frame := self.read()).kind == kind and matches(frame)):
            assert frame.kind not in ("end", "close"), f"expected {kind}, got {frame}"
            self.inbox.append(frame)
        return frame

    def expect_end_of_stream(self):
        assert self.input.read() == b""

    def open(self, **fields):
        self.write(AMQP)
        self.post("open", **{"container_id": "raw", **fields})
        assert self.read_bytes(8) == AMQP
        return self.expect("open")

    def begin(self, channel=0, first_id=0, window=WIDE_OPEN, **fields):
        self.window, self.frames_sent, self.next_delivery = window, first_id, first_id
        self.post(
            "begin",
            channel=channel,
            next_outgoing_id=first_id,
            incoming_window=window,
            outgoing_window=2**32 - 1,
            **fields,
        )
        reply = self.expect("begin")
        assert reply.remote_channel == channel
        self.frames_received = reply.next_outgoing_id
        return reply

    def flow(self, **fields):
        state = {"next_incoming_id": self.frames_received, "incoming_window": self.window}
        self.post("flow", **state | fields, next_outgoing_id=self.frames_sent, outgoing_window=2**32 - 1)

    def sync(self):
        """Returns once the broker has read all that was sent."""
        self.inbox = [frame for frame in self.inbox if frame.kind != "flow" or frame.handle is not None]
        self.flow(echo=True)
        return self.expect("flow", lambda flow: flow.handle is None)

    def attach(self, **fields):
        handle = next(self.handles)
        fields = {"name": f"link{handle}", "handle": handle, **fields}
        self.post("attach", **fields)
        return Link(self, fields["handle"], self.expect("attach", lambda reply: reply.name == fields["name"]))

    def sender(self, address=None, **fields):
        defaults = {"source": make("source"), "target": make("target", address=address), "initial_delivery_count": 0}
        link = self.attach(role=False, **defaults | fields)
        if link.reply.target:
            link.credit = link.expect("flow").link_credit
        return link

    def receiver(self, address=None, credit=100, terminus=None, **fields):
        defaults = {"source": make("source", address=address, **terminus or {}), "target": make("target")}
        link = self.attach(role=True, **defaults | fields)
        if credit:
            link.grant(credit)
        return link

    def coordinator(self, **fields):
        return self.sender(target=make("coordinator"), **fields)

    def outcome(self, delivery_id):
        while True:
            for frame in self.inbox:
                if frame.kind == "disposition" and frame.role:
                    last = frame.first if frame.last is None else frame.last
                    if (delivery_id - frame.first) % 2**32 <= (last - frame.first) % 2**32:
                        assert frame.settled
                        return frame.state
            self.inbox.append(frame := self.read())
            assert frame.kind not in ("detach", "end", "close"), frame

    def settle(self, first, state=ACCEPTED, last=None, settled=True):
        last = last and last.delivery_id
        self.post("disposition", role=True, first=first.delivery_id, last=last, settled=settled, state=state)

    def close(self):
        self.post("close")
        assert self.expect("close").error is None
        self.expect_end_of_stream()


class Link:
    def __init__(self, peer, handle, reply):
        self.peer, self.handle, self.reply = peer, handle, reply
        self.count = reply.initial_delivery_count

    def expect(self, kind):
        return self.peer.expect(kind, lambda frame: frame.handle == self.reply.handle)

    def post(self, data, **fields):
        """Writes the first frame of a delivery, and returns its id."""
        delivery_id = self.peer.next_delivery
        self.peer.next_delivery = (delivery_id + 1) % 2**32
        fields = {"delivery_id": delivery_id, "delivery_tag": b"%d" % delivery_id, "message_format": 0, **fields}
        self.peer.post("transfer", handle=self.handle, payload=data, **fields)
        return delivery_id

    def more(self, data, **fields):
        self.peer.post("transfer", handle=self.handle, payload=data, **fields)

    def send(self, data, **fields):
        """Returns the outcome."""
        return self.peer.outcome(self.post(data, **fields))

    def send_texts(self, *texts):
        assert [self.send(payload(text)).kind for text in texts] == ["accepted"] * len(texts)

    def declare(self):
        return self.send(payload(make("declare"))).txn_id

    def discharge(self, txn_id, fail=False):
        return self.send(payload(make("discharge", txn_id=txn_id, fail=fail)))

    def grant(self, credit, **fields):
        self.peer.flow(**{"handle": self.handle, "delivery_count": self.count, "link_credit": credit, **fields})

    def receive(self):
        """The first frame of a delivery, with the payloads of all of them."""
        first = last = self.expect("transfer")
        while last.more:
            last = self.expect("transfer")
            first.payload += last.payload
        self.count += 1
        return first

    def drain(self, credit=100):
        """The deliveries that come before the end of a drain."""
        self.grant(credit, drain=True)
        flow = self.expect("flow")
        assert (flow.link_credit, flow.drain, flow.delivery_count) == (0, True, (self.count + credit) % 2**32)
        deliveries = []
        while any(frame.kind == "transfer" and frame.handle == self.reply.handle for frame in self.peer.inbox):
            deliveries.append(self.receive())
        self.count = flow.delivery_count
        return deliveries

    def detach(self, closed=True):
        self.peer.post("detach", handle=self.handle, closed=closed)
        reply = self.expect("detach")
        assert bool(reply.closed) == closed
        return reply.error

    def ended(self):
        """The error with which the broker closes this link."""
        detach = self.expect("detach")
        assert detach.closed
        assert detach.error.description
        return detach.error


def seen(deliveries):
    """Each delivery's body and `delivery-count`."""
    return [(decoded.body, decoded.delivery_count) for decoded in map(message, deliveries)]
