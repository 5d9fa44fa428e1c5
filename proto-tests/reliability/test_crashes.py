"""Faults at random moments under a mixed load. `make soak` runs many more rounds."""

import pytest

from .flows import Resending
from .rounds import Rounds


def test_kills(new_broker):
    rounds = Rounds(new_broker)
    for _ in range(4):
        rounds.kill()
    rounds.check()


@pytest.mark.rocksdb("writes to the data folder are lost or fail")
def test_power_cuts(new_broker, disk):
    rounds = Rounds(new_broker, disk)
    for _ in range(4):
        rounds.cut_power()
    rounds.check()


@pytest.mark.rocksdb("writes to the data folder are lost or fail")
def test_without_syncs_a_power_cut_is_seen_to_lose_messages(new_broker, disk):
    rounds = Rounds(new_broker, disk, [Resending()])
    with disk.fault("ignored-sync"), rounds.under_load():
        rounds.broker.kill()
    disk.cut_power()
    rounds.broker.start()
    with pytest.raises(AssertionError, match="lost"):
        rounds.check()


@pytest.mark.parametrize(("fault", "cause"), [("failing-sync", "Input/output error"), ("full", "No space left")])
@pytest.mark.rocksdb("writes to the data folder are lost or fail")
def test_a_failing_disk_confirms_nothing_and_service_resumes_by_itself(new_broker, disk, fault, cause):
    rounds = Rounds(new_broker, disk)
    for then_cut_power in (False, True):
        rounds.fail(fault, then_cut_power)
    rounds.check()
    assert cause in rounds.broker.log
