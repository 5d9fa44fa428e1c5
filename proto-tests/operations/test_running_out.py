"""A broker that runs out of disk or of file descriptors, which limits on its own process bring about."""

import contextlib
import resource
import socket
import subprocess
import time

import pytest

from harness import Refused, texts, wait_until


@contextlib.contextmanager
def resource_limit(broker, kind, limit):
    before = resource.prlimit(broker.pid, kind)
    resource.prlimit(broker.pid, kind, (limit, before[1]))
    try:
        yield
    finally:
        resource.prlimit(broker.pid, kind, before)


@pytest.mark.rocksdb("a limit on the size of files makes its writes fail")
def test_a_failed_write_is_not_confirmed_and_service_resumes_by_itself(broker, client):
    client.send("/queue/a", "confirmed")
    bystander = broker.stomp()
    with resource_limit(broker, resource.RLIMIT_FSIZE, 0):
        client.post("SEND", {"destination": "/queue/a", "receipt": "failed"})
        for connection in (client, bystander):
            assert [frame.command for frame in connection.read_until_closed()] == ["ERROR"]
        assert [broker.http(path)[0] for path in ("/healthz", "/readyz")] == [200, 503]
        assert broker.metric("belfry_ready") == 0
        assert broker.metric("belfry_journal_failures_total", vhost="/") == 1
        assert broker.socket().read_until_closed() == []
    wait_until(lambda: broker.http("/readyz")[0] == 200, "the broker to be ready again")
    broker.stomp().send("/queue/a", "afterwards")
    broker.restart(kill=True)
    assert texts(broker.stomp().browse("/queue/a")) == ["confirmed", "afterwards"]


@pytest.mark.rocksdb("a limit on the size of files makes its writes fail")
def test_a_write_that_fails_half_way_is_logged_and_loses_nothing_confirmed(broker, client):
    client.send("/queue/a", "confirmed")
    with resource_limit(broker, resource.RLIMIT_FSIZE, 1_000_000):
        client.write(client.encode("SEND", {"destination": "/queue/a", "receipt": "failed"}, "x" * 2_000_000))
        assert [frame.command for frame in client.read_until_closed()] == ["ERROR"]
        broker.wait_for_log(r"(?s)ERROR.*File too large.* ready ")
    assert texts(broker.stomp().browse("/queue/a")) == ["confirmed"]


def test_without_file_descriptors_it_serves_those_it_has_and_does_not_spin(broker, client):
    started = time.monotonic()
    with resource_limit(broker, resource.RLIMIT_NOFILE, 3), socket.create_connection(("127.0.0.1", broker.stomp_port)):
        broker.wait_for_log("(?s)cannot accept.*cannot accept")
        client.send("/queue/a", "x")
    assert broker.log.count("cannot accept") <= 2 * (time.monotonic() - started) + 1
    assert texts(broker.stomp().browse("/queue/a")) == ["x"]


def test_the_limit_on_open_files_is_raised(start_broker):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (512, hard))
    try:
        broker = start_broker()
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    assert resource.prlimit(broker.pid, resource.RLIMIT_NOFILE) == (hard, hard)


@pytest.fixture
def few_files_broker(start_broker, monkeypatch):
    """A broker whose hard limit on open files is 1,024."""
    with monkeypatch.context() as patch:
        popen = subprocess.Popen
        patch.setattr(subprocess, "Popen", lambda command, **more: popen(with_few_files(command), **more))
        broker = start_broker()
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    yield broker
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


def with_few_files(command):
    return ["prlimit", "--nofile=1024:1024", *command]


def send_enough_for_new_files(client):
    """Enough for the store to need new logs and table files."""
    for _ in range(8):
        client.send_many("/queue/a", [bytes(1 << 20)] * 12)


def test_clients_cannot_take_the_descriptors_that_the_store_needs(few_files_broker):
    publisher, clients, refusal = few_files_broker.stomp(), 1, None
    try:
        while clients < 996:
            few_files_broker.stomp()
            clients += 1
    except Refused as error:
        refusal = str(error)
    send_enough_for_new_files(publisher)
    announced = few_files_broker.wait_for_log(r"open_files=1024 max_connections=(\d+)")
    assert clients == int(announced[1]) > 512
    assert f"max_connections, {clients}" in refusal
    assert few_files_broker.metric("belfry_queue_messages", queue="a") == 96


@pytest.mark.parametrize("port", ["stomp_port", "amqp_port", "http_port"])
def test_sockets_that_never_log_in_cannot_take_the_stores_descriptors(few_files_broker, port):
    publisher = few_files_broker.stomp()
    with contextlib.ExitStack() as sockets:
        for _ in range(1100):
            sockets.enter_context(socket.create_connection(("127.0.0.1", getattr(few_files_broker, port))))
        few_files_broker.wait_for_log("limit on open files, 1024|cannot accept")
        send_enough_for_new_files(publisher)
        if port != "http_port":
            assert few_files_broker.http("/readyz")[0] == 200
    assert "cannot accept" not in few_files_broker.log
