"""Differential abundance on real case-control studies, beside Wilcoxon, limma-voom, DESeq2 and LinDA.

Usage: python benches/real_studies.py [PART ...]

The parts are replication, false_lists, centring, loads and effects; by default all. Set LINDA_RSCRIPT to the Rscript
that has the package MicrobiomeStat, if the usual one does not.
"""

import functools
import sys
import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import polars as pl
import polyurn as pu
from case_control import NULLS, TESTED, as_proportions, case_against_control, halves, large_names, names, null_split
from peer_methods import rank_tests, tests_in_r
from polyurn.stats.multiplicity import q_values
from reporting import print_table
from studies import load, resample

OURS = ("poisson_lognormal", "negative_binomial", "linear", "presence")
PEERS = ("Wilcoxon", "limma-voom", "DESeq2", "LinDA")
# These get only the first quarter of the random splits.
SLOW_PEERS = ("DESeq2", "LinDA")
CUTS, SPLITS, FRESH_SPLITS, REPEATS = 3, 216, 2000, 4
FALSE_LIST_LIMIT = 0.12


class Tests(NamedTuple):
    features: np.ndarray
    p_values: np.ndarray
    effects: np.ndarray


def fitted(study: pu.Study, formula: str = TESTED, **options: object) -> pl.DataFrame:
    """The tested features' rows for the first term."""
    with warnings.catch_warnings(action="ignore", category=pu.ConvergenceWarning):
        fit = pu.differential_abundance(study, formula, progress=False, **options)
    return fit.of_term(fit.terms[0])


def tests_by(method: str, study: pu.Study) -> Tests:
    """All methods get the features of our default filter. A feature that a method cannot test has p = 1."""
    if method in OURS:
        rows = fitted(study, method=method)
        return Tests(*(rows[name].to_numpy() for name in ("feature", "p_value", "log2_fold_change")))
    kept = study.filter_features(min_prevalence=0.1, min_samples=2)
    test = rank_tests if method == "Wilcoxon" else functools.partial(tests_in_r, method)
    p_values, effects = test(kept, TESTED, study.depths)
    return Tests(np.array(kept.feature_ids, dtype=object), np.nan_to_num(p_values, nan=1), effects)


def replicated_share(method: str, name: str, cut: int, change: Callable[[pu.Study], pu.Study] | None = None) -> float:
    """The share of the tested features with q ≤ 0.1 in one half, and p < 0.05 with the same sign in the other."""
    both = halves(name, cut)
    features = np.mean([half.filter_features(min_prevalence=0.1, min_samples=2).shape[0] for half in both])
    tests, replicated = [tests_by(method, change(half) if change else half) for half in both], 0
    for one, other in (tests, tests[::-1]):
        _, here, there = np.intersect1d(one.features, other.features, return_indices=True)
        confirmed = (other.p_values[there] < 0.05) & (one.effects[here] * other.effects[there] > 0)
        replicated += ((q_values(one.p_values)[here] <= 0.1) & confirmed).sum()
    return replicated / 2 / features


def mean_replicated_share(method: str, change: Callable[[pu.Study], pu.Study] | None = None, cuts: int = CUTS) -> float:
    return float(np.mean([replicated_share(method, name, cut, change) for name in names() for cut in range(cuts)]))


def replication() -> None:
    shares = {method: mean_replicated_share(method) for method in (*OURS, *PEERS)}
    shares = {"poisson_lognormal, from proportions": mean_replicated_share(OURS[0], as_proportions), **shares}
    table = pl.DataFrame({"method": list(shares), "replicated share of features": list(shares.values())})
    print_table(table.with_columns((pl.nth(1) / shares["Wilcoxon"]).alias("of Wilcoxon's")))


def null_rates(method: str, null: str, seeds: range) -> tuple[float, float]:
    """The share of splits with any q ≤ 0.1, and the mean share of p-values below 0.05."""
    p_values = [tests_by(method, null_split(null, seed)).p_values for seed in seeds]
    return np.mean([q_values(one).min() <= 0.1 for one in p_values]), np.mean([(one < 0.05).mean() for one in p_values])


