"""The tables of a differential abundance fit."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from polyurn.abundance.effects import fold_changes
from polyurn.abundance.estimates import Estimates
from polyurn.abundance.levels import level_columns
from polyurn.abundance.problem import Hypotheses, Problem
from polyurn.base.arrays import Floats
from polyurn.data.ids import take_rows
from polyurn.data.labels import feature_columns
from polyurn.stats.multiplicity import q_values

INESTIMABLE = "cannot be estimated: too few samples have a combination of levels that it needs"
_AT_ITS_LIMIT = "the reads can show no larger change, and the true one may be larger"


def effects_table(problem: Problem, hypotheses: Hypotheses, estimates: Estimates, effect: str) -> pl.DataFrame:
    """`effect` says what the column `log2_fold_change` holds."""
    weights, main, unknown = hypotheses.weights, estimates.main, np.full((1, 1), np.nan)
    levels, notes = level_columns(problem, weights)
    effects = fold_changes(problem, main, weights)
    columns = {
        **effects,
        "statistic": main.mean / main.sd,
        **_significance(main.ln_p_value),
        "log2_fold_change_centered": centred_fold_changes(problem, estimates, weights),
        **_significance(estimates.centred.ln_p_value if estimates.centred else unknown, "_centered"),
        "coefficient": main.mean / math.log(2),
        **levels,
        **abundances(problem),
        **dict.fromkeys(["overdispersion", "variance_ratio", "ess", "r_hat"], unknown),
        **estimates.columns,
    }
    at_its_limit = (effects["log2_fold_change"] == effects["lower"]) | (effects["log2_fold_change"] == effects["upper"])
    notes = _joined(notes, np.where(at_its_limit & (notes == ""), _AT_ITS_LIMIT, "").astype(object))
    if estimates.notes is not None:
        notes = _joined(notes, estimates.notes)
    table = ranked(problem, list(hypotheses.contrasts), columns, main.ln_p_value, notes)
    if hypotheses.inestimable:
        nothing = np.full((int(problem.tested.sum()), len(hypotheses.inestimable)), np.nan)
        table = table.vstack(
            ranked(problem, hypotheses.inestimable, dict.fromkeys(columns, unknown), nothing, INESTIMABLE)
        )
    return table.insert_column(table.width - 1, pl.Series("effect", [effect]).new_from_index(0, table.height))


def _joined(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.asarray(first + np.where((first != "") & (second != ""), "; ", "").astype(object) + second)


def centred_fold_changes(problem: Problem, estimates: Estimates, weights: Floats) -> Floats:
    if estimates.centred is None:
        return np.full((1, 1), np.nan)
    return fold_changes(problem, estimates.centred, weights)["log2_fold_change"]


def abundances(problem: Problem) -> dict[str, Floats]:
    prevalences = np.diff(problem.counts.indptr) / len(problem.offsets)
    return {"mean_count": problem.mean_counts[:, None], "prevalence": prevalences[:, None]}


def overall_table(problem: Problem, hypotheses: Hypotheses, estimates: Estimates) -> pl.DataFrame:
    ln_p_values, centred = estimates.main.ln_joint_p_value, estimates.centred
    columns = {
        "df": np.array([[len(columns) for columns in hypotheses.joint.values()]]),
        **_significance(ln_p_values),
        **_significance(centred.ln_joint_p_value if centred else np.full(ln_p_values.shape, np.nan), "_centered"),
    }
    return ranked(problem, list(hypotheses.joint), columns, ln_p_values)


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
