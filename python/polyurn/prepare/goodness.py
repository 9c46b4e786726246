"""`pu.goodness_of_fit`: which count models describe each feature."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated

import numpy as np
import polars as pl

from polyurn import _core
from polyurn.base.arrays import Floats, sparse_parts
from polyurn.base.errors import InputError, check_choice, counted
from polyurn.base.executors import Workers, spread
from polyurn.base.options import Bounds, Option, ShellForm, as_words
from polyurn.base.running import Progress, Run, Seed, Threads, running
from polyurn.base.text import aligned
from polyurn.data.ids import take_rows
from polyurn.data.labels import feature_columns
from polyurn.data.study import Study, require_study
from polyurn.design import Design
from polyurn.design.options import Formula, OptionalFormula
from polyurn.prepare.normalization import Normalization, log_offsets
from polyurn.prepare.prevalence import MinPrevalence, untested_in
from polyurn.results.analysis import analysis
from polyurn.results.result import Result, settings_of
from polyurn.stats.multiplicity import DISCOVERY, q_values

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from polyurn.base.arrays import Sparse

# Each model's parameters beside its coefficients.
_EXTRA_PARAMETERS = {"poisson": 0, "negative_binomial": 1, "zero_inflated": 2, "poisson_lognormal": 1}
MODELS = tuple(_EXTRA_PARAMETERS)
# Besag and Clifford's (1991) h: a test that stops at h extreme simulations has a relative error of about 1/√h.
_ENOUGH_EXTREME = 50
_FEATURES_A_PIECE = 64


@dataclass(frozen=True, eq=False, repr=False)
class GoodnessOfFit(Result):
    """`table` has a row for each feature and model, and `models` one for each model."""

    models: pl.DataFrame

    def values(self, model: str, column: str) -> Floats:
        """A column of `table` for one model's tested features."""
        check_choice("model", model, self.settings["models"])
        rows = (self.table["model"].to_numpy() == model) & ~np.isnan(self.table["p_value"].to_numpy())
        return np.asarray(self.table[column].to_numpy()[rows], dtype=np.float64)

    def headline(self) -> str:
        rows = [["model", "p ≤ 0.05", f"q ≤ {DISCOVERY}", "excess zeros", "best AIC"]]
        for model, _, *fractions in self.models.iter_rows():
            rows.append([model, *("" if part is None else f"{part:.1%}" for part in fractions)])
        tested, features = self.models["tested"][0], self.table.height // self.models.height
        return "\n  ".join([f"Goodness of fit for {tested:,} of {counted(features, 'feature')}", *aligned(rows)])

    def summary(self) -> str:
        key = f"A model that fits has p ≤ 0.05 in about 5% of features. Excess zeros: q ≤ {DISCOVERY}."
        return f"{self.headline()}\n\n{key}"

    def tables(self) -> dict[str, pl.DataFrame]:
        return {"table": self.table, "models": self.models}

    def plot(self, *, ax: Axes | None = None) -> Figure:
        """The distribution of each model's p-values, which follows the diagonal if the model fits."""
        from polyurn.plot.goodness import p_values_plot

        return p_values_plot({name: self.values(name, "p_value") for name in self.settings["models"]}, MODELS, ax)

    def plot_zeros(self, model: str | None = None, *, ax: Axes | None = None) -> Figure:
        """Each feature's zeros beyond those that a model expects; by default a panel for each model."""
        from polyurn.plot.goodness import zeros_plot

        names = self.settings["models"] if model is None else [model]
        return zeros_plot({name: self._zeros(name) for name in names}, ax)

    def _zeros(self, model: str) -> tuple[Floats, Floats, np.ndarray]:
        in_excess = self.values(model, "q_zeros") <= DISCOVERY
        return self.values(model, "zeros"), self.values(model, "expected_zeros"), in_excess

    def figures(self) -> dict[str, Figure]:
        return {"plot": self.plot(), "zeros": self.plot_zeros()}


@analysis
def goodness_of_fit(
    study: Study,
    formula: OptionalFormula = None,
    *,
    models: Annotated[
        str | Sequence[str], Option(shell=ShellForm(str | None, "--models poisson,negative_binomial", as_words))
    ] = MODELS,
    normalization: Normalization = "median_ratio",
    simulations: Annotated[int, Option(bounds=Bounds(1, 1_000_000, whole=True))] = 1000,
    stop_early: bool = True,
    min_prevalence: MinPrevalence = 0,
    min_samples: Annotated[int, Option(bounds=Bounds(2, whole=True))] = 2,
    seed: Seed = 0,
    threads: Threads = None,
    executor: Workers = None,
    progress: Progress = True,
) -> GoodnessOfFit:
    """Test, for each feature, whether its counts could come from each of four count models.

    In each model, log μ = offset + Xβ. The test is a parametric bootstrap: it fits each model by maximum likelihood,
    simulates from the fit, and fits every simulation again. It also tests for more zeros than the model expects, and
    ranks the models by AIC. Samples are taken as independent given the design.

    Args:
        study: The counts and the sample table.
        formula: The design that the means follow, such as "~ batch + group". By default only depth matters.
        models: Any of poisson, negative_binomial, zero_inflated and poisson_lognormal; by default all.
        normalization: "median_ratio", "total", or the column of the sample table that holds known size factors.
        simulations: The most simulations for one feature and model. No p-value is below 1 / (simulations + 1).
        stop_early: Whether to end a test once 50 simulations fit as badly as the data. P-values stay valid.
        min_samples: The fewest samples in which a tested feature occurs.

    >>> import polyurn as pu
    >>> goodness_of_fit(pu.example(), "~ group", models="poisson", simulations=99).models.columns
    ['model', 'tested', 'p_below_5_percent', 'rejected', 'excess_zeros', 'best_aic']
    """
    require_study(study).require_counts("Goodness of fit")
    names = list(dict.fromkeys(map(str, models))) if isinstance(models, list | tuple) else [str(models)]
    for name in names or [""]:
        check_choice("models", name, MODELS)
    design = _orthogonal_design(study, formula)
    if study.shape[1] < design.shape[1] + 3:
        raise InputError(
            f"Goodness of fit needs at least {design.shape[1] + 3} samples for this design, not {study.shape[1]}: "
            "with fewer, the models have a parameter for every count."
        )
    untested = untested_in(study, min_prevalence, min_samples)
    tested = untested == ""

    counts = study.to_sparse()[tested]
    stopping = (int(simulations), _ENOUGH_EXTREME if stop_early else simulations + 1)
    with running(seed, threads, progress) as run:
        bootstrap = _Bootstrap(counts, design, log_offsets(study, normalization), names, stopping, run.seed)
        if executor is None:
            found = bootstrap.test(0, counts.shape[0], run)
        else:
            starts = range(0, counts.shape[0], _FEATURES_A_PIECE)
            found = np.vstack(spread(_test_piece, bootstrap, starts, "simulating", executor, run))

    settings = settings_of("goodness_of_fit", models=names)
    columns = _columns(found, bootstrap)
    return GoodnessOfFit(_table(study, tested, names, columns, max(untested)), settings, _models(names, columns))


