"""`belfry backup`, and restoring what it wrote."""

import http.client
import subprocess
import tarfile

import pytest

from api.client import Api
from harness import BINARY, password, run_belfry, texts, user

from . import flows
from .rounds import CONFIG, Rounds

pytestmark = pytest.mark.rocksdb("a backup is a copy of its files")

TWO_HOSTS = 'virtual_hosts = ["../other"]\n'


def backup(broker, file, **options):
    return run_belfry("backup", file, "--url", f"127.0.0.1:{broker.http_port}", **options)


def restore(archive, broker):
    broker.data_dir.mkdir()
    return subprocess.run(["tar", "-xf", archive, "-C", broker.data_dir], capture_output=True).returncode


def test_a_backup_under_load_holds_all_that_was_confirmed_and_no_half_transaction(new_broker, tmp_path):
    load = [flows.Transactions(), flows.DeadLetters(), flows.RepeatingJobs(), flows.Resending()]
    rounds = Rounds(new_broker, load=load)
    with rounds.under_load():
        before = [flow.ledger.so_far() for flow in load]
        status, output = backup(rounds.broker, tmp_path / "backup.tar")
        rounds.broker.kill()
    assert status == 0, output
    for flow, earlier in zip(load, before, strict=True):
        earlier.sent, flow.ledger = flow.ledger.sent, earlier
    rounds.broker = new_broker("restored", CONFIG)
    assert restore(tmp_path / "backup.tar", rounds.broker) == 0
    rounds.broker.start()
    assert rounds.check().confirmed >= 20


def test_every_virtual_host_is_in_it_and_a_cut_archive_is_refused(new_broker, tmp_path):
    broker, archive = new_broker(config=TWO_HOSTS).start(), tmp_path / "backup.tar"
    for host in ("/", "../other"):
        broker.stomp({"host": host}).send("/queue/a", f"in {host}")
    with archive.open("wb") as output:
        subprocess.run([BINARY, "backup", "-", "--url", f"127.0.0.1:{broker.http_port}"], stdout=output, check=True)
    assert not list(broker.data_dir.rglob("snapshot"))

    whole = new_broker("whole", TWO_HOSTS)
    assert restore(archive, whole) == 0
    whole.start()
    for host in ("/", "../other"):
        assert texts(whole.stomp({"host": host}).browse("/queue/a")) == [f"in {host}"]

    with tarfile.open(archive) as members:
        offsets = [member.offset for member in members]
    # The last member is the store's folder, which holds no data.
    for end in (offsets[-2], offsets[1]):
        archive.write_bytes(archive.read_bytes()[:end])
        cut = new_broker(f"cut at {end}", TWO_HOSTS)
        restore(archive, cut)
        assert not cut.start_or_refuse()


def test_data_is_for_its_owner_alone_wherever_it_is_made(new_broker, tmp_path):
    def others_may(path):
        return path.stat().st_mode & 0o077

    broker, restored, archive = new_broker().start(), new_broker("restored"), tmp_path / "backup.tar"
    broker.stomp().send("/queue/a", "secret")
    assert backup(broker, archive)[0] == 0
    assert restore(archive, restored) == 0
    broker.stop()
    assert run_belfry("salvage", broker.data_dir, tmp_path / "salvaged")[0] == 0
    folders = [broker.data_dir, tmp_path / "salvaged", restored.data_dir / "store"]
    files = [path for path in restored.data_dir.rglob("*") if path.is_file()]
    assert len(files) > 3
    assert [path for path in folders + files if others_may(path)] == []


def test_an_older_store_is_closed_to_other_users_but_not_to_its_group(broker):
    store = broker.data_dir / "store"
    store.chmod(0o755)
    broker.restart()
    assert store.stat().st_mode & 0o777 == 0o750


def test_it_overwrites_nothing_and_leaves_nothing_after_a_failure(broker, tmp_path):
    folder = tmp_path / "backups"
    folder.mkdir()
    assert backup(broker, "first.tar", cwd=folder)[0] == 0
    assert (folder / "first.tar").stat().st_mode & 0o077 == 0
    for file, cause in [("first.tar", "exists already"), ("nowhere/second.tar", "cannot write nowhere/second.tar")]:
        status, output = backup(broker, file, cwd=folder)
        assert status == 1
        assert cause in output
    Api(broker).error(400, "POST", "/backup", file=str(folder / "second.tar"))
    broker.stop()
    assert backup(broker, "second.tar", cwd=folder)[0] == 5
    assert [path.name for path in folder.iterdir()] == ["first.tar"]


def test_backups_that_nobody_reads_are_few_and_break_off_at_a_stop(broker, client):
    client.send_many("/queue/a", [bytes(4 << 20)] * 6)
    api = Api(broker)
    with api.open("POST", "/backup") as unread, api.open("POST", "/backup"):
        assert "being taken already" in api.error(429, "POST", "/backup")
        client.send("/queue/a", "traffic goes on")
        broker.stop()
        with pytest.raises((http.client.IncompleteRead, ConnectionError)):
            unread.read()


def test_only_an_administrator_of_every_host_may_take_one(start_broker, tmp_path):
    everything = {"send": [">"], "receive": [">"]}
    broker = start_broker(
        TWO_HOSTS
        + user("root", manage=[">"], virtual_hosts=["/", "../other"])
        + user("local", manage=[">"], virtual_hosts=["/"])
        + user("app", **everything, manage=["app.>"], virtual_hosts=["/", "../other"])
    )
    assert Api(broker).request("POST", "/backup").status == 401
    for name, expected in [("app", 8), ("local", 8), ("root", 0)]:
        status, output = backup(broker, tmp_path / name, env={"BELFRY_USER": name, "BELFRY_PASSWORD": password(name)})
        assert (status, (tmp_path / name).exists()) == (expected, expected == 0), output
