"""A data folder of format 1 is upgraded whole or not at all. `make soak` also runs the first release itself."""

import os
import random
import shutil

import pytest

from harness import run_belfry, texts
from operations.test_starting import ANY_PORTS

from . import format_1
from .damage import snapshot
from .disk import mounted
from .upgrading import InterruptedUpgrade

pytestmark = pytest.mark.rocksdb("a data folder is upgraded")

STAGING = 'virtual_hosts = ["staging"]'
AFTER_THE_SWAP = "sync /unfinished-upgrade\n", 3


@pytest.fixture
def old(new_broker):
    broker = new_broker("old")
    format_1.unpack(broker.data_dir)
    return broker


@pytest.fixture
def upgrade(new_broker, disk, tmp_path):
    return InterruptedUpgrade(new_broker, disk, tmp_path)


def refusal(data_dir):
    """Starts a broker that must refuse, and must leave the old files as they are."""
    before = snapshot(data_dir / "vhosts")
    status, output = run_belfry("serve", "--data-dir", data_dir, *ANY_PORTS)
    assert status == 1, output
    assert snapshot(data_dir / "vhosts") == before
    return output


def test_it_shows_its_progress_and_keeps_a_virtual_host_that_is_not_served(old):
    old.start()
    for line in ("upgrading from format 1", 'vhost="/" step=verifying', "upgraded to format 2", "not in virtual_hosts"):
        assert line in old.log
    # The first release needs a folder here, so it cannot start.
    assert (old.data_dir / "vhosts").is_file()
    old.restart(config=STAGING)
    assert texts(old.stomp({"host": "staging"}).browse("/queue/dialects")) == ["in another host"]
    assert old.log.count("upgrading from format 1") == 1


@pytest.mark.parametrize(
    ("step", "is_committed"),
    [((".log\n", 3), False), (AFTER_THE_SWAP, True), (("remove last-sync\n", 1), True)],
    ids=["while it copies", "after the swap", "while it deletes the old files"],
)
def test_it_can_be_killed_and_run_again(upgrade, step, is_committed):
    assert upgrade.kill_at(*step, random.Random(1))
    assert (upgrade.data_dir / "unfinished-upgrade").exists()
    assert (upgrade.data_dir / "vhosts").is_file() == is_committed
    upgrade.assert_all_is_there()


def test_a_file_system_that_cannot_swap_is_left_without_the_list_for_a_moment(upgrade):
    assert upgrade.kill_at(*AFTER_THE_SWAP)
    (upgrade.data_dir / "vhosts").unlink()
    # If the first release is started just then, it makes a new store.
    format_1.unpack(upgrade.data_dir)
    assert "move one of them" in refusal(upgrade.data_dir)
    shutil.rmtree(upgrade.data_dir / "vhosts")
    upgrade.assert_all_is_there()


@pytest.mark.parametrize("disk_size", ["64m"])
def test_it_says_beforehand_that_the_disk_is_too_full(new_broker, small_disk):
    broker, filler = new_broker(), small_disk / "other program"
    broker.data_dir.symlink_to(small_disk)
    format_1.unpack(small_disk)
    with filler.open("wb") as file:
        os.posix_fallocate(file.fileno(), 0, 56 << 20)
    output = refusal(broker.data_dir)
    assert "of free disk space" in output and "upgrading from" not in output
    filler.unlink()
    assert texts(broker.start().stomp().browse("/queue/paused")) == ["waits"]


@pytest.mark.parametrize("missing", ["%2F", "staging/journal", "staging/*", "%2F/journal/000014.log"])
def test_missing_data_is_refused(old, missing):
    for path in (old.data_dir / "vhosts").glob(missing):
        (shutil.rmtree if path.is_dir() else os.unlink)(path)
    output = refusal(old.data_dir)
    assert "damaged" in output and f"vhosts/{missing.split('/')[0]}" in output
    assert not (old.data_dir / "unfinished-upgrade").exists()


@pytest.mark.parametrize("name", ["vhosts", "vhosts/staging"])
def test_a_link_to_a_disk_that_is_not_mounted_is_refused(old, tmp_path, name):
    link = old.data_dir / name
    shutil.rmtree(link)
    link.symlink_to(tmp_path / "unmounted")
    complaint = f"{link} is a link to {tmp_path / 'unmounted'}"
    assert complaint in refusal(old.data_dir)
    # The folder is opened first, so no database is needed.
    database = f"postgres://belfry@/belfry?host={tmp_path}"
    copy = "copy-store", "--to", "postgres", "--data-dir", old.data_dir, "--store-url", database
    for command in (("salvage", old.data_dir, tmp_path / "new"), copy):
        status, output = run_belfry(*command)
        assert status == 1 and complaint in output, output
    assert link.is_symlink() and not (old.data_dir / "store").exists()


@pytest.mark.parametrize("name", ["vhosts", "vhosts/staging", "vhosts/staging/journal"])
def test_data_behind_a_link_is_refused_until_it_is_moved_in(old, tmp_path, name):
    link = old.data_dir / name
    elsewhere = link.rename(tmp_path / "elsewhere")
    link.symlink_to(elsewhere)
    output = refusal(old.data_dir)
    assert f"{link} is a symbolic link" in output and "upgrading from" not in output
    link.unlink()
    elsewhere.rename(link)
    old.start().restart(config=STAGING)
    assert texts(old.stomp({"host": "staging"}).browse("/queue/dialects")) == ["in another host"]


@pytest.mark.parametrize("name", ["vhosts", "vhosts/staging"])
def test_a_mount_point_is_refused_before_anything_is_copied(old, name):
    with mounted(old.data_dir / name, "--bind", old.data_dir / name) as path:
        output = refusal(path.parents[name.count("/")])
    assert f"{name} is a mount point" in output and "upgrading from" not in output


@pytest.mark.parametrize(("file", "at"), [("000012.blob", 5000), ("000014.log", 6), ("000014.log", 100_000)])
def test_a_damaged_folder_is_refused_and_can_be_salvaged(old, new_broker, file, at):
    path = old.data_dir / "vhosts/%2F/journal" / file
    content = bytearray(path.read_bytes())
    content[at] ^= 4
    path.write_bytes(content)
    assert "belfry salvage" in refusal(old.data_dir)

    new = new_broker("new", STAGING)
    status, report = run_belfry("salvage", old.data_dir, new.data_dir)
    assert status == 9 and "damage: " in report, report
    assert "Virtual host staging\n  queue dialects: 1 recovered of 1\n" in report
    assert texts(new.start().stomp().browse("/queue/paused")) == ["waits"]
    assert texts(new.stomp({"host": "staging"}).browse("/queue/dialects")) == ["in another host"]
