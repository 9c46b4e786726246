"""`pu.benchmark`: how well methods of differential abundance find known changes in your own table."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, TypeAlias

import numpy as np
import polars as pl

from polyurn.abundance.method import Method
from polyurn.abundance.methods import METHODS
from polyurn.abundance.overdispersion import variances_by_feature
from polyurn.base.arrays import Floats, ranks
from polyurn.base.errors import InputError, check_choice
from polyurn.base.executors import Workers, spread
from polyurn.base.options import Bounds, Option, ShellForm, as_words
from polyurn.base.running import Progress, Run, Seed, Threads, running
from polyurn.base.text import aligned
from polyurn.data.study import Study
from polyurn.planning.resampling import (
    FALSE_POSITIVE_RATES,
    ChangedFraction,
    Contestant,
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

Entry: TypeAlias = str | Method | Contestant

STRATA = ("all", "low", "high")
_FIGURES = ("score", "false_in_top", "false_discovery_proportion", "power")


@dataclass(frozen=True, eq=False, repr=False)
class Benchmark(Result):
    """Each method's figures, for all features and for the halves of `low` and `high` overdispersion.

    Attributes:
        table: Means over the repeats, each with its standard error. `score` is the mean true positive rate at false
            positive rates up to 0.1, and `false_in_top` the fraction of unchanged features in the top tenth of the
            ranking. `false_discovery_proportion` and `power` are at q ≤ 0.1.
        repeats: The same figures for each repeat.
        curves: The ROC curves, averaged at each false positive rate.
    """

    repeats: pl.DataFrame
    curves: pl.DataFrame

    def _lines(self, stratum: str) -> list[str]:
        rows = [
            [row["method"], *(f"{row[name]:.3f} ± {row[f'{name}_std_error']:.3f}" for name in _FIGURES)]
            for row in self.table.iter_rows(named=True)
            if row["overdispersion"] == stratum
        ]
        return aligned([["", "ranking score", "false in top 10%", f"false at q ≤ {DISCOVERY}", "power"], *rows])

    def headline(self) -> str:
        title = "Benchmark: {fold_change:g}-fold changes in {group_size} + {group_size} samples, {repeats} repeats"
        return "\n  ".join([title.format_map(self.settings), *self._lines("all")])

    def summary(self) -> str:
        halves = ("\n  ".join([f"Features of {one} overdispersion", *self._lines(one)]) for one in STRATA[1:])
        return "\n\n".join([self.headline(), *halves])

    def plot(self, overdispersion: str | None = None, *, ax: Axes | None = None) -> Figure:
        """The ROC curves: for "all", "low" or "high", or by default side by side."""
        from polyurn.plot.planning import roc_curves

        if overdispersion is not None:
            check_choice("overdispersion", overdispersion, STRATA)
        strata = STRATA if overdispersion is None and ax is None else [overdispersion or "all"]
        return roc_curves(self.table, self.curves, strata, ax)

    def tables(self) -> dict[str, pl.DataFrame]:
        return {"table": self.table, "repeats": self.repeats, "curves": self.curves}


@analysis
def benchmark(
    study: Study,
    *,
    methods: Annotated[
        Entry | Sequence[Entry] | Mapping[str, Entry] | None,
        Option(shell=ShellForm(str | None, "--methods poisson_lognormal,linear", as_words)),
    ] = None,
    group_size: Annotated[int, Option(bounds=Bounds(2, whole=True))] = 10,
    fold_change: Annotated[float, Option(bounds=Bounds(1, 1e6))] = 3,
    group: Pool = None,
    repeats: Repeats = 50,
    normalization: Normalization = "total",
    center: Center = None,
    changed_share: ChangedFraction = 0.1,
    min_prevalence: LeastPrevalence = 0.25,
    min_mean: LeastMean = 3,
    seed: Seed = 0,
    threads: Threads = None,
    executor: Workers = None,
    progress: Progress = True,
) -> Benchmark:
    """Measure how well methods find known changes in two random groups of your own samples (Jonsson et al. 2017).

    Args:
        study: The counts or proportions of samples that are alike, or that `group` sorts into such.
        methods: The methods of differential abundance to compare; by default all that model abundance. In Python
            also a mapping from names to a method, to options of `differential_abundance`, or to a function that
            takes a study with the column "group" and returns its features' p-values.
        group_size: The samples in each of the two groups.
        fold_change: By how much the changed features are thinned in one group.
        repeats: The number of resampled tables, which are the same for all methods.
    """
    named = _named(methods)
    source = Source.of(
        study, group, 2 * group_size, changed_share, min_prevalence, min_mean, seed, normalization, center
    )
    with running(seed, threads, progress) as run:
        variances = [
            variances_by_feature(source.pool_study(pool), Run(seed, run.threads)) for pool in source.pools[:repeats]
        ]
        shared = _Contest(source, named, group_size, fold_change, variances)
        functions = [one for one in named.values() if callable(one)]
        outcomes = spread(_repeat, shared, range(repeats), "resampling", executor, run, functions)
    figures, curves = (np.array(values) for values in zip(*outcomes, strict=True))
    table, each, averaged = _tables(list(named), figures, curves)
    settings = settings_of("benchmark", methods={name: _recorded(one) for name, one in named.items()})
    return Benchmark(table, settings, each, averaged)


def _tables(names: list[str], figures: Floats, curves: Floats) -> tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame]:
    """A benchmark's `table`, `repeats` and `curves`, from arrays of repeats × methods × strata × values."""

    def labels(before: int, after: int) -> dict[str, np.ndarray]:
        """For the cells of an array of before × methods × strata × after."""
        places = np.indices((before, len(names), len(STRATA), after)).reshape(4, -1)
        return {"method": np.array(names)[places[1]], "overdispersion": np.array(STRATA)[places[2]]}

    # A small table can leave a half without a changed feature.
    known, repeats = np.ma.masked_invalid(figures), len(figures)
    means, errors = known.mean(axis=0), known.std(axis=0, ddof=1) / np.ma.sqrt(known.count(axis=0))
    summary = {
        f"{name}{suffix}": values[..., place].filled(np.nan).ravel()
        for place, name in enumerate(_FIGURES)
        for suffix, values in (("", means), ("_std_error", errors))
    }
    each = {"repeat": np.repeat(np.arange(repeats), len(names) * len(STRATA)), **labels(repeats, 1)}
    each |= {name: figures[..., place].ravel() for place, name in enumerate(_FIGURES)}
    averaged = {
        **labels(1, len(FALSE_POSITIVE_RATES)),
        "false_positive_rate": np.tile(FALSE_POSITIVE_RATES, len(names) * len(STRATA)),
        "true_positive_rate": np.ma.masked_invalid(curves).mean(axis=0).filled(np.nan).ravel(),
    }
    return pl.DataFrame(labels(1, 1) | summary), pl.DataFrame(each), pl.DataFrame(averaged)


