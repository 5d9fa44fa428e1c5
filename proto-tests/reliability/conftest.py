import contextlib

import pytest

from harness import discard_data

pytest.register_assert_rewrite("reliability.damage")

from .disk import Disk  # noqa: E402
from .subject import Subject  # noqa: E402


@pytest.fixture
def subject(tmp_path):
    """Makes a broker that is not started yet: `subject(name, config="", clock=None, env=None)`."""
    with contextlib.ExitStack() as cleanup:

        def make(name="broker", config="", **options):
            broker = Subject(tmp_path.resolve() / name, config, **options)
            (broker.folder / "belfry.log").touch()
            cleanup.callback(discard_data, broker)
            cleanup.callback(broker.close)
            return broker

        yield make


@pytest.fixture
def disk(tmp_path):
    """That of the subject named `broker`, if it is given `env=disk.environment`."""
    return Disk(tmp_path / "broker/data", tmp_path / "disk")
