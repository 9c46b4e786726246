"""The rows of PERMANOVA and of the diversity, dispersion, graph and Dirichlet tests."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

import numpy as np
import polyurn as pu

from calibration.designs import DESIGNS, Design, Random, Trial, groups, series
from calibration.rows import PValues
from calibration.sources import Source

# With 99, p ≤ 0.05 has the chance 5% exactly.
_QUICK = {"permutations": 99, "threads": 1, "progress": False}


def _with(trial: Trial, formula: str, term: str, exposure: np.ndarray, **columns: np.ndarray) -> Trial:
    labels = {name: np.char.add(name, codes.astype(str)) for name, codes in columns.items()}
    return replace(trial, columns=trial.columns | labels, formula=formula, term=term, exposure=exposure)


def levels_beside_a_batch(source: Source, random: Random) -> Trial:
    trial = groups(source, random, (6, 6, 8, 10))
    return _with(trial, "~ batch + group", "group", trial.exposure, batch=random.permutation(30) % 2)


def phases(source: Source, random: Random, count: int = 2, by_group: bool = False) -> Trial:
    """Each series is cut into phases, whose names are dealt at random in each subject."""
    trial = series(source, random, "group")
    names = np.array([random.permutation(count) for _ in range(16)])
    phase = np.repeat(names, 8 // count, axis=1).ravel()
    if not by_group:
        return _with(trial, "~ phase", "phase", phase % 2, phase=phase)
    phase = trial.columns["day"] * count // 8
    return _with(trial, "~ group * phase", "group:phase", trial.exposure * phase / (count - 1), phase=phase)


def few_series(source: Source, random: Random) -> Trial:
    """A treatment that does nothing is given to each of three subjects for a stretch that starts at random."""
    trial = series(source, random, "group", subjects=3, length=20)
    phase = np.concatenate([np.roll(np.arange(20) < 7, random.integers(20)) for _ in range(3)]).astype(int)
    return _with(trial, "~ phase", "phase", phase, phase=phase)


def nested_term(source: Source, random: Random) -> Trial:
    trial = series(source, random, "group", subjects=12, length=3)
    return replace(trial, formula="~ group + subject", unit=None)


def other_location(source: Source, random: Random, sizes: tuple[int, int] = (10, 10)) -> Trial:
    """One group's features trade names, which moves the group and keeps the distances inside it."""
    trial = groups(source, random, sizes)
    return replace(trial, counts=np.where(trial.exposure, random.permutation(trial.counts), trial.counts))


_DESIGNS: dict[str, Design] = DESIGNS | {
    "four groups beside a batch": levels_beside_a_batch,
    "16 series of 8: two phases": phases,
    "16 series of 8: four phases": partial(phases, count=4),
    "16 series of 8: group × four phases": partial(phases, count=4, by_group=True),
    "3 series of 20: a phase": few_series,
    "12 cages of 3 as a nested term": nested_term,
    "two groups of 10 that differ in location": other_location,
    "6 against 24 that differ in location": partial(other_location, sizes=(24, 6)),
}
_NULL_OF_DISPERSION = [name for name in _DESIGNS if "location" in name]
_NULL_OF_LOCATION = ["6 against 24 that vary less"]
_NULL_OF_ALL = [name for name in _DESIGNS if name not in _NULL_OF_DISPERSION + _NULL_OF_LOCATION]
# These tests take one factor and no covariates.
_ONE_FACTOR = [
    name
    for name in _NULL_OF_ALL
    if not any(word in name for word in ("×", "beside", "nested")) and name != "16 series of 8: time"
]


def _of_term(result: pu.Permanova | pu.DiversityTest, trial: Trial) -> float:
    return result.table["p_value"][result.table["term"].to_list().index(trial.term)]


def permanova(trial: Trial, seed: int, metric: str = "bray_curtis") -> float:
    return _of_term(
        pu.permanova(trial.study, trial.formula, unit=trial.unit, metric=metric, seed=seed, **_QUICK), trial
    )


def diversity(trial: Trial, seed: int) -> float:
    options = {"metrics": "shannon", "repeats": 1, "unit": trial.unit, "seed": seed}
    return _of_term(pu.diversity_test(trial.study, trial.formula, **options, **_QUICK), trial)


def dispersion(trial: Trial, seed: int) -> float:
    return _of_term(pu.dispersion_test(trial.study, trial.term, unit=trial.unit, seed=seed, **_QUICK), trial)


def graph(trial: Trial, seed: int) -> float:
    return pu.graph_test(trial.study, trial.term, unit=trial.unit, seed=seed, **_QUICK).p_value


def dirichlet(trial: Trial, seed: int) -> float:
    options = {"min_proportion": 0.01, "simulations": 0, "pairwise": False, "unit": trial.unit, "seed": seed}
    return pu.dirichlet_test(trial.study, trial.term, **options, **_QUICK).p_value


def _rows(call: str, variant: str, test: Callable[[Trial, int], float], names: Iterable[str]) -> list[PValues]:
    return [PValues(call, variant, name, _DESIGNS[name], test) for name in names]


ROWS = [
    *_rows("permanova", "", permanova, _NULL_OF_ALL),
    # Mixing samples keeps their Euclidean centroid, but moves that of Bray-Curtis distances.
    *_rows("permanova", "of Euclidean distances", partial(permanova, metric="euclidean"), _NULL_OF_LOCATION),
    *_rows("diversity_test", "of Shannon's index", diversity, _NULL_OF_ALL),
    *_rows("dispersion_test", "", dispersion, _ONE_FACTOR + _NULL_OF_DISPERSION),
    *_rows("graph_test", "", graph, _ONE_FACTOR),
    *_rows("dirichlet_test", "pooled below 1%", dirichlet, _ONE_FACTOR),
]
