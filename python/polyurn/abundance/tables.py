"""The tables of a differential abundance fit."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from polyurn.abundance.problem import Estimates, Problem
from polyurn.arrays import Floats
from polyurn.ids import take_rows
from polyurn.result import feature_columns, q_values


def effects_table(problem: Problem, fit: Estimates, terms: Sequence[str]) -> pl.DataFrame:
    unknown = np.full((1, 1), np.nan)
    columns = {
        "log2_fold_change": fit.mean / math.log(2),
        "std_error": fit.sd / math.log(2),
        "lower": fit.lower / math.log(2),
        "upper": fit.upper / math.log(2),
        "statistic": fit.mean / fit.sd,
        **_significance(fit.ln_p_value),
        **abundances(problem),
        **{"overdispersion": unknown, "ess": unknown, "r_hat": unknown},
        **fit.columns,
    }
    return ranked(problem, terms, columns, fit.ln_p_value, fit.poor)


def abundances(problem: Problem) -> dict[str, Floats]:
    prevalences = np.diff(problem.counts.indptr) / len(problem.offsets)
    return {"mean_count": problem.mean_counts[:, None], "prevalence": prevalences[:, None]}


def overall_table(problem: Problem, fit: Estimates, terms: Mapping[str, range]) -> pl.DataFrame:
    columns = {"df": np.array([[len(columns) for columns in terms.values()]]), **_significance(fit.ln_joint_p_value)}
    return ranked(problem, list(terms), columns, fit.ln_joint_p_value)


def ranked(
    problem: Problem, terms: Sequence[str], columns: Mapping[str, Floats], keys: Floats, poor: np.ndarray | None = None
) -> pl.DataFrame:
    """One row for each feature and term, in rising order of `keys` and with untested features last."""

    def for_all_features(values: np.ndarray | bool) -> Floats:
        full = np.full((len(problem.tested), len(terms)), np.nan)
        full[problem.tested] = values
        return full.ravel()

    order = np.argsort(for_all_features(keys), kind="stable")
    features, places = np.divmod(order, max(len(terms), 1))
    described = take_rows(feature_columns(problem.study.taxonomy, [*columns, "term", "note"]), features)
    numbers = [
        pl.Series(name, for_all_features(values)[order], nan_to_null=True).cast(pl.Series(values.ravel()[:0]).dtype)
        for name, values in columns.items()
    ]
    term = pl.Series("term", terms, dtype=pl.String).gather(places)
    notes = problem.notes[features]
    notes[for_all_features(poor is not None and poor)[order] == 1] = "the chains mixed poorly"
    return pl.DataFrame([*described.get_columns(), term, *numbers, pl.Series("note", notes.tolist(), dtype=pl.String)])


def _significance(ln_p_values: Floats) -> dict[str, Floats]:
    """The p-values, which never round to zero, and the q-values within each term."""
    p_values = np.maximum(np.exp(ln_p_values), np.finfo(np.float64).tiny)
    adjusted = np.array([q_values(column) for column in p_values.T]).T.reshape(p_values.shape)
    return {"p_value": p_values, "q_value": adjusted}


def hyperparameter_table(fit: Estimates) -> pl.DataFrame:
    rows = [
        (name, *map(float, [draws.mean(), draws.std(ddof=1), *np.quantile(draws, [0.025, 0.975])]), ess, r_hat)
        for name, (draws, ess, r_hat) in fit.hyperparameters.items()
    ]
    numbers = dict.fromkeys(["mean", "std_error", "lower", "upper", "ess", "r_hat"], pl.Float64)
    return pl.DataFrame(rows, schema={"parameter": pl.String, **numbers}, orient="row")
