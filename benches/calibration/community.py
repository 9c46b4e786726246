"""The rows of PERMANOVA and of the diversity, dispersion, graph and Dirichlet tests."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl
import polyurn as pu
from scipy.optimize import brentq
from scipy.special import entr, softmax

from calibration.designs import DESIGNS, Design, Random, Trial, groups, series, unequal_depth, unequal_dispersion
from calibration.rows import LEVEL, Figures, Outcomes, PValues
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


def before_and_after(source: Source, random: Random, subjects: int, length: int, by_group: bool = False) -> Trial:
    """A few series are cut in half, and each runs forwards or backwards at random."""
    trial = series(source, random, "I(day)", subjects, length)
    phase = trial.columns["day"] * 2 // length
    if by_group:
        return _with(trial, "~ group * phase", "group:phase", phase * (trial.columns["group"] == "g01"), phase=phase)
    return _with(trial, "~ phase", "phase", phase, phase=phase)


def visits(source: Source, random: Random) -> Trial:
    """Time as a factor. Each series starts at a random visit, and wraps round."""
    trial = series(source, random, "group")
    visit = (trial.columns["day"] + np.repeat(random.integers(8, size=16), 8)) % 8
    return _with(trial, "~ visit", "visit", visit / 7, visit=visit)


def crossed(source: Source, random: Random, term: str) -> Trial:
    """Each subject's samples are spread over sequencing runs, and every run has an effect of its own."""
    trial = series(source, random, "group", subjects=12, length=6)
    run = np.concatenate([(subject + random.permutation(6)) % 12 for subject in range(12)])
    for one in range(12):
        trial = replace(trial, exposure=1 * (run == one)).with_effect(random)
    late = (trial.columns["day"] < 3) == np.repeat(random.random(12) < 0.5, 6)
    codes = {"group": np.repeat(random.permutation(12) % 2, 6), "kit": random.permutation(12)[run] % 2, "phase": late}
    trial = _with(trial, f"~ {term}", term, codes[term].astype(int), run=run, **{term: codes[term]})
    return replace(trial, unit=["subject", "run"])


def steadier_diversity(source: Source, random: Random, sizes: tuple[int, int]) -> Trial:
    """Both groups are drawn from one pool. The first favours its middle, but keeps the mean of Shannon's index."""
    pool = source.independent(60, random)
    shannon = entr(pool / pool.sum(axis=0)).sum(axis=0)
    scores = (shannon - shannon.mean()) / shannon.std()

    def chances(tilt: float) -> np.ndarray:
        return softmax(tilt * scores - 1.5 * scores**2)

    middle = chances(brentq(lambda tilt: chances(tilt) @ scores, -50, 50))
    chosen = np.concatenate([random.choice(60, sizes[0], p=middle), random.choice(60, sizes[1])])
    return replace(groups(source, random, sizes), counts=pool[:, chosen], as_proportions=True)


