"""stomp.py, with its callbacks turned into calls that wait."""

import queue
import uuid
from collections.abc import Callable
from typing import Any

import stomp

from .waiting import DEADLINE

CONNECTIONS = {"1.0": stomp.Connection10, "1.1": stomp.Connection11, "1.2": stomp.Connection12}


class StompPy(stomp.ConnectionListener):  # type: ignore[misc]
    """`connection` is stomp.py's own object, and frames are stomp.py's own frames."""

    def __init__(self, port: int, version: str = "1.2", headers: dict[str, str] | None = None, **options: Any) -> None:
        self._messages: queue.Queue[Any] = queue.Queue()
        self._answers: queue.Queue[Any] = queue.Queue()
        self.connection = CONNECTIONS[version]([("127.0.0.1", port)], try_loopback_connect=False, **options)
        self.connection.set_listener("test", self)
        self.connection.connect(wait=True, headers=headers)

    def on_message(self, frame: Any) -> None:
        self._messages.put(frame)

    def on_receipt(self, frame: Any) -> None:
        self._answers.put(frame)

    def on_error(self, frame: Any) -> None:
        self._answers.put(frame)

    def confirm(self, verb: Callable[..., object], *arguments: Any, **headers: Any) -> Any:
        """Calls a method of `connection` with a receipt, and returns the RECEIPT."""
        receipt = str(uuid.uuid4())
        verb(*arguments, receipt=receipt, **headers)
        answer = self._answers.get(timeout=DEADLINE)
        assert (answer.cmd, answer.headers.get("receipt-id")) == ("RECEIPT", receipt), answer.headers
        return answer

    def send(self, destination: str, body: str | bytes, **headers: Any) -> Any:
        return self.confirm(self.connection.send, destination, body, **headers)

    def subscribe(self, destination: str, ack: str = "auto", **headers: Any) -> Any:
        return self.confirm(self.connection.subscribe, destination, id=str(uuid.uuid4()), ack=ack, **headers)

    def ack(self, message: Any, **headers: Any) -> None:
        self.confirm(self.connection.ack, *self._naming(message), **headers)

    def nack(self, message: Any, **headers: Any) -> None:
        self.confirm(self.connection.nack, *self._naming(message), **headers)

    def _naming(self, message: Any) -> list[str]:
        names = {"1.0": ["message-id"], "1.1": ["message-id", "subscription"], "1.2": ["ack"]}
        return [message.headers[name] for name in names[self.connection.version]]

    def receive(self) -> Any:
        return self._messages.get(timeout=DEADLINE)

    def close(self) -> None:
        self.connection.transport.disconnect_socket()
