"""Every benchmark scenario runs, and passes its own checks, at a tiny size. Nothing here judges speed."""

import json
import subprocess
import sys
from xml.etree import ElementTree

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


@pytest.mark.parametrize("scenario", ["stream", "crowd", "transient", "paced", "schedule"])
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


@pytest.mark.parametrize("protocol", ["stomp", "amqp091", "amqp10"])
def test_every_shape_of_breadth_runs(bench, protocol):
    rows, table = bench(f"breadth --protocols {protocol}")
    assert [row["workload"] for row in rows] == [
        "breadth of 1",
        "breadth of 10",
        "fan-out to 10",
        "bodies of 1 MiB",
        "transactions of 1",
        "transactions of 100",
    ]
    assert all(row["messages"] > 0 for row in rows)
    assert rows[2]["deliveries_per_s"] == pytest.approx(10 * rows[2]["rate_per_s"])
    assert table.count("times one queue") == 1


def test_the_protocols_share_the_runs_of_depth(bench):
    rows, _ = bench("depth --runs 2")
    assert [(row["broker"], row["messages"]) for row in rows] == [
        (broker, count) for broker in ALL_PROTOCOLS for count in (100, 1000)
    ]


def test_lateness_is_measured_on_every_protocol_beside_one_load_of_jobs(bench):
    rows, _ = bench("lateness-pending")
    assert [(row["workload"], row["broker"], row["messages"]) for row in rows] == [
        ("lateness at 500/s, 1,000 pending", broker, 100) for broker in ALL_PROTOCOLS
    ]


def test_a_session_can_be_resumed_and_a_row_run_again(bench):
    [first], _ = bench("idle --protocols stomp")
    assert first["ready_ms"] > 0 and first["resident_mib"] > 0

    resumed, _ = bench("idle --protocols stomp,amqp091 --runs 2 --resume")
    assert [row["broker"] for row in resumed] == [ALL_PROTOCOLS[0]] * 2 + [ALL_PROTOCOLS[1]] * 2
    assert resumed[0] == first

    again, _ = bench("idle --protocols stomp")
    assert again[0]["broker"] == ALL_PROTOCOLS[0] and again[0] not in resumed
    assert again[1:] == resumed[2:]


def test_a_row_that_fails_does_not_keep_its_old_figures(bench, tmp_path):
    bench("idle --protocols stomp,amqp091")
    broken, figures = tmp_path / "broken", tmp_path / "figures.json"
    broken.mkdir()
    (broken / "belfry").symlink_to(BINARY)
    (broken / "belfry-load").symlink_to("/bin/false")
    places = ["--binaries", broken, "--data-root", tmp_path, "--json", figures]
    command = [sys.executable, ROOT / "benches/run.py", "idle", "--protocols", "stomp", *TINY.split(), *places]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 1 and "Incomplete: idle (Belfry, STOMP)" in done.stdout
    assert [row["broker"] for row in json.loads(figures.read_text())] == [ALL_PROTOCOLS[1]]


def test_the_report_judges_medians_against_the_best_peer_and_shows_losses(tmp_path):
    runs = [
        ("stream", "Belfry, STOMP", "rate_per_s", [50, 70, 900]),
        ("stream", "RabbitMQ 4 quorum queue, AMQP 0-9-1", "rate_per_s", [10]),
        ("stream", "Artemis <2>, AMQP 1.0", "rate_per_s", [40]),
        ("stream", "ActiveMQ Classic 6, STOMP", "rate_per_s", [1]),
        ("paced", "Belfry, AMQP 1.0", "latency_p99_ms", [3]),
        ("paced", "RabbitMQ 4 quorum queue, AMQP 0-9-1", "latency_p99_ms", [2]),
        ("paced", "Artemis <2>, AMQP 1.0", "latency_p99_ms", [6]),
        ("paced", "ActiveMQ Classic 6, STOMP", "latency_p99_ms", [9]),
        ("crowd", "Belfry, STOMP", "rate_per_s", [5]),
        # Without the others, it is not known to be the best.
        ("crowd", "Artemis <2>, AMQP 1.0", "rate_per_s", [1]),
    ]
    results, chart = tmp_path / "results.json", tmp_path / "chart.svg"
    rows = [{"workload": name, "broker": broker, key: value} for name, broker, key, values in runs for value in values]
    results.write_text(json.dumps(rows))
    command = [sys.executable, ROOT / "benches/report.py", results, "--chart", chart]
    targets, figures = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split("\n\n")
    assert targets.splitlines()[2:] == [
        "| stream | Rate at least 6 times RabbitMQ | 7 times: met |  |  |",
        "| stream | Rate at least 2 times the best peer (Artemis <2>, AMQP 1.0) | 1.75 times: **missed** |  |  |",
        "| paced | p99 at most 1 times the best peer (RabbitMQ 4 quorum queue, AMQP 0-9-1) "
        "|  |  | 1.5 times: **missed** |",
    ]
    assert "| stream | Belfry, STOMP | 70/s (50 to 900) |  |  |  |  | 3 |" in figures
    drawn = ElementTree.parse(chart)
    widths = [float(bar.get("width")) for bar in drawn.iterfind(".//{*}g/{*}rect")]
    assert [width / widths[0] for width in widths[:3]] == pytest.approx([1, 40 / 70, 10 / 70], abs=0.01)
    assert "Artemis <2>, AMQP 1.0" in drawn.getroot().itertext()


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
