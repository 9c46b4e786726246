"""Whether a pilot's interval for power covers the power that subsamples of a large study have.

The large studies are a fixed few, each with an effect of its own, since the truth takes many experiments to find.
"""

import functools
from typing import NamedTuple

import numpy as np
import polars as pl
import polyurn as pu

from calibration.designs import Random, Trial
from calibration.rows import LEVEL, Figures, Outcomes
from calibration.sources import Real, Source

_LARGE, _PLANNED, _CLASSES = 160, 20, 8
# `abundance_power` refuses a table with hardly any common features.
_FEWEST_COMMON = 15
_CALLS = {
    "abundance": ("abundance_power", "linear"),
    "community": ("community_power", ""),
    "stated": ("community_power", "stated R²"),
    "dirichlet": ("dirichlet_power", ""),
}
_QUIET = {"threads": 1, "progress": False}


class Effort(NamedTuple):
    """The quick version's truth comes from so few experiments that it is allowed two standard errors, its `slack`."""

    studies: int
    experiments: int
    slack: float


def _effort(source: Source) -> Effort:
    return Effort(12, 200, 0) if isinstance(source, Real) else Effort(1, 60, 0.12)


class Plan(NamedTuple):
    """`units` is "pairs", "visits" (two of each subject, in one group) or "" for independent samples."""

    call: str
    units: str = ""


@functools.cache
def _large_study(kind: type[Source], number: int, plan: Plan) -> np.ndarray:
    """Features × subjects × visits × 2: each sample as it is, and with some of the commonest features changed."""
    random, counts = np.random.default_rng(number), np.zeros((1, 1, 1))
    while (np.median(counts, axis=(1, 2)) > 0).sum() < _FEWEST_COMMON:
        counts = kind().series(_LARGE // 2, 2, random) if plan.units else kind().independent(_LARGE, random)[..., None]
    counts = counts[np.argsort(-(counts / counts.sum(axis=0)).mean(axis=(1, 2)))]
    changed = counts.copy()
    changed[:20:3] = random.binomial(counts[:20:3], 1 / (2 + number % 4))
    both = np.stack([counts, changed], axis=3)
    if plan.call != "dirichlet":
        return both
    return np.vstack([both[: _CLASSES - 1], both[_CLASSES - 1 :].sum(axis=0, keepdims=True)])


def _study(counts: np.ndarray, codes: np.ndarray, subjects: np.ndarray) -> pu.Study:
    columns = {"group": np.array(["a", "b"])[codes], "subject": np.array([f"u{one}" for one in subjects])}
    return Trial(counts, columns, "~ group", "group", codes).study


def _subsample(large: np.ndarray, plan: Plan, size: int, random: Random, changed: bool = True) -> pu.Study:
    visits = large.shape[2]
    subjects = random.choice(large.shape[1], size if plan.units == "pairs" else 2 * size, replace=False)
    times = np.tile(np.arange(visits), len(subjects))
    # Either visit of a pair may be the treated one, so that time is no effect.
    codes = (times + np.repeat(np.arange(size), 2)) % 2 if plan.units == "pairs" else np.repeat([0, 1], size * visits)
    subjects = np.repeat(subjects, visits)
    return _study(large[:, subjects, times, codes * changed], codes, subjects)


def _p_value(study: pu.Study, plan: Plan) -> float:
    unit = "subject" if plan.units else None
    if plan.call == "dirichlet":
        return pu.dirichlet_test(study, "group", unit=unit, permutations=99, simulations=0, **_QUIET).p_value
    return pu.permanova(study, "group", unit=unit, permutations=199, **_QUIET).table["p_value"][0]


def _abundance_power(study: pu.Study, repeats: int, seed: int) -> pl.DataFrame:
    options = {"sizes": [_PLANNED], "fold_changes": [4], "method": "linear", "repeats": repeats, "seed": seed}
    return pu.abundance_power(study, **options, **_QUIET).table


@functools.cache
def _true_power(kind: type[Source], number: int, plan: Plan) -> float:
    large, random, experiments = (
        _large_study(kind, number, plan),
        np.random.default_rng(number),
        _effort(kind()).experiments,
    )
    if plan.call == "abundance":
        study = _subsample(large, plan, _LARGE // 2, random, changed=False)
        return _abundance_power(study, experiments // 2, 0)["power"][0]
    p_values = np.array([_p_value(_subsample(large, plan, _PLANNED, random), plan) for _ in range(experiments)])
    # A power below the level is the noise of subsampling.
    return max(np.mean(p_values <= LEVEL), LEVEL)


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


def _planned(plan: Plan, size: int, source: Source, random: Random) -> tuple[float, pl.DataFrame]:
    """The true power, and what a pilot of this size says about it."""
    kind, number, seed = type(source), int(random.integers(_effort(source).studies)), int(random.integers(2**31))
    tested = plan._replace(call="community") if plan.call == "stated" else plan
    large, truth = _large_study(kind, number, tested), _true_power(kind, number, tested)
    if plan.call == "abundance":
        return truth, _abundance_power(_subsample(large, plan, size // 2, random, changed=False), 10, seed)
    pilot = _subsample(large, plan, size, random)
    options = {"unit": "subject" if plan.units else None, "sizes": [_PLANNED], "seed": seed, "progress": False}
    if plan.call == "dirichlet":
        return truth, pu.dirichlet_power(pilot, "group", threads=1, **options).table
    r2 = _true_r2(kind, number, tested) if plan.call == "stated" else None
    return truth, pu.community_power(pilot, "group", r2=r2, **options).table


def _covers(plan: Plan, size: int, source: Source, random: Random) -> Figures:
    truth, table = _planned(plan, size, source, random)
    # Subsampling cannot tell a power of 0.999 from one of 1.
    lower, upper, slack = round(table["lower"][0], 2), round(table["upper"][0], 2), _effort(source).slack
    return Figures(coverage=lower - slack <= round(truth, 2) <= upper + slack)


def _gives_a_size(plan: Plan, source: Source, random: Random) -> Figures:
    large = _large_study(type(source), int(random.integers(_effort(source).studies)), plan)
    pilot = _subsample(large, plan, 10, random, changed=False)
    if plan.call == "dirichlet":
        return Figures(rejections=pu.dirichlet_power(pilot, "group", **_QUIET).size is not None)
    sizes = pu.community_power(pilot, "group", sizes=[10, 1000], progress=False).sizes
    return Figures(rejections=any(sizes.values()))


def _row(plan: Plan, size: int) -> Outcomes:
    name, variant = _CALLS[plan.call]
    counted = {"": "a group", "pairs": "pairs", "visits": "subjects a group, seen twice"}[plan.units]
    design = f"a pilot of {size} {'samples' if plan.call == 'abundance' else counted}, planning for {_PLANNED}"
    return Outcomes(name, variant, design, functools.partial(_covers, plan, size))


ROWS = [
    _row(Plan("abundance"), 6),
    *(_row(Plan(call), size) for call in ("community", "stated", "dirichlet") for size in (6, 20)),
    *(_row(Plan(call, units), 12) for call in ("community", "stated", "dirichlet") for units in ("pairs", "visits")),
    *(
        Outcomes(
            f"{call}_power", "gives a size", "a pilot with no effect", functools.partial(_gives_a_size, Plan(call))
        )
        for call in ("community", "dirichlet")
    ),
]
