"""Rows for strain switches, blocks, decontamination and goodness of fit."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import contaminated
import numpy as np
import polars as pl
import polyurn as pu
from polyurn.stats.multiplicity import DISCOVERY
from scipy.special import expit, logit

from calibration.designs import Random
from calibration.rows import LEVEL, QUIET, Figures, Outcomes, Row, null_figures
from calibration.sources import Real, Source

_PAIRS = 60


def _study(counts: np.ndarray, tree: pu.Tree | None = None, **columns: np.ndarray) -> pu.Study:
    samples = pl.DataFrame({"sample": [f"s{place}" for place in range(counts.shape[1])], **columns})
    return pu.Study(counts, samples, tree=tree, feature_ids=[f"f{row}" for row in range(len(counts))])


def _relatives(first: np.ndarray, second: np.ndarray, unit: str | None, **columns: np.ndarray) -> pl.DataFrame:
    """The switches when each row of `first` is the close relative of that row of `second`."""
    cherries = ",".join(f"(f{row}:0.01,f{row + len(first)}:0.01):1" for row in range(len(first)))
    study = _study(np.vstack([first, second]), pu.Tree.from_newick(f"({cherries});"), **columns)
    return pu.strain_switches(study, unit=unit, min_samples=1).table


def strain_switches(
    source: Source, random: Random, subjects: int, length: int, least_kept: float = 1, by_subject: bool = False
) -> Figures:
    """Relatives come from two unrelated draws of samples. For power, a feature is dealt to two strains."""

    def draw() -> np.ndarray:
        table = source.series(subjects, length, random) if length > 1 else source.independent(subjects, random)
        table = table.reshape(len(table), -1)
        prevalences = (table > 0).mean(axis=1)
        # Features in nearly all samples, or nearly none, can show nothing.
        order = np.argsort(np.maximum(np.abs(prevalences - 0.5), 0.35) + random.random(len(table)) / 1000)
        return table[order[:_PAIRS]]

    subject = np.repeat(np.arange(subjects), length)
    kept, unit = least_kept ** random.random(len(subject)), "subject" if length > 1 else None
    first, second = (random.binomial(draw(), kept) for _ in range(2))
    first, second = first[: len(second)], second[: len(first)]
    null = _relatives(first, second, unit, subject=subject)
    row = (first > 0).sum(axis=1).argmax()
    strain = random.permutation(subjects)[subject] % 2 if by_subject else random.integers(2, size=len(subject))
    first[row], second[row] = first[row] * strain, first[row] * (1 - strain)
    found = _relatives(first, second, unit, subject=subject).filter(feature=f"f{row}")
    return null_figures(null, (found["p_value"] <= LEVEL).any())


def blocks(source: Source, random: Random, as_proportions: bool = False) -> Figures:
    """Forty samples of one composition, at depths up to 30 times apart. A rejection is a second block of samples.

    For power, in a fifth of the runs, half of them have a third of their reads from another subject's composition.
    """
    # The proportions of a single feature are all 1, and would be read as counts.
    pair = source.independent(2, random)
    while np.count_nonzero(pair[:, 0]) < 2:
        pair = source.independent(2, random)
    one, other = (column / column.sum() for column in pair.T)
    depths, side = (1000 * 30 ** random.random(40)).astype(int), np.arange(40) % 2

    def found(mixed_in: float) -> np.ndarray:
        counts = random.multinomial(depths, one + np.outer(mixed_in * side, other - one)).T
        counts = counts[counts.any(axis=1)]
        return pu.blocks(_study(counts / depths if as_proportions else counts)).samples["block"].to_numpy()

    rejected = found(0).max() > 1
    if random.random() > 0.2:
        return Figures(rejected)
    real = found(1 / 3)
    return Figures(rejected, power=len(set(zip(real, side, strict=True))) == real.max())


_real_blanks = cache(contaminated.blanks)


def _blanks(source: Source, random: Random) -> np.ndarray:
    if isinstance(source, Real):
        return _real_blanks(random.choice(["muclite", "zymo"]))
    return source.independent(12, random) // 10


def unevenly_contaminated(
    source: Source, random: Random, fractions: tuple[float, float], spread: float, blanks: int = 1, size: int = 12
) -> Iterator[pu.Study]:
    """Two groups that differ only in contamination, with their blanks; and then the same with a real effect too.

    `fractions` are the groups' medians, and `spread` is the standard deviation of the logit within each. The effect
    cuts 30% of the second group's own features to a tenth.
    """
    side, specimens = np.repeat([0, 1], size), source.independent(2 * size, random)
    while (specimens.sum(axis=0) < 500).any():
        specimens = source.independent(2 * size, random)
    shares = expit(logit(fractions)[side] + random.normal(0, spread, 2 * size))
    known = contaminated.mixed(specimens, _blanks(source, random), shares, [0.0] * blanks, int(random.integers(2**32)))
    columns = {
        "kind": known.study.samples["kind"].to_numpy(),
        "group": np.array([*"a" * size, *"b" * size, *"-" * blanks]),
    }
    seen = np.diff(known.study.to_sparse().indptr) > 0
    counts, true = known.study.to_numpy()[seen], known.true[seen]
    yield _study(counts, **columns)
    changed = true * np.where(np.outer(random.random(len(counts)) < 0.3, side), 0.1, 1)
    counts[:, : 2 * size] = known.contaminant[seen] + random.poisson(changed * true.sum(axis=0) / changed.sum(axis=0))
    yield _study(counts, **columns)


def comparable(clean: pu.Decontamination) -> pu.Study | None:
    """None where the group cannot be told from contamination, which is no finding."""
    try:
        return clean.comparable("group")
    except pu.DesignError:
        return None


def rejects(study: pu.Study | None, formula: str = "group") -> bool:
    if study is None:
        return False
    return pu.permanova(study, formula, permutations=199, **QUIET).table.filter(term="group")["p_value"].item() <= LEVEL


def decontaminate(source: Source, random: Random, **design: Any) -> Figures:
    """Rejections are PERMANOVA's. Half of the runs get the linear method, for false lists, and a fifth an effect."""
    studies = unevenly_contaminated(source, random, **design)
    cleaned = (comparable(pu.decontaminate(study, contaminated.IS_CONTROL)) for study in studies)
    null, draw, listed = next(cleaned), random.random(), None
    if draw < 0.5:
        fit = None if null is None else pu.differential_abundance(null, "group", method="linear", **QUIET)
        listed = fit is not None and (fit.table["q_value"].to_numpy() <= DISCOVERY).any()
    return Figures(rejects(null), listed, rejects(next(cleaned)) if draw > 0.8 else None)


