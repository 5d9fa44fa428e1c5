"""Damage gives intact data or a loud refusal, and `belfry salvage` recovers what is left."""

import random
import shutil

import pytest

from harness import run_belfry, texts

from .damage import KINDS, Specimen, flip, lose
from .rounds import CONFIG, Rounds

pytestmark = pytest.mark.rocksdb("its files are damaged and salvaged")

VITAL = ["*.log", "*.sst", "*.blob", "MANIFEST-*", "CURRENT"]


@pytest.mark.parametrize("kind", VITAL)
def test_damage_to_a_vital_file(new_broker, kind):
    specimen, rng = Specimen(new_broker), random.Random(1)
    file = specimen.files(kind)[0]
    assert [specimen.try_out(file, damage, rng)[0] for damage in (flip, lose)] == ["refused", "refused"]


def test_damage_to_the_other_files(new_broker):
    specimen, rng = Specimen(new_broker), random.Random(1)
    for file in (specimen.files(kind)[0] for kind in KINDS if kind not in VITAL):
        assert specimen.try_out(file, lose, rng) == ("intact", 0)
    assert specimen.try_out(specimen.files("last-sync")[0], flip, rng)[1] == 0


def test_without_its_manifest_a_busy_store_is_salvaged_exactly(new_broker):
    rounds = Rounds(new_broker)
    rounds.kill()
    old, rounds.broker = rounds.broker, new_broker("new", CONFIG)
    old.stop()
    for manifest in old.data_dir.rglob("MANIFEST-*"):
        manifest.unlink()
    status, report = run_belfry("salvage", old.data_dir, rounds.broker.data_dir)
    assert (status, "LOST" in report) == (9, False), report
    rounds.broker.start()
    rounds.check()


def test_salvage_names_what_is_lost(new_broker):
    old, new = new_broker("old", 'virtual_hosts = ["a b"]').start(), new_broker("new", 'virtual_hosts = ["a b"]')
    client = old.stomp()
    client.send_many("/queue/a", ["small", "x" * 100_000, "small too"])
    client.send("/queue/a", "y" * 100_000, AMQ_SCHEDULED_DELAY=3_600_000, BELFRY_JOB_ID="nightly")
    old.stomp({"host": "a b"}).send("/queue/b", "unharmed")
    old.restart()
    old.stop()
    next(old.data_dir.rglob("*.blob")).unlink()

    status, report = run_belfry("salvage", old.data_dir, new.data_dir)
    assert status == 9
    for line in (".blob", "queue a: 2 recovered of 3, 1 LOST", "jobs: 0 recovered of 1, 1 LOST", "lost job: nightly"):
        assert line in report
    assert "Virtual host a b\n  queue b: 1 recovered of 1\n" in report
    assert sorted(path.name for path in new.data_dir.iterdir()) == ["store", "vhosts"]
    assert texts(new.start().consumer("/queue/a").drain("/queue/a")) == ["small", "small too"]
    assert texts(new.stomp({"host": "a b"}).browse("/queue/b")) == ["unharmed"]


def test_messages_whose_queue_is_lost_get_a_new_one(new_broker):
    old, new = new_broker("old").start(), new_broker("new")
    old.stomp().send("/queue/orders", "kept")
    old.restart()
    old.stop()
    for table in old.data_dir.rglob("*.sst"):
        if b"kept" not in table.read_bytes():
            table.unlink()
    status, report = run_belfry("salvage", old.data_dir, new.data_dir)
    assert status == 9
    assert "queue salvaged.0: 1 recovered, of an unknown number. Its name is lost" in report
    assert "sent to /queue/orders" in report
    assert texts(new.start().stomp().browse("/queue/salvaged.0")) == ["kept"]


def test_salvage_refuses_what_could_do_harm(broker, tmp_path):
    def refusal(old, new):
        status, output = run_belfry("salvage", old, new)
        assert status == 1
        return output

    new = tmp_path / "new"
    assert "in use" in refusal(broker.data_dir, new)
    assert not any(new.iterdir())
    broker.stop()
    assert "is no data folder" in refusal(tmp_path / "nothing", new)
    assert "is inside" in refusal(broker.data_dir, broker.data_dir / "store/new")
    shutil.copytree(broker.data_dir, new, dirs_exist_ok=True)
    assert "holds data already" in refusal(broker.data_dir, new)
