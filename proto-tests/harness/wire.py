"""A STOMP client on a bare socket, written from the specification."""

import itertools
import re
import socket
import time
import uuid
from collections import deque
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field

import pytest

from .clock import now_ms
from .waiting import DEADLINE

Headers = Mapping[str, object]

ESCAPES = {
    "1.0": {},
    "1.1": {"\\": "\\\\", "\n": "\\n", ":": "\\c"},
    "1.2": {"\\": "\\\\", "\n": "\\n", ":": "\\c", "\r": "\\r"},
}
RECEIPTS_IN_FLIGHT = 200


@dataclass
class Frame:
    """A STOMP frame from the broker."""

    command: str
    headers: dict[str, str]
    body: bytes
    lines: list[str] = field(repr=False)
    """The header lines as they were on the wire."""
    received_at: int = field(default_factory=now_ms, repr=False)

    def __getitem__(self, name: str) -> str:
        assert name in self.headers, f"no {name} header in {self.command} {self.headers}"
        return self.headers[name]

    def __contains__(self, name: str) -> bool:
        return name in self.headers

    @property
    def text(self) -> str:
        return self.body.decode()

    @property
    def redelivered(self) -> bool:
        return self.headers.get("redelivered") == "true"


class Refused(Exception):
    """The broker sent ERROR. The exception's text is the frame's `message`."""

    def __init__(self, frame: Frame) -> None:
        super().__init__(frame.headers.get("message", ""))
        self.frame = frame


def refused(cause: str) -> AbstractContextManager[pytest.ExceptionInfo[Refused]]:
    """Expects an ERROR whose `message` matches the pattern, in any case."""
    return pytest.raises(Refused, match=f"(?i){cause}")


def texts(frames: Iterable[Frame]) -> list[str]:
    return [frame.text for frame in frames]


class Closed(ConnectionError):
    """The broker closed the connection."""


