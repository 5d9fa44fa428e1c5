"""A real HTTP server on loopback that answers as a test tells it to."""

import contextlib
import socket
import struct
import threading
import time
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from harness import DEADLINE, wait_until


@dataclass
class Request:
    """A request that the server received."""

    method: str
    path: str
    headers: Message
    body: bytes
    at: float = field(default_factory=time.monotonic)

    @property
    def text(self):
        return self.body.decode()


@dataclass
class Reply:
    """A response for the server to send."""

    status: int = 200
    body: str | bytes = b""
    headers: dict = field(default_factory=dict)

    def __call__(self, handler):
        body = self.body.encode() if isinstance(self.body, str) else self.body
        handler.send_response(self.status)
        for name, value in {"Content-Length": len(body), **self.headers}.items():
            handler.send_header(name, value)
        handler.end_headers()
        handler.wfile.write(body)


def hang(handler):
    """Says nothing until the client gives up."""
    handler.rfile.read(1)
    handler.close_connection = True


def reset(handler):
    handler.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    handler.close_connection = True
    handler.rfile.close()
    handler.connection.close()


def endless(status):
    def answer(handler):
        handler.send_response(status)
        handler.end_headers()
        handler.close_connection = True
        while True:
            handler.wfile.write(b"x" * 65536)

    return answer


class Handler(BaseHTTPRequestHandler):
    """Records each request, and answers as the server's script says."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    timeout = DEADLINE

    def serve(self):
        size = int(self.headers.get("Content-Length", 0))
        request = Request(self.command, self.path, self.headers, self.rfile.read(size))
        if len(request.body) == size:
            self.server.answer_to(request)(self)

    do_GET = do_POST = do_PUT = serve

    def handle(self):
        with contextlib.suppress(OSError):
            super().handle()

    def log_message(self, *_):
        pass


class HttpServer(ThreadingHTTPServer):
    """Answers from `script` in order, and then with `usual`, which is given the request.

    An answer is a status, a `Reply`, `hang`, `reset` or `endless(status)`.
    """

    request_queue_size = 256

    def __init__(self, tls=None, listening=True):
        super().__init__(("127.0.0.1", 0), Handler, bind_and_activate=False)
        self.server_bind()
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_address[1]}/hook"
        self.requests, self.script, self.usual = [], [], lambda request: 200
        self._lock, self._thread = threading.Lock(), threading.Thread(target=self.serve_forever, args=[0.02])
        if listening:
            self.listen()

    def listen(self):
        """Until this is called, the port is the server's own and refuses connections."""
        self.server_activate()
        self._thread.start()

    def answer_to(self, request):
        with self._lock:
            self.requests.append(request)
            answer = self.script.pop(0) if self.script else None
        answer = answer or self.usual(request)
        return Reply(answer) if isinstance(answer, int) else answer

    def wait_for(self, count):
        """The first `count` requests."""
        wait_until(lambda: len(self.requests) >= count, lambda: f"{count} requests; there are {self.texts}")
        return self.requests[:count]

    @property
    def texts(self):
        return [request.text for request in self.requests]

    def close(self):
        if self._thread.is_alive():
            self.shutdown()
        self.server_close()
