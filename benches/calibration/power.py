"""Whether a pilot's interval for power covers the power that subsamples of a large study have.

The large studies are a fixed few, each with an effect of its own, since the truth takes many experiments to find.
"""

import functools
from collections.abc import Callable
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
_QUIET = {"threads": 1, "progress": False}


class Effort(NamedTuple):
    studies: int
    experiments: int


def _effort(source: Source) -> Effort:
    return Effort(12, 200) if isinstance(source, Real) else Effort(2, 80)


@functools.cache
def _large_study(kind: type[Source], number: int, classes: bool) -> np.ndarray:
    """Features × samples × 2: each sample as it is, and with its commonest features changed."""
    random = np.random.default_rng(number)
    counts = kind().independent(_LARGE, random)
    while (np.median(counts, axis=1) > 0).sum() < _FEWEST_COMMON:
        counts = kind().independent(_LARGE, random)
    counts = counts[np.argsort(-(counts / counts.sum(axis=0)).mean(axis=1))]
    changed = counts.copy()
    changed[:20:3] = random.binomial(counts[:20:3], 1 / (2 + number % 4))
    both = np.stack([counts, changed], axis=2)
    return np.vstack([both[: _CLASSES - 1], both[_CLASSES - 1 :].sum(axis=0, keepdims=True)]) if classes else both


def _subsample(large: np.ndarray, size: int, random: Random, changed: bool = True) -> pu.Study:
    codes = np.repeat([0, 1], size)
    counts = large[:, random.choice(large.shape[1], 2 * size, replace=False), codes * changed]
    return Trial(counts, {"group": np.array(["a", "b"])[codes]}, "~ group", "group", codes).study


def _permanova(study: pu.Study) -> float:
    return pu.permanova(study, "group", permutations=199, **_QUIET).table["p_value"][0]


def _dirichlet(study: pu.Study) -> float:
    return pu.dirichlet_test(study, "group", permutations=99, simulations=0, **_QUIET).p_value


@functools.cache
def _true_power(kind: type[Source], number: int, test: Callable[[pu.Study], float]) -> float:
    large, random = _large_study(kind, number, test is _dirichlet), np.random.default_rng(number)
    return np.mean([test(_subsample(large, _PLANNED, random)) <= LEVEL for _ in range(_effort(kind()).experiments)])


@functools.cache
def _true_r2(kind: type[Source], number: int) -> float:
    """Both groups hold the same samples, so no part of this R² is noise."""
    large, codes = _large_study(kind, number, False), np.tile([0, 1], _LARGE)
    study = Trial(large.reshape(len(large), -1), {"group": np.array(["a", "b"])[codes]}, "", "", codes).study
    return pu.permanova(study, "group", permutations=1, **_QUIET).table["r2"][0]


def _abundance_power(study: pu.Study, repeats: int, seed: int) -> pl.DataFrame:
    options = {"sizes": [_PLANNED], "fold_changes": [4], "method": "linear", "repeats": repeats, "seed": seed}
    return pu.abundance_power(study, **options, **_QUIET).table


@functools.cache
def _true_abundance_power(kind: type[Source], number: int) -> float:
    study = _subsample(_large_study(kind, number, False), _LARGE // 2, np.random.default_rng(0), changed=False)
    return _abundance_power(study, _effort(kind()).experiments // 2, 0)["power"][0]


def _planned(call: str, size: int, source: Source, random: Random) -> tuple[float, pl.DataFrame]:
    """The true power, and what a pilot of this many samples a group says about it."""
    kind, number, seed = type(source), int(random.integers(_effort(source).studies)), int(random.integers(2**31))
    large = _large_study(kind, number, call == "dirichlet")
    if call == "abundance":
        pilot = _subsample(large, size // 2, random, changed=False)
        return _true_abundance_power(kind, number), _abundance_power(pilot, 10, seed)
    pilot, options = _subsample(large, size, random), {"sizes": [_PLANNED], "seed": seed, "progress": False}
    if call == "dirichlet":
        return _true_power(kind, number, _dirichlet), pu.dirichlet_power(pilot, "group", threads=1, **options).table
    r2 = _true_r2(kind, number) if call == "stated" else None
    return _true_power(kind, number, _permanova), pu.community_power(pilot, "group", r2=r2, **options).table


def _covers(call: str, size: int, source: Source, random: Random) -> Figures:
    truth, table = _planned(call, size, source, random)
    # Subsampling cannot tell a power of 0.999 from one of 1.
    return Figures(coverage=round(table["lower"][0], 2) <= round(truth, 2) <= round(table["upper"][0], 2))


def _gives_a_size(call: str, source: Source, random: Random) -> Figures:
    large = _large_study(type(source), int(random.integers(_effort(source).studies)), call == "dirichlet")
    pilot = _subsample(large, 10, random, changed=False)
    if call == "dirichlet":
        return Figures(rejections=pu.dirichlet_power(pilot, "group", **_QUIET).size is not None)
    sizes = pu.community_power(pilot, "group", sizes=[10, 1000], progress=False).sizes
    return Figures(rejections=any(sizes.values()))


def _row(name: str, variant: str, call: str, size: int) -> Outcomes:
    pilot = f"a pilot of {size}" + (" samples" if call == "abundance" else " a group")
    return Outcomes(name, variant, f"{pilot}, for {_PLANNED} a group", functools.partial(_covers, call, size))


ROWS = [
    _row("abundance_power", "linear", "abundance", 6),
    *(_row("community_power", "", "community", size) for size in (6, 20)),
    *(_row("community_power", "stated R²", "stated", size) for size in (6, 20)),
    *(_row("dirichlet_power", "", "dirichlet", size) for size in (6, 20)),
    *(
        Outcomes(f"{call}_power", "gives a size", "a pilot with no effect", functools.partial(_gives_a_size, call))
        for call in ("community", "dirichlet")
    ),
]