class StompClient:
    """Every verb waits for its receipt, and raises `Refused` on an ERROR.

    Headers go in a mapping, or as keywords where their names allow it. `None` leaves one out.
    """

    def __init__(self, port: int) -> None:
        self.socket = socket.create_connection(("127.0.0.1", port), timeout=DEADLINE)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.version = "1.0"
        self.connected: Frame | None = None
        self.inbox: deque[Frame] = deque()
        self._buffer = bytearray()
        self._ids = itertools.count(1)

    # Frames

    def encode(self, command: str, headers: Headers, body: str | bytes = b"") -> bytes:
        """Text goes without `content-length`, and bytes with it."""
        escapes = str.maketrans(ESCAPES[self.version])
        lines = [command]
        for name, value in headers.items():
            if value is not None:
                text = str(value).lower() if isinstance(value, bool) else str(value)
                lines.append(f"{name.translate(escapes)}:{text.translate(escapes)}")
        if isinstance(body, str):
            body = body.encode()
        elif body:
            lines.append(f"content-length:{len(body)}")
        return "\n".join(lines).encode() + b"\n\n" + body + b"\0"

    def write(self, data: bytes) -> None:
        self.socket.settimeout(DEADLINE)
        self.socket.sendall(data)

    def post(self, command: str, headers: Headers, body: str | bytes = b"") -> None:
        """Writes a frame without waiting for an answer."""
        self.write(self.encode(command, headers, body))

    def read(self, timeout: float = DEADLINE) -> Frame:
        """The next frame on the socket, of any kind."""
        deadline = time.monotonic() + timeout
        while (frame := self._parse()) is None:
            self.socket.settimeout(max(deadline - time.monotonic(), 0.001))
            try:
                data = self.socket.recv(1 << 18)
            except ConnectionResetError:
                data = b""
            if not data:
                raise Closed("the broker closed the connection")
            self._buffer += data
        return frame

    def _parse(self) -> Frame | None:
        buffer = self._buffer
        while buffer.startswith((b"\n", b"\r")):
            del buffer[:1]
        head_end = buffer.find(b"\n\n")
        if head_end < 0:
            return None
        command, *lines = buffer[:head_end].decode().split("\n")
        headers: dict[str, str] = {}
        for line in lines:
            name, value = line.split(":", 1)
            headers.setdefault(self._unescape(name), self._unescape(value))
        start = head_end + 2
        end = start + int(headers["content-length"]) if "content-length" in headers else buffer.find(0, start)
        if not 0 <= end < len(buffer):
            return None
        assert buffer[end] == 0, f"no NUL after the body of {command} {headers}"
        body = bytes(buffer[start:end])
        del buffer[: end + 1]
        return Frame(command, headers, body, lines)

    def _unescape(self, text: str) -> str:
        if self.version == "1.0" or "\\" not in text:
            return text
        plain = {escaped: character for character, escaped in ESCAPES[self.version].items()}
        return re.sub(r"\\.?", lambda match: plain[match[0]], text)

    def request(self, command: str, headers: Headers, body: str | bytes = b"") -> Frame:
        receipt = f"r{next(self._ids)}"
        self.post(command, {**headers, "receipt": receipt}, body)
        return self.receipt(receipt)

    def receipt(self, receipt: str) -> Frame:
        """Waits for the answer to one frame. Messages that come first are kept for `receive`."""
        while (frame := self.read()).command == "MESSAGE":
            self.inbox.append(frame)
        if frame.command == "ERROR" and "receipt-id" not in frame:
            # The broker closed for a reason of its own, which crossed with the request.
            raise Closed(f"the broker closed the connection before it answered {receipt}: {frame}")
        assert frame.headers.get("receipt-id") == receipt, f"expected the answer to {receipt}, got {frame}"
        if frame.command == "ERROR":
            raise Refused(frame)
        assert frame.command == "RECEIPT", frame
        return frame

    # The connection

    def connect(self, headers: Headers | None = None, version: str = "1.2") -> "StompClient":
        offer = {} if version == "1.0" else {"accept-version": version, "host": "localhost"}
        self.post("CONNECT", {**offer, **(headers or {})})
        self.connected = self.read()
        if self.connected.command == "ERROR":
            raise Refused(self.connected)
        assert self.connected.command == "CONNECTED", self.connected
        self.version = self.connected.headers.get("version", "1.0")
        return self

    def disconnect(self) -> None:
        self.request("DISCONNECT", {})
        self.close()

    def close(self) -> None:
        """Closes the socket without DISCONNECT."""
        self.socket.close()

    def read_until_closed(self) -> list[Frame]:
        frames = []
        try:
            while True:
                frames.append(self.read())
        except Closed:
            return frames

    # Verbs

    def send(self, destination: str, body: str | bytes = "", headers: Headers | None = None, **more: object) -> Frame:
        return self.request("SEND", {"destination": destination, **(headers or {}), **more}, body)

    def send_many(self, destination: str, messages: Iterable[str | bytes | tuple[str | bytes, Headers]]) -> None:
        """Sends bodies, or pairs of a body and headers, with many receipts outstanding."""
        pending: deque[str] = deque()
        for message in messages:
            body, headers = message if isinstance(message, tuple) else (message, {})
            pending.append(f"r{next(self._ids)}")
            self.post("SEND", {"destination": destination, **headers, "receipt": pending[-1]}, body)
            if len(pending) >= RECEIPTS_IN_FLIGHT:
                self.receipt(pending.popleft())
        for receipt in pending:
            self.receipt(receipt)

    def subscribe(
        self, destination: str, headers: Headers | None = None, *, prefetch: int | None = None, **more: object
    ) -> str:
        """Returns the subscription's id."""
        defaults: Headers = {"id": f"s{next(self._ids)}", "activemq.prefetchSize": prefetch}
        frame = {"destination": destination, **defaults, **(headers or {}), **more}
        self.request("SUBSCRIBE", frame)
        return str(frame["id"])

    def unsubscribe(self, subscription: str, headers: Headers | None = None) -> None:
        self.request("UNSUBSCRIBE", {"id": subscription, **(headers or {})})

    def naming(self, message: Frame) -> dict[str, str]:
        """The headers by which this version's ACK and NACK name a message."""
        if self.version == "1.2":
            return {"id": message["ack"]}
        if self.version == "1.1":
            return {"message-id": message["message-id"], "subscription": message["subscription"]}
        return {"message-id": message["message-id"]}

    def ack(self, message: Frame, **headers: object) -> None:
        self.request("ACK", {**self.naming(message), **headers})

    def nack(self, frame: Frame, /, **headers: object) -> None:
        self.request("NACK", {**self.naming(frame), **headers})

    def begin(self) -> str:
        transaction = f"t{next(self._ids)}"
        self.request("BEGIN", {"transaction": transaction})
        return transaction

    def commit(self, transaction: str) -> None:
        self.request("COMMIT", {"transaction": transaction})

    def abort(self, transaction: str) -> None:
        self.request("ABORT", {"transaction": transaction})

    # Receiving

    def receive(self, timeout: float = DEADLINE) -> Frame:
        frame = self.inbox.popleft() if self.inbox else self.read(timeout)
        if frame.command == "ERROR":
            raise Refused(frame)
        assert frame.command == "MESSAGE", frame
        return frame

    def take(self, count: int) -> list[Frame]:
        return [self.receive() for _ in range(count)]

    def drain(self, destination: str, headers: Headers | None = None, **more: object) -> list[Frame]:
        """Sends a marker to a destination that this client consumes, and returns all that precedes it.

        That shows what did not arrive, without a sleep. The marker has the lowest priority.
        """
        marker = f"marker {uuid.uuid4()}"
        self.send(destination, marker, {"priority": 0, **(headers or {}), **more})
        messages = []
        while (message := self.receive()).body != marker.encode():
            messages.append(message)
        return messages

    def browse(self, queue: str, **headers: object) -> list[Frame]:
        """Copies of what waits in a queue."""
        subscription = self.subscribe(queue, {"browser": True, **headers})
        copies: list[Frame] = []
        others: list[Frame] = []
        while (message := self.receive()).headers.get("browser") != "end":
            (copies if message["subscription"] == subscription else others).append(message)
        self.inbox.extendleft(reversed(others))
        self.unsubscribe(subscription)
        return copies
