"""Every benchmark scenario runs, and passes its own checks, at a tiny size. Nothing here judges speed."""

import json
import subprocess
import sys

import pytest

from harness import BINARY, ROOT

TINY = "--brokers belfry --scale 0.0001 --duration 0.2 --warm-up 0 --firing-rates 500"
ALL_PROTOCOLS = ["Belfry, STOMP", "Belfry, AMQP 0-9-1", "Belfry, AMQP 1.0"]


@pytest.fixture
def bench(tmp_path):
    def run(arguments):
        data, figures = tmp_path / "data", tmp_path / "figures.json"
        places = ["--binaries", BINARY.parent, "--data-root", data, "--json", figures]
        command = [sys.executable, ROOT / "benches/run.py", *arguments.split(), *TINY.split(), *places]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr
        assert list(data.iterdir()) == []
        return json.loads(figures.read_text()), done.stdout

    return run


@pytest.mark.parametrize("scenario", ["stream", "crowd", "transient", "paced"])
def test_a_scenario_runs_on_every_protocol(bench, scenario):
    rows, table = bench(scenario)
    assert [row["broker"] for row in rows] == ALL_PROTOCOLS
    assert all(row["messages"] > 0 and row["peak_memory_mib"] > 0 for row in rows)
    assert table.count("times STOMP") == 2


def test_counted_scenarios_move_exactly_their_count(bench):
    rows, _ = bench("backlog lateness burst")
    assert [(row["workload"], row["messages"]) for row in rows] == [
        ("backlog of 200", 200),
        ("lateness at 500/s", 100),
        ("burst of 100", 100),
    ]


@pytest.mark.interop
def test_the_connectors_move_exactly_their_count(bench):
    rows, _ = bench("file forward")
    assert [row["messages"] for row in rows] == [100, 50]


def test_scheduled_messages_are_stored_and_then_arrive(bench):
    [row], _ = bench("schedule")
    assert row["messages"] > 0


@pytest.mark.parametrize("protocol", ["stomp", "amqp091", "amqp10"])
def test_pending_jobs_are_kept_replaced_and_cancelled(bench, protocol):
    rows, _ = bench(f"pending --protocols {protocol}")
    assert [(row["workload"], row.get("messages")) for row in rows] == [
        ("load 1,000 jobs", 1000),
        ("restart after SIGKILL, 1,000 pending", None),
        ("restart after SIGTERM, 1,000 pending", None),
        ("lateness at 500/s, 1,000 pending", 100),
        ("add 100 by id, 1,000 pending", 100),
        ("replace 100 by id, 1,000 pending", 100),
        ("cancel 100 by id, 1,000 pending", 100),
    ]
