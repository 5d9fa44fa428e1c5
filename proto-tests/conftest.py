import contextlib
import shutil

import pytest

pytest.register_assert_rewrite("harness")

from harness import BINARY, Broker, Clock, Timeline  # noqa: E402

BROKERS = pytest.StashKey[list[Broker]]()


@pytest.fixture
def start_broker(request, tmp_path):
    """Starts a broker: `start_broker(config="", clock=None, env=None)`.

    The test fails if one of its brokers panics, or ends without being told to.
    """
    assert BINARY.exists(), f"{BINARY} is missing: `make test` builds it"
    brokers = request.node.stash[BROKERS] = []
    with contextlib.ExitStack() as cleanup:

        def start(config="", clock=None, env=None):
            broker = Broker(tmp_path / f"broker{len(brokers)}", config, clock, env)
            brokers.append(broker)
            # RocksDB sets aside tens of megabytes for each log, which adds up over a whole run.
            cleanup.callback(shutil.rmtree, broker.data_dir, ignore_errors=True)
            cleanup.callback(broker.close)
            return broker.start()

        yield start


@pytest.fixture
def config():
    """A test or a module overrides this, or parametrizes it."""
    return ""


@pytest.fixture
def broker(start_broker, config):
    return start_broker(config)


@pytest.fixture
def client(broker):
    """A raw STOMP 1.2 connection to `broker`."""
    return broker.stomp()


@pytest.fixture
def clock(tmp_path):
    """A simulated wall clock to give to `start_broker`. It stands on a Monday."""
    return Clock(tmp_path / "clock", "2030-01-07T10:00:30Z")


@pytest.fixture
def timeline(start_broker, clock):
    return Timeline(start_broker(clock=clock), clock)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed:
        for broker in item.stash.get(BROKERS, []):
            report.sections.append((f"log of {broker.folder.name}", broker.log[-4000:]))
    return report
