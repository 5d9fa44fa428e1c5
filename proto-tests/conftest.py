import contextlib

import pytest

pytest.register_assert_rewrite(
    "harness", "api.client", "amqp091.client", "reliability.format_1", "reliability.rounds", "deploy.monitoring"
)

from harness import BINARY, DATABASE_URL, Broker, Clock, Timeline, discard_data  # noqa: E402

BROKERS = pytest.StashKey[list[Broker]]()


def pytest_runtest_setup(item):
    if DATABASE_URL and (mark := item.get_closest_marker("rocksdb")):
        pytest.skip(f"about RocksDB: {mark.args[0]}")


@pytest.fixture
def brokers(request):
    """Those whose logs are shown if the test fails."""
    return request.node.stash.setdefault(BROKERS, [])


@pytest.fixture
def start_broker(brokers, tmp_path):
    """Starts a broker: `start_broker(config="", clock=None, env=None)`.

    The test fails if one of its brokers panics, or ends without being told to.
    """
    assert BINARY.exists(), f"{BINARY} is missing: `make test` builds it"
    with contextlib.ExitStack() as cleanup:

        def start(config="", clock=None, env=None):
            broker = Broker(tmp_path / f"broker{len(brokers)}", config, clock, env)
            brokers.append(broker)
            cleanup.callback(discard_data, broker)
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
