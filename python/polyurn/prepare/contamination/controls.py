"""What negative controls say about contaminants, once what leaked into them from specimens is set aside."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np

from polyurn.base.arrays import Floats, Indices, cell_rows

if TYPE_CHECKING:
    from polyurn.base.arrays import Sparse

SUSPECT_FROM = 0.2
# Over these ratios of its share in specimens to that in controls, a feature comes to count as the specimens'.
# Blanks far shallower than the specimens may be all cross-talk, where deep ones suggest specimens with little DNA.
_AS_COMMON, _AS_COMMON_IF_SHALLOW = (0.85, 1.1), (0.65, 0.95)
# A control with this many reads counts half as much as a deep one.
_HALF_WEIGHT_READS = 50


def group_maxima(values: Floats, groups: np.ndarray, count: int) -> Floats:
    """The largest of each group's values, and at least 0."""
    maxima = np.zeros(count)
    np.maximum.at(maxima, groups, values)
    return maxima


@dataclass(frozen=True, eq=False)
class Controls:
    """The shares of some controls and of their specimens, over just the features that occur in those controls."""

    features: Indices
    shares: Floats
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
        return self.shares @ self.weights

    @cached_property
    def specimen_mean(self) -> Floats:
        return np.asarray(self.specimens.sum(axis=1) / self.specimens.shape[1])

    @cached_property
    def specimen_most(self) -> Floats:
        return group_maxima(self.specimens.data, cell_rows(self.specimens), len(self.features))

    def leaked_shares(self, specimen_depth: float) -> Floats:
        """The share of each control that came from specimens.

        Reagent DNA is a larger part of a blank than of a specimen, so a feature that is as common in specimens is
        theirs. So is what one control alone has in common with one specimen. The comparison is repeated without the
        controls that it finds suspect.
        """
        trusted = np.ones(len(self.depths), dtype=bool)
        possible = np.minimum(self.shares, self.specimen_most[:, None])
        alone = (self.shares > 0.8 * self.shares.sum(axis=1, keepdims=True)) & (len(trusted) > 1)
        as_common = _AS_COMMON_IF_SHALLOW if np.median(self.depths) < specimen_depth / 4 else _AS_COMMON
        while True:
            weights = self.weights * trusted
            ratios = self.specimen_mean / (self.shares @ weights / weights.sum() + 1e-30)
            theirs = np.interp(ratios, as_common, [0, 1])
            leaked = theirs @ possible
            for control, own in enumerate(alone.T):
                leaked[control] += self._from_one_specimen(control, own & (theirs == 0))
            fewer = trusted & (leaked < SUSPECT_FROM)
            if not fewer.any() or (fewer == trusted).all():
                return np.asarray(leaked)
            trusted = fewer

    def _from_one_specimen(self, control: int, features: np.ndarray) -> float:
        """The most that any specimen explains of these features, of which a leak would leave it the larger share."""
        part = self.specimens[features]
        shares = self.shares[features, control][cell_rows(part)]
        explained = np.minimum(shares, part.data) * (part.data > 0.7 * shares)
        # One feature in common is what a sporadic contaminant gives, unless it dominates the specimen.
        largest = group_maxima(explained * (part.data < 0.5), part.indices, part.shape[1])
        return float((np.bincount(part.indices, explained, len(largest)) - largest).max())

    def without_leaks(self, leaked: Floats) -> Self:
        """Drops from each control what a few times its leak would bring, and from a suspect one all that might be."""
        brought = self.shares <= np.outer(self.specimen_mean, 3 * leaked)
        brought |= (leaked >= SUSPECT_FROM) & (self.shares < 2 * self.specimen_most[:, None])
        kept = np.flatnonzero(~brought.all(axis=1))
        return type(self)(self.features[kept], (self.shares * ~brought)[kept], self.depths, self.specimens[kept])

    def dispersions(self) -> Floats:
        """Each feature's negative binomial dispersion, from its moments and shrunken toward a trend in the mean."""
        mean, weights, degrees = self.mean, self.weights, len(self.depths) - 1
        if degrees == 0 or len(mean) < 3:
            return np.ones(len(mean))
        variance = (self.shares - mean[:, None]) ** 2 @ weights / (1 - weights @ weights)
        own = np.log(np.maximum(variance / mean**2 - weights @ (1 / self.depths) / mean, 0.05))
        terms = np.column_stack([np.ones(len(mean)), np.log(mean)])
        # The moments of a feature with a few reads are mostly noise.
        sure = np.sqrt(np.minimum(mean * self.depths.sum(), 100))
        trend = terms @ np.linalg.lstsq(terms * sure[:, None], own * sure)[0]
        return np.asarray(np.exp((degrees * own + 3 * trend) / (degrees + 3)))
