"""The Markdown tables made of the results."""

from collections.abc import Sequence

from results import PROTOCOLS, Case, Results, number
from targets import TARGETS

# What the Result column shows: the words before a figure, and its unit.
HEADLINES = {
    "rate_per_s": ("", "/s"),
    "deliveries_per_s": ("delivered ", "/s"),
    "fill_per_s": ("fill ", "/s"),
    "drain_per_s": ("drain ", "/s"),
    "latency_p99_ms": ("p99 ", " ms"),
    "latency_max_ms": ("worst ", " ms"),
    "lateness_p99_ms": ("p99 ", " ms"),
    "lateness_max_ms": ("worst ", " ms"),
    "done_ms": ("done in ", " ms"),
    "ready_ms": ("ready in ", " ms"),
    "resident_mib": ("resident ", " MiB"),
    "wake_ups_per_s": ("wake-ups ", "/s"),
    "last_arrival_ms": ("all arrived in ", " ms"),
    "paced_p99_ms": ("other queue's p99 ", " ms"),
    "paced_max_ms": ("worst ", " ms"),
    "tables_first_third_mib": ("tables by thirds of the run at most ", " MiB"),
    "tables_second_third_mib": ("", " MiB"),
    "tables_last_third_mib": ("", " MiB"),
    "bodies_mib": ("for bodies of ", " MiB"),
}
COMPARED = ("rate_per_s", "fill_per_s", "drain_per_s", "latency_p99_ms", "lateness_p99_ms")
COSTS = {
    "broker_cpu_us": ("Broker CPU per message", " µs"),
    "generator_cpu_us": ("Generator CPU per message", " µs"),
    "peak_memory_mib": ("Peak memory", " MiB"),
}


def markdown(results: Results) -> str:
    return "\n\n".join(filter(None, [targets_table(results), figures_table(results)]))


def targets_table(results: Results) -> str:
    """A row for each target that was measured."""
    rows = []
    for target in TARGETS:
        verdicts = [target.judge(results, protocol) for protocol in PROTOCOLS]
        if any(verdicts):
            rows.append([target.scenario, target.describe(results), *(verdict or "" for verdict in verdicts)])
    return table(["Scenario", "Target", *PROTOCOLS.values()], rows) if rows else ""


def figures_table(results: Results) -> str:
    """A row for each case. Several runs of one are shown as their median and, in brackets, their range."""
    workloads = [case.workload for case in results.runs]
    rows = [
        [case.workload, case.broker, headlines(results, case), ratios(results, case), *costs(results, case), str(runs)]
        for case in sorted(results.runs, key=lambda case: workloads.index(case.workload))
        if (runs := len(results.runs[case]))
    ]
    return table(["Workload", "Broker", "Result", "Ratio", *(heading for heading, _ in COSTS.values()), "Runs"], rows)


def headlines(results: Results, case: Case) -> str:
    parts = []
    for name, (words, unit) in HEADLINES.items():
        if (median := results.median(case, name)) is not None:
            values = results.values(case, name)
            spread = f" ({number(min(values))} to {number(max(values))})" if len(values) > 1 else ""
            parts.append(f"{words}{number(median)}{unit}{spread}")
    return ", ".join(parts)


def ratios(results: Results, case: Case) -> str:
    return ", ".join(
        f"{HEADLINES[name][0]}{ours / theirs:.2f} times {title}"
        for title, baseline in case.baselines.items()
        for name in COMPARED
        if baseline != case and (ours := results.median(case, name)) and (theirs := results.median(baseline, name))
    )


def costs(results: Results, case: Case) -> list[str]:
    medians = [(results.median(case, name), unit) for name, (_, unit) in COSTS.items()]
    return ["" if median is None else number(median) + unit for median, unit in medians]


def table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [headings, ["---"] * len(headings), *rows])
