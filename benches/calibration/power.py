"""Whether a pilot's interval for power covers the power that subsamples of a large study have.

The large studies are a fixed few, each with an effect of its own, since the truth takes many experiments to find.
"""

import functools
from typing import NamedTuple

import numpy as np
import polars as pl
import polyurn as pu
from polyurn.stats.multiplicity import DISCOVERY

from calibration.designs import Random, Trial
from calibration.rows import LEVEL, Figures, Outcomes
from calibration.sources import Real, Source

_LARGE, _PLANNED, _CLASSES = 160, 20, 8
# `abundance_power` refuses a table with hardly any common features.
_FEWEST_COMMON = 15
# The features that a large study's effect changes, from the commonest.
_CHANGED = slice(0, 20, 3)
_QUIET = {"threads": 1, "progress": False}


class Effort(NamedTuple):
    """The large studies, and the experiments drawn from each to find the power of a test of whole communities."""

    studies: int
    experiments: int


def _effort(source: Source) -> Effort:
    return Effort(12, 500) if isinstance(source, Real) else Effort(1, 200)


class Truth(NamedTuple):
    """The power that experiments drawn from a large study have, and the standard error of their mean."""

    power: float
    error: float


class Plan(NamedTuple):
    """`units` is "pairs", "visits" (two of each subject, in one group) or "" for independent samples."""

    call: str
    units: str = ""
    is_stated: bool = False
    method: str = "linear"

    @property
    def unit(self) -> str | None:
        return "subject" if self.units else None

    @property
    def fold_change(self) -> int:
        """For `abundance_power`. In the series a fourfold change has hardly any power, which any interval covers."""
        return 32 if self.units else 4


def _true_fold(number: int) -> float:
    return 1 / (2 + number % 4)


