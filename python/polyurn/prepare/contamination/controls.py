"""What negative controls say about contaminants, once what leaked into them from specimens is set aside.

The constants are judgements, and follow from no theory. The defaults as a whole were chosen on the studies and mixtures
that docs/benchmarks.md names under Decontamination.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np

from polyurn.base.arrays import Floats, Indices, cell_rows

if TYPE_CHECKING:
    from polyurn.base.arrays import Sparse

# A control is suspect once this fraction of it has leaked in from specimens.
SUSPECT_FROM = 0.2
# Over these ratios of its abundance in specimens to that in controls, a feature comes to count as the specimens'.
# Blanks far shallower than the specimens may be all cross-talk, where deep ones suggest specimens with little DNA.
_AS_COMMON, _AS_COMMON_IF_SHALLOW = (0.85, 1.1), (0.65, 0.95)
# A control with this many reads counts half as much as a deep one.
_HALF_WEIGHT_READS = 50
# Controls are shallow below this fraction of the specimens' median depth.
_SHALLOW = 0.25
# A feature is one control's alone if that has this fraction of its relative abundance in all controls.
_ALONE = 0.8
# A specimen can be the source of a feature if it has at least this fraction of the control's relative abundance.
_SOURCE_RATIO = 0.7
# A feature dominates a specimen from this relative abundance on.
_DOMINANT = 0.5
# A control loses what this many times its leak would bring. A suspect one keeps only what exceeds every specimen
# by the second factor.
_LEAK_MARGIN, _SUSPECT_MARGIN = 3, 2
# However many reads a leak has, they may be copies of so few molecules, and then lack the specimen's rare features.
_FEW_MOLECULES = 200
# A control is free of specimens if it scores below this quantile of them, each taken so many standard deviations of
# the thinning below its mean.
_POOREST, _SDS = 0.15, 1
# A feature counts as this power of the fraction of the other controls that lack it, as one of those may hold a leak.
_LACKING_POWER = 4
# Dispersions: the least estimate, the degrees of freedom of their trend, and the reads that give a feature full weight.
_LEAST_DISPERSION, _TREND_DF, _FULL_WEIGHT_READS = 0.05, 3, 100


def free_of_specimens(controls: Sparse, specimens: Sparse, leaked: Floats, most: float = _FEW_MOLECULES) -> np.ndarray:
    """Which controls lack what their supposed leak would have brought along. Both tables are features × samples.

    For each of its features that the other controls lack, a sample scores the feature's prevalence in the other
    specimens. Specimens are thinned to the reads that are supposed to have leaked, or to `most`. A leak would score
    like one of them.
    """
    rows, columns, count = cell_rows(specimens), specimens.indices, specimens.shape[1]
    abundances, present = specimens.data / specimens.sum(axis=0)[columns], controls.toarray() > 0
    reads, in_controls = np.minimum(leaked * controls.sum(axis=0), most), present.sum(axis=1)
    free = np.zeros(len(leaked), dtype=bool)
    for control in np.flatnonzero(leaked):
        own, seen = present[:, control], -np.expm1(-abundances * reads[control])
        weights = (1 - (in_controls - own) / max(len(leaked) - 1, 1)) ** _LACKING_POWER
        times = np.bincount(rows, seen, len(own))
        worth = weights[rows] * (times[rows] - seen) / max(count - 1, 1)
        means, variances = (np.bincount(columns, one, count) for one in (worth * seen, worth**2 * seen * (1 - seen)))
        free[control] = weights[own] @ times[own] / count < np.quantile(means - _SDS * np.sqrt(variances), _POOREST)
    return free


def group_maxima(values: Floats, groups: np.ndarray, count: int) -> Floats:
    """The largest of each group's values, and at least 0."""
    maxima = np.zeros(count)
    np.maximum.at(maxima, groups, values)
    return maxima