def unequal_cages(source: Source, random: Random, mice: tuple[int, int]) -> Trial:
    """Twelve cages against six of another size. The mice are alike, but the means of small cages vary more."""
    cage = np.repeat(np.arange(18), np.repeat(mice, (12, 6)))
    counts = source.series(18, max(mice), random)[:, cage, np.arange(len(cage)) - np.searchsorted(cage, cage)]
    return _with(Trial(counts, {}, "", "", cage, "cage"), "~ group", "group", cage // 12, cage=cage, group=cage // 12)


def shallow_proportions(source: Source, random: Random) -> Trial:
    return replace(unequal_depth(source, random), as_proportions=True)


def beside_a_real_group(source: Source, random: Random) -> Trial:
    """The third group differs from the two that are compared, in its common features."""
    trial = groups(source, random, (8, 8, 8))
    third = replace(trial, exposure=np.arange(24) // 16).with_effect(random)
    return replace(trial, counts=third.counts)


def three_groups_of_cages(source: Source, random: Random) -> Trial:
    group = np.arange(54) // 3 % 3
    return _with(series(source, random, "group", subjects=18, length=3), "~ group", "group", group % 2, group=group)


def with_an_empty_cell(source: Source, random: Random) -> Trial:
    diet, drug = np.repeat([[0, 0, 1, 1, 2], [0, 1, 0, 1, 0]], 6, axis=1)
    return _with(groups(source, random, (30,)), "~ diet * drug", "diet:drug", diet * drug, diet=diet, drug=drug)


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
    "3 series of 24: before and after": partial(before_and_after, subjects=3, length=24),
    "2 series of 16: before and after": partial(before_and_after, subjects=2, length=16),
    "4 series of 12: group × before and after": partial(before_and_after, subjects=4, length=12, by_group=True),
    "16 series of 8: time as eight visits": visits,
    "subjects crossed with runs: group of subjects": partial(crossed, term="group"),
    "subjects crossed with runs: kit of runs": partial(crossed, term="kit"),
    "subjects crossed with runs: a phase inside both": partial(crossed, term="phase"),
    "proportions, one group at a fifth of the depth": shallow_proportions,
    "6 cages of 2 against 12 of 6": partial(unequal_cages, mice=(6, 2)),
    "6 cages of 6 against 12 of 2": partial(unequal_cages, mice=(2, 6)),
    "diet × drug with an empty cell": with_an_empty_cell,
    "12 cages of 3 as a nested term": nested_term,
    "two groups of 10 that differ in location": other_location,
    "6 against 24 that differ in location": partial(other_location, sizes=(24, 6)),
}
_NULL_OF_SHANNON: dict[str, Design] = {
    "6 against 24 whose diversity varies less": partial(steadier_diversity, sizes=(24, 6)),
    "24 against 6 whose diversity varies less": partial(steadier_diversity, sizes=(6, 24)),
}
# The first pair of levels is null in each.
_PAIRS: dict[str, Design] = {
    "five groups of 4": partial(groups, sizes=(4,) * 5),
    "three groups of 8, of which the third differs": beside_a_real_group,
    "three groups of 6 cages": three_groups_of_cages,
    "16 series of 8: four phases": partial(phases, count=4),
}
_ALL_PAIRS: dict[str, Design] = {"four groups of 6": partial(groups, sizes=(6,) * 4)}
_OF_DEPTH = ["two groups of 10", "one group at a fifth of the depth", "proportions, one group at a fifth of the depth"]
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


def diversity(trial: Trial, seed: int, metric: str = "shannon") -> float:
    options = {"metrics": metric, "repeats": 1, "unit": trial.unit, "seed": seed}
    return _of_term(pu.diversity_test(trial.study, trial.formula, **options, **_QUICK), trial)


def dispersion(trial: Trial, seed: int) -> float:
    return _of_term(pu.dispersion_test(trial.study, trial.term, unit=trial.unit, seed=seed, **_QUICK), trial)


def graph(trial: Trial, seed: int) -> float:
    return pu.graph_test(trial.study, trial.term, unit=trial.unit, seed=seed, **_QUICK).p_value


def dirichlet(trial: Trial, seed: int) -> float:
    options = {"min_proportion": 0.01, "simulations": 0, "pairwise": False, "unit": trial.unit, "seed": seed}
    return pu.dirichlet_test(trial.study, trial.term, **options, **_QUICK).p_value


def _pairs(call: str, trial: Trial, seed: int, permutations: int) -> pl.DataFrame:
    options = _QUICK | {"pairwise": True, "permutations": permutations, "unit": trial.unit, "seed": seed}
    if call == "dirichlet_test":
        options |= {"min_proportion": 0.01, "simulations": 0}
    return getattr(pu, call)(trial.study, trial.term, **options).pairwise


def first_pair(call: str, trial: Trial, seed: int) -> float:
    return _pairs(call, trial, seed, 99)["p_value"][0]


def any_pair(call: str, trial: Trial, seed: int) -> float:
    """With 119 permutations, the least p-value of six pairs can just reach 0.05 / 6."""
    return _pairs(call, trial, seed, 119)["p_adjusted"].to_numpy().min()


def _finds_unequal_spread(test: Callable[[Trial, int], float], source: Source, random: Random) -> Figures:
    return Figures(power=test(unequal_dispersion(source, random), int(random.integers(2**32))) <= LEVEL)


def _rows(call: str, variant: str, test: Callable[[Trial, int], float], names: Iterable[str]) -> list[PValues]:
    designs = _DESIGNS | _NULL_OF_SHANNON | _PAIRS | _ALL_PAIRS
    return [PValues(call, variant, name, designs[name], test) for name in names]


def _pairwise_rows(call: str, variant: str = "") -> list[PValues]:
    return [
        *_rows(call, f"{variant}one pair", partial(first_pair, call), _PAIRS),
        *_rows(call, f"{variant}any pair, adjusted", partial(any_pair, call), _ALL_PAIRS),
    ]


ROWS = [
    *_rows("permanova", "", permanova, _NULL_OF_ALL),
    # Mixing samples keeps their Euclidean centroid, but moves that of Bray-Curtis distances.
    *_rows("permanova", "of Euclidean distances", partial(permanova, metric="euclidean"), _NULL_OF_LOCATION),
    *_rows("permanova", "of Jaccard distances", partial(permanova, metric="jaccard"), _OF_DEPTH[1:]),
    *_pairwise_rows("permanova"),
    *_rows("diversity_test", "of Shannon's index", diversity, [*_NULL_OF_ALL, *_NULL_OF_SHANNON]),
    *_rows("diversity_test", "of richness", partial(diversity, metric="richness"), [*_OF_DEPTH, "12 cages of 3"]),
    *_rows("diversity_test", "of Simpson's index", partial(diversity, metric="simpson"), _OF_DEPTH[:2]),
    *_rows("dispersion_test", "", dispersion, _ONE_FACTOR + _NULL_OF_DISPERSION),
    *_pairwise_rows("dispersion_test"),
    *_rows("graph_test", "", graph, _ONE_FACTOR),
    *_rows("dirichlet_test", "pooled below 1%", dirichlet, _ONE_FACTOR),
    *_pairwise_rows("dirichlet_test", "pooled below 1%, "),
    # These compare whole distributions, so that unequal spread is an effect and no null.
    *(
        Outcomes(call, variant, "6 against 24 that vary less, as an effect", partial(_finds_unequal_spread, test))
        for call, variant, test in (("graph_test", "", graph), ("dirichlet_test", "pooled below 1%", dirichlet))
    ),
]
