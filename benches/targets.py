"""Belfry's performance targets, and whether the medians in a file of results meet them."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from results import BELFRY, BELFRY_ON_POSTGRES, Case, Results, number

COMPARISONS: dict[str, Callable[[float, float], bool]] = {
    "at least": operator.ge,
    "over": operator.gt,
    "at most": operator.le,
    "under": operator.lt,
}
UNITS = {"ms": " ms", "mib": " MiB", "s": "/s", "times": " times"}
BEST_PEER = "the best peer"
EVERY_PEER = ("RabbitMQ", "Artemis", "ActiveMQ Classic")


@dataclass(frozen=True)
class Target:
    """A limit on one figure, either absolute or as a ratio to a peer or another workload."""

    scenario: str
    subject: str
    figure: str
    comparison: str
    limit: float
    # With one of these two, the limit is on a ratio: to a peer whose name starts so, or to another workload.
    peer: str = ""
    baseline: tuple[str, str] | None = None
    # Where the row is not named after the scenario.
    workload: str = ""
    broker: str = BELFRY

    def describe(self, results: Results) -> str:
        start = f"{self.subject} {self.comparison} {number(self.limit)}"
        if self.baseline:
            return f"{start} times {self.baseline[0]}"
        if not self.peer:
            return start + self.unit
        compared_peer = self.compared_peer(results)
        return f"{start} times {self.peer}" + (
            f" ({compared_peer.broker})" if compared_peer and self.peer == BEST_PEER else ""
        )

    def judge(self, results: Results, protocol: str) -> str | None:
        """The measured value, and whether it meets the target. `None` if a figure is missing."""
        value = results.median(Case.on(self.workload or self.scenario, self.broker, protocol), self.figure)
        if value is None:
            return None
        unit = self.unit
        if self.peer or self.baseline:
            other = Case.on(self.baseline[1], self.broker, protocol) if self.baseline else self.compared_peer(results)
            if not (theirs := other and results.median(other, self.figure)):
                return None
            value, unit = value / theirs, " times"
        # Rounding must not make a near miss look like a hit.
        shown = f"{value:.6g}" if number(value) == number(self.limit) else number(value)
        return f"{shown}{unit}: {'met' if COMPARISONS[self.comparison](value, self.limit) else '**missed**'}"

    def compared_peer(self, results: Results) -> Case | None:
        """The peer's row with the best figure. Which peer is the best is unknown until all have run."""
        medians = results.medians(self.scenario, self.figure)
        names = EVERY_PEER if self.peer == BEST_PEER else (self.peer,)
        rows = [case for case in medians if case.broker.startswith(names)]
        if not all(any(case.broker.startswith(name) for case in rows) for name in names):
            return None
        best = min if self.figure.endswith("_ms") else max
        return best(rows, key=medians.__getitem__)

    @property
    def unit(self) -> str:
        return UNITS[self.figure.rpartition("_")[2]]


def lateness(rate: str, limit: float) -> Target:
    workload = f"lateness at {rate}/s, 10,000,000 pending"
    subject = f"p99 at {rate} a second, with 10 million pending,"
    return Target("lateness", subject, "lateness_p99_ms", "under", limit, workload=workload)


DEEP = "backlog of 10,000,000"
SHALLOW = ("that of 1 million", "backlog of 1,000,000")
ONE_QUEUE = ("that of one", "breadth of 1")
TARGETS: Sequence[Target] = (
    Target("stream", "Rate", "rate_per_s", "at least", 6, "RabbitMQ"),
    Target("stream", "Rate", "rate_per_s", "at least", 2, BEST_PEER),
    Target("stream", "Rate on PostgreSQL", "rate_per_s", "at least", 1, "RabbitMQ", broker=BELFRY_ON_POSTGRES),
    # Tables that kept a steady share of all that passed through them would give 1.5.
    Target(
        "stream",
        "PostgreSQL's tables, last third of the run against the second,",
        "tables_growth_times",
        "under",
        1.25,
        broker=BELFRY_ON_POSTGRES,
    ),
    Target("crowd", "Rate", "rate_per_s", "at least", 3, "RabbitMQ"),
    Target("crowd", "Rate", "rate_per_s", "over", 1, BEST_PEER),
    Target("transient", "Rate", "rate_per_s", "at least", 12, "RabbitMQ"),
    Target("transient", "Rate", "rate_per_s", "at least", 3, BEST_PEER),
    Target("paced", "p99", "latency_p99_ms", "at most", 1, BEST_PEER),
    Target("schedule", "Rate", "rate_per_s", "at least", 50, "ActiveMQ Classic"),
    Target("schedule", "Rate", "rate_per_s", "over", 1, "Artemis"),
    lateness("1,000", 5),
    lateness("20,000", 25),
    Target("depth", "Rate of filling 10 million", "fill_per_s", "at least", 0.7, baseline=SHALLOW, workload=DEEP),
    Target("depth", "Rate of draining 10 million", "drain_per_s", "at least", 0.7, baseline=SHALLOW, workload=DEEP),
    Target("depth", "Peak memory", "peak_memory_mib", "under", 300, workload=DEEP),
    Target(
        "breadth",
        "Rate of 10,000 queues",
        "rate_per_s",
        "at least",
        0.5,
        baseline=ONE_QUEUE,
        workload="breadth of 10,000",
    ),
    Target("idle", "Ready in", "ready_ms", "at most", 200),
    Target("idle", "Resident memory", "resident_mib", "under", 30),
    Target("idle", "No polling: wake-ups", "wake_ups_per_s", "under", 1),
)