def false_lists() -> None:
    rows = []
    for null in NULLS:
        rows.append({"false lists (p < 0.05)": null})
        for method in (*OURS, *PEERS):
            if "proportions" in null and method in ("limma-voom", "DESeq2"):
                rows[-1][method] = "needs counts"
                continue
            splits = SPLITS // 4 if method in SLOW_PEERS else SPLITS
            (lists, small), again = null_rates(method, null, range(splits)), ""
            if method in OURS and lists > FALSE_LIST_LIMIT:
                (lists, small), again = null_rates(method, null, range(SPLITS, SPLITS + FRESH_SPLITS)), ", run again"
            rows[-1][method] = f"{lists:.1%} ({small:.1%}){again}"
            print(null, method, rows[-1][method], file=sys.stderr, flush=True)
    print_table(pl.DataFrame(rows))


def false_discovery_proportions(name: str, scenario: str, seed: int) -> dict[str, float]:
    study = load(name)
    size = min(20, study.shape[1] // 2)
    drawn = resample(study, (size, size), scenario, seed)
    rows = fitted(drawn.study, "group")
    false = ~rows["feature"].is_in(drawn.changed).to_numpy()
    found = {column: rows[column].to_numpy() <= 0.1 for column in ("q_value_centered", "q_value")}
    return {column: (own & false).sum() / max(own.sum(), 1) for column, own in found.items()}


def centring() -> None:
    rows = [
        {"false discovery proportion": scenario, **false_discovery_proportions(name, scenario, seed)}
        for scenario in ("bloom", "30% fall")
        for name in large_names()
        for seed in range(REPEATS)
    ]
    print_table(pl.DataFrame(rows).group_by(pl.nth(0), maintain_order=True).mean())


def shared_errors(name: str) -> dict[str, float]:
    """The median error in the log2 changes of absolute abundance, over the features that are in every sample."""
    study = load(name)
    common = study.filter_features(min_prevalence=study.to_sparse().sign().mean(axis=1).max() - 0.05)
    is_case, counts = study.samples["group"].to_numpy() == "case", common.to_numpy()
    absolute = np.log2(np.maximum(counts, 0.5) / study.depths * study.samples["load"].to_numpy())
    truth = absolute[:, is_case].mean(axis=1) - absolute[:, ~is_case].mean(axis=1)
    relative, with_loads = fitted(study, "group"), fitted(study, "group", normalization="load")
    answers = {
        "with the loads": (with_loads, "log2_fold_change"),
        "relative": (relative, "log2_fold_change"),
        "centred": (relative, "log2_fold_change_centered"),
    }
    order = pl.DataFrame({"feature": common.feature_ids})
    return {
        title: float(np.median(order.join(rows, on="feature", maintain_order="left")[column].to_numpy() - truth))
        for title, (rows, column) in answers.items()
    }


def loads() -> None:
    print_table(
        pl.DataFrame([{"log2 error": name.split("/")[1], **shared_errors(name)} for name in names("measured_load")])
    )


def effect_checks(method: str, study: pu.Study) -> tuple[float, int]:
    """The largest change or end of an interval as a share of the bound, and the rows that contradict themselves."""
    rows = fitted(study, method=method)
    change, lower, upper, p_values = (
        rows[name].to_numpy() for name in ("log2_fold_change", "lower", "upper", "p_value")
    )
    bound = np.log2(2 * study.depths.max() if study.is_counts else 2 / study.to_sparse().data.min())
    agree = (((lower > 0) | (upper < 0)) == (p_values < 0.05)) & (lower <= change) & (change <= upper)
    return np.abs([lower, upper]).max() / bound, int((~agree).sum())


def effects() -> None:
    rows = []
    for method in OURS[:3]:
        studies = [case_against_control(name) for name in names()]
        shares, contradictions = zip(
            *(effect_checks(method, one) for one in [*studies, *map(as_proportions, studies)]), strict=True
        )
        rows.append({"method": method, "largest share of the bound": max(shares), "rows at odds": sum(contradictions)})
    print_table(pl.DataFrame(rows))


if __name__ == "__main__":
    for part in (replication, false_lists, centring, loads, effects):
        if part.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            part()
