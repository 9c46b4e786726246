"""What the power analyses share: their options, and a curve's table, text and verdict."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any, TypeAlias

import numpy as np
import polars as pl

from polyurn.base.arrays import Floats
from polyurn.base.errors import check_number, listing
from polyurn.base.options import Bounds, Option, ShellForm, as_whole_numbers
from polyurn.base.text import aligned

# Each call says in its own help which sizes it tries by default.
Sizes: TypeAlias = Annotated[
    Iterable[int] | None, Option(shell=ShellForm(str | None, "--sizes 4,8,12", as_whole_numbers))
]
Level: TypeAlias = Annotated[float, Option("The significance level.", Bounds(0.0001, 0.5))]
Target: TypeAlias = Annotated[float, Option("The power to reach.", Bounds(0, 1))]
Simulations: TypeAlias = Annotated[int, Option("The experiments simulated at each size.", Bounds(1, 1e7, whole=True))]
PilotUnit: TypeAlias = Annotated[
    str | None,
    Option(
        "The pilot's column of pairs, or of subjects or cages with several samples each. Sizes then count those, "
        "each sampled as in the pilot."
    ),
]

IN_BOTH_GROUPS = "each sampled in both groups"
Z_95 = 1.96
_LARGEST_SIZE = 10_000
# A pilot excludes no effect if its own test has a p-value of at most this.
PILOT_LEVEL = 0.05


def power_table(powers: Mapping[int, float], simulations: int) -> pl.DataFrame:
    """With Wilson's interval, which keeps a width at a power of 0 or 1.

    It is (p + z²/2n ± z √(p(1 − p)/n + z²/4n²)) / (1 + z²/n), written out because importing scipy.stats costs a second.
    """
    power, pad = np.array(list(powers.values())), Z_95**2 / simulations
    variance = power * (1 - power) / simulations
    centre, half_width = (power + pad / 2) / (1 + pad), Z_95 * np.sqrt(variance + pad / simulations / 4) / (1 + pad)
    interval = {"lower": np.clip(centre - half_width, 0, power), "upper": np.clip(centre + half_width, power, 1)}
    return pl.DataFrame({"size": list(powers), "power": power, "std_error": np.sqrt(variance), **interval})


def interval_table(sizes: Sequence[int], power: Floats, lower: Floats, upper: Floats) -> pl.DataFrame:
    """The standard error is that of a normal interval of the same width."""
    error = (upper - lower) / (2 * Z_95)
    return pl.DataFrame({"size": sizes, "power": power, "std_error": error, "lower": lower, "upper": upper})


def power_lines(table: pl.DataFrame) -> list[str]:
    """A power table as text, with each row's `analysis` if there are several."""
    rows = [["size", "power", "95% interval"]]
    for size, power, lower, upper in table.select("size", "power", "lower", "upper").rows():
        rows.append([str(size), f"{power:.2f}", f"{lower:.2f} to {upper:.2f}"])
    if "analysis" in table.columns:
        rows = [[name, *row] for name, row in zip(["", *table["analysis"]], rows, strict=True)]
    return aligned(rows)


def size_text(table: pl.DataFrame, target: float) -> str:
    """The smallest size that is enough on one curve, and the sizes that its interval allows."""
    size = enough_in(table, target)
    return f"{size} ({size_range(table, target)})" if size else "more than were tried"


def size_range(table: pl.DataFrame, target: float) -> str:
    fewest, most = enough_in(table, target, "upper"), enough_in(table, target, "lower")
    largest = table["size"][-1]
    return f"95% interval {fewest} to {most or f'over {largest}'}"


def counted(settings: Mapping[str, Any]) -> str:
    """What the sizes count."""
    return f"{settings['unit']} units" if settings.get("unit") else "samples"


def in_groups(settings: Mapping[str, Any]) -> str:
    """Such as `samples a group`. A pair is counted once for both groups."""
    where = f"({IN_BOTH_GROUPS})" if settings.get("paired") else "a group"
    return f"{counted(settings)} {where}"


def plan_notes(settings: Mapping[str, Any], table: pl.DataFrame, *, searched: bool = False) -> list[str]:
    """The lines that end a headline: which sizes it chose among, and which of the pilot's units it left out."""
    notes = []
    if not searched:
        tried = ", ".join(map(str, dict.fromkeys(table["size"])))
        notes.append(f"Only these sizes were tried: {tried}. Give others as sizes= (--sizes).")
    if lone := settings.get("unpaired_units"):
        notes.append(f"Left out of the pilot, with a sample in only one group: {settings['unit']} {listing(lone)}.")
    return notes


def no_effect_text(p_value: float, option: str) -> str:
    return (
        f"The pilot cannot exclude no effect (p = {p_value:.2g}), so it gives no size. State the effect with {option}."
    )


def checked_sizes(sizes: Iterable[int]) -> list[int]:
    listed = list(sizes) if isinstance(sizes, Iterable) else [sizes]
    for size in listed or [0]:
        check_number("Each of sizes", size, 2, _LARGEST_SIZE, whole=True)
    return sorted(set(map(int, listed)))


def enough_in(table: pl.DataFrame, target: float, column: str = "power") -> int | None:
    """The smallest size of one curve from which on the column reaches the target."""
    powers: dict[int, float] = dict(table.select("size", column).rows())
    short = max((size for size, power in powers.items() if power < target), default=0)
    return min((size for size in powers if size > short), default=None)
