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
    """In repeat r, row `chosen[r, i]` of `distributions` gives feature i's probability of each bin between `edges`."""

    edges: Floats
    distributions: Floats
    chosen: Indices

    @classmethod
    def fitted(cls, counts: Floats, sizes: Floats, repeats: int, random: np.random.Generator) -> Self:
        """`counts` is features × samples, and an abundance is a count over its sample's size."""
        highest = np.log((counts.sum(axis=0) / sizes).max())
        edges = np.arange(highest + _BIN / 2, np.log(_FEWEST_READS / sizes.max()), -_BIN)[::-1]
        distributions = _distributions(edges)
        cumulative = _posteriors(counts, sizes, edges, distributions).cumsum(axis=1)
        chosen = [np.searchsorted(own, random.random(repeats) * own[-1]) for own in cumulative]
        return cls(edges, distributions, np.transpose(chosen))

    def draw(self, sizes: Floats, repeat: int, random: np.random.Generator) -> Indices:
        """Features × new samples of these sizes."""
        cumulative = self.distributions[self.chosen[repeat]].cumsum(axis=1)
        bins = np.array([np.searchsorted(own, random.random(len(sizes)) * own[-1]) for own in cumulative])
        abundances = np.exp(self.edges[bins] + _BIN * random.random(bins.shape)) * (bins > 0)
        return np.asarray(random.poisson(abundances * sizes))


def _distributions(edges: Floats) -> Floats:
    """Distributions × bins. No feature can outgrow a whole sample, so each is cut off at the last edge."""
    present = []
    for spread in _SPREADS:
        centres = np.arange(edges[0], edges[-1], max(_BIN, spread / 2))
        below = special.ndtr((edges[1:] - centres[:, None]) / spread)
        present.append(np.diff(below, prepend=0) / below[:, -1:])
    absent = np.arange(len(edges) - 1) == 0
    return np.vstack([(1 - absence) * np.vstack(present) + absence * absent for absence in _ABSENCES])


def _posteriors(counts: Floats, sizes: Floats, edges: Floats, distributions: Floats) -> Floats:
    """Features × distributions, up to a factor for each feature."""
    ln_likelihoods = np.zeros((len(counts), len(distributions)))
    for own, size in zip(counts.T, sizes, strict=True):
        reads, places = np.unique(own, return_inverse=True)
        means = size * np.exp(edges)
        # Over a bin of log means, the Poisson probability of y > 0 integrates to a difference of gamma probabilities.
        by_bin = np.diff(special.gammainc(np.maximum(reads, 1)[:, None], means))
        by_bin[reads == 0] = np.exp(-np.sqrt(means[1:] * means[:-1]))
        ln_likelihoods += np.log(np.maximum(by_bin @ distributions.T, 1e-300))[places]
    likelihoods, prior = special.softmax(ln_likelihoods, axis=1), np.ones(len(distributions))
    for _ in range(_EM_STEPS):
        prior *= (1 / (likelihoods @ prior)) @ likelihoods
    return np.asarray(likelihoods * prior)
