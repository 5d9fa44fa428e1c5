"""All scenarios by name, and those that Belfry runs alone."""

import contextlib
import signal
from collections.abc import Callable, Iterator
from functools import partial

import connectors
import side_by_side
from bench import Bench, Runs, Trial, seconds, trial
from brokers import Belfry
from cross_check import cross_check
from results import BELFRY, Case, Figures
from usage import wait_until_quiet

MILLION = 1_000_000
Step = tuple[Case, Callable[[Belfry], Figures]]


def on_first_protocol(steps: Callable[[Bench, str], list[Step]], bench: Bench) -> list[Trial]:
    """Runs the steps over one protocol only, because they measure the broker's core."""
    return [
        trial(bench.belfry, steps(bench, protocol), indivisible=True) for protocol in bench.protocols[:1]
    ] * bench.runs


def lateness(bench: Bench, protocol: str, pending: int = 0) -> list[Step]:
    def step(rate: int) -> Step:
        idle = Case.on(f"lateness at {rate:,}/s", BELFRY, protocol)
        busy = Case.on(f"{idle.workload}, {pending:,} pending", BELFRY, protocol, {"none pending": idle})

        def measure(broker: Belfry) -> Figures:
            # Compaction left over from the previous run must not affect this one.
            wait_until_quiet(broker.pid, bench.duration / 10)
            figures = bench.send_for(bench.duration, broker, protocol, "lateness", rate=rate)
            broker.expect_jobs(pending)
            return figures

        return busy if pending else idle, measure

    return [step(rate) for rate in bench.firing_rates]


def lateness_pending(bench: Bench) -> list[Trial]:
    """The jobs are stored once for all protocols, rates and runs."""
    jobs = bench.scaled(10 * MILLION)

    @contextlib.contextmanager
    def loaded() -> Iterator[Belfry]:
        with bench.belfry() as broker:
            bench.load(broker, bench.protocols[0], "add-jobs", count=jobs)
            yield broker

    steps = [step for protocol in bench.protocols for step in lateness(bench, protocol, jobs)]
    return [trial(loaded, steps * bench.runs)]


def backlog(count: int, bench: Bench, protocol: str) -> list[Step]:
    shallow = bench.scaled(MILLION)
    baselines = {f"that of {shallow:,}": Case.on(f"backlog of {shallow:,}", BELFRY, protocol)}
    case = Case.on(f"backlog of {bench.scaled(count):,}", BELFRY, protocol, baselines)
    return [(case, lambda broker: bench.load(broker, protocol, "backlog", count=bench.scaled(count)))]


def depth(bench: Bench) -> list[Trial]:
    """A run takes minutes, so the protocols share the runs, with at least one each."""
    protocols = (list(bench.protocols) * bench.runs)[: max(bench.runs, len(bench.protocols))]
    return [
        trial(bench.belfry, backlog(count, bench, protocol))
        for protocol in protocols
        for count in (MILLION, 10 * MILLION)
    ]


def breadth(bench: Bench) -> list[Trial]:
    queues, subscribers = min(bench.scaled(10_000), 30_000), min(bench.scaled(100), 1000)
    shapes: list[tuple[str, str, dict[str, int]]] = [
        ("breadth of 1", "breadth", {"queues": 1}),
        (f"breadth of {queues:,}", "breadth", {"queues": queues}),
        (f"fan-out to {subscribers:,}", "fan-out", {"queues": subscribers}),
        ("bodies of 1 MiB", "large", {}),
        ("transactions of 1", "transactions", {"batch": 1}),
        ("transactions of 100", "transactions", {"batch": 100}),
    ]

    def one(protocol: str, name: str, workload: str, options: dict[str, int]) -> Trial:
        def measure(broker: Belfry) -> Figures:
            # A fixed name makes the warm-up and the run use the same queues.
            bench.send_for(bench.warm_up / 3, broker, protocol, workload, queue="load", **options)
            duration = bench.duration if workload == "breadth" else bench.duration / 2
            return bench.send_for(duration, broker, protocol, workload, queue="load", **options)

        baselines = {"one queue": Case.on("breadth of 1", BELFRY, protocol)} if workload == "breadth" else {}
        return trial(bench.belfry, [(Case.on(name, BELFRY, protocol, baselines), measure)])

    return [one(protocol, *shape) for protocol in bench.protocols for shape in shapes] * bench.runs


