"""The rows for `meta_analysis`. In each, every feature's mean effect over the cohorts is zero."""

import functools
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl
import polyurn as pu
from studies import load

from calibration.designs import Random, Trial
from calibration.rows import PValues, Row
from calibration.sources import Real, Source

SHOTGUN = tuple(f"crc_{name}_shotgun" for name in ("feng", "vogtmann", "wirbel", "yu", "zeller"))
AMPLICON = ("crc_ahn", "crc_flemer", "crc_hale", "crc_wang")


def _trial(counts: np.ndarray, cohort: np.ndarray, group: np.ndarray) -> Trial:
    columns = {"cohort": np.char.add("c", cohort.astype(str)), "group": np.char.add("g", group.astype(str))}
    return Trial(counts, columns, "~ group", "group", group)


def cohorts(source: Source, random: Random, count: int, sizes: tuple[int, int] = (10, 10), depths: float = 1) -> Trial:
    """Each cohort has its own bias for each feature, and the deepest has `depths` times the reads of the shallowest."""
    cohort, group = np.repeat(np.arange(count), sum(sizes)), np.tile(np.repeat([0, 1], sizes), count)
    counts = source.independent(len(cohort), random)
    kept = random.uniform(0.3, 1, (len(counts), count)) / np.geomspace(1, depths, count)
    return _trial(random.binomial(counts, kept[:, cohort]), cohort, group)


def heterogeneous(source: Source, random: Random, count: int, fraction: float, tau: float) -> Trial:
    """In each cohort, a `fraction` of the features have a real log2 fold change, which is drawn from N(0, τ²)."""
    trial = cohorts(source, random, count, (15, 15))
    features, cohort = len(trial.counts), np.unique(trial.columns["cohort"], return_inverse=True)[1]
    changes = random.normal(0, tau, (features, count)) * (random.random((features, 1)) < fraction)
    # A rise is a fall in the other group.
    falls = np.maximum(changes[:, cohort] * (1 - 2 * trial.exposure), 0)
    return replace(trial, counts=random.binomial(trial.counts, 2.0**-falls))


def shuffled(source: Source, random: Random, names: tuple[str, ...]) -> Trial:
    """Real cohorts, with the labels shuffled within each. In the quick version, two simulated ones stand in."""
    if not isinstance(source, Real):
        return cohorts(source, random, 2, (12, 8))
    counts, cohort, group = _side_by_side(names)
    return _trial(
        counts, cohort, np.concatenate([random.permutation(group[cohort == one]) for one in np.unique(cohort)])
    )


@functools.cache
def _side_by_side(names: tuple[str, ...]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    studies = [load(f"case_control/{name}") for name in names]
    features = sorted({feature for study in studies for feature in study.feature_ids})
    tables = [np.zeros((len(features), study.shape[1]), dtype=np.int64) for study in studies]
    for table, study in zip(tables, studies, strict=True):
        table[np.searchsorted(features, study.feature_ids)] = study.to_numpy()
    cohort = np.repeat(np.arange(len(studies)), [study.shape[1] for study in studies])
    group = np.concatenate([study.samples["group"].to_numpy() == "case" for study in studies])
    return np.hstack(tables), cohort, group.astype(np.intp)


def p_values(trial: Trial, seed: int, method: str = "poisson_lognormal") -> pl.DataFrame:
    options = {"method": method, "seed": seed, "threads": 1, "progress": False}
    return pu.meta_analysis(trial.study, trial.formula, cohort="cohort", **options).of_term()


DESIGNS = {
    "five shotgun cohorts, shuffled": partial(shuffled, names=SHOTGUN),
    "four 16S cohorts, shuffled": partial(shuffled, names=AMPLICON),
    "three cohorts whose depths span 30-fold": partial(cohorts, count=3, depths=30),
    "three cohorts, all effects real with mean 0": partial(heterogeneous, count=3, fraction=1, tau=1),
    "two cohorts, a fifth of the effects real with mean 0": partial(heterogeneous, count=2, fraction=0.2, tau=2),
    "six cohorts of 12 + 4": partial(cohorts, count=6, sizes=(12, 4)),
}
ROWS: list[Row] = [PValues("meta_analysis", "", name, make, p_values) for name, make in DESIGNS.items()]
