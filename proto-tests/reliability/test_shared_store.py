"""The virtual hosts of a node share one store. None goes missing in silence, and none costs a file."""

import os
import shutil

import pytest

from api.client import Api
from harness import run_belfry, texts
from harness.psql import ask

TWO_HOSTS = 'virtual_hosts = ["other"]\n'


@pytest.fixture
def broker(new_broker):
    """A stopped broker with a message in each of two virtual hosts."""
    broker = new_broker(config=TWO_HOSTS).start()
    for host in ("/", "other"):
        broker.stomp({"host": host}).send("/queue/a", f"in {host}")
    broker.stop()
    return broker


def held(broker, host):
    return texts(broker.stomp({"host": host}).browse("/queue/a"))


@pytest.mark.rocksdb("its files are counted")
def test_more_virtual_hosts_take_no_more_files(new_broker):
    def files(count):
        names = [f"tenant {number}" for number in range(count)]
        broker = new_broker(str(count), f"virtual_hosts = {names}").start()
        broker.stop()
        return len(list((broker.data_dir / "store").rglob("*")))

    assert files(200) == files(1)


@pytest.mark.rocksdb("its folders are moved")
@pytest.mark.parametrize("missing", ["store", "store/journal"])
def test_a_missing_store_is_refused_until_it_is_back(broker, missing):
    away = (broker.data_dir / missing).rename(broker.folder / "away")
    assert not broker.start_or_refuse()
    assert f"{missing} is missing" in broker.log
    away.rename(broker.data_dir / missing)
    assert held(broker.start(), "other") == ["in other"]


@pytest.mark.rocksdb("its folders are moved")
def test_a_store_that_lacks_a_virtual_host_is_refused(broker, new_broker):
    earlier = new_broker("earlier").start()
    earlier.stop()
    shutil.rmtree(broker.data_dir / "store")
    (earlier.data_dir / "store").rename(broker.data_dir / "store")
    assert not broker.start_or_refuse()
    assert 'lists the virtual host "other"' in broker.log


@pytest.mark.parametrize("rows", ["catalog WHERE key >= int4send(2)", "hosts WHERE name = 'other'"])
def test_a_virtual_host_whose_rows_are_missing_is_refused(broker, rows):
    if not broker.database_url:
        pytest.skip("about PostgreSQL")
    ask(broker.database_url, f"DELETE FROM belfry_{broker.store_name}.{rows}")
    for _ in range(2):
        assert not broker.start_or_refuse()
    assert 'the virtual host "other"' in broker.log
    broker.config_file.write_text("")
    assert held(broker.start(), "/") == ["in /"]


@pytest.mark.rocksdb("its files are damaged and salvaged")
@pytest.mark.parametrize("has_list", [True, False], ids=["", "and the list"])
def test_salvage_finds_the_virtual_hosts_without_the_catalog(broker, new_broker, has_list):
    broker.start().stop()
    for table in broker.data_dir.rglob("*.sst"):
        if b"in other" not in table.read_bytes():
            table.unlink()
    if not has_list:
        (broker.data_dir / "vhosts").unlink()
    name = "other" if has_list else "salvaged.2"
    new = new_broker("new", f'virtual_hosts = ["{name}"]')
    status, report = run_belfry("salvage", broker.data_dir, new.data_dir)
    assert status == 9 and f"Virtual host {name}\n" in report, report
    assert texts(new.start().stomp({"host": name}).browse("/queue/salvaged.0")) == ["in other"]


@pytest.mark.rocksdb("its files are damaged and salvaged")
def test_a_damaged_block_of_one_virtual_host_leaves_the_other_whole(broker, new_broker):
    bodies = [os.urandom(4000).hex() for _ in range(100)]
    client = broker.start().stomp()
    # Sent one by one, none is in a chunk, so all are in one table.
    for text in bodies:
        client.send("/queue/a", text)
    broker.stomp({"host": "other"}).send("/queue/a", "in the same file")
    broker.restart()
    broker.stop()
    [table] = [path for path in broker.data_dir.rglob("*.sst") if b"in the same file" in path.read_bytes()]
    table.write_bytes(table.read_bytes().replace(bodies[50].encode(), bytes(8000)))

    assert "damaged" in Api(broker.start()).error(409, "GET", "/queues/a/messages", limit=100)
    assert held(broker, "other") == ["in other", "in the same file"]
    broker.stop()
    status, report = run_belfry("salvage", broker.data_dir, new_broker("new").data_dir)
    assert status == 9 and "LOST" in report
    assert "Virtual host other\n  queue a: 2 recovered of 2\n  jobs: 0 recovered of 0\n" in report
