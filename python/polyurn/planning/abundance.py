"""`pu.abundance_power`: how many samples differential abundance needs, from pilot data."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Self

import numpy as np
import polars as pl
from scipy import special

from polyurn.abundance.method import Method
from polyurn.abundance.methods import MethodOrName, as_method
from polyurn.base.arrays import Floats, Indices, sparse
from polyurn.base.errors import check_number
from polyurn.base.executors import Workers, spread
from polyurn.base.options import Bounds, Option, ShellForm, as_numbers
from polyurn.base.running import Progress, Seed, Threads, running
from polyurn.base.text import aligned
from polyurn.data.study import Study, require_study
from polyurn.planning.curves import (
    Z_95,
    PilotUnit,
    Sizes,
    checked_sizes,
    enough_in,
    in_groups,
    interval_table,
    plan_notes,
    power_lines,
    size_text,
)
from polyurn.planning.further_samples import FurtherSamples, log_abundances
from polyurn.planning.layout import without_lone_samples
from polyurn.planning.pairs import without_pilot_effect
from polyurn.planning.resampling import (
    ChangedFraction,
    Experiment,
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
# About the z that a feature needs to be found at q ≤ 0.1.
_CRITICAL_Z = 2.5
# A low power comes from a few steady features, whose z is no smaller than this. It is a judgement.
_LEAST_SIGNAL = 2
# The standard error that simulated samples add to the log of the noise's variance. It is a judgement from real studies.
_MODEL_ERROR = 0.35


@dataclass(frozen=True, eq=False, repr=False)
class AbundancePower(Result):
    """`table` has, for each `fold_change` and group `size`, the fraction of changed features found at q ≤ 0.1.

    The 95% interval from `lower` to `upper` holds the pilot's uncertainty and the repeats'. `sizes` has for each
    fold change the smallest size tried that reaches the target.
    """

    sizes: dict[float, int | None]

    def headline(self) -> str:
        curves = self._named().partition_by("analysis")
        sizes = [[curve["analysis"][0], size_text(curve, self.settings["target"])] for curve in curves]
        aim = f"to find {self.settings['target']:.0%} of the changed features at q ≤ {DISCOVERY}"
        title = f"{in_groups(self.settings).capitalize()} {aim}"
        return "\n  ".join([title, *aligned(sizes), *plan_notes(self.settings, self.table)])

    def summary(self) -> str:
        return "\n".join([self.headline(), "", *power_lines(self._named())])

    def plot(self, *, ax: Axes | None = None) -> Figure:
        from polyurn.plot.power import power_curve

        return power_curve(self._named(), self.settings["target"], None, ax, in_groups(self.settings))

    def _named(self) -> pl.DataFrame:
        names = pl.Series("analysis", [f"{fold:g}-fold" for fold in self.table["fold_change"]])
        return pl.DataFrame([names, *self.table.get_columns()])


@dataclass(frozen=True, eq=False)
class _Pilot:
    """`further` has a model for each of the source's pools that is too small for the largest experiment."""

    source: Source
    further: dict[int, FurtherSamples]

    @classmethod
    def of(cls, source: Source, largest: int, repeats: int) -> Self:
        random, counts, sizes = np.random.default_rng(source.seed), source.study.to_sparse(), source.sample_sizes
        further = {}
        for place, pool in enumerate(source.pools):
            if len(pool) < source.units_for(largest):
                columns, units = source.layout.samples_of(pool)
                own = counts[:, columns].toarray()
                further[place] = FurtherSamples.fitted(own, sizes[columns], units, repeats, random)
        return cls(source, further)

    def draw(self, size: int, fold_change: float, repeat: int) -> Experiment:
        """No unit is used twice. Those that the pool lacks are simulated, with the visits and depths of real ones."""
        source, place, needed = self.source, repeat % len(self.source.pools), self.source.units_for(size)
        if needed <= len(pool := source.pools[place]):
            return source.draw(size, fold_change, repeat)
        random = np.random.default_rng([source.seed, size, repeat])
        like, order = np.append(pool, random.choice(pool, needed - len(pool))), random.permutation(needed)
        columns, units = source.layout.samples_of(like[order])
        counts, new = source.study.to_sparse()[:, columns].toarray(), order[units] >= len(pool)
        counts[:, new] = self.further[place].draw(source.sample_sizes[columns[new]], units[new], repeat, random)
        return source.experiment(sparse(counts), columns, units, fold_change, random)


