"""Ways to set PostgreSQL up: each works, or Belfry names the cause."""

import os
import re
import subprocess

import pytest

from harness import DEADLINE, ROOT, Authority, texts, wait_until
from harness.postgres import PASSWORD, database_url, pgbouncer
from harness.psql import ask, end_lease, program

from .test_database import refusal, stored

pytestmark = pytest.mark.interop


def serves(broker):
    broker.start().stomp().send("/queue/q", broker.name)
    assert stored(broker)[-1] == broker.name
    broker.stop()


def test_several_hosts_need_a_synchronous_replica_unless_the_loss_is_accepted(node, postgres, replica):
    replica.follow(postgres, synchronous=False)
    url = database_url(replica.port, postgres.port)
    assert re.search("synchronous_standby_names.*accept_loss_on_failover", refusal(url))
    serves(node("accepting", url, accept_loss_on_failover=True))
    postgres.configure(synchronous_standby_names="*")
    wait_until(lambda: postgres.sql("SELECT sync_state FROM pg_stat_replication") == "sync", "the replica")
    serves(node("safe", url))


def test_a_running_node_says_when_the_primary_no_longer_waits_for_a_replica(node, postgres, replica):
    replica.follow(postgres)
    broker = node("a", database_url(postgres.port, replica.port), lease="10s").start()
    postgres.configure(synchronous_standby_names="")
    broker.wait_for_log("ERROR the primary has no synchronous replica")
    broker.stomp().send("/queue/q")


@pytest.mark.parametrize(
    "settings",
    [
        {"pool_mode": "transaction"},
        {"pool_mode": "transaction", "server_round_robin": 1, "min_pool_size": 3},
        {"pool_mode": "statement"},
    ],
    ids=["transaction", "transaction, round robin", "statement"],
)
def test_a_pooler_that_shares_sessions_is_refused_and_its_sessions_are_left_as_they_were(postgres, settings):
    with pgbouncer(postgres, **settings) as port:
        assert "pool_mode = session" in refusal(database_url(port))
        assert ask(database_url(port), "SHOW enable_seqscan").strip() == "on"


def test_a_pooler_in_session_mode_works(node, postgres):
    with pgbouncer(postgres, pool_mode="session") as port:
        serves(node("a", database_url(port)))


def version_1(authority, name):
    """A certificate without extensions, and its key. Newer versions of OpenSSL make one only if they are asked to."""
    request, certificate, key = (authority.folder / f"{name}.{kind}" for kind in ("csr", "crt", "key"))

    def openssl(command, *more):
        done = subprocess.run(["openssl", *command.split(), *more], check=True, capture_output=True, text=True)
        return done.stdout + done.stderr

    signer = ["-CA", authority.certificate, "-CAkey", authority.certificate.with_suffix(".key")]
    openssl(f"req -new -nodes -subj /CN={name} -out {request} -keyout {key}")
    if "-x509v1" in openssl("req -help"):
        openssl(f"req -x509v1 -in {request} -out {certificate}", *signer)
    else:
        openssl(f"x509 -req -in {request} -out {certificate}", *signer)
    assert "Version: 1 " in openssl(f"x509 -text -noout -in {certificate}")
    return certificate, key


def test_certificates_of_version_1(node, postgres, tmp_path):
    authority = Authority(tmp_path / "authority")
    (server, server_key), (client, client_key) = (version_1(authority, name) for name in ("database", "belfry"))
    postgres.require_tls(server, server_key, clients=authority.certificate)

    def url(**parameters):
        return database_url(postgres.port, **{"sslcert": client, "sslkey": client_key, **parameters})

    serves(node("unverified", url(sslmode="require")))
    serves(node("pinned", url(sslmode="verify-ca", sslrootcert=server)))
    for mode in ("verify-ca", "verify-full"):
        assert "X.509 version 1" in refusal(url(sslmode=mode, sslrootcert=authority.certificate))
    assert "X.509 version 1" in refusal(url(sslmode="verify-ca", sslrootcert=client))
    assert "cannot be used" in refusal(url(sslkey=server_key))


