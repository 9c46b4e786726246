"""Each specimen as a mixture of its own community and an unknown amount of what the controls hold.

A feature of the controls either lives in a specimen, where any count is as likely as another on the log scale, or
is there only as a contaminant, in about its usual share of that specimen's contaminant reads. Each count is judged
without itself: the amount comes from the specimen's other features, and how often the feature lives in specimens
from the other specimens.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from polyurn.base.arrays import Floats, Indices, cell_rows
from polyurn.prepare.contamination.controls import Controls, group_maxima

if TYPE_CHECKING:
    from polyurn.base.arrays import Sparse

# The chance that a contaminant lives in a specimen although it lives in no other.
_FIRST_RESIDENCE = 0.005
# Counts must favour living in specimens this many times over to show that a feature commoner in controls does.
_DOUBT = 3
_MOST_UNSEEN_READS = 10
_ROUNDS = 12
# The log sizes of features that no control holds are counted in bins, and smoothed.
_BIN, _BANDWIDTH, _LEAST_LOG, _BINS = 0.25, 0.7, -20.0, 100
_SATURATING_READS = 30
# Smaller counts of such features always stay: nothing but their rarity would speak against them.
_FEWEST_NEW_READS = 10


@dataclass(frozen=True, eq=False)
class Mixture:
    """For each stored cell, the probability that it is `genuine`; for each specimen, its contaminant reads."""

    genuine: Floats
    contaminant_reads: Floats
    # The part of those that belongs to features of the controls.
    known_reads: Floats


def fit_mixture(specimens: Sparse, controls: Controls, in_controls: np.ndarray) -> Mixture:
    """`controls` are without their leaks, and `in_controls` marks the features that they held before."""
    rows, columns, counts = cell_rows(specimens), specimens.indices.astype(np.intp), specimens.data
    depths: Floats = specimens.sum(axis=0)
    genuine, places = np.ones(len(counts)), np.full(specimens.shape[0], -1)
    places[controls.features] = np.arange(len(controls.features))
    known, new = places[rows] >= 0, ~in_controls[rows]
    if not known.any():
        return Mixture(genuine, np.zeros(len(depths)), np.zeros(len(depths)))
    genuine[known], known_reads = _among_known(places[rows[known]], columns[known], counts[known], depths, controls)
    if len(controls.depths) < 2:
        return Mixture(genuine, known_reads, known_reads)

    rows, columns, counts = rows[new], columns[new], counts[new]
    # A feature that no control holds goes only if every specimen that has it can explain it.
    singly = _genuine_among_new(rows, columns, counts, depths, known_reads, controls)
    genuine[new] = group_maxima(singly, rows, specimens.shape[0])[rows]
    # Good and Turing: as much of a new control would be of unseen features as each control has of its own.
    unseen = min(controls.mean[(controls.shares > 0).sum(axis=1) == 1].sum(), 0.6)
    new_reads = np.minimum(known_reads * unseen / (1 - unseen), np.bincount(columns, counts, len(depths)))
    return Mixture(genuine, known_reads + new_reads, known_reads)


def _usual_shares(controls: Controls) -> tuple[Floats, Floats]:
    """Each feature's typical share of a control that has it, and the variance of its log in a new sample."""
    present = controls.shares > 0
    times, logs = present.sum(axis=1), np.log(np.where(present, controls.shares, 1))
    centre = logs.sum(axis=1) / times
    squares = (present * (logs - centre[:, None]) ** 2).sum(axis=1)
    usual = (squares.sum() + 10) / ((times - 1).sum() + 10)
    return np.exp(centre), (squares + 4 * usual) / (times + 3) * (1 + 1 / times) + 0.1


