"""Designs whose labels are dealt at random, so that the tested term is truly null until an effect is put in."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import polars as pl
import polyurn as pu

from calibration.sources import Source

Random = np.random.Generator
# An effect changes this fraction of the features that occur in half of the samples, by this factor.
_CHANGED, _FOLD = 0.2, 8


@dataclass(frozen=True)
class Trial:
    """One table. `term` is the term of `formula` that is tested, and `exposure` is each sample's part in it, 0 to 1."""

    counts: np.ndarray
    columns: dict[str, np.ndarray]
    formula: str
    term: str
    exposure: np.ndarray
    unit: str | list[str] | None = None
    as_proportions: bool = False
    changed: np.ndarray | None = None

    @cached_property
    def study(self) -> pu.Study:
        """Its features are f0, f1, … by their row in `counts`."""
        counts = self.counts.copy()
        # Thinning may have emptied a shallow sample.
        counts[counts.sum(axis=1).argmax(), counts.sum(axis=0) == 0] = 1
        seen = np.flatnonzero(counts.sum(axis=1))
        samples = pl.DataFrame({"sample": [f"s{place}" for place in range(counts.shape[1])], **self.columns})
        values = counts[seen] / counts.sum(axis=0) if self.as_proportions else counts[seen]
        return pu.Study(values, samples, feature_ids=[f"f{row}" for row in seen])

    def with_effect(self, random: Random) -> "Trial":
        changed = _common_features(self.counts, random)
        return replace(self, counts=_thinned(self.counts, changed, self.exposure, random), changed=changed)


Design = Callable[[Source, Random], Trial]


def _common_features(counts: np.ndarray, random: Random) -> np.ndarray:
    prevalences = (counts > 0).mean(axis=1)
    common = np.flatnonzero(prevalences >= min(0.5, np.sort(prevalences)[-10]))
    return random.choice(common, max(round(_CHANGED * len(common)), 1), replace=False)


def _thinned(counts: np.ndarray, rows: np.ndarray, exposure: np.ndarray, random: Random) -> np.ndarray:
    thinned = counts.copy()
    thinned[rows] = random.binomial(counts[rows], float(_FOLD) ** -exposure)
    return thinned


def _named(prefix: str, codes: np.ndarray) -> np.ndarray:
    return np.array([f"{prefix}{code:02}" for code in codes.ravel()])


def groups(source: Source, random: Random, sizes: tuple[int, ...] = (10, 10)) -> Trial:
    codes = np.repeat(np.arange(len(sizes)), sizes)
    return Trial(source.independent(sum(sizes), random), {"group": _named("g", codes)}, "~ group", "group", codes % 2)


def unequal_dispersion(source: Source, random: Random) -> Trial:
    """Each sample of the large group is a mixture of two, so it has the same mean composition and half the variance.

    That is a null of mean relative abundance, but not of mean logs, presence, diversity or dispersion.
    """
    trial, others = groups(source, random, (24, 6, 24)), slice(30, None)
    proportions = trial.counts / trial.counts.sum(axis=0)
    mixed = proportions[:, :30].copy()
    mixed[:, :24] = (mixed[:, :24] + proportions[:, others]) / 2
    counts = random.multinomial(trial.counts[:, :30].sum(axis=0), mixed.T).T
    return Trial(counts, {"group": trial.columns["group"][:30]}, "~ group", "group", trial.exposure[:30])


def unequal_depth(source: Source, random: Random) -> Trial:
    trial = groups(source, random)
    return replace(trial, counts=random.binomial(trial.counts, 0.2**trial.exposure))


def proportions(source: Source, random: Random) -> Trial:
    return replace(groups(source, random), as_proportions=True)


