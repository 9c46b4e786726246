"""The calibration table: each call that gives a p-value, an interval or a power, in each design, on real samples.

A row that is over its limit is run once more with four times as many fresh runs, and that figure stands.

Usage: python benches/calibrate.py AREA [RUNS [WORDS THAT A ROW MUST HOLD ...]]
"""

import collections
import sys

from calibration import rows_of
from calibration.rows import Figures, mean_of
from calibration.sources import Real


def _print_row(call: str, design: str, runs: str, figures: Figures) -> None:
    cells = ["" if value is None else f"{value:.1%}" for value in figures]
    print(f"| {call} | {design} | {runs} | {' | '.join(cells)} |", flush=True)


def main(area: str, runs: str = "500", *words: str) -> None:
    print("| call | design | runs | p ≤ 0.05 | false lists | power | coverage |\n" + "|---" * 7 + "|")
    measured = collections.defaultdict(list)
    for row in rows_of(area):
        call, count = f"`{row.call}` {row.variant}".strip(), int(runs)
        if all(word in f"{call} {row.design}" for word in words):
            figures = row.measure(Real(), range(count))
            if figures.is_over_its_limit and count >= 200:
                figures, count = row.measure(Real(), range(count, 5 * count)), 4 * count
            measured[call].append(figures)
            _print_row(call, row.design, f"{count:,}", figures)
    for call, rows in measured.items():
        if len(rows) > 1:
            _print_row(call, "**mean**", "", mean_of(rows))


if __name__ == "__main__":
    main(*sys.argv[1:])
