"""Every listener with TLS."""

import socket
import ssl
import urllib.request

import pika
import pytest
from proton import Message, SSLDomain

from harness import DEADLINE, Authority, Closed, StompClient, run_belfry, texts


@pytest.fixture
def authority(tmp_path):
    return Authority(tmp_path / "authority")


@pytest.fixture
def config(authority):
    return authority.table()


@pytest.fixture
def stomp_tls(cleanup):
    def connect(broker, context):
        client = StompClient(broker.tls_port("stomp"))
        cleanup.callback(client.close)
        client.socket = context.wrap_socket(client.socket, server_hostname="127.0.0.1")
        return client.connect()

    return connect


def test_every_protocol_is_served(broker, authority, stomp_tls, amqp091, amqp10):
    large = "x" * 1_000_000
    port = broker.tls_port("amqp")
    channel = amqp091(port=port, ssl_options=pika.SSLOptions(authority.trusting(), "127.0.0.1"))
    channel.publish(channel.queue("q"), large)
    domain = SSLDomain(SSLDomain.MODE_CLIENT)
    domain.set_trusted_ca_db(str(authority.certificate))
    domain.set_peer_authentication(SSLDomain.VERIFY_PEER)
    amqp10(url=f"amqps://127.0.0.1:{port}", ssl_domain=domain).create_sender("q").send(Message("1.0"))
    https = urllib.request.HTTPSHandler(context=authority.trusting())
    url = f"https://127.0.0.1:{broker.tls_port('http')}/api/queues/q/messages"
    urllib.request.build_opener(urllib.request.ProxyHandler({}), https).open(url, b"http", DEADLINE).close()
    assert texts(stomp_tls(broker, authority.trusting()).browse("/queue/q")) == [large, "1.0", "http"]


def test_a_plain_client_is_turned_away_with_a_reason(broker):
    with socket.create_connection(("127.0.0.1", broker.tls_port("stomp"))) as plain:
        plain.sendall(b"CONNECT\n\n\0")
        broker.wait_for_log("the TLS handshake failed")


@pytest.mark.parametrize("required", [True, False])
def test_a_clients_certificate_must_come_from_the_authority(start_broker, authority, stomp_tls, tmp_path, required):
    broker = start_broker(authority.table(client_ca=authority.certificate, require_client_certificate=required))

    def gets_in(identity):
        try:
            return bool(stomp_tls(broker, authority.trusting(identity)))
        except (ssl.SSLError, Closed, ConnectionError):
            return False

    identities = [authority.issue("client"), Authority(tmp_path / "other").issue("client"), None]
    assert list(map(gets_in, identities)) == [True, False, not required]


def test_a_reload_renews_the_certificate_and_a_bad_one_changes_nothing(broker, authority, stomp_tls, tmp_path):
    early, newer = stomp_tls(broker, authority.trusting()), Authority(tmp_path / "newer")
    mismatched = newer.table(key=newer.issue("stray")[1])
    assert "the key is not that of the first certificate" in broker.reload(mismatched)
    assert "needs a certificate" in broker.reload("")
    stomp_tls(broker, authority.trusting())
    assert "not" not in broker.reload(newer.table())
    stomp_tls(broker, newer.trusting())
    early.send("/queue/q", "still here")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda text: "\ufeff" + text.replace("\n", "\r\n"), "is valid"),
        (lambda text: "Bag Attributes\n  friendlyName: x\n" + text, "is valid"),
        (lambda text: "", "holds no certificate"),
        (lambda text: text[:200], "holds no certificate"),
    ],
)
def test_a_certificate_file_as_people_save_it(authority, config, tmp_path, change, cause):
    file = authority.folder / "server.pem"
    file.write_bytes(change(file.read_text()).encode())
    (tmp_path / "belfry.toml").write_text(config)
    assert cause in run_belfry("check-config", tmp_path / "belfry.toml")[1]
