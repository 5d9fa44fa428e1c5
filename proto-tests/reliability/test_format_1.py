"""Every later version must open format-1.tar.gz and find all that it holds."""

import pytest

from harness import Clock, run_belfry

from .format_1 import WRITTEN_AT, assert_all_is_there, config, unpack

pytestmark = pytest.mark.rocksdb("the archive is a data folder")


@pytest.mark.parametrize("salvaged", [False, True], ids=["as it is", "salvaged"])
def test_all_is_there(new_broker, tmp_path, salvaged):
    clock = Clock(tmp_path / "clock", WRITTEN_AT)
    broker = new_broker(config=config(tmp_path / "inbox"), clock=clock)
    folder = tmp_path / "old" if salvaged else broker.data_dir
    unpack(folder)
    if salvaged:
        status, report = run_belfry("salvage", folder, broker.data_dir)
        assert status == 0, report
    assert_all_is_there(broker.start(), clock)
