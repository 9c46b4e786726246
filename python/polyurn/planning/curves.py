"""What all power curves share."""

from collections.abc import Iterable, Mapping

import numpy as np
import polars as pl

from polyurn.base.errors import check_number

_LARGEST_SIZE = 10_000


def power_table(sizes: list[int], powers: Mapping[int, float], simulations: int) -> pl.DataFrame:
    """With Wilson's interval, which keeps a width at a power of 0 or 1."""
    power, pad = np.array([powers[size] for size in sizes]), 1.96**2 / simulations
    variance = power * (1 - power) / simulations
    middle, reach = (power + pad / 2) / (1 + pad), 1.96 * np.sqrt(variance + pad / simulations / 4) / (1 + pad)
    lower, upper = np.clip(middle - reach, 0, power), np.clip(middle + reach, power, 1)
    return pl.DataFrame({"size": sizes, "power": power, "std_error": np.sqrt(variance), "lower": lower, "upper": upper})


def checked_sizes(sizes: Iterable[int]) -> list[int]:
    listed = list(sizes) if isinstance(sizes, Iterable) else [sizes]
    for size in listed or [0]:
        check_number("Each of sizes", size, 2, _LARGEST_SIZE, whole=True)
    return sorted(set(map(int, listed)))


def smallest_enough(powers: Mapping[int, float], target: float) -> int | None:
    """The smallest size from which on every power reaches the target."""
    short = max((size for size, power in powers.items() if power < target), default=0)
    return min((size for size in powers if size > short), default=None)