@analysis
def abundance_power(
    study: Study,
    group: Pool = None,
    *,
    unit: PilotUnit = None,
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
        sizes: The samples or units a group to try; by default 5, 10, 20 and 40.
        fold_changes: The changes to try; by default 2, 4 and 8.
        target: The fraction of the changed features to find.
        repeats: The experiments at each size and fold change.
    """
    tried = checked_sizes((5, 10, 20, 40) if sizes is None else sizes)
    folds = _checked_fold_changes((2, 4, 8) if fold_changes is None else fold_changes)
    study, lone = without_lone_samples(require_study(study), group, unit)
    source = Source.of(
        study, group, _SMALLEST_PILOT, changed_share, min_prevalence, min_mean, seed, normalization, center, unit
    )
    method = as_method(method)
    experiments = list(itertools.product(folds, tried, range(repeats)))
    with running(seed, threads, progress) as run:
        if source.layout.is_paired:
            source = without_pilot_effect(source, run)
        shared = (_Pilot.of(source, tried[-1], repeats), method)
        outcomes = spread(_experiment, shared, experiments, "resampling", executor, run)
    powers, false_proportions, changed = np.array(outcomes).T.reshape(3, -1, repeats)
    sizes_by_row = np.tile(tried, len(folds))
    limits = _limits(powers, changed.sum(axis=1), _noise_margins(source, sizes_by_row))
    table = interval_table(sizes_by_row.tolist(), powers.mean(axis=1), *limits)
    table.insert_column(0, pl.Series("fold_change", np.repeat(folds, len(tried))))
    table = table.with_columns(false_discovery_proportion=false_proportions.mean(axis=1))
    enough = {curve["fold_change"][0]: enough_in(curve, target) for curve in table.partition_by("fold_change")}
    settings = settings_of(
        "abundance_power", sizes=tried, fold_changes=folds, **method.settings, **source.layout.settings(lone)
    )
    return AbundancePower(table, settings, enough)


def _checked_fold_changes(fold_changes: Iterable[float]) -> list[float]:
    listed = list(fold_changes) if isinstance(fold_changes, Iterable) else [fold_changes]
    for fold in listed or [0]:
        check_number("Each of fold_changes", fold, 1, 1e6)
    return sorted(set(map(float, listed)))


def _experiment(shared: tuple[_Pilot, Method], item: tuple[float, int, int], threads: int) -> tuple[float, float, int]:
    """The power, the false discovery proportion and the number of changed features."""
    (pilot, method), (fold_change, size, repeat) = shared, item
    drawn = pilot.draw(size, fold_change, repeat)
    p_values = p_values_by({"method": method}, pilot.source.options, drawn.study, repeat, threads)
    figures = scores(p_values, discoveries(p_values), drawn.changed)[0]
    return figures["power"], figures["false_discovery_proportion"], int(drawn.changed.sum())


def _noise_margins(source: Source, sizes: Indices) -> Floats:
    """For each group size, half of the 95% interval of the log of the noise's variance.

    Features move together, so the pilot's error is judged by how much its units differ in their noise.
    """
    noises, counts = [], source.study.to_sparse()
    for pool in source.pools:
        columns, _ = source.layout.samples_of(pool)
        own = counts[:, columns].toarray()
        common = ((own > 0).mean(axis=1) >= source.min_prevalence) & (own.mean(axis=1) >= source.min_mean)
        logs = source.layout.observations(log_abundances(counts[common].toarray(), source.sample_sizes))[:, pool]
        squares = np.square(logs - logs.mean(axis=1, keepdims=True))
        relative = (squares / np.maximum(squares.mean(axis=1, keepdims=True), 1e-12)).mean(axis=0)
        # A unit pulls the mean towards itself, which hides a part of its own noise.
        noises.append((relative - 1) * len(pool) / (len(pool) - 2))
    units = sum(map(len, noises))
    df = units - len(noises)
    error = np.sqrt(np.square(np.concatenate(noises)).sum() / df / units)
    simulated = np.maximum(1 - units / len(noises) / (source.units_for(1) * sizes), 0)
    return np.asarray(np.hypot(special.stdtrit(df, 0.975) * error, Z_95 * _MODEL_ERROR * simulated))


def _limits(powers: Floats, changed: Floats, noise_margins: Floats) -> tuple[Floats, Floats]:
    """The 95% interval of the mean of each row of repeats, in which `changed` features were changed in all.

    It is made on the scale of z = Φ⁻¹(power), where z + the critical z is inversely proportional to the noise.
    """
    power, repeats = powers.mean(axis=1), powers.shape[1]
    # Half a feature more of each kind keeps a width at a power of 0 or 1.
    padded = (power * changed + 0.5) / (changed + 1)
    error = np.sqrt(np.maximum(powers.var(axis=1, ddof=1) / repeats, padded * (1 - padded) / changed))
    z = special.ndtri(padded)
    of_repeats = special.stdtrit(repeats - 1, 0.975) * error * np.sqrt(2 * np.pi) * np.exp(z**2 / 2)
    margin = np.hypot(of_repeats, np.maximum(z + _CRITICAL_Z, _LEAST_SIGNAL) * noise_margins / 2)
    return np.minimum(special.ndtr(z - margin), power), np.maximum(special.ndtr(z + margin), power)