@functools.cache
def _large_study(kind: type[Source], number: int, plan: Plan) -> np.ndarray:
    """Features × subjects × visits × 2: each sample as it is, and with some of the commonest features changed."""
    random, counts = np.random.default_rng(number), np.zeros((1, 1, 1))
    while (np.median(counts, axis=(1, 2)) > 0).sum() < _FEWEST_COMMON:
        counts = kind().series(_LARGE // 2, 2, random) if plan.units else kind().independent(_LARGE, random)[..., None]
    counts = counts[np.argsort(-(counts / counts.sum(axis=0)).mean(axis=(1, 2)))]
    if plan.call == "dirichlet":
        counts = np.vstack([counts[: _CLASSES - 1], counts[_CLASSES - 1 :].sum(axis=0, keepdims=True)])
    changed = counts.copy()
    changed[_CHANGED] = random.binomial(counts[_CHANGED], _true_fold(number))
    return np.stack([counts, changed], axis=3)


def _study(counts: np.ndarray, codes: np.ndarray, subjects: np.ndarray) -> pu.Study:
    columns = {"group": np.array(["a", "b"])[codes], "subject": np.array([f"u{one}" for one in subjects])}
    return Trial(counts, columns, "~ group", "group", codes).study


def _subsample(large: np.ndarray, plan: Plan, size: int, random: Random, changed: bool = True) -> pu.Study:
    visits = large.shape[2]
    subjects = random.choice(large.shape[1], size if plan.units == "pairs" else 2 * size, replace=False)
    times = np.tile(np.arange(visits), len(subjects))
    # Chance picks the treated visit of each pair, so that time is no effect.
    treated = np.repeat(random.integers(2, size=size), 2)
    codes = (times + treated) % 2 if plan.units == "pairs" else np.repeat([0, 1], size * visits)
    subjects = np.repeat(subjects, visits)
    return _study(large[:, subjects, times, codes * changed], codes, subjects)


def _p_value(study: pu.Study, plan: Plan) -> float:
    if plan.call == "dirichlet":
        return pu.dirichlet_test(study, "group", unit=plan.unit, permutations=99, simulations=0, **_QUIET).p_value
    return pu.permanova(study, "group", unit=plan.unit, permutations=199, **_QUIET).table["p_value"][0]


def _fraction_found(study: pu.Study, plan: Plan, random: Random) -> float:
    """One experiment as `abundance_power` describes it, made without that call's code."""
    study = study.filter_features(min_prevalence=0.25, min_mean=3)
    changed = random.choice(study.feature_ids, max(round(study.shape[0] / 10), 1), replace=False)
    lowered = random.choice(["a", "b"], len(changed))
    for group in "ab":
        samples, seed = study.samples.filter(group=group)["sample"], int(random.integers(2**31))
        study = study.thin(
            1 / plan.fold_change, features=changed[lowered == group].tolist(), samples=samples, seed=seed
        )
    study = study.filter_samples(min_depth=1)
    table = pu.differential_abundance(study, "group", unit=plan.unit, method=plan.method, **_QUIET).table
    return np.isin(changed, table.filter(pl.col("q_value") <= DISCOVERY)["feature"]).mean()


@functools.cache
def _true_power(kind: type[Source], number: int, plan: Plan) -> Truth:
    large, random = _large_study(kind, number, plan), np.random.default_rng(number)
    experiments = _effort(kind()).experiments
    if plan.call == "abundance":
        # Each experiment changes many features, so fewer are needed.
        studies = (_subsample(large, plan, _PLANNED, random, changed=False) for _ in range(experiments // 10))
        outcomes, least = np.array([_fraction_found(study, plan, random) for study in studies]), 0.0
    else:
        p_values = [_p_value(_subsample(large, plan, _PLANNED, random), plan) for _ in range(experiments)]
        # A power below the level is the noise of subsampling.
        outcomes, least = np.array(p_values) <= LEVEL, LEVEL
    return Truth(max(outcomes.mean(), least), outcomes.std(ddof=1) / np.sqrt(len(outcomes)))


@functools.cache
def _true_r2(kind: type[Source], number: int, plan: Plan) -> float:
    """Both groups hold the same samples, so no part of this R² is noise."""
    large = _large_study(kind, number, plan)
    counts, codes = large.reshape(len(large), -1), np.tile([0, 1], large[0].size // 2)
    products = -np.square(pu.distance(_study(counts, codes, codes), **_QUIET).to_numpy()) / 2
    subjects, contrast = np.eye(large.shape[1]), (2 * codes - 1) / len(codes)
    if plan.units == "pairs":
        # The differences of the pairs, with the second visit treated and then the first.
        differences = np.kron(subjects, [[-1, 0, 0, 1], [0, 1, -1, 0]])
        return 4 * contrast @ products @ contrast / np.diag(differences @ products @ differences.T).mean()
    centroids = np.kron(subjects, np.tile(np.eye(2), large.shape[2])) / large.shape[2]
    centroids -= centroids.mean(axis=0)
    return contrast @ products @ contrast / np.diag(centroids @ products @ centroids.T).mean()


def _planned(plan: Plan, size: int, source: Source, random: Random) -> tuple[Truth, pl.DataFrame]:
    """The true power, and what a pilot of this size says about it."""
    kind, number, seed = type(source), int(random.integers(_effort(source).studies)), int(random.integers(2**31))
    tested = plan._replace(is_stated=False)
    large, truth = _large_study(kind, number, tested), _true_power(kind, number, tested)
    options = {"unit": plan.unit, "sizes": [_PLANNED], "seed": seed, "progress": False}
    is_paired = plan.units == "pairs"
    if plan.call == "abundance":
        # Pairs need their groups, and hold the effect that the plan must not take for noise.
        pilot = _subsample(large, plan, size if is_paired else size // 2, random, changed=is_paired)
        options |= {"fold_changes": [plan.fold_change], "method": plan.method, "threads": 1}
        return truth, pu.abundance_power(pilot, "group" if is_paired else None, **options).table
    pilot = _subsample(large, plan, size, random)
    if plan.call == "dirichlet":
        changed = {f"f{row}" for row in range(_CLASSES)[_CHANGED]}.intersection(pilot.feature_ids)
        folds = dict.fromkeys(sorted(changed), _true_fold(number)) if plan.is_stated else None
        return truth, pu.dirichlet_power(pilot, "group", fold_changes=folds, threads=1, **options).table
    r2 = _true_r2(kind, number, tested) if plan.is_stated else None
    return truth, pu.community_power(pilot, "group", r2=r2, **options).table


def _covers(plan: Plan, size: int, source: Source, random: Random) -> Figures:
    truth, table = _planned(plan, size, source, random)
    # Subsampling cannot tell a power of 0.999 from one of 1.
    lower, upper = round(table["lower"][0], 2), round(table["upper"][0], 2)
    # The pilots of a single study share the error of its truth, which no number of runs averages out.
    slack = 2 * truth.error if _effort(source).studies == 1 else 0
    return Figures(coverage=lower - slack <= round(truth.power, 2) <= upper + slack)


def _gives_a_size(plan: Plan, source: Source, random: Random) -> Figures:
    large = _large_study(type(source), int(random.integers(_effort(source).studies)), plan)
    pilot = _subsample(large, plan, 10, random, changed=False)
    if plan.call == "dirichlet":
        return Figures(rejections=pu.dirichlet_power(pilot, "group", **_QUIET).size is not None)
    sizes = pu.community_power(pilot, "group", sizes=[10, 1000], progress=False).sizes
    return Figures(rejections=any(sizes.values()))


def _row(plan: Plan, size: int) -> Outcomes:
    if plan.call == "abundance":
        variant = "linear" if plan.method == "linear" else ""
        counted = {"": "samples", "pairs": "pairs", "visits": "subjects, seen twice"}[plan.units]
    else:
        variant = {"community": "stated R²", "dirichlet": "stated fold changes"}[plan.call] if plan.is_stated else ""
        counted = {"": "a group", "pairs": "pairs", "visits": "subjects a group, seen twice"}[plan.units]
    design = f"a pilot of {size} {counted}, planning for {_PLANNED}"
    return Outcomes(f"{plan.call}_power", variant, design, functools.partial(_covers, plan, size))


ROWS = [
    *(_row(Plan("abundance", units), 6) for units in ("", "pairs", "visits")),
    *(_row(Plan("abundance", units, method="poisson_lognormal"), 6) for units in ("", "pairs")),
    *(
        _row(Plan(call, units, is_stated), size)
        for call in ("community", "dirichlet")
        for is_stated in (False, True)
        for units, size in (("", 6), ("", 20), ("pairs", 12), ("visits", 12))
    ),
    *(
        Outcomes(
            f"{call}_power", "gives a size", "a pilot with no effect", functools.partial(_gives_a_size, Plan(call))
        )
        for call in ("community", "dirichlet")
    ),
]