@dataclass(frozen=True, eq=False)
class Controls:
    """The relative abundances in some controls and in their specimens, of just the features in those controls."""

    features: Indices
    abundances: Floats
    depths: Floats
    specimens: Sparse

    @classmethod
    def of(cls, controls: Sparse, specimens: Sparse) -> Self:
        """Both are features × samples, without empty samples."""
        features = np.flatnonzero(np.diff(controls.indptr))
        depths: Floats = controls.sum(axis=0)
        relative = specimens[features]
        relative.data = relative.data / specimens.sum(axis=0)[relative.indices]
        return cls(features, controls[features].toarray() / depths, depths, relative)

    @cached_property
    def weights(self) -> Floats:
        """How much each control counts. Proportions have lost their depths, and their totals are all alike."""
        weights = self.depths / (self.depths + _HALF_WEIGHT_READS)
        return np.asarray(weights / weights.sum())

    @cached_property
    def mean(self) -> Floats:
        return self.abundances @ self.weights

    @cached_property
    def specimen_mean(self) -> Floats:
        return np.asarray(self.specimens.sum(axis=1) / self.specimens.shape[1])

    @cached_property
    def specimen_most(self) -> Floats:
        return group_maxima(self.specimens.data, cell_rows(self.specimens), len(self.features))

    def leaked_fractions(self, specimen_depth: float, *, singly: bool) -> Floats:
        """The fraction of each control that came from specimens.

        Reagent DNA is a larger part of a blank than of a specimen, so a feature that is as common in specimens is
        theirs. With `singly`, so is what one control alone has in common with one specimen. The comparison is repeated
        without the controls that it finds suspect.
        """
        unsuspected = np.ones(len(self.depths), dtype=bool)
        possible = np.minimum(self.abundances, self.specimen_most[:, None])
        alone = (self.abundances > _ALONE * self.abundances.sum(axis=1, keepdims=True)) & singly
        as_common = _AS_COMMON_IF_SHALLOW if np.median(self.depths) < _SHALLOW * specimen_depth else _AS_COMMON
        while True:
            weights = np.where(unsuspected, self.weights, 0)
            ratios = self.specimen_mean / (self.abundances @ weights / weights.sum() + 1e-30)
            theirs = np.interp(ratios, as_common, [0, 1])
            leaked = theirs @ possible
            for control, own in enumerate(alone.T):
                leaked[control] += self._from_one_specimen(control, own & (theirs == 0))
            remaining = unsuspected & (leaked < SUSPECT_FROM)
            if not remaining.any() or (remaining == unsuspected).all():
                return np.asarray(leaked)
            unsuspected = remaining

    def _from_one_specimen(self, control: int, features: np.ndarray) -> float:
        """The most that any specimen explains of these features, of which a leak would leave it the larger part."""
        part = self.specimens[features]
        abundances = self.abundances[features, control][cell_rows(part)]
        explained = np.where(part.data > _SOURCE_RATIO * abundances, np.minimum(abundances, part.data), 0)
        # One feature in common is what a sporadic contaminant gives, unless it dominates the specimen.
        largest = group_maxima(np.where(part.data < _DOMINANT, explained, 0), part.indices, part.shape[1])
        return float((np.bincount(part.indices, explained, len(largest)) - largest).max())

    def without_leaks(self, leaked: Floats) -> Self:
        """Drops from each control what a few times its leak would bring, and from a suspect one all that might be."""
        brought = self.abundances <= np.outer(self.specimen_mean, _LEAK_MARGIN * leaked)
        brought |= (leaked >= SUSPECT_FROM) & (self.abundances < _SUSPECT_MARGIN * self.specimen_most[:, None])
        kept = np.flatnonzero(~brought.all(axis=1))
        return type(self)(
            self.features[kept], np.where(brought, 0, self.abundances)[kept], self.depths, self.specimens[kept]
        )

    def dispersions(self) -> Floats:
        """Each feature's negative binomial dispersion, from its moments and shrunken toward a trend in the mean.

        With p its mean relative abundance and N the depths, the estimate is variance / p² − mean(1 / N) / p. Its log is
        averaged with a line in log p, each weighted by its degrees of freedom.
        """
        mean, weights, df = self.mean, self.weights, len(self.depths) - 1
        if df == 0 or len(mean) < 3:
            return np.ones(len(mean))
        variance = (self.abundances - mean[:, None]) ** 2 @ weights / (1 - weights @ weights)
        own = np.log(np.maximum(variance / mean**2 - weights @ (1 / self.depths) / mean, _LEAST_DISPERSION))
        terms = np.column_stack([np.ones(len(mean)), np.log(mean)])
        # The moments of a feature with a few reads are mostly noise.
        root_weights = np.sqrt(np.minimum(mean * self.depths.sum(), _FULL_WEIGHT_READS))
        trend = terms @ np.linalg.lstsq(terms * root_weights[:, None], own * root_weights)[0]
        return np.asarray(np.exp((df * own + _TREND_DF * trend) / (df + _TREND_DF)))
