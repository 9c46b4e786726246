"""Real studies whose contaminants are known, or were mixed in."""

from dataclasses import dataclass

import numpy as np
import polars as pl
import polyurn as pu
from studies import load, pool

IS_CONTROL = pl.col("kind") == "control"
STANDARD = "Bacillus Enterococcus Escherichia/Shigella Lactobacillus Listeria Pseudomonas Salmonella Staphylococcus"
ORAL = (
    "Streptococcus Haemophilus Neisseria Veillonella Prevotella Rothia Actinomyces Fusobacterium Gemella Leptotrichia "
    "Granulicatella Porphyromonas Capnocytophaga Actinobacillus Aggregatibacter Campylobacter Selenomonas Treponema"
)
REAGENT = (
    "Tumebacillus Methylobacterium Acidovorax Stenotrophomonas Phyllobacterium Sphingomonas Pelomonas Ralstonia "
    "Curvibacter Enhydrobacter Caulobacter Variovorax Herbaspirillum Aquabacterium Bradyrhizobium Delftia"
)


@dataclass(frozen=True)
class Known:
    """A study, and its specimens' true and contaminant reads, as features × specimens."""

    study: pu.Study
    true: np.ndarray
    contaminant: np.ndarray

    def outcome(self, clean: pu.Decontamination) -> tuple[float, float]:
        """The share of the true reads that is kept, and of the contaminant reads that is removed."""
        kept = np.zeros(self.true.shape, dtype=bool)
        rows = {feature: row for row, feature in enumerate(self.study.feature_ids)}
        kept[[rows[feature] for feature in clean.study.feature_ids]] = clean.study.to_numpy() > 0
        return self.true[kept].sum() / self.true.sum(), self.contaminant[~kept].sum() / max(self.contaminant.sum(), 1)


def muclite() -> pu.Study:
    study = load("muclite")
    kind = pl.col("Sample_or_Control").replace({"Control Sample": "control", "True Sample": "specimen"})
    return pu.Study(study.counts, study.samples.with_columns(kind=kind), study.taxonomy)


def by_genus(study: pu.Study, true: str, contaminant: str | None = None) -> Known:
    """The reads of some genera count as true, and those of others (by default all others) as contaminant."""
    counts, genera = study.filter_samples(~IS_CONTROL).to_numpy(), study.taxonomy["Genus"].fill_null("").to_numpy()
    is_true = np.isin(genera, true.split())[:, None]
    is_contaminant = ~is_true if contaminant is None else np.isin(genera, contaminant.split())[:, None]
    return Known(study, counts * is_true, counts * is_contaminant)


def blanks(name: str) -> np.ndarray:
    """Real negative controls, without those that hold much of their study's specimens."""
    if name == "zymo":
        return (
            load("zymo_dilution")
            .filter_samples(IS_CONTROL, ids=[f"in1299.{n}" for n in (1, 2, 3, 4, 6, 7, 8, 9)])
            .to_numpy()
        )
    return muclite().filter_samples(IS_CONTROL).to_numpy()


def specimens(name: str) -> np.ndarray:
    if name == "oral":
        return pool("oral").to_numpy()
    study = load(name)
    return (study.filter_samples(pl.col("kind") == "specimen") if name == "roots" else study).to_numpy()


def mixed(
    source: np.ndarray, blank: np.ndarray, shares: np.ndarray, leaks: list[float], seed: int, common: int = 10
) -> Known:
    """Specimens of `source` with these shares of real blanks, and other blanks as controls with these leaks.

    No blank is both mixed in and a control. `common` of the contaminants also live in the specimens.
    """
    random = np.random.default_rng(seed)
    source = source[:, random.choice(np.flatnonzero(source.sum(axis=0) >= 500), len(shares), replace=False)]
    source, blank = source[source.any(axis=1)], blank[blank.any(axis=1)][:, random.permutation(blank.shape[1])]
    rows = len(source) + np.arange(len(blank))
    frequent = [np.argsort(-(table > 0).sum(axis=1), kind="stable")[:100] for table in (blank, source)]
    rows[random.choice(frequent[0], common, replace=False)] = random.choice(frequent[1], common, replace=False)
    own, foreign = np.zeros((2, len(source) + len(blank), max(len(shares), blank.shape[1])))
    own[: len(source), : len(shares)], foreign[rows, : blank.shape[1]] = source, blank

    def drawn(table: np.ndarray, columns: np.ndarray, reads: np.ndarray) -> np.ndarray:
        return random.poisson(table[:, columns] / table[:, columns].sum(axis=0) * reads)

    depths, leaked = source.sum(axis=0), np.array(leaks)
    true = random.binomial(own[:, : len(shares)].astype(int), 1 - shares)
    contaminant = drawn(foreign, random.integers(len(leaks), blank.shape[1], len(shares)), depths * shares)
    controls = random.binomial(foreign[:, : len(leaks)].astype(int), 1 - leaked)
    controls += drawn(own, random.integers(len(shares), size=len(leaks)), blank[:, : len(leaks)].sum(axis=0) * leaked)
    ids = [f"s{n}" for n in range(len(shares))] + [f"c{n}" for n in range(len(leaks))]
    columns = dict(zip(ids, np.hstack([true + contaminant, controls]).T, strict=True))
    samples = pl.DataFrame({"sample": ids, "kind": ["specimen"] * len(shares) + ["control"] * len(leaks)})
    return Known(
        pu.Study(pl.DataFrame({"feature": [f"f{n}" for n in range(len(own))], **columns}), samples), true, contaminant
    )
