"""The real studies that tests and benchmarks use, and tables with known answers resampled from them."""

import functools
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
import polyurn as pu

DATA = Path(os.environ.get("POLYURN_DATA", Path(__file__).parents[2] / "shared" / "data"))
POOLS = ("marine", "oral")
SCENARIOS = ("no effect", "10% thinned", "one group shallow", "bloom", "30% fall")


@functools.cache
def load(name: str) -> pu.Study:
    return pu.read(DATA / name, unmatched="drop")


@functools.cache
def pool(name: str) -> pu.Study:
    """Samples of one kind, among which any two groups differ only by chance."""
    if name == "marine":
        water = load("marine_ko").filter_samples(pl.col("size_frac") == "0.2-3")
        return water.filter_samples(pl.col("sampling_event").is_first_distinct())
    return load("hmp_gingival").filter_samples(pl.col("HMP_BODY_SUBSITE") == "Subgingival Plaque", min_depth=1001)


@dataclass(frozen=True)
class Resampled:
    study: pu.Study
    changed: list[str]


def resample(source: pu.Study, sizes: tuple[int, int], scenario: str, seed: int, fold: float = 3) -> Resampled:
    """Two random groups, `a` and `b`, with the scenario's changes made by thinning."""
    random = np.random.default_rng([seed, *sizes, SCENARIOS.index(scenario)])
    ids = random.choice(source.sample_ids, sum(sizes), replace=False).tolist()
    groups = [ids[: sizes[0]], ids[sizes[0] :]]
    drawn = source.filter_samples(ids=ids).filter_features(min_samples=1)
    study = pu.Study(drawn.counts, pl.DataFrame({"sample": ids, "group": ["a"] * sizes[0] + ["b"] * sizes[1]}))
    tested = random.permutation(study.filter_features(min_samples=2, min_prevalence=0.1).feature_ids).tolist()
    one, other = groups[:: random.choice([1, -1])]

    changed: list[str] = []
    if scenario == "10% thinned":
        changed = tested[: len(tested) // 10]
        study = study.thin(1 / fold, features=changed[::2], samples=one, seed=seed)
        study = study.thin(1 / fold, features=changed[1::2], samples=other, seed=seed + 2**32)
    elif scenario == "one group shallow":
        study = study.thin(0.2, samples=one, seed=seed)
    elif scenario == "bloom":
        # At a fixed depth, a tenfold bloom of three features leaves a tenth of the reads for the others.
        changed = [study.feature_ids[row] for row in np.argsort(-study.to_numpy().sum(axis=1))[:3]]
        study = study.thin(0.1, features=set(study.feature_ids) - set(changed), samples=one, seed=seed)
    elif scenario == "30% fall":
        changed = tested[: len(tested) * 3 // 10]
        study = study.thin(1 / fold, features=changed, samples=one, seed=seed)
    return Resampled(study, changed)


@functools.cache
def roots() -> pu.Study:
    """The table of Jeganathan and Holmes: 1,418 features in 86 specimens."""
    specimens = load("roots").filter_samples(pl.col("kind") == "specimen")
    kept = (DATA / "roots" / "kept_by_barbi.txt").read_text().split()
    return specimens.filter_features(ids=kept, min_count=26, min_samples=2)


def random_newick(tips: list[str], seed: int = 0) -> str:
    """A simulated tree that joins random pairs."""
    random, clades = np.random.default_rng(seed), list(tips)
    while len(clades) > 1:
        pair = [clades.pop(int(random.integers(len(clades)))) for _ in range(2)]
        clades.append(f"({pair[0]}:{random.exponential(0.1):.5f},{pair[1]}:{random.exponential(0.1):.5f})")
    return clades[0] + ";"
