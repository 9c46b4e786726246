"""Each specimen as a mixture of its own community and an unknown amount of what the controls hold.

A feature of the controls either lives in a specimen of depth N, or is there only as a contaminant. The densities of
the log of its count x are then

    resident:     g = 1 / ln(2N + 1), as any count is as likely as another on the log scale
    contaminant:  c = P(present) × logistic(ln x; location ln(1 + m), scale s)

Here m is the specimen's contaminant reads times the feature's typical relative abundance in a control, and s follows
from the variance of that abundance's log. With π the fraction of specimens in which the feature lives,

    P(genuine) = πg / (πg + (1 − π)c).

The fit iterates these probabilities, and judges each count without itself: m comes from the specimen's other features,
and π from the other specimens. `novelty` judges the features that no control holds.

The constants are judgements, chosen like those of `controls`.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from polyurn.base.arrays import Floats, Indices, cell_rows
from polyurn.prepare.contamination.controls import Controls, group_maxima
from polyurn.prepare.contamination.novelty import genuine_among_new

if TYPE_CHECKING:
    from polyurn.base.arrays import Sparse

# The chance that a contaminant lives in a specimen although it lives in no other.
_FIRST_RESIDENCE = 0.005
# In the estimate of π, the odds of residence are divided by this for a feature that is commoner in the controls.
_RESIDENCE_PENALTY = 3
# Denoisers drop the smallest counts, so this quantile of the counts may have gone unseen, up to so many reads.
_UNSEEN_QUANTILE, _MOST_UNSEEN_READS = 0.1, 10
# The greatest fraction of a specimen's contaminant reads that is put down to features which no control holds.
_MOST_NEW = 2 / 3
# Controls differ so much that a contaminant may be this many times commoner in the specimens than the controls predict.
_CONTROL_ERROR = 10
# The pooled variance of log abundances is shrunk toward 1, and each feature's toward the pooled one, with these
# degrees of freedom. A specimen is no control, which adds a variance of its own.
_POOLED_PRIOR_DF, _FEATURE_PRIOR_DF, _SPECIMEN_VARIANCE = 10, 4, 0.1
# The variance of the log of a specimen's contaminant reads, when nothing measures them.
_AMOUNT_VARIANCE = 2
# A regular contaminant is in over this fraction of the controls. So many of them bound a specimen's contamination.
_REGULAR, _FEWEST_REGULAR = 0.7, 3
# That bound is this many times what they show, and a count starts as genuine at this many times the most expected.
_MARGIN = 3
# A specimen's other contaminants are taken to be at least this fraction of the controls.
_LEAST_MEASURED = 0.1
_ROUNDS, _REFITS = 12, 2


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
    fit = functools.partial(_among_known, places[rows[known]], columns[known], counts[known], depths, controls)
    rows, columns, counts = rows[new], columns[new], counts[new]
    new_reads = np.bincount(columns, counts, len(depths))

    def with_new(reads: Floats, covered: Floats) -> Floats:
        return np.asarray(reads + np.minimum(reads / _known_fractions(covered, controls) - reads, new_reads))

    genuine[known], known_reads, covered = fit(1)
    # The more contaminated the specimens are, the commoner in them a mere contaminant can be. Such features count
    # towards the amount, but their counts stay, as a resident would look the same.
    least = with_new(known_reads, covered)
    reads = np.maximum(depths - new_reads, least)
    for _ in range(_REFITS):
        most_ratio = _CONTROL_ERROR * float(np.median(reads / depths))
        reads = with_new(*fit(most_ratio)[1:]) if most_ratio > 1 else least

    if len(controls.depths) > 1:
        # A feature that no control holds goes only if every specimen that has it can explain it.
        singly = genuine_among_new(rows, columns, counts, depths, known_reads, controls)
        genuine[new] = group_maxima(singly, rows, specimens.shape[0])[rows]
    return Mixture(genuine, reads, known_reads)


def _known_fractions(covered: Floats, controls: Controls) -> Floats:
    """The part of each specimen's contaminant reads that belongs to features of the controls.

    A control and a specimen's contaminants are two draws from one source, so each covers about as much of the other.
    With several controls that is averaged with Good and Turing's estimate, which is what each shares with the others.
    """
    fractions = np.clip(covered, 1 - _MOST_NEW, 1)
    if len(controls.depths) > 1:
        own = controls.mean[(controls.abundances > 0).sum(axis=1) == 1].sum()
        fractions = (fractions + 1 - min(own, _MOST_NEW)) / 2
    return np.asarray(fractions)


def _typical_abundances(controls: Controls) -> tuple[Floats, Floats]:
    """Each feature's geometric mean in the controls that have it, and the variance of its log in a new sample."""
    present = controls.abundances > 0
    times, logs = present.sum(axis=1), np.log(np.where(present, controls.abundances, 1))
    means = logs.sum(axis=1) / times
    squares, df = np.where(present, (logs - means[:, None]) ** 2, 0).sum(axis=1), times - 1
    pooled = (squares.sum() + _POOLED_PRIOR_DF) / (df.sum() + _POOLED_PRIOR_DF)
    moderated = (squares + _FEATURE_PRIOR_DF * pooled) / (df + _FEATURE_PRIOR_DF)
    return np.exp(means), moderated * (1 + 1 / times) + _SPECIMEN_VARIANCE


