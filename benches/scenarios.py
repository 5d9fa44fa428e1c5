"""The scenarios: which workloads of `belfry-load` run on which broker, and what each is compared with."""

import contextlib
import json
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

import connectors
from brokers import RABBITMQ_VERSION, Belfry, BenchError, Broker, RabbitMQ
from results import Case, Figures, Result

PROTOCOLS = {"stomp": "STOMP", "amqp091": "AMQP 0-9-1", "amqp10": "AMQP 1.0"}
MILLION = 1_000_000

SomeBroker = TypeVar("SomeBroker", bound=Broker)
# A trial has a fresh broker to itself.
Trial = Callable[[], Iterator[Result]]


@dataclass(frozen=True)
class Bench:
    binaries: Path
    data_root: Path
    # The protocols to run each broker on. None at all leaves that broker out.
    belfry_protocols: Sequence[str]
    rabbitmq_protocols: Sequence[str]
    rabbitmq_prefix: Path
    duration: float
    warm_up: float
    scale: float
    firing_rates: Sequence[int]

    def scaled(self, count: int) -> int:
        return max(round(count * self.scale), 10)

    @contextlib.contextmanager
    def running(self, make: Callable[[Path], SomeBroker]) -> Iterator[SomeBroker]:
        with tempfile.TemporaryDirectory(prefix="bench-", dir=self.data_root) as folder:
            broker = make(Path(folder))
            try:
                broker.start()
                yield broker
            except (BenchError, OSError) as error:
                raise BenchError(f"{error}\nThe broker's log ends:\n{broker.last_words()}") from error
            finally:
                broker.discard()

    def belfry(self, config: str = "") -> contextlib.AbstractContextManager[Belfry]:
        return self.running(partial(Belfry, binary=self.binaries / "belfry", config=config))

    def rabbitmq(self) -> contextlib.AbstractContextManager[RabbitMQ]:
        return self.running(partial(RabbitMQ, prefix=self.rabbitmq_prefix))

    def load(self, broker: Broker, protocol: str, workload: str, **options: str | int) -> Figures:
        arguments = [workload, broker.address(protocol), f"--protocol={protocol}"]
        arguments += [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
        print(f"==> {type(broker).__name__}: belfry-load {' '.join(arguments)}", file=sys.stderr)
        command = [str(self.binaries / "belfry-load"), *arguments, f"--pid={broker.pid}", "--json"]
        run = subprocess.run(command, capture_output=True, text=True, check=False)
        if run.returncode != 0:
            raise BenchError(run.stderr.strip() or f"belfry-load ended with status {run.returncode}")
        return {name: value for name, value in json.loads(run.stdout).items() if not isinstance(value, str)}

    def timed(self, broker: Broker, protocol: str, workload: str, **options: str | int) -> Figures:
        if self.warm_up:
            self.load(broker, protocol, workload, duration=seconds(self.warm_up), **options)
        return self.load(broker, protocol, workload, duration=seconds(self.duration), **options)


def seconds(value: float) -> str:
    return f"{round(value * 1000)}ms"


def on_belfry(workload: str, protocol: str) -> Case:
    return Case(workload, f"Belfry, {PROTOCOLS[protocol]}")


def side_by_side(workload: str, queue_type: str, bench: Bench) -> list[Trial]:
    def on_rabbitmq(protocol: str) -> Case:
        return Case(workload, f"RabbitMQ {RABBITMQ_VERSION} {queue_type} queue, {PROTOCOLS[protocol]}")

    def belfry(protocol: str) -> Iterator[Result]:
        baselines = {"RabbitMQ": on_rabbitmq("amqp091"), "STOMP": on_belfry(workload, "stomp")}
        with bench.belfry() as broker:
            yield Result(on_belfry(workload, protocol), bench.timed(broker, protocol, workload), baselines)

    def rabbitmq(protocol: str) -> Iterator[Result]:
        with bench.rabbitmq() as broker:
            yield Result(on_rabbitmq(protocol), bench.timed(broker, protocol, workload, queue_type=queue_type))

    return [
        *(partial(belfry, protocol) for protocol in bench.belfry_protocols),
        *(partial(rabbitmq, protocol) for protocol in bench.rabbitmq_protocols),
    ]


def belfry_alone(trial: Callable[[Bench, Belfry, str], Iterator[Result]], bench: Bench) -> list[Trial]:
    """What these measure lies in the core, so they run on the first protocol only."""

    def run(protocol: str) -> Iterator[Result]:
        with bench.belfry() as broker:
            yield from trial(bench, broker, protocol)

    return [partial(run, protocol) for protocol in bench.belfry_protocols[:1]]


def schedule(bench: Bench, broker: Belfry, protocol: str) -> Iterator[Result]:
    yield Result(on_belfry("schedule", protocol), bench.timed(broker, protocol, "schedule"))


def lateness(bench: Bench, broker: Belfry, protocol: str, pending: int = 0) -> Iterator[Result]:
    for rate in bench.firing_rates:
        idle = on_belfry(f"lateness at {rate:,}/s", protocol)
        case = on_belfry(f"{idle.workload}, {pending:,} pending", protocol) if pending else idle
        yield Result(case, bench.timed(broker, protocol, "lateness", rate=rate), {"none pending": idle})


def backlog(count: int, bench: Bench, broker: Belfry, protocol: str) -> Iterator[Result]:
    def case(count: int) -> Case:
        return on_belfry(f"backlog of {bench.scaled(count):,}", protocol)

    figures = bench.load(broker, protocol, "backlog", count=bench.scaled(count))
    yield Result(case(count), figures, {f"that of {bench.scaled(MILLION):,}": case(MILLION)})


def depth(bench: Bench) -> list[Trial]:
    return [trial for count in (MILLION, 10 * MILLION) for trial in belfry_alone(partial(backlog, count), bench)]


def pending(bench: Bench, broker: Belfry, protocol: str) -> Iterator[Result]:
    jobs = bench.scaled(10 * MILLION)
    yield Result(on_belfry(f"load {jobs:,} jobs", protocol), bench.load(broker, protocol, "add-jobs", count=jobs))
    broker.expect_jobs(jobs)

    # The kill comes first, while the journal still has a log to replay.
    for how in (signal.SIGKILL, signal.SIGTERM):
        ready = {"ready_ms": broker.restart(how) * 1000}
        broker.expect_jobs(jobs)
        yield Result(Case(f"restart after {how.name}, {jobs:,} pending", "Belfry"), ready)

    yield from lateness(bench, broker, protocol, jobs)

    # A cancel of an unknown id is confirmed too, so only the count shows that each one found its job.
    share = jobs // 10
    steps: list[tuple[str, dict[str, int], int]] = [
        ("add", {"skip": jobs}, jobs + share),
        ("replace", {"among": jobs}, jobs + share),
        ("cancel", {"among": jobs, "skip": share}, jobs),
    ]
    cases = {action: on_belfry(f"{action} {share:,} by id, {jobs:,} pending", protocol) for action, _, _ in steps}
    for action, options, left in steps:
        figures = bench.load(broker, protocol, f"{action}-jobs", count=share, **options)
        broker.expect_jobs(left)
        yield Result(cases[action], figures, {"adding": cases["add"]})


def burst(bench: Bench, broker: Belfry, protocol: str) -> Iterator[Result]:
    jobs = bench.scaled(MILLION)
    figures = bench.load(broker, protocol, "burst", count=jobs, lead=seconds(5 + 55 * bench.scale))
    yield Result(on_belfry(f"burst of {jobs:,}", protocol), figures)


def file(bench: Bench) -> Iterator[Result]:
    rows = bench.scaled(MILLION)
    with bench.belfry(connectors.FILE_SOURCE) as broker:
        yield Result(Case(f"file of {rows:,} rows", "Belfry"), connectors.load_file(broker, rows, width=100))


def forward(bench: Bench) -> Iterator[Result]:
    count = bench.scaled(MILLION // 2)
    with (
        connectors.nginx() as endpoint,
        bench.belfry(connectors.FILE_SOURCE + connectors.forwarder(endpoint)) as broker,
    ):
        connectors.load_file(broker, count, width=1024)
        yield Result(Case(f"forward {count:,} to nginx", "Belfry"), connectors.forward(broker, endpoint, count))


def without_clients(trial: Callable[[Bench], Iterator[Result]], bench: Bench) -> list[Trial]:
    return [partial(trial, bench)] if bench.belfry_protocols else []


SCENARIOS: dict[str, Callable[[Bench], list[Trial]]] = {
    "stream": partial(side_by_side, "stream", "quorum"),
    "crowd": partial(side_by_side, "crowd", "quorum"),
    "transient": partial(side_by_side, "transient", "classic"),
    "paced": partial(side_by_side, "paced", "quorum"),
    "schedule": partial(belfry_alone, schedule),
    "lateness": partial(belfry_alone, lateness),
    "backlog": partial(belfry_alone, partial(backlog, 2 * MILLION)),
    "burst": partial(belfry_alone, burst),
    "file": partial(without_clients, file),
    "forward": partial(without_clients, forward),
    "pending": partial(belfry_alone, pending),
    "depth": depth,
}
# Each of these writes over 10 GB, so they run only when they are named.
LARGE = ("pending", "depth")
