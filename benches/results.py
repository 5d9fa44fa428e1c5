"""Measurements, and the file that keeps them."""

import json
import statistics
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from brokers import BenchError

# By the names that `belfry-load --json` gives them.
Figures = Mapping[str, float]
PROTOCOLS = {"stomp": "STOMP", "amqp091": "AMQP 0-9-1", "amqp10": "AMQP 1.0"}
BELFRY = "Belfry"
BELFRY_ON_POSTGRES = "Belfry on PostgreSQL"


@dataclass(frozen=True)
class Case:
    """One row of the results table: a workload on a broker and protocol."""

    workload: str
    broker: str
    # The rows to give a ratio to, each under a short name.
    baselines: Mapping[str, "Case"] = field(default_factory=dict, compare=False)

    @staticmethod
    def on(workload: str, broker: str, protocol: str, baselines: Mapping[str, "Case"] | None = None) -> "Case":
        return Case(workload, f"{broker}, {PROTOCOLS[protocol]}", baselines or {})


class Results:
    """The runs of each case. In the file, each run is one object."""

    def __init__(self, file: Path | None) -> None:
        self.file = file
        self.runs: dict[Case, list[Figures]] = {}
        if file and file.exists():
            try:
                for record in json.loads(file.read_text() or "[]"):
                    baselines = {title: Case(*row) for title, row in record.pop("baselines", {}).items()}
                    case = Case(record.pop("workload"), record.pop("broker"), baselines)
                    self.runs.setdefault(case, []).append(record)
            except (ValueError, TypeError, KeyError, AttributeError) as error:
                raise BenchError(f"{file} is not a file of results: {error!r}") from error

    def record(self, case: Case, figures: Figures) -> None:
        self.runs.setdefault(case, []).append(figures)
        self.save()

    def keep_only(self, case: Case, count: int) -> None:
        """Drops the case's later runs, so that an old one cannot stand in for one that now fails."""
        del self.runs.get(case, [])[count:]
        self.save()

    def save(self) -> None:
        if self.file:
            records = [
                {
                    "workload": case.workload,
                    "broker": case.broker,
                    **run,
                    "baselines": {title: [row.workload, row.broker] for title, row in case.baselines.items()},
                }
                for case, runs in self.runs.items()
                for run in runs
            ]
            # An interruption must not leave half a file.
            temporary = self.file.with_name(f"{self.file.name}.new")
            temporary.write_text("[\n" + ",\n".join(map(json.dumps, records)) + "\n]\n")
            temporary.replace(self.file)

    def values(self, case: Case, figure: str) -> list[float]:
        return [run[figure] for run in self.runs.get(case, []) if figure in run]

    def median(self, case: Case, figure: str) -> float | None:
        values = self.values(case, figure)
        return statistics.median(values) if values else None

    def medians(self, workload: str, figure: str) -> dict[Case, float]:
        """The median of this figure for each broker that ran the workload."""
        medians = {case: self.median(case, figure) for case in self.runs if case.workload == workload}
        return {case: median for case, median in medians.items() if median is not None}


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
