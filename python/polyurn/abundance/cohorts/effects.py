"""Each cohort's effects on the scale that is pooled, and the tables of their pooling."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from polyurn.abundance.cohorts.imbalance import bias_in_errors
from polyurn.abundance.result import DifferentialAbundance
from polyurn.base.arrays import Floats
from polyurn.data.ids import positions, take_rows
from polyurn.data.labels import feature_columns
from polyurn.stats.multiplicity import q_values
from polyurn.stats.pooling import RandomEffects, heterogeneity

# Above this p-value the standard error that it implies is nearly 0 / 0, and the model's own is as good.
_UNINFORMATIVE_P = 0.5
_NORMAL_95 = 1.959964
_OWN_COLUMNS = ("log2_fold_change", "std_error", "p_value", "q_value", "bias", "log2_fold_change_visible", "prevalence")


@dataclass(frozen=True, eq=False)
class CohortEffects:
    """One term in one cohort, with a value for each feature of all the cohorts: NaN if it has none, and a note why."""

    columns: dict[str, Floats]
    notes: np.ndarray

    @classmethod
    def none(cls, features: Sequence[str], why: str) -> Self:
        columns = {name: np.full(len(features), np.nan) for name in _OWN_COLUMNS}
        return cls(columns, np.full(len(features), why, dtype=object))

    @classmethod
    def of(
        cls, features: Sequence[str], fit: DifferentialAbundance, weights: Mapping[str, float], threads: int | None
    ) -> Self:
        """The sum of the fit's coefficients with these `weights`."""
        if len(weights) == 1:
            ((term, factor),) = weights.items()
            rows = take_rows(fit.table, fit.table["term"].to_numpy() == term)
        else:
            rows, factor = fit.contrast(weights, threads=threads, progress=False), 1.0
        errors, prevalences = abs(factor) * _std_errors(rows), rows["prevalence"].to_numpy()
        values = {
            "log2_fold_change": factor * rows["coefficient"].to_numpy(),
            "std_error": errors,
            "bias": errors * bias_in_errors(fit.method, fit._problem.design, weights, prevalences),
            "log2_fold_change_visible": factor * rows["log2_fold_change"].to_numpy(),
            **{name: rows[name].to_numpy() for name in ("p_value", "q_value", "prevalence")},
        }
        effects, places = cls.none(features, "not in this cohort"), positions(rows["feature"], features, "feature")
        is_estimated = np.isfinite(values["log2_fold_change"]) & np.isfinite(values["std_error"])
        for name, column in values.items():
            effects.columns[name][places] = np.where(is_estimated, column, np.nan)
        effects.notes[places] = rows["note"].to_list()
        return effects


def _std_errors(rows: pl.DataFrame) -> Floats:
    """The errors with which normal estimates would have the coefficients' p-values.

    So the pooling inherits each test's allowance for few degrees of freedom, unequal variances and a skewed posterior.
    """
    from scipy.special import ndtri

    coefficient, statistic, p_value = (rows[name].to_numpy() for name in ("coefficient", "statistic", "p_value"))
    scores = np.abs(np.where(p_value < _UNINFORMATIVE_P, ndtri(p_value / 2), statistic))
    return np.asarray(np.divide(np.abs(coefficient), scores, out=rows["std_error"].to_numpy().copy(), where=scores > 0))


@dataclass(frozen=True, eq=False)
class TermTables:
    """The rows of one term in each of a meta-analysis's tables."""

    pooled: pl.DataFrame
    by_cohort: list[pl.DataFrame]
    leave_one_out: list[pl.DataFrame]

    @classmethod
    def of(cls, term: str, features: pl.DataFrame, effects: Mapping[str, CohortEffects]) -> Self:
        estimates = np.array([one.columns["log2_fold_change"] - one.columns["bias"] for one in effects.values()])
        errors = np.array([one.columns["std_error"] for one in effects.values()])
        ids, is_known = features.to_series().alias("feature"), ~np.isnan(estimates)
        without = {
            cohort: _pooled(np.delete(estimates, place, axis=0), np.delete(errors, place, axis=0))
            for place, cohort in enumerate(effects)
            if is_known[place].any()
        }
        columns = _pooled(estimates, errors, in_full=True) | {
            "q_value_leave_one_out": np.max([one["q_value"] for one in without.values()], axis=0),
            "cohorts": is_known.sum(axis=0),
            "cohorts_up": np.sum([one.columns["log2_fold_change"] > 0 for one in effects.values()], axis=0),
        }
        described = feature_columns(features, [*columns, "term", "note"]).get_columns()
        pooled = _frame(described, {"term": term}, columns, _notes(list(effects), is_known))
        by_cohort = [
            _frame([ids], {"term": term, "cohort": cohort}, _with_interval(one.columns), one.notes.tolist())
            for cohort, one in effects.items()
        ]
        left_out = [_frame([ids], {"term": term, "left_out": cohort}, one) for cohort, one in without.items()]
        return cls(pooled, by_cohort, left_out)


def _pooled(estimates: Floats, errors: Floats, *, in_full: bool = False) -> dict[str, Floats]:
    """The columns of the pooling, with NaN for a feature that fewer than two cohorts estimate."""
    enough = np.count_nonzero(~np.isnan(estimates), axis=0) >= 2
    estimates, errors = estimates[:, enough], errors[:, enough]
    model = RandomEffects.of(estimates, errors)
    p_values = model.p_value
    columns = {"log2_fold_change": model.estimate, "std_error": model.std_error}
    if in_full:
        columns |= {"lower": model.quantile(0.025), "upper": model.quantile(0.975)}
    columns |= {"p_value": p_values, "q_value": q_values(p_values)}
    if in_full:
        i_squared, cochran = heterogeneity(estimates, errors)
        columns |= {"tau": model.tau, "i_squared": i_squared, "p_value_heterogeneity": cochran}
    full = np.full((len(columns), len(enough)), np.nan)
    full[:, enough] = list(columns.values())
    return dict(zip(columns, full, strict=True))


def _with_interval(columns: dict[str, Floats]) -> dict[str, Floats]:
    change, error = columns["log2_fold_change"], columns["std_error"]
    ends = {"lower": change - _NORMAL_95 * error, "upper": change + _NORMAL_95 * error}
    return {"log2_fold_change": change, "std_error": error} | ends | columns


def _notes(cohorts: list[str], is_known: np.ndarray) -> list[str | None]:
    names, notes = np.array(cohorts, dtype=object), list[str | None]()
    for known in is_known.T:
        if known.sum() >= 2:
            notes.append(None if known.all() else f"no estimate from {', '.join(names[~known])}")
        else:
            notes.append(f"not pooled: tested only in {names[known][0]}" if known.any() else "not tested in any cohort")
    return notes


def _frame(
    features: list[pl.Series],
    labels: Mapping[str, str],
    numbers: Mapping[str, Floats],
    notes: list[str | None] | None = None,
) -> pl.DataFrame:
    columns = [*features, *(pl.Series(name, [text] * len(features[0])) for name, text in labels.items())]
    columns += [pl.Series(name, values, nan_to_null=True) for name, values in numbers.items()]
    return pl.DataFrame(columns if notes is None else [*columns, pl.Series("note", notes, dtype=pl.String)])
