"""Measurements, and the Markdown table made of them."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

Figures = Mapping[str, float]


@dataclass(frozen=True)
class Case:
    """A row of the table."""

    workload: str
    broker: str


@dataclass(frozen=True)
class Result:
    case: Case
    # By the names that `belfry-load --json` gives them.
    figures: Figures
    # The rows to give a ratio to, each under a short name.
    baselines: Mapping[str, Case] = field(default_factory=dict)


# What the Result column shows: the words before a figure, and its unit.
HEADLINES = {
    "rate_per_s": ("", "/s"),
    "fill_per_s": ("fill ", "/s"),
    "drain_per_s": ("drain ", "/s"),
    "latency_p99_ms": ("p99 ", " ms"),
    "latency_max_ms": ("worst ", " ms"),
    "lateness_p99_ms": ("p99 ", " ms"),
    "lateness_max_ms": ("worst ", " ms"),
    "done_ms": ("done in ", " ms"),
    "ready_ms": ("ready in ", " ms"),
    "last_arrival_ms": ("all arrived in ", " ms"),
    "paced_p99_ms": ("other queue's p99 ", " ms"),
    "paced_max_ms": ("worst ", " ms"),
}
COMPARED = ("rate_per_s", "fill_per_s", "drain_per_s", "latency_p99_ms", "lateness_p99_ms")
COSTS = {
    "broker_cpu_us": ("Broker CPU per message", " µs"),
    "generator_cpu_us": ("Generator CPU per message", " µs"),
    "peak_memory_mib": ("Peak memory", " MiB"),
}


def markdown(results: Sequence[Result]) -> str:
    """A row for each case. Several runs of one are shown as their median and, in brackets, their range."""
    runs: dict[Case, list[Result]] = {}
    for result in results:
        runs.setdefault(result.case, []).append(result)

    def values(case: Case, name: str) -> list[float]:
        return [run.figures[name] for run in runs[case]]

    def median(case: Case, name: str) -> float:
        return statistics.median(values(case, name))

    rows = [["Workload", "Broker", "Result", "Ratio", *(heading for heading, _ in COSTS.values())]]
    rows.append(["---"] * len(rows[0]))
    for case, (first, *others) in runs.items():
        headlines = []
        for name, (words, unit) in HEADLINES.items():
            if name in first.figures:
                spread = f" ({number(min(values(case, name)))} to {number(max(values(case, name)))})" if others else ""
                headlines.append(f"{words}{number(median(case, name))}{unit}{spread}")
        ratios = [
            f"{HEADLINES[name][0]}{median(case, name) / median(baseline, name):.2f} times {title}"
            for title, baseline in first.baselines.items()
            for name in COMPARED
            if baseline in runs and baseline != case and name in first.figures
        ]
        costs = [
            number(median(case, name)) + unit if name in first.figures else "" for name, (_, unit) in COSTS.items()
        ]
        rows.append([case.workload, case.broker, ", ".join(headlines), ", ".join(ratios), *costs])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