def pending(bench: Bench, protocol: str) -> list[Step]:
    """Stores ten million jobs, restarts twice, and then fires, adds, replaces and cancels other jobs."""
    jobs = bench.scaled(10 * MILLION)
    share = jobs // 10

    # A cancel of an unknown id is confirmed too, so only the count shows that each one found its job.
    def change(action: str, left: int, options: dict[str, int], broker: Belfry) -> Figures:
        figures = bench.load(broker, protocol, f"{action}-jobs", **options)
        broker.expect_jobs(left)
        return figures

    def restart(how: signal.Signals, broker: Belfry) -> Figures:
        broker.restart(how)
        broker.expect_jobs(jobs)
        return {"ready_ms": broker.ready_ms}

    def by_id(action: str, left: int, **options: int) -> Step:
        name = f"{share:,} by id, {jobs:,} pending"
        case = Case.on(f"{action} {name}", BELFRY, protocol, {"adding": Case.on(f"add {name}", BELFRY, protocol)})
        return case, partial(change, action, left, {"count": share, **options})

    return [
        (Case.on(f"load {jobs:,} jobs", BELFRY, protocol), partial(change, "add", jobs, {"count": jobs})),
        # The kill comes first, while the journal still has a log to replay.
        *(
            (Case(f"restart after {how.name}, {jobs:,} pending", BELFRY), partial(restart, how))
            for how in (signal.SIGKILL, signal.SIGTERM)
        ),
        *lateness(bench, protocol, jobs),
        by_id("add", jobs + share, skip=jobs),
        by_id("replace", jobs + share, among=jobs),
        by_id("cancel", jobs, among=jobs, skip=share),
    ]


def burst(bench: Bench, protocol: str) -> list[Step]:
    jobs, lead = bench.scaled(MILLION), seconds(5 + 55 * bench.scale)
    case = Case.on(f"burst of {jobs:,}", BELFRY, protocol)
    return [(case, lambda broker: bench.load(broker, protocol, "burst", count=jobs, lead=lead))]


def file(bench: Bench) -> Trial:
    rows = bench.scaled(MILLION)
    step = Case(f"file of {rows:,} rows", BELFRY), partial(connectors.load_file, rows=rows, width=100)
    return trial(partial(bench.belfry, connectors.FILE_SOURCE), [step])


def forward(bench: Bench) -> Trial:
    count = bench.scaled(MILLION // 2)

    def run(_: object) -> Runs:
        with (
            connectors.nginx() as endpoint,
            bench.belfry(connectors.FILE_SOURCE + connectors.forwarder(endpoint)) as broker,
        ):
            connectors.load_file(broker, count, width=1024)
            yield connectors.forward(broker, endpoint, count)

    return Trial([Case(f"forward {count:,} to nginx", BELFRY)], run)


def without_clients(make: Callable[[Bench], Trial], bench: Bench) -> list[Trial]:
    """For a scenario that uses no protocol. It is skipped if Belfry is not among the brokers."""
    return [make(bench)] * bench.runs if bench.protocols else []


SCENARIOS: dict[str, Callable[[Bench], list[Trial]]] = {
    **{name: partial(side_by_side.send_and_consume, name) for name in ("stream", "crowd", "transient", "paced")},
    "schedule": side_by_side.schedule,
    "lateness": partial(on_first_protocol, lateness),
    "lateness-pending": lateness_pending,
    "backlog": partial(on_first_protocol, partial(backlog, 2 * MILLION)),
    "depth": depth,
    "breadth": breadth,
    "idle": side_by_side.idle,
    "cross-check": cross_check,
    "burst": partial(on_first_protocol, burst),
    "file": partial(without_clients, file),
    "forward": partial(without_clients, forward),
    "pending": partial(on_first_protocol, pending),
}
# For `run.py --help`.
DESCRIPTIONS = {
    "stream": "One producer with 1,000 unconfirmed persistent messages of 1 KiB, and one consumer",
    "crowd": "64 producers that each await every confirm, and 4 consumers",
    "transient": "As stream, with 128 bytes, not persistent",
    "paced": "Latency at 1,000 messages a second",
    "schedule": "8 producers store jobs that are due in a day",
    "lateness": "How late jobs arrive at each of --firing-rates",
    "lateness-pending": "As lateness, with 10 million other jobs pending",
    "backlog": "Stores 2 million messages with no consumer, and then drains them",
    "depth": "As backlog, with 1 million and with 10 million",
    "breadth": "1 queue against 10,000, fan-out to 100 queues, bodies of 1 MiB, and transactions of 1 and of 100",
    "idle": "Time to start, memory and wake-ups of a broker without clients",
    "cross-check": "As stream, driven by RabbitMQ's PerfTest and by artemis perf",
    "burst": "A million jobs fall due in one millisecond, while paced runs on another queue",
    "file": "A file source loads a CSV file of a million rows",
    "forward": "A forwarder sends half a million stored messages to nginx",
    "pending": "Stores 10 million jobs, restarts after SIGKILL and after SIGTERM, runs lateness, "
    "and then adds, replaces and cancels a million jobs each by id",
}
# Each of these writes over 10 GB, so they are not run by default.
LARGE = ("lateness-pending", "depth", "pending")
# Those that have a target, and the cross-check.
FULL = (
    "stream",
    "crowd",
    "transient",
    "paced",
    "schedule",
    "lateness-pending",
    "depth",
    "breadth",
    "idle",
    "cross-check",
)