def _among_known(
    features: Indices, owners: Indices, counts: Floats, depths: Floats, controls: Controls
) -> tuple[Floats, Floats]:
    """For cells of features of the controls: the probability that each is genuine, and each specimen's reads of them
    that are not."""
    presence = (controls.shares > 0) @ controls.weights
    share, variance = (values[features] for values in _usual_shares(controls))
    mean, depth = controls.mean[features] / controls.mean.sum(), depths[owners]
    # A feature that is as common in the specimens as in the controls cannot be a contaminant alone.
    is_theirs = controls.specimen_mean > controls.mean
    doubt = np.where(is_theirs[features], 1, _DOUBT)
    # Contaminant reads that may have gone unseen, as denoisers drop the smallest counts.
    slack = min(np.quantile(counts, 0.1), _MOST_UNSEEN_READS)

    def in_specimen(values: Floats) -> Floats:
        return np.asarray(np.bincount(owners, values, len(depths)), dtype=np.float64)

    def in_other_cells(values: Floats) -> Floats:
        return np.asarray(np.maximum(in_specimen(values)[owners] - values, 0))

    # However many odd features a specimen shares with the controls, the regular ones bound its contamination.
    regular, most = (presence > 0.7) & ~is_theirs, depth
    if regular.sum() >= 3:
        bound = 3 * (in_specimen(counts * regular[features]) + slack) / controls.mean[regular].sum()
        most = np.minimum(bound, depths)[owners]

    lives = is_theirs[features].astype(np.float64)
    genuine, presence = np.maximum(lives, counts > 3 * depth * share), presence[features]
    as_resident = 1 / np.log(2 * depth + 1)
    for _ in range(_ROUNDS):
        measured = np.maximum(1 - in_other_cells(genuine * mean) - mean, 0.1)
        beside = in_other_cells((1 - genuine) * counts)
        expected = np.minimum((beside + slack) / measured, most) * share
        # The log count of a contaminant is logistic, and the wider the fewer others tell the amount.
        scale = np.sqrt(3 * (variance + 2 / (1 + in_other_cells(1 - genuine)))) / np.pi
        tail = np.exp(-np.abs(np.log(counts / (1 + expected))) / scale)
        as_contaminant = presence * expected / (1 + expected) * tail / (scale * (1 + tail) ** 2)
        others = np.bincount(features, lives)[features] - lives
        odds = as_resident * (others + _FIRST_RESIDENCE * len(depths)) / (len(depths) - others)
        lives, genuine = odds / (odds + doubt * as_contaminant), odds / (odds + as_contaminant)

    # Where a contaminant also lives in the specimen, some of its reads are still contaminant.
    hidden = np.minimum(beside / measured * mean, counts)
    return genuine, in_specimen((1 - genuine) * counts + genuine * hidden)


def _genuine_among_new(
    features: Indices, owners: Indices, counts: Floats, depths: Floats, known_reads: Floats, controls: Controls
) -> Floats:
    """For cells of features that no control holds: how common cells like them are in the cleaner specimens, against
    how common the controls say that new contaminants are.

    Each control has features that the others lack, and so has each specimen's share of contaminants.
    """
    alone = (controls.shares > 0).sum(axis=1) == 1
    shared = controls.shares[~alone].sum(axis=0)
    if not (usable := shared > 0.1).any() or len(depths) < 2:
        return np.ones(len(counts))
    relative = controls.shares[alone][:, usable] / shared[usable]
    novelty = _smoothed(_bin(np.log(relative[relative > 0])), 0, 1)[0] / usable.sum()

    # Features are compared with those in about as many specimens: 1, 2, 3 to 4, 5 to 8 and so on. To be in one more
    # specimen and still in no control is as likely as the specimens' part of all chances to be seen.
    classes = np.ceil(np.log2(np.bincount(features)[features])).astype(np.intp)
    most = 2 ** np.arange(classes.max(initial=0) + 1)
    exposures = [np.log1p(reads / _SATURATING_READS).sum() for reads in (known_reads, controls.depths)]
    again = exposures[0] / sum(exposures)
    class_shares = again ** (most // 2) - again**most
    log_known = np.log(known_reads + 1e-6)
    expected = class_shares[classes] * novelty[_bin(np.log(counts) - log_known[owners])]

    cleaner = np.zeros(len(depths), dtype=bool)
    cleaner[np.argsort(known_reads / depths, kind="stable")[: len(depths) // 2]] = True
    bins, counted = _bin(np.log(counts / depths[owners])), cleaner[owners]
    usual = _smoothed(bins[counted], classes[counted], len(most))[classes, bins]
    # One more cell of any size keeps this from zero.
    usual = (usual + 1 / np.log(2 * depths[owners] + 1)) / cleaner.sum()

    # A specimen with far more new features than contamination brings has a community of its own.
    visible = np.cumsum(novelty[::-1])[::-1][_bin(-log_known)] * _BIN
    brought = visible[owners] * class_shares[classes]
    groups = owners * len(most) + classes
    surplus = np.maximum(np.bincount(groups)[groups] - brought - 2 * np.sqrt(brought), 0)
    usual = np.maximum(usual, expected * surplus / np.maximum(brought, 1e-9))
    return np.where(counts < _FEWEST_NEW_READS, 1, usual / (usual + expected))


def _bin(logs: Floats) -> Indices:
    return np.asarray(np.clip((logs - _LEAST_LOG) / _BIN, 0, _BINS - 1).astype(np.intp))


def _smoothed(bins: Indices, groups: Indices | int, count: int) -> Floats:
    """For each group, the cells in each bin for a unit of log size."""
    tallies = np.bincount(groups * _BINS + bins, minlength=count * _BINS).reshape(count, _BINS)
    apart = np.subtract.outer(np.arange(_BINS), np.arange(_BINS)) * _BIN / _BANDWIDTH
    return np.asarray(tallies @ np.exp(-(apart**2) / 2) / (_BANDWIDTH * np.sqrt(2 * np.pi)))
