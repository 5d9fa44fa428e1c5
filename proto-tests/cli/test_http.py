"""How the commands use HTTP: names in a path, connections that are kept open, and long uploads."""

import http.server
import threading
from contextlib import contextmanager

import pytest

from .program import UNREACHABLE, Program

SENT = b'{"routed": true, "duplicate": false}'


@contextmanager
def mock_broker(handle_post, **methods):
    """Gives a program whose POST requests go to `handle_post`."""
    members = {"protocol_version": "HTTP/1.1", "do_POST": handle_post, **methods}
    handler = type("Handler", (http.server.BaseHTTPRequestHandler,), members)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield Program(server.server_port)
        finally:
            server.shutdown()


def respond(request, body, length=None):
    request.send_response(200)
    request.send_header("Content-Length", str(length or len(body)))
    request.end_headers()
    request.wfile.write(body)


@pytest.mark.parametrize("name", [".", ".."])
def test_a_name_of_dots_is_not_taken_for_a_relative_path(belfry, name):
    belfry("send", name, "x")
    assert belfry.bodies(name) == ["x"]
    belfry("send", "q", "x", "--in", "1h", "--job-id", name)
    assert belfry.json("jobs", "show", name)["id"] == name


def test_the_requests_of_one_command_share_a_connection():
    clients = []

    def handle_post(request):
        clients.append(request.client_address)
        request.send_response(204)
        request.end_headers()

    with mock_broker(handle_post) as belfry:
        belfry("jobs", "pause", "a", "b", "c")
    assert (len(clients), len(set(clients))) == (3, 1)


def test_a_large_body_reaches_a_server_that_never_says_continue():
    bodies = []

    def handle_post(request):
        bodies.append(request.rfile.read(int(request.headers["Content-Length"])))
        respond(request, SENT)

    body = bytes(range(256)) * 1000
    with mock_broker(handle_post, handle_expect_100=lambda _: True) as belfry:
        belfry("send", "q", input=body)
    assert bodies == [body]


def test_a_backup_that_is_cut_short_leaves_no_file(tmp_path):
    def handle_post(request):
        respond(request, b"part", length=1000)
        request.close_connection = True

    with mock_broker(handle_post) as belfry:
        assert "broke off" in belfry("backup", tmp_path / "backup.tar", status=UNREACHABLE).error
    assert list(tmp_path.iterdir()) == []
