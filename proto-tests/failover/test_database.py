"""One node, and a database that is down, loses a reply or refuses the node."""

import os
import signal

import pytest

from harness import DEADLINE, Authority, run_belfry, texts, wait_until
from harness.postgres import PASSWORD, database_url
from operations.test_starting import ANY_PORTS

pytestmark = pytest.mark.interop


def refusal(url):
    status, output = run_belfry("serve", *ANY_PORTS, env={"BELFRY_STORE_URL": url})
    assert status == 1, output
    return output


def stored(broker):
    broker.restart()
    return texts(broker.stomp().browse("/queue/q"))


def assert_silent(client):
    with pytest.raises(TimeoutError):
        client.read(timeout=0.5)


def rows_with(postgres, text):
    rows = "(TABLE belfry_default.messages UNION ALL TABLE belfry_default.chunks) AS stored"
    return int(postgres.sql(f"SELECT count(*) FROM {rows} WHERE position('{text}' IN value) > 0"))


def wait_for_replica(postgres):
    """Returns Belfry's session that waits for the replica. With a long lease, it cannot be a renewal."""
    waiting = "SELECT pid FROM pg_stat_activity WHERE wait_event = 'SyncRep' AND usename = 'belfry'"
    return wait_until(lambda: postgres.sql(waiting), "a commit to wait for the replica")


def test_a_commit_whose_answer_is_lost_is_confirmed_and_stored_once(node, relay):
    broker = node("a", relay.url).start()
    client, lost = broker.stomp(), relay.lose_answer("in doubt")
    for body in ("before", "in doubt", "after"):
        client.send("/queue/q", body)
    assert lost.is_set()
    assert stored(broker) == ["before", "in doubt", "after"]
    assert broker.metric("belfry_queue_messages", queue="q") == 3


def test_a_commit_that_arrives_after_it_was_tried_again_changes_nothing(node, relay):
    broker = node("a", relay.url).start()
    client, held = broker.consumer("/queue/q", ack="client"), relay.hold_request("in doubt")
    client.send("/queue/q", "in doubt")
    assert held.wait(DEADLINE)
    client.ack(client.receive())
    relay.release_request()
    assert stored(broker) == []
    assert not broker.metric("belfry_queue_messages", queue="q")


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_an_outage_shorter_than_the_lease_only_delays_a_confirmation(node, postgres, end):
    broker = node("a", postgres.url).start()
    client = broker.stomp()
    client.send("/queue/q", "before")
    getattr(postgres, end)()
    client.post("SEND", {"destination": "/queue/q", "receipt": "meanwhile"}, "meanwhile")
    assert_silent(client)
    postgres.start()
    client.receipt("meanwhile")
    assert stored(broker) == ["before", "meanwhile"]


def test_a_node_waits_for_a_database_that_is_not_there_yet(node, postgres):
    postgres.stop()
    patient, impatient = (node(name, postgres.url).join("waiting") for name in "ab")
    patient.wait_for_log("waiting for the database.*refused")
    assert [patient.http(path)[0] for path in ("/healthz", "/readyz")] == [200, 503]
    impatient.stop()
    postgres.start()
    patient.wait_for_role("active").stomp().send("/queue/q")


def test_what_the_synchronous_replica_lacks_is_not_confirmed_though_it_can_be_read_back(node, postgres, replica):
    replica.follow(postgres)
    broker = node("a", database_url(replica.port, postgres.port), accept_loss_on_failover=True).start()
    client = broker.stomp()
    client.send("/queue/q", "on both")
    replica.stop()
    client.post("SEND", {"destination": "/queue/q", "receipt": "on one"}, "on one")
    wait_for_replica(postgres)
    # Recovery makes the waiting commit visible.
    postgres.kill()
    postgres.start()
    assert rows_with(postgres, "on one") == 1
    wait_for_replica(postgres)
    assert_silent(client)
    postgres.kill()
    replica.start()
    replica.promote()
    assert "RECEIPT" not in [frame.command for frame in client.read_until_closed()]
    assert stored(broker.wait_for_role("active")) == ["on both"]


def test_a_node_leaves_a_primary_that_has_gone_silent_for_the_promoted_replica(node, postgres, relay, replica):
    replica.follow(postgres)
    broker = node("a", database_url(relay.port, replica.port), accept_loss_on_failover=True).start()
    client = broker.stomp()
    client.send("/queue/q", "before")
    relay.silence()
    client.post("SEND", {"destination": "/queue/q", "receipt": "meanwhile"}, "meanwhile")
    replica.promote()
    client.receipt("meanwhile")
    assert stored(broker) == ["before", "meanwhile"]


