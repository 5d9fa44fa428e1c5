#!/usr/bin/env python3
"""Runs benchmark scenarios on one broker at a time, and prints Markdown tables."""

import argparse
import contextlib
import os
import signal
import subprocess
import sys
import textwrap
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from bench import Bench, Trial
from brokers import ROOT, BenchError
from cross_check import install_tools
from peers import PEERS
from results import PROTOCOLS, Case, Results
from scenarios import DESCRIPTIONS, FULL, LARGE, SCENARIOS
from tables import headlines, markdown

BROKERS = ["belfry", *PEERS, "belfry-postgres"]
TARGET = ROOT / os.environ.get("CARGO_TARGET_DIR", "target")
FULL_RESULTS = TARGET / "bench.json"

USAGE_NOTES = """
The peers run stream, crowd, transient, paced and idle, and those with a
scheduler run schedule. Belfry runs on each of --protocols, except that
lateness, backlog, burst and pending use only the first. The broker
belfry-postgres is Belfry with its store in PostgreSQL, and runs stream.

--full measures the published figures, in about two hours. It runs the
scenarios marked * three times on every broker, and saves each run in
target/bench.json as it ends. It sets --long-duration to 60, so that the
figures include compaction. Scenario names and other options override it.
A row that is measured again loses its earlier runs in the file when it
starts, unless you add --resume.

examples:
  make bench                           one short run of each default scenario
  make bench ARGS=--full               the published figures
  make bench ARGS="--full --resume"    continue after an interruption
  make bench ARGS="--full crowd --brokers belfry --protocols stomp"
                                       measure one row again
  benches/run.py --binaries target/release paced
                                       build nothing
  benches/report.py target/bench.json --chart docs/performance.svg
                                       print saved tables, and draw the chart

The exit status is 1 if a run failed a check. A missed target is no failure.
docs/performance.md has the method, and `belfry-load --help` the options of
the load generator.
"""


def scenarios_help() -> str:
    lines = ["scenarios (* is part of --full; + writes over 10 GB, so it is not a default):"]
    for name in SCENARIOS:
        label = f"  {name} {'*' if name in FULL else ''}{'+' if name in LARGE else ''}"
        lines += textwrap.wrap(DESCRIPTIONS[name], 79, initial_indent=label.ljust(24), subsequent_indent=" " * 24)
    return "\n".join(lines)


def names(known: Collection[str]) -> Callable[[str], list[str]]:
    """An argument type for a comma-separated list of known names."""

    def parse(text: str) -> list[str]:
        if unknown := [name for name in text.split(",") if name not in known]:
            raise argparse.ArgumentTypeError(f"{unknown[0]!r} is not one of {', '.join(known)}")
        return text.split(",")

    return parse


def positive(text: str) -> float:
    if not 0 < float(text) < float("inf"):
        raise argparse.ArgumentTypeError(f"{text} is not a number above zero")
    return float(text)


def count(text: str) -> int:
    positive(text)
    return int(text)


def counts(text: str) -> list[int]:
    return [count(part) for part in text.split(",")]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog=f"{scenarios_help()}\n{USAGE_NOTES}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    usual = [name for name in SCENARIOS if name not in LARGE]
    add(
        "scenarios",
        nargs="*",
        type=names(SCENARIOS),
        help="the scenarios to run, listed below (all but those marked +)",
    )
    add("--full", action="store_true", help="measure the published figures, as described below")
    add("--duration", type=positive, help="seconds of sending in a timed workload; paced takes twice as long (10)")
    add(
        "--long-duration",
        type=positive,
        help="seconds of sending in stream, crowd and schedule (--duration, or 60 with --full)",
    )
    add("--warm-up", type=float, default=3, help="seconds of unmeasured traffic before Belfry's run (%(default)s)")
    add("--peer-warm-up", type=float, default=30, help="seconds of unmeasured traffic for a new JVM (%(default)s)")
    add("--runs", type=count, help="how often to measure each row, for a median and a range (1, or 3 with --full)")
    add("--brokers", type=names(BROKERS), help=f"any of {','.join(BROKERS)} (all but the last, or all with --full)")
    add("--protocols", type=names(PROTOCOLS), default=",".join(PROTOCOLS), help="Belfry's protocols (%(default)s)")
    add(
        "--postgres-protocols",
        type=names(PROTOCOLS),
        default="amqp091",
        help="belfry-postgres's protocols (%(default)s)",
    )
    for name, peer in PEERS.items():
        add(
            f"--{name}-protocols",
            type=names(peer.PROTOCOLS),
            default=[],
            help=f"any of {','.join(peer.PROTOCOLS)} (its fastest in each workload)",
        )
    add("--firing-rates", type=counts, default="1000,20000", help="jobs a second in lateness (%(default)s)")
    add("--scale", type=positive, default=1, help="multiplies the counts of messages, jobs and queues")
    add("--binaries", type=Path, help="a folder with belfry and belfry-load, to use instead of a release build")
    add("--data-root", type=Path, default=TARGET, help="a folder on the disk to measure (Cargo's target folder)")
    add("--json", type=Path, help="save each run in this file. Its other rows are kept")
    add("--resume", action="store_true", help="skip the runs that the --json file already has")
    add("--list", action="store_true", help="print the rows that would be run, and run nothing")
    arguments = parser.parse_args()
    full = arguments.full
    arguments.scenarios = [name for group in arguments.scenarios for name in group] or (FULL if full else usual)
    arguments.long_duration = arguments.long_duration or arguments.duration or (60 if full else 10)
    arguments.duration = arguments.duration or 10
    arguments.runs = arguments.runs or (3 if full else 1)
    arguments.brokers = arguments.brokers or (BROKERS if full else BROKERS[:-1])
    arguments.json = arguments.json or (FULL_RESULTS if full else None)
    if arguments.resume and not arguments.json:
        parser.error("--resume needs --json or --full")
    return arguments


