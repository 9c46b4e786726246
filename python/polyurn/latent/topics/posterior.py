"""What the topic sampler is asked for, and its summaries as tables and warnings."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from polyurn.base.arrays import Floats
from polyurn.base.errors import ConvergenceWarning, warn
from polyurn.data.ids import take_rows
from polyurn.latent.topics.modes import Singles
from polyurn.stats.convergence import GREATEST_R_HAT

if TYPE_CHECKING:
    from polyurn import _core

COLUMNS = ("mean", "std_error", "lower", "upper", "ess", "r_hat")
# An entry with a lower ESS gets a note: its mean is then uncertain by more than a tenth of its standard deviation.
_LEAST_ESS = 100


@dataclass(frozen=True)
class SamplingPlan:
    """The chains, the ESS that 95% of θ is to reach, and the most sweeps of a chain."""

    chains: int
    ess: float
    max_sweeps: int


def entries(posterior: _core.TopicPosterior, ids: pl.DataFrame, topics: int, first_row: int = 0) -> pl.DataFrame:
    """One row for each row of `ids` and each topic."""
    part = slice(first_row * topics, (first_row + ids.height) * topics)
    numbers = {name: posterior["summaries"][name][part] for name in COLUMNS}
    poor = (numbers["r_hat"] > GREATEST_R_HAT) | (numbers["ess"] < _LEAST_ESS)
    return pl.DataFrame(
        [
            *take_rows(ids, np.repeat(np.arange(ids.height), topics)).get_columns(),
            pl.Series("topic", np.tile(np.arange(1, topics + 1), ids.height)),
            *(pl.Series(name, values, nan_to_null=True) for name, values in numbers.items()),
            pl.Series("note", [None, "mixed poorly"], dtype=pl.String).gather(poor.astype(np.intp)),
        ]
    )


def matrix(table: pl.DataFrame, column: str) -> Floats:
    """A column of `entries`, with a column for each topic."""
    return table[column].to_numpy().reshape(-1, table["topic"][-1]).copy()


def evenly(draws: Singles, count: int) -> Singles:
    """Up to `count` of the draws, from every chain."""
    return draws[np.unique(np.linspace(0, len(draws) - 1, count).round().astype(np.intp))]


def _worst(table: pl.DataFrame, r_hat_quantile: float = 0.99) -> tuple[float, float] | None:
    """The ESS that 95% of the entries reach, and the R-hat that nearly all stay under. One topic has neither."""
    ess, r_hat = (table[name].drop_nulls().to_numpy() for name in ("ess", "r_hat"))
    if not len(ess):
        return None
    return float(np.quantile(ess, 0.05, method="lower")), float(np.quantile(r_hat, r_hat_quantile, method="higher"))


def describe_mixing(theta: pl.DataFrame) -> list[str]:
    if (worst := _worst(theta)) is None:
        return []
    poor = theta.height - theta["note"].null_count()
    marked = f"; {poor:,} of its {theta.height:,} entries mixed poorly and have a note" if poor else ""
    return [f"θ: 95% have ESS ≥ {worst[0]:,.0f} and 99% have R-hat ≤ {worst[1]:.3f}{marked}"]


def warn_if_poor(theta: pl.DataFrame, beta: pl.DataFrame | None, plan: SamplingPlan) -> None:
    (ess, r_hat), faults = _worst(theta) or (plan.ess, 1), []
    if r_hat > GREATEST_R_HAT:
        faults.append(f"1% of θ has R-hat of {r_hat:.2f} or more")
    if ess < plan.ess:
        faults.append(f"5% of θ has ESS of {ess:,.0f} or less, where {plan.ess:,.0f} was asked for")
    if beta is not None and (worst := _worst(beta, 0.95)) and worst[1] > GREATEST_R_HAT:
        faults.append(f"5% of β has R-hat of {worst[1]:.2f} or more")
    if faults:
        remedy = "Raise ess" if ess >= plan.ess and r_hat <= GREATEST_R_HAT else "Raise max_sweeps"
        fewer = "" if beta is None else ", or fit fewer topics: those that the data do not need keep changing"
        warn(
            f"The chains mixed poorly: {'; '.join(faults)}. Intervals may be too narrow. {remedy}{fewer}.",
            ConvergenceWarning,
        )