def _named(methods: Any) -> dict[str, Contestant]:
    if methods is None:
        methods = [name for name, kind in METHODS.items() if kind.models_abundance]
    if not isinstance(methods, Mapping):
        listed = methods if isinstance(methods, list | tuple) else [methods]
        names = [_name_of(one) for one in listed]
        methods = {
            name if names.count(name) == 1 else f"{name} {place + 1}": listed[place] for place, name in enumerate(names)
        }
    if not methods or not all(isinstance(one, str | Method | Mapping) or callable(one) for one in methods.values()):
        raise InputError(
            'Each method must be a name, options or a function, as in {"a": "linear", "b": {"factors": 2}, "c": f}.'
        )
    return {str(name): {"method": one} if isinstance(one, str | Method) else one for name, one in methods.items()}


def _name_of(entry: Entry) -> str:
    if isinstance(entry, Method):
        return entry.name
    return entry if isinstance(entry, str) else getattr(entry, "__name__", repr(entry))


def _recorded(contestant: Contestant) -> dict[str, Any] | str:
    if not isinstance(contestant, Mapping):
        return "a function"
    method = contestant.get("method")
    return {**contestant, **method.settings} if isinstance(method, Method) else dict(contestant)


@dataclass(frozen=True, eq=False)
class _Contest:
    """`variances` has each feature's in each whole pool."""

    source: Source
    methods: dict[str, Contestant]
    group_size: int
    fold_change: float
    variances: list[dict[str, float]]


def _repeat(contest: _Contest, repeat: int, threads: int) -> tuple[Floats, Floats]:
    """Methods × strata × figures, and methods × strata × false positive rates."""
    drawn = contest.source.draw(contest.group_size, contest.fold_change, repeat)
    known = contest.variances[repeat % len(contest.variances)]
    variances = np.array([known.get(feature, np.inf) for feature in drawn.study.feature_ids])
    low = ranks(variances) < len(variances) / 2
    figures = np.full((len(contest.methods), len(STRATA), len(_FIGURES)), np.nan)
    curves = np.full((len(contest.methods), len(STRATA), len(FALSE_POSITIVE_RATES)), np.nan)
    for row, method in enumerate(contest.methods.values()):
        p_values = p_values_by(method, contest.source.options, drawn.study, repeat, threads)
        found = discoveries(p_values)
        for column, chosen in enumerate([low | ~low, low, ~low]):
            if 0 < drawn.changed[chosen].sum() < chosen.sum():
                own, curves[row, column] = scores(p_values[chosen], found[chosen], drawn.changed[chosen])
                figures[row, column] = [own[name] for name in _FIGURES]
    return figures, curves
