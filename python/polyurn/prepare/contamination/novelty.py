"""Judging the features that no control holds.

Each control has contaminants that the other controls lack, so a specimen has such contaminants too. For a count x of
a feature that no control holds,

    P(genuine) = g(x) / (g(x) + c(x)),

where both are expected numbers of such features in a specimen, for a unit of log x. The controls give c, scaled to the
specimen's contaminant reads. The cleaner half of the specimens give g, scaled to the specimen's depth.

The constants are judgements, chosen like those of `controls`.
"""

import numpy as np

from polyurn.base.arrays import Floats, Indices
from polyurn.prepare.contamination.controls import Controls

# Log relative abundances are counted in bins, and smoothed by a normal kernel.
_BIN, _BANDWIDTH, _LEAST_LOG, _BINS = 0.25, 0.7, -20.0, 100
# A control is a measure of c only if the features that it has in common with others make up this fraction of it.
_LEAST_IN_COMMON = 0.1
# Beyond this many contaminant reads, a sample's chance to show a contaminant grows only as their log.
_SATURATING_READS = 30
# Smaller counts always stay: nothing but their rarity would speak against them.
_FEWEST_READS = 10
# A specimen's number of new features is in excess beyond this many Poisson standard deviations.
_EXCESS_SDS = 2


def genuine_among_new(
    features: Indices, specimens: Indices, counts: Floats, depths: Floats, known_reads: Floats, controls: Controls
) -> Floats:
    """P(genuine) of each cell. `known_reads` are each specimen's contaminant reads of the features of the controls."""
    density = _density_in_controls(controls)
    if density is None or len(depths) < 2:
        return np.ones(len(counts))

    # Features are compared with those in about as many specimens: 1, 2, 3 to 4, 5 to 8 and so on.
    strata = np.ceil(np.log2(np.bincount(features)[features])).astype(np.intp)
    count = int(strata.max(initial=0)) + 1
    in_stratum = _stratum_probabilities(count, known_reads, controls.depths)[strata]
    log_known = np.log(known_reads + 1e-6)
    as_contaminant = in_stratum * density[_bin(np.log(counts) - log_known[specimens])]

    cleaner = np.zeros(len(depths), dtype=bool)
    cleaner[np.argsort(known_reads / depths, kind="stable")[: len(depths) // 2]] = True
    bins, counted = _bin(np.log(counts / depths[specimens])), cleaner[specimens]
    in_cleaner = _smoothed(bins[counted], strata[counted], count)[strata, bins]
    # One more cell of any size keeps this from zero.
    as_genuine = (in_cleaner + 1 / np.log(2 * depths[specimens] + 1)) / cleaner.sum()

    # A specimen with far more new features than contamination brings has a community of its own.
    with_a_read = np.cumsum(density[::-1])[::-1][_bin(-log_known)] * _BIN
    expected, groups = with_a_read[specimens] * in_stratum, specimens * count + strata
    excess = np.maximum(np.bincount(groups)[groups] - expected - _EXCESS_SDS * np.sqrt(expected), 0)
    as_genuine = np.maximum(as_genuine, as_contaminant * excess / np.maximum(expected, 1e-9))
    return np.where(counts < _FEWEST_READS, 1, as_genuine / (as_genuine + as_contaminant))


def _density_in_controls(controls: Controls) -> Floats | None:
    """A control's features that the others lack, by the log of their ratio to the total of its other features."""
    alone = (controls.abundances > 0).sum(axis=1) == 1
    in_common = controls.abundances[~alone].sum(axis=0)
    if not (usable := in_common > _LEAST_IN_COMMON).any():
        return None
    ratios = controls.abundances[alone][:, usable] / in_common[usable]
    return np.asarray(_smoothed(_bin(np.log(ratios[ratios > 0])), 0, 1)[0] / usable.sum())


def _stratum_probabilities(count: int, known_reads: Floats, control_depths: Floats) -> Floats:
    """The number of specimens that have a contaminant which no control has is geometric.

    To be in one more specimen, and still in no control, is as likely as the specimens' part of all chances to be seen.
    """
    in_specimens, in_controls = (np.log1p(reads / _SATURATING_READS).sum() for reads in (known_reads, control_depths))
    again, most = in_specimens / (in_specimens + in_controls), 2 ** np.arange(count)
    return np.asarray(again ** (most // 2) - again**most)


def _bin(logs: Floats) -> Indices:
    return np.asarray(np.clip((logs - _LEAST_LOG) / _BIN, 0, _BINS - 1).astype(np.intp))


def _smoothed(bins: Indices, groups: Indices | int, count: int) -> Floats:
    """For each group, the cells in each bin for a unit of log relative abundance."""
    tallies = np.bincount(groups * _BINS + bins, minlength=count * _BINS).reshape(count, _BINS)
    apart = np.subtract.outer(np.arange(_BINS), np.arange(_BINS)) * _BIN / _BANDWIDTH
    return np.asarray(tallies @ np.exp(-(apart**2) / 2) / (_BANDWIDTH * np.sqrt(2 * np.pi)))
