"""`pu.benchmark`: how well methods of differential abundance find known changes in your own table."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
import polars as pl

from polyurn.abundance.overdispersion import variances_by_feature
from polyurn.base.arrays import Floats, ranks
from polyurn.base.errors import InputError, check_choice, check_number
from polyurn.base.executors import Workers, spread
from polyurn.base.options import Option, ShellForm, as_words
from polyurn.base.running import Progress, Run, Seed, Threads, running
from polyurn.base.text import aligned
from polyurn.data.study import Study
from polyurn.planning.resampling import FALSE_POSITIVE_RATES, Method, Source, discoveries, p_values_by, scores
from polyurn.prepare.normalization import Center, Normalization
from polyurn.prepare.prevalence import MinPrevalence
from polyurn.results.analysis import analysis
from polyurn.results.result import Result, settings_of
from polyurn.stats.multiplicity import DISCOVERY

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

STRATA = ("all", "low", "high")
_FIGURES = ("score", "false_in_top", "false_discovery_proportion", "power")


@dataclass(frozen=True, eq=False, repr=False)
class Benchmark(Result):
    """Each method's figures, for all features and for the halves of `low` and `high` overdispersion.

    Attributes:
        table: Means over the repeats, each with its standard error. `score` is the mean true positive rate at false
            positive rates up to 0.1, and `false_in_top` the share of unchanged features in the top tenth of the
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
        return roc_curves(self, STRATA if overdispersion is None and ax is None else [overdispersion or "all"], ax)

    def tables(self) -> dict[str, pl.DataFrame]:
        return {"table": self.table, "repeats": self.repeats, "curves": self.curves}


@analysis
def benchmark(
    study: Study,
    *,
    methods: Annotated[
        str | Method | Sequence[str | Method] | Mapping[str, str | Method] | None,
        Option(shell=ShellForm(str | None, "--methods poisson_lognormal,linear", as_words)),
    ] = None,
    group_size: int = 10,
    fold_change: float = 3,
    group: str | None = None,
    repeats: int = 50,
    normalization: Normalization = "total",
    center: Center = None,
    changed_share: float = 0.1,
    min_prevalence: MinPrevalence = 0.25,
    min_mean: float = 3,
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
        group: A column of real groups. Each repeat then draws from one of them, so that they do not count as noise.
        repeats: The number of resampled tables, which are the same for all methods.
        changed_share: The share of the features that are changed.
        min_prevalence: The least share of the drawn samples in which a feature that takes part occurs.
        min_mean: The least mean count of such a feature.
    """
    check_number("group_size", group_size, 2, whole=True)
    check_number("fold_change", fold_change, 1, 1e6)
    check_number("repeats", repeats, 2, 100_000, whole=True)
    named = _named(methods)
    source = Source.of(
        study, group, 2 * group_size, changed_share, min_prevalence, min_mean, seed, normalization, center
    )
    with running(seed, threads, progress) as run:
        variances = [
            variances_by_feature(source.pool_study(pool), Run(seed, run.threads)) for pool in source.pools[:repeats]
        ]
        shared = _Contest(source, named, group_size, fold_change, variances)
        outcomes = spread(_repeat, shared, range(repeats), "resampling", executor, run)
    figures, curves = (np.array(values) for values in zip(*outcomes, strict=True))

    def labels(*sides: int) -> dict[str, np.ndarray]:
        """Of methods × strata, with as many rows before and after as `sides` says."""
        places = np.indices((sides[0], len(named), len(STRATA), sides[1])).reshape(4, -1)
        return {"method": np.array(list(named))[places[1]], "overdispersion": np.array(STRATA)[places[2]]}

    # A small table can leave a half without a changed feature.
    figures, curves = np.ma.masked_invalid(figures), np.ma.masked_invalid(curves)
    means, errors = figures.mean(axis=0), figures.std(axis=0, ddof=1) / np.ma.sqrt(figures.count(axis=0))
    summary = {
        f"{name}{suffix}": values[..., place].filled(np.nan).ravel()
        for place, name in enumerate(_FIGURES)
        for suffix, values in (("", means), ("_std_error", errors))
    }
    each = {"repeat": np.repeat(np.arange(repeats), len(named) * len(STRATA)), **labels(repeats, 1)}
    each |= {name: figures[..., place].filled(np.nan).ravel() for place, name in enumerate(_FIGURES)}
    averaged = {
        **labels(1, len(FALSE_POSITIVE_RATES)),
        "false_positive_rate": np.tile(FALSE_POSITIVE_RATES, len(named) * len(STRATA)),
        "true_positive_rate": curves.mean(axis=0).filled(np.nan).ravel(),
    }
    settings = settings_of(
        "benchmark",
        methods={name: dict(one) if isinstance(one, Mapping) else "a function" for name, one in named.items()},
        group_size=group_size,
        fold_change=fold_change,
        group=group,
        repeats=repeats,
        normalization=normalization,
        center=center,
        changed_share=changed_share,
        min_prevalence=min_prevalence,
        min_mean=min_mean,
        seed=seed,
    )
    return Benchmark(pl.DataFrame(labels(1, 1) | summary), settings, pl.DataFrame(each), pl.DataFrame(averaged))


def _named(methods: Any) -> dict[str, Method]:
    if methods is None:
        methods = ["poisson_lognormal", "negative_binomial", "linear"]
    if not isinstance(methods, Mapping):
        listed = methods if isinstance(methods, list | tuple) else [methods]
        names = [one if isinstance(one, str) else getattr(one, "__name__", repr(one)) for one in listed]
        methods = {
            name if names.count(name) == 1 else f"{name} {place + 1}": listed[place] for place, name in enumerate(names)
        }
    if not methods or not all(isinstance(one, str | Mapping) or callable(one) for one in methods.values()):
        raise InputError(
            'Each method must be a name, options or a function, as in {"a": "linear", "b": {"factors": 2}, "c": f}.'
        )
    return {str(name): {"method": one} if isinstance(one, str) else one for name, one in methods.items()}


@dataclass(frozen=True, eq=False)
class _Contest:
    """`variances` has each feature's in each whole pool."""

    source: Source
    methods: dict[str, Method]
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
