#!/usr/bin/env python3
"""Prints the Markdown tables of a file of results, and draws its chart. See docs/performance.md."""

import argparse
import sys
from pathlib import Path

from brokers import BenchError
from chart import svg
from results import Results
from tables import markdown


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="what `run.py --json` wrote")
    parser.add_argument("--chart", type=Path, help="the SVG file to write")
    arguments = parser.parse_args()
    try:
        results = Results(arguments.results)
        if not results.runs:
            raise BenchError(f"there are no results in {arguments.results}")
        print(markdown(results))
        if arguments.chart:
            arguments.chart.write_text(svg(results))
    except (BenchError, OSError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