def _contaminant_density(counts: Floats, expected: Floats, variance: Floats, presence: Floats) -> Floats:
    """c. A contaminant is present as often as in the controls, times m / (1 + m) for having a read at all."""
    scale = np.sqrt(3 * variance) / np.pi
    tail = np.exp(-np.abs(np.log(counts / (1 + expected))) / scale)
    return np.asarray(presence * expected / (1 + expected) * tail / (scale * (1 + tail) ** 2))


def _among_known(
    features: Indices, specimens: Indices, counts: Floats, depths: Floats, controls: Controls, most_ratio: float
) -> tuple[Floats, Floats, Floats]:
    """Each cell's P(genuine), each specimen's contaminant reads, and the fraction of a control that those cover.

    The cells are those of features of the controls. A feature that is over `most_ratio` times as common in the
    specimens as in the controls cannot be a contaminant alone.
    """
    presence, ratios = (controls.abundances > 0) @ controls.weights, controls.specimen_mean / controls.mean
    is_resident = ratios > most_ratio
    typical, variance = (values[features] for values in _typical_abundances(controls))
    # Of a contaminant that is commoner in the specimens, the controls drew too little.
    typical *= np.where(is_resident, 1, np.maximum(ratios, 1))[features]
    mean, depth = controls.mean[features] / controls.mean.sum(), depths[specimens]
    penalty = np.where(is_resident[features], 1, _RESIDENCE_PENALTY)
    unseen = min(np.quantile(counts, _UNSEEN_QUANTILE), _MOST_UNSEEN_READS)

    def in_specimen(values: Floats) -> Floats:
        return np.asarray(np.bincount(specimens, values, len(depths)), dtype=np.float64)

    def in_other_cells(values: Floats) -> Floats:
        return np.asarray(np.maximum(in_specimen(values)[specimens] - values, 0))

    # However many odd features a specimen has in common with the controls, the regular ones bound its contamination.
    regular, most_reads = (presence > _REGULAR) & ~is_resident, depth
    if regular.sum() >= _FEWEST_REGULAR:
        regular_reads = in_specimen(np.where(regular[features], counts, 0)) + unseen
        most_reads = np.minimum(_MARGIN * regular_reads / controls.mean[regular].sum(), depths)[specimens]

    residence = is_resident[features].astype(np.float64)
    genuine = np.maximum(residence, counts > _MARGIN * depth * typical)
    as_resident = 1 / np.log(2 * depth + 1)
    for _ in range(_ROUNDS):
        # The specimen's other contaminants have so many reads, and make up this fraction of the controls.
        other_reads = in_other_cells((1 - genuine) * counts)
        measured = np.maximum(1 - in_other_cells(genuine * mean) - mean, _LEAST_MEASURED)
        expected = np.minimum((other_reads + unseen) / measured, most_reads) * typical
        amount_variance = _AMOUNT_VARIANCE / (1 + in_other_cells(1 - genuine))
        as_contaminant = _contaminant_density(counts, expected, variance + amount_variance, presence[features])

        # This is g π / (1 − π).
        elsewhere = np.bincount(features, residence)[features] - residence
        weighted = as_resident * (elsewhere + _FIRST_RESIDENCE * len(depths)) / (len(depths) - elsewhere)
        residence, genuine = weighted / (weighted + penalty * as_contaminant), weighted / (weighted + as_contaminant)

    # Where a contaminant also lives in the specimen, some of its reads are still contaminant.
    hidden = np.minimum(other_reads / measured * mean, counts)
    judged = np.maximum(1 - in_specimen(genuine * mean), _LEAST_MEASURED)
    covered = in_specimen((1 - genuine) * mean / presence[features]) / judged
    return genuine, in_specimen((1 - genuine) * counts + genuine * hidden), covered