def configure(arguments: argparse.Namespace) -> Bench:
    brokers = arguments.brokers
    return Bench(
        binaries=(arguments.binaries or TARGET / "release").resolve(),
        data_root=arguments.data_root.resolve(),
        protocols=arguments.protocols if "belfry" in brokers else [],
        postgres_protocols=arguments.postgres_protocols if "belfry-postgres" in brokers else [],
        peers={peer: getattr(arguments, f"{name}_protocols") for name, peer in PEERS.items() if name in brokers},
        runs=arguments.runs,
        duration=arguments.duration,
        long_duration=arguments.long_duration,
        warm_up=max(arguments.warm_up, 0),
        peer_warm_up=max(arguments.peer_warm_up, 0),
        scale=arguments.scale,
        firing_rates=arguments.firing_rates,
    )


def prepare(arguments: argparse.Namespace, bench: Bench) -> None:
    """Builds and installs first, so that neither fails an hour into the session."""
    needed = ["belfry-load", *(["belfry"] if bench.protocols or bench.postgres_protocols else [])]
    if not arguments.binaries:
        build = ["cargo", "build", "--release", "--locked", *(f"--bin={name}" for name in needed)]
        subprocess.run(build, cwd=ROOT, check=True)
    if missing := [name for name in needed if not (bench.binaries / name).is_file()]:
        raise BenchError(f"there is no {missing[0]} in {bench.binaries}")
    bench.data_root.mkdir(parents=True, exist_ok=True)
    if arguments.json:
        arguments.json.parent.mkdir(parents=True, exist_ok=True)
    for peer in bench.peers:
        peer.install()
    if "cross-check" in arguments.scenarios:
        install_tools(bench)


def plan(trials: Sequence[Trial], done: Counter[Case]) -> list[tuple[Trial, list[int]]]:
    """The trials that still have runs to make, each with the indexes of those runs. `done` counts the runs to skip."""
    work, spare = [], done.copy()
    for trial in trials:
        wanted = []
        for index, case in enumerate(trial.cases):
            spare[case] -= 1
            if spare[case] < 0:
                wanted.append(index)
        if wanted and trial.indivisible:
            done.subtract(case for index, case in enumerate(trial.cases) if index not in wanted)
            wanted = list(range(len(trial.cases)))
        if wanted:
            work.append((trial, wanted))
    return work


def run_trial(trial: Trial, wanted: list[int], results: Results, done: Counter[Case]) -> None:
    """Makes the wanted runs of one trial, and saves each as it ends."""
    for index in wanted:
        results.keep_only(trial.cases[index], done[trial.cases[index]])
    # However this ends, the broker is stopped before the next one starts.
    with contextlib.closing(trial.run(wanted)) as runs:
        for index, figures in zip(wanted, runs, strict=True):
            case = trial.cases[index]
            results.record(case, figures)
            done[case] += 1
            print(f"    {case.workload}; {case.broker}: {headlines(results, case)}", file=sys.stderr)


def main() -> int:
    arguments = parse_arguments()
    # Brokers are stopped on the way out, which these signals would otherwise skip.
    for stop in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, signal.default_int_handler)
    failed: list[str] = []
    results = Results(None)
    try:
        bench, results = configure(arguments), Results(arguments.json)
        trials = [trial for name in arguments.scenarios for trial in SCENARIOS[name](bench) if trial.cases]
        if not trials:
            raise BenchError("none of these scenarios runs on these brokers")
        done = Counter({case: len(runs) for case, runs in results.runs.items() if arguments.resume})
        work = plan(trials, done)
        if arguments.list:
            for case, runs in Counter(trial.cases[index] for trial, wanted in work for index in wanted).items():
                print(f"{runs} of {case.workload}; {case.broker}")
            return 0
        prepare(arguments, bench)
        for nth, (trial, wanted) in enumerate(work, 1):
            first = trial.cases[wanted[0]]
            print(f"==> {nth} of {len(work)}: {first.workload}; {first.broker}", file=sys.stderr)
            try:
                run_trial(trial, wanted, results, done)
            except (BenchError, subprocess.SubprocessError) as error:
                print(f"error: {error}", file=sys.stderr)
                failed.append(f"{first.workload} ({first.broker})")
    except (BenchError, OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        failed.append("interrupted")
    print(markdown(results))
    if failed:
        print(f"\nIncomplete: {', '.join(failed)}")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