@dataclass(frozen=True, eq=False)
class _Bootstrap:
    counts: Sparse
    design: Floats
    offsets: Floats
    models: list[str]
    # The most simulations, and how many extreme ones end a test.
    stopping: tuple[int, int]
    seed: int

    def test(self, start: int, size: int, run: Run) -> Floats:
        counts, run = sparse_parts(self.counts[start : start + size]), replace(run, seed=self.seed)
        return _core.goodness_of_fit(counts, start, self.design, self.offsets, self.models, self.stopping, run)


def _test_piece(bootstrap: _Bootstrap, start: int, threads: int) -> Floats:
    return bootstrap.test(start, _FEATURES_A_PIECE, Run(threads=threads))


def _orthogonal_design(study: Study, formula: Formula | None) -> Floats:
    """The fit is the same for any basis of the design, and Newton's method does best in this one."""
    if formula is None or (isinstance(formula, str) and formula.replace(" ", "") == "~1"):
        return np.ones((study.shape[1], 1))
    design = Design.of(formula, study, empty_cells=True)
    design.refuse_random_terms("Goodness of fit")
    basis = np.linalg.qr(design.full_rank_matrix)[0]
    return np.asarray(basis / basis[0, 0])


def _columns(found: Floats, bootstrap: _Bootstrap) -> dict[str, Floats]:
    """The table's numbers, each as tested features × models."""
    names = np.array(bootstrap.models)
    fields = found.T.reshape(found.shape[1], -1, len(names))
    log_likelihood, dispersion, inflation, expected_zeros, statistic, p_value, p_zeros, simulations = fields
    aic = 2 * (bootstrap.design.shape[1] + np.array([_EXTRA_PARAMETERS[name] for name in names]) - log_likelihood)
    zeros = bootstrap.counts.shape[1] - np.diff(bootstrap.counts.indptr)
    inflated = names == "zero_inflated"
    return {
        "statistic": statistic,
        "p_value": p_value,
        "q_value": np.apply_along_axis(q_values, 0, p_value),
        "zeros": zeros[:, None] + np.zeros(len(names)),
        "expected_zeros": expected_zeros,
        "p_zeros": np.where(inflated, np.nan, p_zeros),
        "q_zeros": np.where(inflated, np.nan, np.apply_along_axis(q_values, 0, p_zeros)),
        "log_likelihood": log_likelihood,
        "aic": aic,
        "delta_aic": aic - aic.min(axis=1, keepdims=True),
        "dispersion": dispersion,
        "inflation": np.where(inflated, inflation.round(8), np.nan),
        "simulations": simulations,
    }


def _table(study: Study, tested: np.ndarray, names: list[str], numbers: dict[str, Floats], note: str) -> pl.DataFrame:
    rows = np.repeat(np.arange(study.shape[0]), len(names))
    columns = [pl.Series("model", names * study.shape[0])]
    for name, values in numbers.items():
        full = np.full((study.shape[0], len(names)), np.nan)
        full[tested] = values
        column = pl.Series(name, full.ravel(), nan_to_null=True)
        columns.append(column.cast(pl.Int64) if name in ("zeros", "simulations") else column)
    columns.append(pl.Series("note", [note, None]).gather(tested[rows].astype(np.intp)))
    ids, *ranks = feature_columns(take_rows(study.taxonomy, rows), [column.name for column in columns]).get_columns()
    return pl.DataFrame([ids, *columns, *ranks])


def _models(names: list[str], numbers: dict[str, Floats]) -> pl.DataFrame:
    excess = np.where(np.isnan(numbers["q_zeros"][0]), np.nan, (numbers["q_zeros"] <= DISCOVERY).mean(axis=0))
    fractions = {
        "p_below_5_percent": (numbers["p_value"] <= 0.05).mean(axis=0),
        "rejected": (numbers["q_value"] <= DISCOVERY).mean(axis=0),
        "excess_zeros": excess,
        "best_aic": np.bincount(numbers["aic"].argmin(axis=1), minlength=len(names)) / len(numbers["aic"]),
    }
    return pl.DataFrame({"model": names, "tested": [len(numbers["aic"])] * len(names), **fractions}, nan_to_null=True)
