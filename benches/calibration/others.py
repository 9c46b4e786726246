"""Rows for strain switches, blocks, decontamination, goodness of fit and enrichment."""

from collections.abc import Callable
from functools import partial

import numpy as np
import polars as pl
import polyurn as pu
from polyurn.stats.multiplicity import DISCOVERY

from calibration.designs import Random
from calibration.rows import LEVEL, Figures, Outcomes, Row
from calibration.sources import Source

QUIET = {"threads": 1, "progress": False}
_PAIRS = 60


def _study(counts: np.ndarray, tree: pu.Tree | None = None, **columns: np.ndarray) -> pu.Study:
    samples = pl.DataFrame({"sample": [f"s{place}" for place in range(counts.shape[1])], **columns})
    return pu.Study(counts, samples, tree=tree, feature_ids=[f"f{row}" for row in range(len(counts))])


def _null_figures(table: pl.DataFrame, power: float | None = None) -> Figures:
    p_values, q_values = (table[name].drop_nulls().to_numpy() for name in ("p_value", "q_value"))
    return Figures(np.mean(p_values <= LEVEL) if len(p_values) else None, (q_values <= DISCOVERY).any(), power)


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
    return _null_figures(null, (found["p_value"] <= LEVEL).any())


def _rows(call: str, variant: str, outcome: Callable[..., Figures], designs: dict[str, dict]) -> list[Row]:
    return [Outcomes(call, variant, name, partial(outcome, **options)) for name, options in designs.items()]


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
]
