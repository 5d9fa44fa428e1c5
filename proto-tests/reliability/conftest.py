import contextlib

import pytest

from harness import discard_data

pytest.register_assert_rewrite("reliability.damage")

from .crashable_broker import CrashableBroker  # noqa: E402
from .disk import Disk, mounted  # noqa: E402


@pytest.fixture
def new_broker(tmp_path):
    """Makes a broker that is not started yet: `new_broker(name, config="", clock=None, env=None)`."""
    with contextlib.ExitStack() as cleanup:

        def make(name="broker", config="", **options):
            broker = CrashableBroker(tmp_path.resolve() / name, config, **options)
            (broker.folder / "belfry.log").touch()
            cleanup.callback(discard_data, broker)
            cleanup.callback(broker.close)
            return broker

        yield make


@pytest.fixture
def disk(tmp_path):
    """The simulated disk of the broker named `broker`, if that is given `env=disk.environment`."""
    return Disk(tmp_path / "broker/data", tmp_path / "disk")


@pytest.fixture
def disk_size():
    return "1g"


@pytest.fixture
def small_disk(tmp_path, disk_size):
    """A file system in memory, in a mount namespace of its own."""
    with mounted(tmp_path, "-t", "tmpfs", "-o", f"size={disk_size}", "none") as path:
        yield path
