"""Tests of annotation terms that hold their level when a term's features are correlated.

Fisher's test counts each feature as a separate piece of evidence, but the genes of an operon or of an organism rise
and fall together. `members` is terms × features of the universe, and `chosen` marks the features of the set.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from polyurn.base.arrays import Floats, cell_rows, group_medians

if TYPE_CHECKING:
    from polyurn.base.arrays import Sparse

# The least and the most of their variance that a term's features are taken to have in common. The least is a
# judgement: more would miss even a term that holds most of a set.
_LEAST_SHARED, _MOST_SHARED = 0.4, 0.95
# The variance between terms is taken at this upper bound, since a few terms may happen to agree. A judgement.
_CONFIDENCE = 0.8
# A term of m features has a correlation of at least this over m. The other terms cannot reveal a lone operon, so it
# is assumed. With 0.5, random labels gave a false term in up to 12% of real gene lists; 1 cost power.
_OPERON = 0.75
# The estimated correlation is multiplied by this, as the far tail is heavier than a beta-binomial's. In lists from
# 40 to 300 simulated modules, 1 gave a false term in up to 33% of runs, 1.5 in 14% and 2 in 8%; 3 cost power.
_TAIL_FACTOR = 2
# The prior fraction of enriched terms, which keeps a few of them from passing for overdispersion. With 0.005, more
# correlated modules of a simulated table passed for enriched.
_ENRICHED_SHARE = 0.001
# Half of the 98% point of χ² with one degree of freedom: a one-sided 99% bound from the log likelihood. With a 95%
# bound, lists from 15 simulated modules gave a false term in 22% of runs.
_BOUND = 2.7
_CORRELATIONS = np.geomspace(1e-4, 0.6, 30)
# The other terms cannot reveal one large module among independent genes. Without this floor, the genes of
# photosynthesis were a false term in 17% of marine lists picked by effect; more than 0.1 only cost power.
_LEAST_CORRELATION = 0.1
_MOST_CORRELATION = 0.9


def fisher_p_values(members: Sparse, chosen: np.ndarray) -> Floats:
    from scipy.stats import hypergeom

    return np.asarray(hypergeom.sf(members @ chosen - 1, len(chosen), np.diff(members.indptr), chosen.sum()))


def simes_p_values(members: Sparse, p_values: Floats, set_aside: float = 0) -> Floats:
    """Simes's (1986) test that none of a term's m features differs: the least of m p₍ⱼ₎ / j.

    It holds under positive dependence, however strong. With the fraction `set_aside` of each term's least p-values
    left out, it tests that no more than that fraction differ (Benjamini and Heller 2008).
    """
    terms, starts, sizes = cell_rows(members), members.indptr[:-1], np.diff(members.indptr)
    values, skipped = p_values[members.indices], np.floor(sizes * set_aside)
    places = np.arange(1, len(terms) + 1) - (starts + skipped)[terms]
    ratios = np.where(places > 0, values[np.lexsort((values, terms))] / np.maximum(places, 1), 1)
    return np.asarray(np.minimum.reduceat(ratios, starts) * (sizes - skipped))


def beta_binomial_p_values(members: Sparse, chosen: np.ndarray, correlation: float) -> Floats:
    """The upper tail of each term's count, whose variance is m π (1 − π) (1 + (m − 1) ρₘ).

    The term has m features, π is the set's fraction of the universe, and ρₘ = 2 × `correlation` + 0.75 / m,
    kept between 0.1 and 0.9.
    """
    terms, starts, sizes = cell_rows(members), members.indptr[:-1], np.diff(members.indptr)
    counts = members @ chosen
    if chosen.all() or not chosen.any():
        return np.ones(len(sizes))
    correlations = np.clip(_TAIL_FACTOR * correlation + _OPERON / sizes, _LEAST_CORRELATION, _MOST_CORRELATION)
    # A term's m cells stand for its possible counts, 1 to m.
    possible = np.arange(1, len(terms) + 1) - starts[terms]
    chances = _beta_binomial(possible, sizes[terms], float(chosen.mean()), correlations[terms])
    return np.where(counts > 0, np.add.reduceat(chances * (possible >= counts[terms]), starts), 1)


def probit_p_values(members: Sparse, chosen: np.ndarray, shared: float) -> Floats:
    """A z test of each term's fraction in the set against the other features' fraction.

    On the probit scale, a `shared` fraction r of the variance moves a term's fraction by a random effect of variance
    r / (1 − r). The effects of the other terms average out in the rest, as far as they are many.
    """
    from scipy.special import ndtr

    counts, sizes = members @ chosen, np.diff(members.indptr).astype(np.float64)
    own, own_variance = _probit(counts, sizes)
    rest, rest_variance = _probit(chosen.sum() - counts, len(chosen) - sizes)
    in_the_rest = ((sizes**2).sum() - sizes**2) / np.maximum(sizes.sum() - sizes, 1) ** 2
    between_terms = shared / (1 - shared) * (1 + in_the_rest)
    return np.asarray(ndtr((rest - own) / np.sqrt(own_variance + rest_variance + between_terms)))


def _probit(counts: Floats, sizes: Floats) -> tuple[Floats, Floats]:
    """The probit of a fraction, kept finite by half a count, and its binomial variance."""
    from scipy.stats import norm

    fractions = (counts + 0.5) / (sizes + 1)
    probits = norm.ppf(fractions)
    return probits, fractions * (1 - fractions) / (sizes + 1) / norm.pdf(probits) ** 2


def correlation_in_terms(members: Sparse, chosen: np.ndarray, leading: int) -> float:
    """The upper 99% bound of the correlation of being in the set, between two features of one term.

    With few terms it is high, as they rule little out.
    """
    counts, sizes, fraction = _counts_without(members, chosen, leading)
    if fraction in (0, 1):
        return float(_CORRELATIONS[-1])
    ln_likelihoods = _ln_likelihoods(
        _beta_binomial(counts, sizes, fraction, _CORRELATIONS[:, None]), counts, sizes, fraction
    )
    return float(_CORRELATIONS[ln_likelihoods >= ln_likelihoods.max() - _BOUND].max())


def shared_by_counts(members: Sparse, chosen: np.ndarray, leading: int) -> float:
    """The fraction of their variance that a term's features share: 0.4, or the most that explains the counts better.

    A feature is in the set when a normal variable passes a threshold, and its term has that fraction of the variable.
    """
    from scipy.special import ndtr, ndtri

    counts, sizes, fraction = _counts_without(members, chosen, leading)
    if fraction in (0, 1):
        return _LEAST_SHARED
    shared = np.linspace(_LEAST_SHARED, _MOST_SHARED, 12)[:, None]

    def at_most(count: Floats) -> Floats:
        probits, variances = _probit(np.clip(count + 0.5, 0, sizes), sizes)
        scores = (np.sqrt(1 - shared) * probits - ndtri(fraction)) / np.sqrt(shared + (1 - shared) * variances)
        return np.where(count < 0, 0, np.where(count >= sizes, 1, ndtr(scores)))

    ln_likelihoods = _ln_likelihoods(at_most(counts) - at_most(counts - 1), counts, sizes, fraction)
    return float(shared[ln_likelihoods >= ln_likelihoods[0]].max())


def shared_by_scores(members: Sparse, scores: Floats, leading: int) -> float:
    """The same fraction from the features' z scores, by medians, which the few that truly change do not move."""
    from scipy.stats import chi2, median_abs_deviation

    kept = _outside(members, leading)[members.indices]
    terms, values = cell_rows(members)[kept], scores[members.indices[kept]]
    sizes = np.bincount(terms)
    # Terms count by their size, so a few large ones leave few degrees of freedom.
    df = len(terms) ** 2 / max(int(sizes @ sizes), 1) - 1
    if df < 1:
        return _LEAST_SHARED
    medians = group_medians(values, terms, len(sizes))[terms]
    within = median_abs_deviation(values - medians, scale="normal") ** 2
    # The median of m values has the variance π / (2 m) times theirs.
    between = medians.var() * (df + 1) / df - np.pi / 2 * within * np.count_nonzero(sizes) / len(terms)
    between = max(between, 0) * df / chi2.ppf(1 - _CONFIDENCE, df)
    return float(np.clip(between / (between + within + 1e-300), _LEAST_SHARED, _MOST_SHARED))