def beside_a_real_term(source: Source, random: Random) -> Trial:
    """Forty controls and twenty cases that differ from them, half of which get a drug that does nothing."""
    counts, disease, drug = source.independent(60, random), np.repeat([0, 1], [40, 20]), np.repeat([0, 1], [50, 10])
    counts = _thinned(counts, _common_features(counts, random), disease, random)
    return Trial(counts, {"disease": _named("d", disease), "drug": _named("g", drug)}, "~ disease + drug", "drug", drug)


def pairs(source: Source, random: Random) -> Trial:
    subjects, visits = np.indices((12, 2))
    group = (visits + random.integers(2, size=(12, 1))).ravel() % 2
    columns = {"subject": _named("p", subjects), "group": _named("g", group)}
    return Trial(source.series(12, 2, random).reshape(-1, 24), columns, "~ group", "group", group, "subject")


def cages(source: Source, random: Random) -> Trial:
    """A real subject's samples stand for the mice of one cage."""
    cage = np.repeat(np.arange(12), 3)
    columns = {"cage": _named("c", cage), "group": _named("g", cage % 2)}
    return Trial(source.series(12, 3, random).reshape(-1, 36), columns, "~ group", "group", cage % 2, "cage")


def mice_in_cages(source: Source, random: Random, term: str) -> Trial:
    """A real subject stands for a cage, and three stretches of its series for the mice. The drug is dealt to mice."""
    cage, mouse, day = np.indices((12, 3, 3))
    drug = np.repeat(np.array([random.permutation([0, 1, place % 2]) for place in range(12)]), 3)
    diet, day = (cage.ravel() // 6), day.ravel()
    columns = {"cage": _named("c", cage), "mouse": _named("m", 3 * cage + mouse), "day": day}
    columns |= {"diet": _named("g", diet), "drug": _named("g", drug)}
    exposure = {"diet": diet, "drug": drug, "diet:I(day)": diet * day / 2}[term]
    formula = "~ diet * I(day)" if ":" in term else "~ diet + drug + I(day)"
    return Trial(source.series(12, 9, random).reshape(-1, 108), columns, formula, term, exposure, ["cage", "mouse"])


def series(source: Source, random: Random, term: str, subjects: int = 16, length: int = 8) -> Trial:
    """Groups are dealt to subjects. For a null of time, each series runs forwards or backwards at random."""
    counts, (subject, day) = source.series(subjects, length, random), np.indices((subjects, length))
    if term == "I(day)":
        day = np.where(random.random((subjects, 1)) < 0.5, day, length - 1 - day)
    group, day = subject.ravel() % 2, day.ravel()
    columns = {"subject": _named("p", subject), "group": _named("g", group), "day": day}
    exposure = {"group": group, "I(day)": day / (length - 1), "group:I(day)": group * day / (length - 1)}[term]
    formula = "~ group * I(day)" if ":" in term else "~ group + I(day)"
    return Trial(counts.reshape(len(counts), -1), columns, formula, term, exposure, "subject")


INDEPENDENT: dict[str, Design] = {
    "two groups of 10": groups,
    "ten groups of 3": partial(groups, sizes=(3,) * 10),
    "6 against 24": partial(groups, sizes=(24, 6)),
    "6 against 24 that vary less": unequal_dispersion,
    "one group at a fifth of the depth": unequal_depth,
    "proportions": proportions,
    "a null term beside a real one": beside_a_real_term,
}
DEPENDENT: dict[str, Design] = {
    "12 pairs": pairs,
    "12 cages of 3": cages,
    "mice in cages over time: diet of cages": partial(mice_in_cages, term="diet"),
    "mice in cages over time: drug of mice": partial(mice_in_cages, term="drug"),
    "mice in cages over time: diet × time": partial(mice_in_cages, term="diet:I(day)"),
    "16 series of 8: group": partial(series, term="group"),
    "16 series of 8: time": partial(series, term="I(day)"),
    "16 series of 8: group × time": partial(series, term="group:I(day)"),
    "two visits: group × time": partial(series, term="group:I(day)", length=2),
}
DESIGNS = INDEPENDENT | DEPENDENT
