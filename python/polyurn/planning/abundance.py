"""`pu.abundance_power`: how many samples differential abundance needs, from pilot data."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

import numpy as np
import polars as pl

from polyurn.abundance.method import Method
from polyurn.abundance.methods import MethodOrName, as_method
from polyurn.base.errors import check_number
from polyurn.base.executors import Workers, spread
from polyurn.base.options import Bounds, Option, ShellForm, as_numbers
from polyurn.base.running import Progress, Seed, Threads, running
from polyurn.base.text import aligned
from polyurn.data.study import Study
from polyurn.planning.curves import Z_95, Sizes, checked_sizes, size_lines, smallest_enough
from polyurn.planning.resampling import (
    ChangedFraction,
    LeastMean,
    LeastPrevalence,
    Pool,
    Repeats,
    Source,
    discoveries,
    p_values_by,
    scores,
)
from polyurn.prepare.normalization import Center, Normalization
from polyurn.results.analysis import analysis
from polyurn.results.result import Result, settings_of
from polyurn.stats.multiplicity import DISCOVERY

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_SMALLEST_PILOT = 4


@dataclass(frozen=True, eq=False, repr=False)
class AbundancePower(Result):
    """`table` has, for each `fold_change` and group `size`, the fraction of changed features found at q ≤ 0.1.

    `sizes` has for each fold change the smallest size tried that reaches the target.
    """

    sizes: dict[float, int | None]

    def headline(self) -> str:
        sizes = {f"{fold:g}-fold": size for fold, size in self.sizes.items()}
        title = f"Samples a group to find {self.settings['target']:.0%} of the changed features at q ≤ {DISCOVERY}"
        return "\n  ".join([title, *size_lines(sizes)])

    def summary(self) -> str:
        powers = self.table["power"].to_numpy().reshape(len(self.sizes), -1)
        rows = [
            [f"{fold:g}-fold", *(f"{power:.2f}" for power in own)] for fold, own in zip(self.sizes, powers, strict=True)
        ]
        return "\n".join([self.headline(), "", *aligned([["power at size", *map(str, self.settings["sizes"])], *rows])])

    def plot(self, *, ax: Axes | None = None) -> Figure:
        from polyurn.plot.power import power_curve

        names = pl.Series("analysis", [f"{fold:g}-fold" for fold in self.table["fold_change"]])
        return power_curve(pl.DataFrame([names, *self.table.get_columns()]), self.settings["target"], None, ax)


@analysis
def abundance_power(
    study: Study,
    group: Pool = None,
    *,
    sizes: Sizes = None,
    fold_changes: Annotated[
        Iterable[float] | None, Option(shell=ShellForm(str | None, "--fold-changes 2,4,8", as_numbers))
    ] = None,
    method: MethodOrName = "poisson_lognormal",
    target: Annotated[float, Option(bounds=Bounds(0.01, 1))] = 0.8,
    repeats: Repeats = 10,
    normalization: Normalization = "total",
    center: Center = None,
    changed_share: ChangedFraction = 0.1,
    min_prevalence: LeastPrevalence = 0.25,
    min_mean: LeastMean = 3,
    seed: Seed = 0,
    threads: Threads = None,
    executor: Workers = None,
    progress: Progress = True,
) -> AbundancePower:
    """Estimate the power of differential abundance against group size and fold change, by resampling a pilot study.

    Args:
        study: The pilot's counts or proportions.
        sizes: The samples a group to try; by default 5, 10, 20 and 40.
        fold_changes: The changes to try; by default 2, 4 and 8.
        target: The fraction of the changed features to find.
        repeats: The experiments at each size and fold change.
    """
    tried = checked_sizes((5, 10, 20, 40) if sizes is None else sizes)
    folds = _checked_fold_changes((2, 4, 8) if fold_changes is None else fold_changes)
    source = Source.of(
        study, group, _SMALLEST_PILOT, changed_share, min_prevalence, min_mean, seed, normalization, center
    )
    method = as_method(method)
    experiments = list(itertools.product(folds, tried, range(repeats)))
    with running(seed, threads, progress) as run:
        outcomes = spread(_experiment, (source, method), experiments, "resampling", executor, run)
    powers, false_proportions = np.array(outcomes).T.reshape(2, -1, repeats)
    power, error = powers.mean(axis=1), powers.std(axis=1, ddof=1) / np.sqrt(repeats)
    columns = {
        "fold_change": np.repeat(folds, len(tried)),
        "size": np.tile(tried, len(folds)),
        "power": power,
        "std_error": error,
        "lower": np.maximum(power - Z_95 * error, 0),
        "upper": np.minimum(power + Z_95 * error, 1),
        "false_discovery_proportion": false_proportions.mean(axis=1),
    }
    by_fold = zip(folds, power.reshape(len(folds), -1), strict=True)
    enough = {fold: smallest_enough(dict(zip(tried, own, strict=True)), target) for fold, own in by_fold}
    settings = settings_of("abundance_power", sizes=tried, fold_changes=folds, **method.settings)
    return AbundancePower(pl.DataFrame(columns), settings, enough)


def _checked_fold_changes(fold_changes: Iterable[float]) -> list[float]:
    listed = list(fold_changes) if isinstance(fold_changes, Iterable) else [fold_changes]
    for fold in listed or [0]:
        check_number("Each of fold_changes", fold, 1, 1e6)
    return sorted(set(map(float, listed)))


def _experiment(shared: tuple[Source, Method], item: tuple[float, int, int], threads: int) -> tuple[float, float]:
    (source, method), (fold_change, size, repeat) = shared, item
    drawn = source.draw(size, fold_change, repeat)
    p_values = p_values_by({"method": method}, source.options, drawn.study, repeat, threads)
    figures = scores(p_values, discoveries(p_values), drawn.changed)[0]
    return figures["power"], figures["false_discovery_proportion"]
