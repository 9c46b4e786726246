"""The real two-group studies, and splits of them in which the truth is known."""

import numpy as np
import polars as pl
import polyurn as pu
from studies import DATA, load

NULLS = (
    "equal depth",
    "one group thinned to a quarter",
    "10 + 30",
    "two small arms beside a large third group",
    "an outlying covariate",
    "proportions of unequal depth",
)
# The term that each split is tested for, whether it is a factor or a number.
TESTED = "tested"
_FEWEST_TO_SPLIT = 30


def names(*folders: str) -> list[str]:
    folders = folders or ("case_control", "measured_load")
    return [f"{folder}/{path.name}" for folder in folders for path in sorted((DATA / folder).iterdir())]


def large_names() -> list[str]:
    return [name for name in names() if load(name).shape[1] >= _FEWEST_TO_SPLIT]


def in_group(study: pu.Study, group: str) -> np.ndarray:
    return np.array(study.sample_ids)[study.samples["group"].to_numpy() == group]


def case_against_control(name: str) -> pu.Study:
    study = load(name)
    return labelled(study, np.array(study.sample_ids), np.where(study.samples["group"].to_numpy() == "case", "b", "a"))


def as_proportions(study: pu.Study) -> pu.Study:
    proportions = study.to_numpy() / study.depths
    return pu.Study(proportions, study.samples, feature_ids=study.feature_ids, sample_ids=study.sample_ids)


def labelled(study: pu.Study, ids: np.ndarray, values: np.ndarray) -> pu.Study:
    """These samples with the column `TESTED`, and the features that occur in them."""
    drawn = study.filter_samples(ids=ids.tolist()).filter_features(min_samples=1)
    samples = pl.DataFrame({"sample": ids, TESTED: values})
    return pu.Study(drawn.to_sparse(), samples, feature_ids=drawn.feature_ids, sample_ids=drawn.sample_ids)


def halves(name: str, seed: int) -> list[pu.Study]:
    """The study cut in two at random, each half with half of the controls (`a`) and half of the cases (`b`)."""
    study, random = load(name), np.random.default_rng([seed, *name.encode()])
    controls, cases = (np.array_split(random.permutation(in_group(study, one)), 2) for one in ("control", "case"))
    return [
        labelled(study, np.append(first, second), np.repeat(["a", "b"], [len(first), len(second)]))
        for first, second in zip(controls, cases, strict=True)
    ]


def null_split(null: str, seed: int) -> pu.Study:
    """A table whose `b` and `a`, or covariate, were dealt at random. Successive seeds take the studies in turn."""
    choices = large_names()
    study, random = load(choices[seed % len(choices)]), np.random.default_rng([seed, NULLS.index(null)])
    controls, cases = (random.permutation(in_group(study, one)) for one in ("control", "case"))
    if null == "two small arms beside a large third group":
        arms, third = cases[: min(20, len(cases) // 2 * 2)], controls[:60]
        sizes = [len(arms) // 2, len(arms) // 2, len(third)]
        return labelled(study, np.append(arms, third), np.repeat(["a", "b", "c"], sizes))

    ids = controls[:40] if len(controls) >= 40 else random.permutation(study.sample_ids)[:40]
    if null == "an outlying covariate":
        return labelled(study, ids, np.append(40, random.lognormal(0, 0.5, len(ids) - 1)))
    in_b = len(ids) // 4 if null == "10 + 30" else len(ids) // 2
    split = labelled(study, ids, np.repeat(["b", "a"], [in_b, len(ids) - in_b]))
    if null == "one group thinned to a quarter":
        return split.thin(0.25, samples=ids[:in_b].tolist(), seed=seed).filter_samples(min_depth=1)
    if null == "proportions of unequal depth":
        return as_proportions(split.thin(0.1, samples=ids[:in_b].tolist(), seed=seed).filter_samples(min_depth=1))
    return split