def login_as_owner(postgres, name, inherits):
    """A login whose sessions act as the database's owner."""
    postgres.sql(f"CREATE ROLE {name} LOGIN {inherits} PASSWORD '{PASSWORD}' IN ROLE belfry")
    postgres.sql(f"ALTER ROLE {name} SET role = belfry")
    return postgres.url.replace("//belfry:", f"//{name}:")


@pytest.fixture
def frozen_writer(postgres, cleanup):
    """A session with the locks of a node that froze within a commit."""

    def begin(url):
        command = [program("psql"), "-X", url]
        session = cleanup.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        session.stdin.write(b"BEGIN; UPDATE belfry_default.hosts SET batch = batch;\n")
        session.stdin.flush()
        idle = "SELECT pid FROM pg_stat_activity WHERE state = 'idle in transaction' AND query LIKE 'UPDATE%'"
        return wait_until(lambda: postgres.sql(idle), "the lock")

    return begin


@pytest.mark.parametrize("inherits", ["INHERIT", "NOINHERIT"])
def test_a_login_with_set_role_ends_the_old_nodes_sessions(node, postgres, frozen_writer, inherits):
    url = login_as_owner(postgres, "app", inherits)
    old, new = node("old", url).start(), node("new", url).join()
    old.stomp().send("/queue/q", "kept")
    old.kill()
    frozen_writer(url)
    end_lease(postgres.url)
    assert texts(new.wait_for_role("active").stomp().browse("/queue/q")) == ["kept"]
    assert postgres.sql("SELECT DISTINCT tableowner FROM pg_tables WHERE schemaname = 'belfry_default'") == "belfry"


def test_a_takeover_that_waits_for_another_login_says_so(node, postgres, frozen_writer):
    first, second = (login_as_owner(postgres, name, "INHERIT") for name in ("one", "two"))
    old, new = node("old", first).start(), node("new", second).join()
    old.kill()
    frozen_writer(first)
    end_lease(postgres.url)
    new.wait_for_log("the takeover waits for a session of the login .*one.*pg_signal_backend")
    postgres.sql("GRANT pg_signal_backend TO two")
    new.wait_for_role("active")


def test_the_documented_dump_of_a_replica_outlasts_a_vacuum_and_can_be_served(node, postgres, replica, tmp_path):
    replica.follow(postgres)
    # Any conflict with what the replica replays cancels a query at once.
    replica.configure(max_standby_streaming_delay=0)
    broker = node("a", postgres.url, name="orders").start()
    client, bodies = broker.stomp(), [os.urandom(5000).hex() for _ in range(100)]
    client.send_many("/queue/q", bodies)
    stored = (
        "SELECT sum(length(value)) FROM (TABLE belfry_orders.messages UNION ALL TABLE belfry_orders.chunks) AS stored"
    )
    wait_until(lambda: replica.sql(stored) == postgres.sql(stored), "the replica")
    [script] = re.findall(r"```sh\n([^`]*pg_dump[^`]*)```", (ROOT / "docs/high-availability.md").read_text())
    superuser = f"postgres:///belfry?user=postgres&host={replica.folder}&port={replica.port}"
    path = f"{program('psql').parent}:{os.environ['PATH']}"
    # The dump stalls until the pipe is read.
    os.mkfifo(tmp_path / "orders.sql")
    with subprocess.Popen(["sh", "-ec", script], cwd=tmp_path, env={"REPLICA": superuser, "PATH": path}) as dumping:
        with (tmp_path / "orders.sql").open("rb") as pipe:
            dump = pipe.read(20_000)
            client.send("/queue/q", "confirmed meanwhile")
            postgres.sql("VACUUM FULL belfry_orders.messages")
            dump += pipe.read()
        assert dumping.wait(DEADLINE) == 0
    assert replica.sql("SELECT pg_is_wal_replay_paused()") == "f"

    broker.stop()
    postgres.sql("DROP SCHEMA belfry_orders CASCADE")
    subprocess.run([program("psql"), "-Xq", "-v", "ON_ERROR_STOP=1", postgres.url], input=dump, check=True)
    end_lease(postgres.url, "orders")
    assert texts(broker.start().stomp().browse("/queue/q")) == bodies
