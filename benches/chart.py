"""The side-by-side rows as bars in SVG. It brings its own background, so it can be read on any page."""

from collections.abc import Iterator
from html import escape

from brokers import BenchError
from results import BELFRY, Results, number

# A workload, its figure, what that is, and its unit.
PANELS = (
    ("stream", "rate_per_s", "synced 1 KiB messages a second, from one producer", ""),
    ("crowd", "rate_per_s", "synced 1 KiB messages a second, from 64 producers that await each confirm", ""),
    ("transient", "rate_per_s", "128-byte messages a second, not persistent", ""),
    ("schedule", "rate_per_s", "delayed 1 KiB messages stored a second", ""),
    ("paced", "latency_p99_ms", "p99 latency at 1,000 synced messages a second (shorter is better)", " ms"),
)
WIDTH, MARGIN, LINE = 840, 20, 22
BARS_START, LONGEST_BAR = 350, 400
STYLE = """<style>
text { font: 13px system-ui, sans-serif; fill: #1f2328 }
.page { fill: #fff; stroke: #d1d9e0 } .ours { fill: #0969da } .peer { fill: #9aa4af } .range { stroke: #1f2328 }
@media (prefers-color-scheme: dark) {
  text { fill: #e6edf3 }
  .page { fill: #0d1117; stroke: #3d444d } .ours { fill: #4493f8 } .peer { fill: #656c76 } .range { stroke: #e6edf3 }
}
</style>"""


def svg(results: Results) -> str:
    lines = [line for panel in PANELS for line in panel_lines(results, *panel)]
    if not lines:
        raise BenchError(f"there is nothing to draw: run one of {', '.join(panel[0] for panel in PANELS)}")
    lines.append(f'<text x="{MARGIN}">A bar is the median of the runs, and the line at its end is their range.</text>')
    height = 2 * MARGIN + LINE * len(lines)
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" viewBox="0 0 {WIDTH} {height}" role="img">',
            "<title>Belfry and its peers on one machine</title>",
            STYLE,
            f'<rect class="page" x="0.5" y="0.5" width="{WIDTH - 1}" height="{height - 1}" rx="6"/>',
            *(
                f'<g transform="translate(0 {MARGIN + 15 + LINE * nth})">{line}</g>'
                for nth, line in enumerate(lines)
                if line
            ),
            "</svg>\n",
        ]
    )


def panel_lines(results: Results, workload: str, figure: str, meaning: str, unit: str) -> Iterator[str]:
    medians = results.medians(workload, figure)
    if not medians:
        return
    scale = LONGEST_BAR / max(value for case in medians for value in results.values(case, figure))
    yield f'<text x="{MARGIN}"><tspan font-weight="bold">{workload}</tspan>: {meaning}</text>'
    for case, median in sorted(medians.items(), key=lambda row: row[1], reverse=not figure.endswith("_ms")):
        values = results.values(case, figure)
        low, high = BARS_START + min(values) * scale, BARS_START + max(values) * scale
        side = "ours" if case.broker == BELFRY else "peer"
        yield (
            f'<text x="{BARS_START - 8}" text-anchor="end">{escape(case.title)}</text>'
            f'<rect class="{side}" x="{BARS_START}" y="-12" width="{max(median * scale, 1):.1f}" height="16"/>'
            f'<path class="range" d="M{low:.1f} -4H{high:.1f}"/>'
            f'<text x="{high + 6:.1f}">{number(median)}{unit}</text>'
        )
    yield ""
