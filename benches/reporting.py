"""Timing, running R, and printing the benchmarks' tables."""

import subprocess
import time
from collections.abc import Callable
from pathlib import Path

import polars as pl


def best_time(work: Callable[[], object], repeats: int = 3, patience: float = 10) -> float:
    """The least seconds of a few runs; fewer once they have taken `patience` seconds together."""
    times: list[float] = []
    while len(times) < repeats and sum(times) < patience:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def run_r(script: str, *arguments: object) -> list[float]:
    """The numbers on the last line that a script in `benches/peers` prints."""
    command = ["Rscript", Path(__file__).parent / "peers" / script, *map(str, arguments)]
    lines = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.splitlines()
    return [float(number) for number in lines[-1].split()]


def print_table(table: pl.DataFrame) -> None:
    def cell(value: object) -> str:
        if isinstance(value, float):
            return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}" if abs(value) >= 1 else f"{value:.3f}"
        return "" if value is None else str(value)

    rows = [
        table.columns,
        ["---"] * table.width,
        *([cell(value) for value in row] for row in table.iter_rows()),
    ]
    print("\n".join(f"| {' | '.join(row)} |" for row in rows), end="\n\n", flush=True)