def goodness_of_fit(source: Source, random: Random) -> Figures:
    """Negative binomial counts with the means and depths of 30 samples. For power, the Poisson model is tested."""
    counts = source.independent(30, random)
    depths = counts.sum(axis=0)
    rows = random.permutation(np.flatnonzero((counts > 0).mean(axis=1) >= 0.2))[:10]
    means = np.outer((counts[rows] / depths).mean(axis=1), depths)
    drawn = random.poisson(random.gamma(2, means / 2))
    study, seed = _study(drawn, depth=depths), int(random.integers(2**32))
    models = ["negative_binomial", "poisson"]
    fit = pu.goodness_of_fit(study, models=models, normalization="depth", simulations=199, seed=seed, **QUIET)
    return null_figures(fit.table.filter(model=models[0]), np.mean(fit.values("poisson", "p_value") <= LEVEL))


def _rows(call: str, variant: str, outcome: Callable[..., Figures], designs: dict[str, dict]) -> list[Row]:
    return [Outcomes(call, variant, name, partial(outcome, **options)) for name, options in designs.items()]


CONTAMINATED: dict[str, dict[str, Any]] = {
    "one blank, 10% contaminant in both groups": {"fractions": (0.1, 0.1), "spread": 1},
    "one blank, 1% against 4%": {"fractions": (0.01, 0.04), "spread": 0.5},
    "one blank, 2% against 15% contaminant": {"fractions": (0.02, 0.15), "spread": 1},
    "one blank, 10% against 50%, overlapping": {"fractions": (0.1, 0.5), "spread": 1.5},
    "one blank, 5% against 40%, hardly overlapping": {"fractions": (0.05, 0.4), "spread": 0.8},
    "one blank, 5% against 40%, not overlapping": {"fractions": (0.05, 0.4), "spread": 0.1},
    "the same with four blanks": {"fractions": (0.05, 0.4), "spread": 0.1, "blanks": 4},
    "the same with one blank, 30 + 30": {"fractions": (0.05, 0.4), "spread": 0.1, "size": 30},
    "one blank, 2% against 15%, not overlapping": {"fractions": (0.02, 0.15), "spread": 0.1},
    "one blank, 5% against 10%": {"fractions": (0.05, 0.1), "spread": 1},
    "one blank, none against 30%": {"fractions": (1e-4, 0.3), "spread": 0.5},
    "one blank, 30% against 60%, not overlapping": {"fractions": (0.3, 0.6), "spread": 0.1},
}

ROWS = [
    *_rows(
        "strain_switches",
        "",
        strain_switches,
        {
            "60 samples": {"subjects": 60, "length": 1},
            "60 samples, depths up to 30 times apart": {"subjects": 60, "length": 1, "least_kept": 1 / 30},
            "3 series of 20": {"subjects": 3, "length": 20},
            "16 series of 8": {"subjects": 16, "length": 8},
            "30 subjects of 3, each with one strain": {"subjects": 30, "length": 3, "by_subject": True},
        },
    ),
    *_rows(
        "blocks",
        "",
        blocks,
        {"one composition, depths up to 30 times apart": {}, "the same as proportions": {"as_proportions": True}},
    ),
    *_rows("decontaminate", "then tests of `comparable`", decontaminate, CONTAMINATED),
    Outcomes("goodness_of_fit", "", "30 samples, negative binomial features", goodness_of_fit),
]
