"""`stream` on Belfry with its store in PostgreSQL. The database's costs count as the broker's."""

import contextlib
import json
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from bench import Bench, Comparison, Entry, Rows
from brokers import ROOT, BenchError
from results import Case
from usage import cpu_seconds, memory_mib

if TYPE_CHECKING:
    from harness.postgres import Postgres

WORKLOAD = "stream on PostgreSQL"
# Commits are synced, as by default. These two are what its manual says to raise on a server that writes much.
SETTINGS = {"shared_buffers": "1GB", "max_wal_size": "4GB"}
TABLES_SIZE = """
SELECT sum(pg_total_relation_size(oid)) FROM pg_class
WHERE relkind = 'r' AND relnamespace = 'belfry_default'::regnamespace
"""
THIRDS = ("first", "second", "last")
SAMPLES_PER_THIRD = 5
MIB = 1 << 20


@contextlib.contextmanager
def postgres() -> Iterator["Postgres"]:
    subprocess.run([ROOT / "scripts/setup-interop-postgres.sh"], check=True, stdout=sys.stderr)
    sys.path.append(str(ROOT / "proto-tests"))
    try:
        from harness.postgres import Postgres
    except ImportError as error:
        raise BenchError(f"the scenario postgres needs the tests' Python, as in `make bench`: {error}") from error
    with contextlib.closing(Postgres()) as database:
        yield database.create(**SETTINGS)


def scenario(bench: Bench) -> list[Comparison]:
    def run(case: Case) -> Rows:
        protocol = case.protocol
        with (
            postgres() as database,
            bench.belfry(case.broker, f"[store]\nurl = {json.dumps(database.url)}\n") as broker,
        ):
            server = int((database.folder / "data/postmaster.pid").read_text().split()[0])
            bench.send_for(bench.warm_up, broker, protocol, "stream")
            cpu, sizes, memory = tree_cpu_seconds(server), [], 0.0
            with ThreadPoolExecutor() as pool:
                started = time.monotonic()
                stream = pool.submit(bench.send_for, bench.long_duration, broker, protocol, "stream")
                samples = len(THIRDS) * SAMPLES_PER_THIRD
                for nth in range(1, samples + 1):
                    time.sleep(max(started + bench.long_duration * nth / samples - time.monotonic(), 0))
                    sizes.append(int(database.sql(TABLES_SIZE)) / MIB)
                    memory = max(memory, tree_memory_mib(server))
                figures = stream.result()
            database_cpu_us = (tree_cpu_seconds(server) - cpu) * 1e6 / figures["messages"]
            peaks = [max(sizes[first:][:SAMPLES_PER_THIRD]) for first in range(0, samples, SAMPLES_PER_THIRD)]
            yield (
                case,
                {
                    **figures,
                    "database_cpu_us": database_cpu_us,
                    "database_memory_mib": memory,
                    "broker_cpu_us": figures["broker_cpu_us"] + database_cpu_us,
                    "peak_memory_mib": figures["peak_memory_mib"] + memory,
                    "bodies_mib": figures["messages"] * 1024 / MIB,
                    **{f"tables_{third}_third_mib": peak for third, peak in zip(THIRDS, peaks, strict=True)},
                    "tables_growth_times": peaks[2] / peaks[1],
                },
            )

    cases = [Case(WORKLOAD, build, protocol) for protocol in bench.protocols for build in bench.builds]
    entries = [Entry(f"{WORKLOAD}; {case.title}", partial(run, case)) for case in cases]
    return [Comparison(WORKLOAD, entries, max(bench.runs - 1, 1))]


def process_tree(server: int) -> list[int]:
    """The PostgreSQL server and its child processes."""
    return [server, *map(int, Path(f"/proc/{server}/task/{server}/children").read_text().split())]


def tree_cpu_seconds(server: int) -> float:
    total = 0.0
    for pid in process_tree(server):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            total += cpu_seconds(pid)
    return total


def tree_memory_mib(server: int) -> float:
    """The sum of proportional set sizes, so that the shared buffers count once."""
    total = 0.0
    for pid in process_tree(server):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            total += memory_mib(pid, "Pss", "smaps_rollup")
    return total
