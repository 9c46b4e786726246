"""Samples beyond a pilot's own, from what the pilot says about each feature.

A feature is absent from some fraction of the samples and lognormal in the rest, and its reads are Poisson. The prior
over a grid of such distributions is learnt from all features (empirical Bayes), and each repeat draws a feature's
distribution from its posterior. So a feature that looks steady in six samples is not taken to be steady in sixty.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special

from polyurn.base.arrays import Floats, Indices
from polyurn.planning.unit_correlation import (
    CORRELATIONS,
    ReadLikelihoods,
    correlated_places,
    likelihoods_of_correlations,
    sample_weights,
)

# The grid: the width of a bin of log abundance, the standard deviations, and the fractions of samples with none.
_BIN = 0.2
_SPREADS = np.geomspace(0.08, 5, 13)
_ABSENCES = (0, 0.2, 0.5, 0.8)
# The lowest bin gives the deepest sample this many reads, and stands for absence.
_FEWEST_READS = 0.01
# EM stops early, which keeps the prior smooth. It is a judgement.
_EM_STEPS = 30


@dataclass(frozen=True, eq=False)
class FurtherSamples:
    """In repeat r, row `chosen[r, i]` of `distributions` gives feature i's probability of each bin between `edges`.

    Where units have several samples, `correlations[r, i]` is the feature's correlation inside them.
    """

    edges: Floats
    distributions: Floats
    chosen: Indices
    correlations: Floats | None

    @classmethod
    def fitted(cls, counts: Floats, sizes: Floats, units: Indices, repeats: int, random: np.random.Generator) -> Self:
        """`counts` is features × samples, and an abundance is a count over its sample's size."""
        highest = np.log((counts.sum(axis=0) / sizes).max())
        edges = np.arange(highest + _BIN / 2, np.log(_FEWEST_READS / sizes.max()), -_BIN)[::-1]
        distributions, has_replicates = _distributions(edges), units.max() + 1 < len(units)
        by_sample = [_read_likelihoods(own, size, edges) for own, size in zip(counts.T, sizes, strict=True)]
        weights = sample_weights(log_abundances(counts, sizes), units) if has_replicates else np.ones(counts.shape)
        chosen = _from_posteriors(_likelihoods(by_sample, weights, distributions), repeats, random)
        if not has_replicates:
            return cls(edges, distributions, chosen, None)
        # ρ is drawn given the repeat's spread, as it is their product that the pilot's differences show.
        likelihoods = (likelihoods_of_correlations(units, by_sample, distributions[own]) for own in chosen)
        correlations = [CORRELATIONS[_from_posteriors(own, 1, random)[0]] for own in likelihoods]
        return cls(edges, distributions, chosen, np.array(correlations))

    def draw(self, sizes: Floats, units: Indices, repeat: int, random: np.random.Generator) -> Indices:
        """Features × new samples of these sizes, in these units."""
        cumulative = self.distributions[self.chosen[repeat]].cumsum(axis=1)
        if self.correlations is None:
            places = random.random((len(cumulative), len(sizes)))
        else:
            places = correlated_places(self.correlations[repeat], units, random)
        bins = np.array([np.searchsorted(own, place * own[-1]) for own, place in zip(cumulative, places, strict=True)])
        abundances = np.exp(self.edges[bins] + _BIN * random.random(bins.shape)) * (bins > 0)
        return np.asarray(random.poisson(abundances * sizes))


def log_abundances(counts: Floats, sizes: Floats) -> Floats:
    return np.asarray(np.log((counts + 0.5) / sizes))


def _distributions(edges: Floats) -> Floats:
    """Distributions × bins. No feature can outgrow a whole sample, so each is cut off at the last edge."""
    present = []
    for spread in _SPREADS:
        centres = np.arange(edges[0], edges[-1], max(_BIN, spread / 2))
        below = special.ndtr((edges[1:] - centres[:, None]) / spread)
        present.append(np.diff(below, prepend=0) / below[:, -1:])
    absent = np.arange(len(edges) - 1) == 0
    return np.vstack([(1 - absence) * np.vstack(present) + absence * absent for absence in _ABSENCES])


def _likelihoods(by_sample: list[ReadLikelihoods], weights: Floats, distributions: Floats) -> Floats:
    """Features × distributions, up to a factor for each feature."""
    ln_likelihoods = np.zeros((len(weights), len(distributions)))
    for (by_bin, rows), weight in zip(by_sample, weights.T, strict=True):
        ln_likelihoods += weight[:, None] * np.log(np.maximum(by_bin @ distributions.T, 1e-300))[rows]
    return np.asarray(special.softmax(ln_likelihoods, axis=1))


def _read_likelihoods(counts: Floats, size: float, edges: Floats) -> ReadLikelihoods:
    reads, rows = np.unique(counts, return_inverse=True)
    means = size * np.exp(edges)
    # Over a bin of log means, the Poisson probability of y > 0 integrates to a difference of gamma probabilities.
    by_bin = np.diff(special.gammainc(np.maximum(reads, 1)[:, None], means))
    by_bin[reads == 0] = np.exp(-np.sqrt(means[1:] * means[:-1]))
    return ReadLikelihoods(by_bin, rows)


def _from_posteriors(likelihoods: Floats, draws: int, random: np.random.Generator) -> Indices:
    """Draws × features: columns of `likelihoods`, under the prior over them that all features give."""
    prior = np.ones(likelihoods.shape[1])
    for _ in range(_EM_STEPS):
        prior *= (1 / (likelihoods @ prior)) @ likelihoods
    cumulative = (likelihoods * prior).cumsum(axis=1)
    return np.transpose([np.searchsorted(own, random.random(draws) * own[-1]) for own in cumulative])
