"""What the power analyses share: their options, and a curve's table, text and verdict."""

from collections.abc import Iterable, Mapping
from typing import Annotated, TypeAlias

import numpy as np
import polars as pl

from polyurn.base.errors import check_number
from polyurn.base.options import Bounds, Option, ShellForm, as_whole_numbers
from polyurn.base.text import aligned

# Each call says in its own help which sizes it tries by default.
Sizes: TypeAlias = Annotated[
    Iterable[int] | None, Option(shell=ShellForm(str | None, "--sizes 4,8,12", as_whole_numbers))
]
Level: TypeAlias = Annotated[float, Option("The significance level.", Bounds(0.0001, 0.5))]
Target: TypeAlias = Annotated[float, Option("The power to reach.", Bounds(0, 1))]
Simulations: TypeAlias = Annotated[int, Option("The experiments simulated at each size.", Bounds(1, 1e7, whole=True))]

Z_95 = 1.96
_LARGEST_SIZE = 10_000


def power_table(powers: Mapping[int, float], simulations: int) -> pl.DataFrame:
    """With Wilson's interval, which keeps a width at a power of 0 or 1.

    It is (p + z²/2n ± z √(p(1 − p)/n + z²/4n²)) / (1 + z²/n), written out because importing scipy.stats costs a second.
    """
    power, pad = np.array(list(powers.values())), Z_95**2 / simulations
    variance = power * (1 - power) / simulations
    centre, half_width = (power + pad / 2) / (1 + pad), Z_95 * np.sqrt(variance + pad / simulations / 4) / (1 + pad)
    interval = {"lower": np.clip(centre - half_width, 0, power), "upper": np.clip(centre + half_width, power, 1)}
    return pl.DataFrame({"size": list(powers), "power": power, "std_error": np.sqrt(variance), **interval})


def power_lines(table: pl.DataFrame) -> list[str]:
    """A power table as text, with each row's `analysis` if there are several."""
    rows = [["size", "power", "std. error"]]
    rows += [[str(row["size"]), f"{row['power']:.3f}", f"{row['std_error']:.3f}"] for row in table.rows(named=True)]
    if "analysis" in table.columns:
        rows = [[name, *row] for name, row in zip(["", *table["analysis"]], rows, strict=True)]
    return aligned(rows)


def size_lines(sizes: Mapping[str, int | None]) -> list[str]:
    """The smallest size that is enough for each of several curves, as text."""
    return aligned([[name, str(size or "more than were tried")] for name, size in sizes.items()])


def checked_sizes(sizes: Iterable[int]) -> list[int]:
    listed = list(sizes) if isinstance(sizes, Iterable) else [sizes]
    for size in listed or [0]:
        check_number("Each of sizes", size, 2, _LARGEST_SIZE, whole=True)
    return sorted(set(map(int, listed)))


def smallest_enough(powers: Mapping[int, float], target: float) -> int | None:
    """The smallest size from which on every power reaches the target."""
    short = max((size for size, power in powers.items() if power < target), default=0)
    return min((size for size in powers if size > short), default=None)
