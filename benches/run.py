#!/usr/bin/env python3
"""Runs benchmark scenarios on one broker at a time, and prints a Markdown table. See docs/performance.md."""

import argparse
import dataclasses
import json
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Collection
from pathlib import Path

from brokers import BenchError, install_rabbitmq
from results import Result, markdown
from scenarios import LARGE, PROTOCOLS, SCENARIOS, Bench

ROOT = Path(__file__).resolve().parent.parent
TARGET = ROOT / os.environ.get("CARGO_TARGET_DIR", "target")


def names(known: Collection[str]) -> Callable[[str], list[str]]:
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
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    usual = [name for name in SCENARIOS if name not in LARGE]
    add("scenarios", nargs="*", type=names(SCENARIOS), help=f"{', '.join(usual)} (the default); {', '.join(LARGE)}")
    add("--duration", type=positive, default=10, help="seconds of sending in a timed workload (%(default)s)")
    add("--warm-up", type=float, default=3, help="seconds of the same before it, not measured (%(default)s)")
    add("--runs", type=count, default=1, help="repeat everything, and give medians and ranges (%(default)s)")
    add("--brokers", type=names(["belfry", "rabbitmq"]), default="belfry,rabbitmq", help="(%(default)s)")
    add("--protocols", type=names(PROTOCOLS), default=",".join(PROTOCOLS), help="for Belfry (%(default)s)")
    add("--rabbitmq-protocols", type=names(PROTOCOLS), default="amqp091", help="(%(default)s)")
    add("--firing-rates", type=counts, default="1000,20000", help="jobs a second in lateness (%(default)s)")
    add("--scale", type=positive, default=1, help="multiplies the counts of backlog, burst, pending and depth")
    add("--binaries", type=Path, help="a folder with belfry and belfry-load, to use instead of a release build")
    add("--data-root", type=Path, default=TARGET, help="a folder on the disk to measure (Cargo's target folder)")
    add("--json", type=Path, help="also write every figure of every run to this file")
    arguments = parser.parse_args()
    arguments.scenarios = [name for group in arguments.scenarios for name in group] or usual
    return arguments


def prepare(arguments: argparse.Namespace) -> Bench:
    with_belfry, with_rabbitmq = "belfry" in arguments.brokers, "rabbitmq" in arguments.brokers
    needed = ["belfry-load", *(["belfry"] if with_belfry else [])]
    if not arguments.binaries:
        build = ["cargo", "build", "--release", "--locked", *(f"--bin={name}" for name in needed)]
        subprocess.run(build, cwd=ROOT, check=True)
    binaries = (arguments.binaries or TARGET / "release").resolve()
    if missing := [name for name in needed if not (binaries / name).is_file()]:
        raise BenchError(f"there is no {missing[0]} in {binaries}")
    arguments.data_root.mkdir(parents=True, exist_ok=True)
    return Bench(
        binaries=binaries,
        data_root=arguments.data_root.resolve(),
        belfry_protocols=arguments.protocols if with_belfry else [],
        rabbitmq_protocols=arguments.rabbitmq_protocols if with_rabbitmq else [],
        rabbitmq_prefix=install_rabbitmq() if with_rabbitmq else Path(),
        duration=arguments.duration,
        warm_up=max(arguments.warm_up, 0),
        scale=arguments.scale,
        firing_rates=arguments.firing_rates,
    )


def main() -> int:
    arguments = parse_arguments()
    # Brokers are stopped on the way out, which these signals would otherwise skip.
    for stop in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, signal.default_int_handler)
    results: list[Result] = []
    failed: list[str] = []
    try:
        bench = prepare(arguments)
        # Whole rounds, so that a slow minute of the machine does not fall on one broker's runs alone.
        trials = [(name, trial) for name in arguments.scenarios for trial in SCENARIOS[name](bench)]
        if not trials:
            raise BenchError("none of these scenarios runs on these brokers")
        for name, trial in trials * arguments.runs:
            try:
                results.extend(trial())
            except BenchError as error:
                print(f"error: {name}: {error}", file=sys.stderr)
                failed.append(name)
    except (BenchError, OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        failed.append("interrupted")
    print(markdown(results))
    if failed:
        print(f"\nIncomplete: {', '.join(failed)}")
    if arguments.json:
        records = [dataclasses.asdict(result.case) | dict(result.figures) for result in results]
        arguments.json.write_text(json.dumps(records, indent=2) + "\n")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
