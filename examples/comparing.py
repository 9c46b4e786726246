"""What the three papers' scripts share: their command line, and our figures printed beside the published ones."""

import argparse
import sys
import textwrap
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import polyurn as pu

WIDTH = 116


@dataclass(frozen=True)
class Comparison:
    """Each row is what was measured, the paper's figure and ours. `why` explains where they differ."""

    title: str
    rows: list[tuple[str, str, str]]
    why: list[str]

    def __str__(self) -> str:
        rows = [("", "published", "polyurn"), *self.rows]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        table = ["  " + "   ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        reasons = [textwrap.fill(one, WIDTH, initial_indent="  - ", subsequent_indent="    ") for one in self.why]
        return "\n".join([self.title, *table, "", *reasons, ""])


def run(compare: Callable[[Path, bool], Iterable[Comparison]], description: str, needs: list[str]) -> None:
    """Prints each comparison as soon as it is ready. `needs` are the paths that the data folder must hold."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="the folder of public studies, as docs/papers.md lays it out")
    parser.add_argument("--quick", action="store_true", help="fewer simulations and smaller tables, to try it out")
    arguments = parser.parse_args()
    if missing := [name for name in needs if not (arguments.data / name).exists()]:
        sys.exit(f"error: {arguments.data} lacks {', '.join(missing)}. docs/papers.md says where the data come from.")
    # A Windows pipe has no Greek letters.
    sys.stdout.reconfigure(errors="replace")
    print(description, end="\n\n")
    if arguments.quick:
        print("A quick run: whatever is simulated or sampled is rough.", end="\n\n")
    try:
        for comparison in compare(arguments.data, arguments.quick):
            print(comparison, flush=True)
    except pu.PolyurnError as error:
        sys.exit(f"error: {error}")
