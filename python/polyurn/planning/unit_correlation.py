"""How alike the samples of one unit are in each feature, for simulating further pairs or subjects.

A sample's place in a feature's distribution is Φ(√ρ u + √(1 − ρ) e), where u is its unit's and e its own standard
normal deviate (a Gaussian copula). So a subject tends to keep its absences too. The prior of ρ is learnt from all
features.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from polyurn.base.arrays import Floats, Indices, means_by

# Evenly spaced in the log of 1 − ρ, to which the variance of a pair's difference is proportional.
CORRELATIONS = 1 - np.geomspace(1, 0.01, 13)
# The normal deviates are taken in cells, which are about as narrow as the least √(1 − ρ).
_DEVIATES = np.linspace(-3.3, 3.3, 56)
_EDGES = np.concatenate([[-np.inf], (_DEVIATES[1:] + _DEVIATES[:-1]) / 2, [np.inf]])


class ReadLikelihoods(NamedTuple):
    """Row `rows[i]` of `by_bin` has the likelihood of each bin of abundance, given one sample's reads of feature i."""

    by_bin: Floats
    rows: Indices


def likelihoods_of_correlations(units: Indices, by_sample: list[ReadLikelihoods], distributions: Floats) -> Floats:
    """Features × `CORRELATIONS`, up to a factor for each feature. `distributions` is features × bins."""
    shared, own = np.sqrt(CORRELATIONS)[:, None, None], np.sqrt(1 - CORRELATIONS)[:, None, None]
    # Correlations × the unit's cell × the sample's cell.
    moves = np.diff(special.ndtr((_EDGES - shared * _DEVIATES[:, None]) / own))
    places = special.ndtr(_EDGES)
    widths, below = np.diff(places), distributions.cumsum(axis=1)
    bins = np.minimum([np.searchsorted(one, places) for one in below], below.shape[1] - 1)
    beyond = np.take_along_axis(below, bins, axis=1) - places

    ln_likelihoods = np.zeros((len(distributions), len(CORRELATIONS)))
    for unit in np.unique(units):
        joint = np.tile(widths, (*ln_likelihoods.shape, 1))
        for sample in np.flatnonzero(units == unit):
            by_bin = by_sample[sample].by_bin[by_sample[sample].rows]
            integrals = np.take_along_axis((by_bin * distributions).cumsum(axis=1), bins, axis=1)
            by_cell = np.diff(integrals - beyond * np.take_along_axis(by_bin, bins, axis=1)) / widths
            by_cell = np.maximum(by_cell, 1e-100)
            joint *= np.tensordot(by_cell, moves, (1, 2))
            totals = np.maximum(joint @ np.ones(len(widths)), 1e-300)
            joint /= totals[..., None]
            ln_likelihoods += np.log(totals)
    return np.asarray(special.softmax(ln_likelihoods, axis=1))


def correlated_places(correlations: Floats, units: Indices, random: np.random.Generator) -> Floats:
    """Features × samples, each uniform between 0 and 1."""
    shared = random.normal(size=(len(correlations), units.max() + 1))[:, units]
    own = random.normal(size=shared.shape)
    return np.asarray(special.ndtr(np.sqrt(correlations)[:, None] * shared + np.sqrt(1 - correlations)[:, None] * own))


def sample_weights(logs: Floats, units: Indices) -> Floats:
    """Features × samples: one over the design effect of the sample's unit, from the analysis of variance of `logs`."""
    members = np.bincount(units)
    means = means_by(units, logs.T).T
    within = np.square(logs - means[:, units]).sum(axis=1) / (len(units) - len(members))
    between = np.maximum(means.var(axis=1, ddof=1) - within * np.mean(1 / members), 0)
    correlations = between / np.maximum(between + within, 1e-12)
    return np.asarray(1 / (1 + correlations[:, None] * (members[units] - 1)))
