"""The tables of a differential abundance fit."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from polyurn.abundance.effects import fold_changes
from polyurn.abundance.levels import level_columns
from polyurn.abundance.problem import Estimates, Problem
from polyurn.base.arrays import Floats
from polyurn.data.ids import take_rows
from polyurn.data.labels import feature_columns
from polyurn.stats.multiplicity import q_values


def effects_table(problem: Problem, fit: Estimates, contrasts: Mapping[str, Floats]) -> pl.DataFrame:
    """`contrasts` has each term's weights of the design's coefficients."""
    weights, unknown = np.array(list(contrasts.values())), np.full((1, 1), np.nan)
    levels, notes = level_columns(problem, weights)
    columns = {
        **fold_changes(problem, fit.main, weights),
        "statistic": fit.main.mean / fit.main.sd,
        **_significance(fit.main.ln_p_value),
        "log2_fold_change_centered": centred_fold_changes(problem, fit, weights),
        **_significance(fit.centred.ln_p_value if fit.centred else unknown, "_centered"),
        "coefficient": fit.main.mean / math.log(2),
        **levels,
        **abundances(problem),
        **{"overdispersion": unknown, "variance_ratio": unknown, "ess": unknown, "r_hat": unknown},
        **fit.columns,
    }
    if fit.poor is not None:
        notes = notes + np.where(fit.poor & (notes != ""), "; ", "").astype(object) + mixing_notes(fit.poor)
    table = ranked(problem, list(contrasts), columns, fit.main.ln_p_value, notes)
    effect = pl.Series("effect", [fit.method.effect]).new_from_index(0, table.height)
    return table.insert_column(table.width - 1, effect)


def centred_fold_changes(problem: Problem, fit: Estimates, weights: Floats) -> Floats:
    if fit.centred is None:
        return np.full((1, 1), np.nan)
    return fold_changes(problem, fit.centred, weights)["log2_fold_change"]


def mixing_notes(poor: np.ndarray) -> np.ndarray:
    return np.where(poor, "the chains mixed poorly", "").astype(object)


def abundances(problem: Problem) -> dict[str, Floats]:
    prevalences = np.diff(problem.counts.indptr) / len(problem.offsets)
    return {"mean_count": problem.mean_counts[:, None], "prevalence": prevalences[:, None]}


def overall_table(problem: Problem, fit: Estimates, terms: Mapping[str, range]) -> pl.DataFrame:
    ln_p_values = fit.main.ln_joint_p_value
    columns = {
        "df": np.array([[len(columns) for columns in terms.values()]]),
        **_significance(ln_p_values),
        **_significance(fit.centred.ln_joint_p_value if fit.centred else ln_p_values * np.nan, "_centered"),
    }
    return ranked(problem, list(terms), columns, ln_p_values)


def ranked(
    problem: Problem, terms: Sequence[str], columns: Mapping[str, Floats], keys: Floats, notes: np.ndarray | str = ""
) -> pl.DataFrame:
    """One row for each feature and term, in rising order of `keys` and with untested features last."""

    def for_all_features(values: np.ndarray) -> Floats:
        full = np.full((len(problem.tested), len(terms)), np.nan)
        full[problem.tested] = values
        return full.ravel()

    order = np.argsort(for_all_features(keys), kind="stable")
    features, places = np.divmod(order, max(len(terms), 1))
    described = take_rows(feature_columns(problem.study.taxonomy, [*columns, "term", "effect", "note"]), features)
    numbers = [
        pl.Series(name, for_all_features(values)[order], nan_to_null=True).cast(pl.Series(values.ravel()[:0]).dtype)
        for name, values in columns.items()
    ]
    term = pl.Series("term", terms, dtype=pl.String).gather(places)
    texts = np.repeat(problem.untested[:, None], len(terms), axis=1)
    texts[problem.tested] = notes
    note = pl.Series("note", [text or None for text in texts.ravel()[order]], dtype=pl.String)
    return pl.DataFrame([*described.get_columns(), term, *numbers, note])


def _significance(ln_p_values: Floats, suffix: str = "") -> dict[str, Floats]:
    """The p-values, which never round to zero, and the q-values within each term."""
    p_values = np.maximum(np.exp(ln_p_values), np.finfo(np.float64).tiny)
    adjusted = np.array([q_values(column) for column in p_values.T]).T.reshape(p_values.shape)
    return {f"p_value{suffix}": p_values, f"q_value{suffix}": adjusted}


def hyperparameter_table(fit: Estimates) -> pl.DataFrame:
    rows = [
        (name, *map(float, [draws.mean(), draws.std(ddof=1), *np.quantile(draws, [0.025, 0.975])]), ess, r_hat)
        for name, (draws, ess, r_hat) in fit.hyperparameters.items()
    ]
    numbers = dict.fromkeys(["mean", "std_error", "lower", "upper", "ess", "r_hat"], pl.Float64)
    return pl.DataFrame(rows, schema={"parameter": pl.String, **numbers}, orient="row")