def _outside(members: Sparse, leading: int) -> np.ndarray:
    """The features that are not the `leading` term's. If it is truly enriched, it raises all terms that overlap it."""
    kept = np.ones(members.shape[1], dtype=bool)
    kept[members.indices[members.indptr[leading] : members.indptr[leading + 1]]] = False
    return kept


def _counts_without(members: Sparse, chosen: np.ndarray, leading: int) -> tuple[Floats, Floats, float]:
    """Each term's count and size, and the set's fraction, without the `leading` term's features."""
    kept = _outside(members, leading)
    return members @ (chosen & kept), members @ kept, float((chosen & kept).sum() / max(kept.sum(), 1))


def _ln_likelihoods(by_chance: Floats, counts: Floats, sizes: Floats, fraction: float) -> Floats:
    """From correlations × terms, where a few terms may be enriched instead."""
    enriched = (counts > sizes * fraction) / (sizes + 1)
    likelihoods = (1 - _ENRICHED_SHARE) * by_chance + _ENRICHED_SHARE * enriched
    return np.asarray(np.log(np.maximum(likelihoods, np.finfo(np.float64).tiny)).sum(axis=1))


def _beta_binomial(counts: np.ndarray, sizes: np.ndarray, fraction: float, correlations: Floats) -> Floats:
    from scipy.stats import betabinom

    precisions = 1 / correlations - 1
    return np.asarray(betabinom.pmf(counts, sizes, fraction * precisions, (1 - fraction) * precisions))