def test_a_commit_whose_wait_for_the_replica_is_cancelled_is_not_confirmed(node, postgres):
    broker = node("a", postgres.url).start()
    client = broker.stomp()
    client.send("/queue/q", "before")
    postgres.configure(synchronous_standby_names="nobody")
    # A reload would reach the broker's session only some time later.
    postgres.stop()
    postgres.start()
    client.post("SEND", {"destination": "/queue/q", "receipt": "cancelled"}, "cancelled")
    # PostgreSQL reports such a commit as a success, with a warning.
    postgres.sql(f"SELECT pg_cancel_backend({wait_for_replica(postgres)})")
    wait_until(lambda: rows_with(postgres, "cancelled") == 1, "the commit to show")
    wait_for_replica(postgres)
    assert_silent(client)
    postgres.configure(synchronous_standby_names="")
    client.receipt("cancelled")
    assert stored(broker) == ["before", "cancelled"]


def test_a_crash_that_loses_an_unconfirmed_ack_disconnects_clients_and_the_message_returns(node, postgres):
    postgres.configure(autovacuum="off")
    broker = node("a", postgres.url).start()
    client = broker.consumer("/queue/q", ack="client")
    client.send("/queue/q", "acknowledged")
    message = client.receive()
    os.kill(int(postgres.sql("SELECT pid FROM pg_stat_activity WHERE backend_type = 'walwriter'")), signal.SIGSTOP)
    try:
        client.post("ACK", client.naming(message))
        wait_until(lambda: rows_with(postgres, "acknowledged") == 0, "the acknowledgement to be written")
    finally:
        postgres.kill()
    postgres.start()
    client.post("SEND", {"destination": "/queue/q", "receipt": "after"}, "after")
    assert "RECEIPT" not in [frame.command for frame in client.read_until_closed()]
    [again] = broker.wait_for_role("active").consumer("/queue/q").drain("/queue/q")
    assert (again.text, again.redelivered) == ("acknowledged", True)


def test_a_confirmed_message_outlives_a_database_that_was_told_not_to_wait_for_its_log(node, postgres):
    postgres.configure(synchronous_commit="off", wal_writer_delay="10s")
    broker = node("a", postgres.url).start()
    broker.stomp().send("/queue/q", "confirmed")
    postgres.kill()
    postgres.start()
    broker.stomp().send("/queue/q", "after")
    assert stored(broker) == ["confirmed", "after"]


def test_tls(node, postgres, tmp_path):
    ours, theirs = Authority(tmp_path / "ours"), Authority(tmp_path / "theirs")
    assert "TLS" in refusal(database_url(postgres.port, sslmode="require"))
    postgres.require_tls(*ours.issue("database"))
    verified = database_url(postgres.port, sslmode="verify-full", sslrootcert=ours.certificate)
    for name, url in [("verified", verified), ("preferred", postgres.url)]:
        broker = node(name, url).start()
        broker.stomp().send("/queue/q", name)
        broker.stop()
    assert "certificate" in refusal(database_url(postgres.port, sslmode="verify-full", sslrootcert=theirs.certificate))
    assert "no encryption" in refusal(database_url(postgres.port, sslmode="disable"))
    postgres.require_tls(*ours.issue("misnamed", address="192.0.2.1"))
    assert "certificate" in refusal(verified)
    node("any name", verified.replace("verify-full", "verify-ca")).start()


def test_a_refusal_is_named_and_the_password_is_not_shown(postgres):
    wrong = "not-the-password"
    postgres.sql("CREATE DATABASE closed")
    for url, cause in [
        (database_url(postgres.port, password=wrong), "password authentication failed"),
        (postgres.url.replace("/belfry?", "/belfry_misspelt?"), '"belfry_misspelt" does not exist'),
        (postgres.url.replace("/belfry?", "/closed?"), "permission denied"),
        (database_url(postgres.port, sslmode="sometimes"), "sslmode"),
        (postgres.url.replace(str(postgres.port), "port"), "port"),
    ]:
        output = refusal(url)
        assert cause in output
        assert wrong not in output and PASSWORD not in output


def test_a_password_from_a_file_works_and_is_shown_nowhere(node, postgres, tmp_path):
    password = "p@ss/w: rd?#%"
    postgres.sql(f"ALTER ROLE belfry PASSWORD '{password}'")
    (tmp_path / "password").write_text(password + "\n")
    broker = node("a", postgres.url)
    with broker.config_file.open("a") as file:
        file.write(f'password = {{ file = "{tmp_path}/password" }}\n')
    status, checked = run_belfry("check-config", broker.config_file)
    assert status == 0, checked
    broker.start()
    pages = [broker.http(path)[1] for path in ("/metrics", "/api/node", "/api/overview")]
    assert [text for text in (checked, broker.log, *pages) if password in text or PASSWORD in text] == []


def test_backup_points_to_the_databases_own(node, postgres, tmp_path):
    broker = node("a", postgres.url).start()
    status, output = run_belfry("backup", tmp_path / "backup.tar", "--url", f"127.0.0.1:{broker.http_port}")
    assert status != 0 and "database" in output, output
    assert not (tmp_path / "backup.tar").exists()
