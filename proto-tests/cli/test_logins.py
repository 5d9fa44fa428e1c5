"""Logins and TLS."""

import fcntl
import os
import pty
import termios

import pytest

from harness import DEADLINE, Authority, login, password, user, wait_until

from .program import DENIED, OTHER, USAGE, Program, read_terminal

ANN = {"BELFRY_USER": "ann", "BELFRY_PASSWORD": password("ann")}


@pytest.fixture
def broker(start_broker):
    return start_broker(user("ann", send=["own"], receive=["own"]))


def test_a_password_comes_from_a_variable_or_a_file(belfry, broker, tmp_path):
    belfry("send", "own", "x", env=ANN)
    file = tmp_path / "password"
    file.write_bytes(f"\ufeff{password('ann')}\r\n".encode())
    assert (
        belfry("receive", "own", "--user", "ann", "--password-file", file, env={"BELFRY_PASSWORD": "old"}).text == "x"
    )
    broker.stomp(login("ann"))
    assert [row["USER"] for row in belfry("connections", env=ANN).rows] == ["ann"]


def test_each_failure_says_what_to_do_and_shows_no_password(belfry, tmp_path):
    with_login = belfry.url.replace("//", "//ann:hunter2@")
    for arguments, env, status, cause in [
        ([], {}, DENIED, "--user"),
        ([], {**ANN, "BELFRY_PASSWORD": "hunter2"}, DENIED, "password is wrong"),
        (["show", "other"], ANN, DENIED, "no right to send or receive or manage 'other'"),
        (["--user", "ann"], {}, USAGE, "BELFRY_PASSWORD"),
        (["--user", "ann:hunter2"], {}, USAGE, "BELFRY_PASSWORD"),
        (["--url", with_login], {}, USAGE, "--user"),
        (["--user", "ann", "--password-file", tmp_path / "none"], {}, OTHER, "none cannot be read"),
        (["--help"], {**ANN, "BELFRY_PASSWORD": "hunter2"}, 0, ""),
    ]:
        result = belfry("queues", *arguments, env=env, status=status)
        assert cause in result.error
        assert "hunter2" not in result.error + result.text


def test_a_terminal_is_asked_while_the_body_comes_from_a_pipe(belfry):
    ours, theirs = pty.openpty()
    reader, writer = os.pipe()
    os.write(writer, b"piped")
    os.close(writer)
    streams = {"stdin": reader, "stdout": theirs, "stderr": theirs}
    own_terminal = {"start_new_session": True, "preexec_fn": lambda: fcntl.ioctl(2, termios.TIOCSCTTY, 0)}
    with belfry.start("send", "own", "--user", "ann", **streams, **own_terminal) as process:
        try:
            assert b"Password for ann" in read_terminal(ours)
            wait_until(lambda: not termios.tcgetattr(ours)[3] & termios.ECHO, "the echo to be off")
            os.write(ours, password("ann").encode() + b"\n")
            assert process.wait(DEADLINE) == 0
        finally:
            process.kill()
            for descriptor in ours, theirs, reader:
                os.close(descriptor)
    assert belfry("receive", "own", env=ANN).text == "piped"


def test_https_with_a_client_certificate(start_broker, tmp_path):
    authority, other = Authority(tmp_path / "ours"), Authority(tmp_path / "theirs")
    broker = start_broker(authority.table(client_ca=authority.certificate))
    belfry, port = Program(broker.http_port), broker.tls_port("http")
    belfry.url = f"https://127.0.0.1:{port}"
    (certificate, key), (foreign, foreign_key) = authority.issue("client"), other.issue("client")
    trust, identity = ["--ca-file", authority.certificate], ["--cert-file", certificate, "--key-file", key]
    both = tmp_path / "both.pem"
    both.write_bytes(("\ufeff" + certificate.read_text() + key.read_text()).replace("\n", "\r\n").encode())
    belfry("send", "q", *trust, *identity, input=b"x" * 300_000)
    assert len(belfry("receive", "q", *trust, "--cert-file", both).output) == 300_000
    assert belfry.json("jobs", *identity, env={"SSL_CERT_FILE": str(authority.certificate)}) == []

    for arguments, status, cause in [
        (["--ca-file", other.certificate, *identity], OTHER, "is not trusted"),
        ([*trust, *identity, "--url", f"https://localhost:{port}"], OTHER, "not valid for name"),
        (trust, DENIED, "wants a client certificate"),
        ([*trust, "--cert-file", foreign, "--key-file", foreign_key], DENIED, "refused the client certificate"),
        ([*trust, "--cert-file", certificate, "--key-file", foreign_key], OTHER, "does not fit"),
        ([*trust, "--cert-file", certificate], OTHER, "no private key"),
        (["--ca-file", key], OTHER, "no certificate"),
        ([*trust, "--url", f"https://127.0.0.1:{broker.http_port}"], OTHER, "does not speak TLS"),
        (["--url", f"127.0.0.1:{port}"], OTHER, "https://"),
        ([*trust, "--url", f"127.0.0.1:{port}"], USAGE, "https://"),
    ]:
        assert cause in belfry("queues", *arguments, status=status).error
