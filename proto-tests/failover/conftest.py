import contextlib
import functools

import pytest

from harness import discard_data
from harness.broker import LONG_LEASE
from harness.postgres import Postgres
from harness.relay import Relay

from .cluster import Node, store
from .faults import Faults


@pytest.fixture
def cleanup():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def fsync():
    """A kill loses nothing that the kernel has, and on a busy disk a sync can outlast a lease."""
    return "off"


@pytest.fixture(scope="session")
def empty_database():
    with contextlib.closing(Postgres()) as database:
        database.create(fsync="off").stop()
        yield database


@pytest.fixture
def postgres(cleanup, empty_database, fsync):
    return cleanup.enter_context(contextlib.closing(Postgres())).copy(empty_database, fsync=fsync)


@pytest.fixture
def replica(cleanup):
    """A second server, which has yet to `follow` the first."""
    return cleanup.enter_context(contextlib.closing(Postgres()))


@pytest.fixture
def new_relay(postgres, cleanup):
    return lambda: cleanup.enter_context(contextlib.closing(Relay(postgres.port)))


@pytest.fixture
def relay(new_relay):
    return new_relay()


@pytest.fixture
def node(brokers, tmp_path, cleanup):
    """Makes a node that is not started yet. Keywords are keys of `[store]`, and without a URL it uses RocksDB."""

    def make(label, url, config="", clock=None, env=None, lease=LONG_LEASE, **keys):
        table = store(url, node=label, lease=lease, **keys) if url else ""
        made = Node(tmp_path / label, config + table, clock, env)
        (made.folder / "belfry.log").touch()
        brokers.append(made)
        cleanup.callback(discard_data, made)
        cleanup.callback(made.close)
        return made

    return make


@pytest.fixture
def faults(node, postgres, replica, new_relay):
    """`faults(lease, seed=1)`. A lease of `None` means the default timeouts."""
    return functools.partial(Faults, node, postgres, replica, new_relay)
