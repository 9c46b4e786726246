"""`pu.blocks`: sets of features that occur in sets of samples."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

import numpy as np
import polars as pl

from polyurn.base.arrays import Floats, Indices, sparse
from polyurn.base.errors import InputError, counted
from polyurn.base.options import Bounds, Option
from polyurn.base.running import Seed, running
from polyurn.community.depths import usual_depth
from polyurn.community.metrics import as_proportions, with_values
from polyurn.community.rarefying import Rarefy, at_depth, rarefactions
from polyurn.data.labels import feature_columns
from polyurn.data.study import Study, require_study
from polyurn.design import Design
from polyurn.prepare.detection import as_counts, detection_limits
from polyurn.prepare.transform import PresenceThreshold, default_threshold
from polyurn.results.analysis import analysis
from polyurn.results.result import Result, settings_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from polyurn.base.arrays import Sparse

# Judgements that bound the search: every split is settled briefly, and only the most promising ones in full.
_TRIAL_ROUNDS, _FINALISTS, _FULL_ROUNDS = 2, 2, 30
# A split needs only a rough principal component.
_POWER_ITERATIONS = 6
# A feature tells two sets of samples apart if its prevalences in them differ by this much.
_LEANING = 0.4


@dataclass(frozen=True, eq=False, repr=False)
class Blocks(Result):
    """A bipartite stochastic block model of presence.

    Attributes:
        table: Each feature's `block`, numbered from the most widespread.
        samples: Each sample's `block`, numbered from the richest.
        probabilities: Feature blocks × sample blocks: the chance of presence.
    """

    samples: pl.DataFrame
    probabilities: Floats
    _presence: Sparse

    def headline(self) -> str:
        rows, columns = self.probabilities.shape
        limit = "; more may fit better" if self.settings["max_blocks"] in (rows, columns) else ""
        depth = self.settings.get("rarefied_to")
        at = f", at {depth:,} reads a sample" if depth else ""
        return f"{counted(rows, 'block')} of features and {columns} of samples{at}{limit}"

    def tables(self) -> dict[str, pl.DataFrame]:
        return {"table": self.table, "sample_blocks": self.samples}

    def plot(self, *, ax: Axes | None = None) -> Figure:
        """The presence table, reordered by block."""
        from polyurn.plot.community import block_heatmap

        return block_heatmap(self._presence, self.table["block"].to_numpy(), self.samples["block"].to_numpy(), ax)


@analysis
def blocks(
    study: Study,
    *,
    threshold: PresenceThreshold = None,
    rarefy: Rarefy = None,
    max_blocks: Annotated[int, Option(bounds=Bounds(1, 100, whole=True))] = 8,
    seed: Seed = 0,
) -> Blocks:
    """Find blocks of features and of samples within which presence has one probability.

    A feature of block g is present in a sample of block h with the probability π[g, h], independently. Blocks are
    split for as long as the integrated classification likelihood rises.

    Args:
        study: Counts or proportions.
        rarefy: The depth at which presence is judged, so that the blocks do not follow depth. By default the least
            depth that is at least a tenth of the median. Proportions are thinned to a common detection limit.
        max_blocks: The most blocks on either side.
    """
    require_study(study).require_reads("The block model")
    threshold = default_threshold(study, threshold)
    reads, depth = _reads_and_depth(study, rarefy)
    presence, is_deep = _presence(study, reads, depth, threshold, seed), reads.depths >= depth
    fitted = sparse(presence[:, is_deep])
    if not fitted.nnz:
        at = f" at {depth:,} reads a sample" if depth and study.is_counts else ""
        raise InputError(f"No value reaches the threshold of {threshold:g}{at}.")
    best = _merge_samples(fitted, _search(fitted, max_blocks, np.random.default_rng(seed)))
    present, cells = _tally(fitted, best)
    best[1] = _with_shallow_samples(reads, is_deep, best[1])
    ranks = [np.argsort(-present.sum(axis=axis) / cells.sum(axis=axis)) for axis in (1, 0)]
    numbers = [np.argsort(rank)[labels] + 1 for rank, labels in zip(ranks, best, strict=True)]
    return Blocks(
        pl.DataFrame([*feature_columns(study.taxonomy, ["block"]).get_columns(), pl.Series("block", numbers[0])]),
        settings_of("blocks", threshold=threshold, rarefied_to=depth),
        pl.DataFrame({"sample": study.sample_ids, "block": numbers[1]}),
        (present / cells)[np.ix_(*ranks)],
        presence,
    )


def _reads_and_depth(study: Study, rarefy: int | bool | None) -> tuple[Study, int]:
    """The reads that the values stand for, and the depth to rarefy them to (0 for none)."""
    if rarefy is not None:
        return study, at_depth(study, rarefy, "The block model")[1]
    # A table of presences has no depths: its totals are richness.
    if np.ptp(study.to_sparse().data) == 0:
        return study, 0
    reads = as_counts(study, detection_limits(study))
    return reads, usual_depth(reads.depths, Design.without_terms(reads.shape[1]))


def _presence(study: Study, reads: Study, depth: int, threshold: float, seed: int) -> Sparse:
    """Samples with fewer reads than `depth` keep them all."""
    with running(seed, 1) as run:
        drawn = sparse(next(rarefactions(sparse(reads.to_sparse().T), depth, 1, run)).T)
    values = drawn if study.is_counts else sparse(study.to_sparse().multiply(drawn > 0))
    return with_values(values, ((values.data >= threshold) & (values.data > 0)).astype(np.float64))


def _with_shallow_samples(reads: Study, is_deep: np.ndarray, deep_labels: Indices) -> Indices:
    """A sample too shallow for the fit joins the block whose mean composition makes its reads likeliest."""
    table, members = sparse(reads.to_sparse().T), _indicators(deep_labels)
    means = as_proportions(sparse(table[is_deep])).T @ members / members.sum(axis=0)
    labels = np.asarray(table @ np.log(means + 1 / reads.depths[is_deep].min())).argmax(axis=1)
    labels[is_deep] = deep_labels
    return np.asarray(labels)


def _search(presence: Sparse, max_blocks: int, random: np.random.Generator) -> list[Indices]:
    """The blocks of the features and of the samples.

    Splitting features by prevalence pays most at first, and can use up the blocks before any samples part. If none
    have parted, the search starts again from two halves of the samples and the features that tell them apart.
    """
    features, samples = (np.zeros(size, dtype=np.intp) for size in presence.shape)
    best = _grow(presence, [features, samples], max_blocks, random)
    if best[1].any() or max_blocks < 3 or not (halves := _split(sparse(presence.T), samples, 0, random)).any():
        return best
    members = _indicators(halves)
    leaning = np.diff(presence @ members / members.sum(axis=0))[:, 0]
    features = np.unique(np.digitize(leaning, [-_LEANING, _LEANING]), return_inverse=True)[1]
    other = _grow(presence, [features, halves], max_blocks, random)
    return max(best, other, key=lambda labels: _evidence(presence, labels))


def _grow(presence: Sparse, best: list[Indices], max_blocks: int, random: np.random.Generator) -> list[Indices]:
    """Splits blocks greedily, for as long as the evidence rises."""
    sides = (presence, sparse(presence.T))

    def evidence(labels: list[Indices]) -> float:
        return _evidence(presence, labels)

    def splits_of(table: Sparse, labels: Indices) -> list[Indices]:
        count = labels.max() + 1
        return [_split(table, labels, block, random) for block in range(count)] if count < max_blocks else []

    while True:
        of_features, of_samples = map(splits_of, sides, best)
        starts = [[one, best[1]] for one in of_features] + [[best[0], one] for one in of_samples]
        # A chequerboard shows only when both sides split together.
        starts += [[first, second] for first, second in zip(of_features, of_samples, strict=False)]
        trials = sorted((_settle(sides, start, _TRIAL_ROUNDS) for start in starts), key=evidence, reverse=True)
        better = max([best, *(_settle(sides, trial, _FULL_ROUNDS) for trial in trials[:_FINALISTS])], key=evidence)
        if better is best:
            return best
        best = better


def _merge_samples(presence: Sparse, best: list[Indices]) -> list[Indices]:
    """Undoes splits of the samples that add no evidence, and seemed to only because the features settled further."""
    while True:
        features, samples = best
        pairs = itertools.combinations(range(samples.max() + 1), 2)
        merged = [[features, np.unique(np.where(samples == b, a, samples), return_inverse=True)[1]] for a, b in pairs]
        if (better := max([best, *merged], key=lambda labels: _evidence(presence, labels))) is best:
            return best
        best = better


def _indicators(labels: Indices) -> Floats:
    return np.eye(labels.max() + 1)[labels]


def _tally(presence: Sparse, labels: list[Indices]) -> tuple[Floats, Floats]:
    """For each pair of blocks, its presences and its cells."""
    rows, columns = map(_indicators, labels)
    return rows.T @ np.asarray(presence @ columns), np.outer(rows.sum(axis=0), columns.sum(axis=0))


def _evidence(presence: Sparse, labels: list[Indices]) -> float:
    """The log probability of the table and the labels, under uniform priors.

    Each pair of blocks adds ln B(presences + 1, absences + 1). Each side, with n members in K blocks of sizes nₖ, adds
    ln Γ(K) + Σ ln Γ(nₖ + 1) − ln Γ(n + K).
    """
    from scipy.special import betaln, gammaln

    present, cells = _tally(presence, labels)
    sizes = [np.bincount(side) for side in labels]
    of_labels = sum(gammaln(len(one)) + gammaln(one + 1).sum() - gammaln(one.sum() + len(one)) for one in sizes)
    return float(betaln(present + 1, cells - present + 1).sum() + of_labels)


def _split(table: Sparse, labels: Indices, block: int, random: np.random.Generator) -> Indices:
    """Cuts a block in two along its rows' leading principal component."""
    members = np.flatnonzero(labels == block)
    rows, scores = table[members], random.normal(size=len(members))
    for _ in range(_POWER_ITERATIONS):
        scores = rows @ (rows.T @ (scores - scores.mean()))
        scores /= np.abs(scores).max() + 1e-300
    split = labels.copy()
    split[members[scores > scores.mean()]] = labels.max() + 1
    return np.unique(split, return_inverse=True)[1]


def _settle(sides: tuple[Sparse, Sparse], labels: list[Indices], rounds: int) -> list[Indices]:
    """Moves every row to its likeliest block, then every column, until none moves."""
    labels = list(labels)
    for _ in range(rounds):
        before = list(labels)
        for side in (0, 1):
            own, other = _indicators(labels[side]), _indicators(labels[1 - side])
            seen, sizes = np.asarray(sides[side] @ other), other.sum(axis=0)
            chance = (own.T @ seen + 0.5) / (np.outer(own.sum(axis=0), sizes) + 1)
            fit = seen @ np.log(chance / (1 - chance)).T + np.log1p(-chance) @ sizes + np.log(own.sum(axis=0))
            labels[side] = np.unique(fit.argmax(axis=1), return_inverse=True)[1]
        if all(map(np.array_equal, before, labels)):
            break
    return labels
