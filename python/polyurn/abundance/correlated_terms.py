"""Tests of annotation terms that hold their level when a term's features are correlated.

Fisher's test counts each feature as a separate piece of evidence, but the genes of an operon or of an organism rise
and fall together. `members` is terms × features of the universe, and `chosen` marks the features of the set.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from polyurn.base.arrays import Floats, cell_rows

if TYPE_CHECKING:
    from polyurn.base.arrays import Sparse

# The fraction of their variance that a term's features are taken to have in common, where nothing shows it to be less.
# A judgement: more would miss even a term that holds most of a set.
STRONG_CORRELATION = 0.4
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


def probit_p_values(members: Sparse, chosen: np.ndarray) -> Floats:
    """A z test of each term's fraction in the set against the other features' fraction, under `STRONG_CORRELATION`.

    On the probit scale, a common part r of the variance moves a term's fraction by a random effect of variance
    r / (1 − r). The effects of the other terms average out in the rest, as far as they are many.
    """
    from scipy.special import ndtr

    counts, sizes = members @ chosen, np.diff(members.indptr).astype(np.float64)
    own, own_variance = _probit(counts, sizes)
    rest, rest_variance = _probit(chosen.sum() - counts, len(chosen) - sizes)
    in_the_rest = ((sizes**2).sum() - sizes**2) / np.maximum(sizes.sum() - sizes, 1) ** 2
    between_terms = STRONG_CORRELATION / (1 - STRONG_CORRELATION) * (1 + in_the_rest)
    return np.asarray(ndtr((rest - own) / np.sqrt(own_variance + rest_variance + between_terms)))


def _probit(counts: Floats, sizes: Floats) -> tuple[Floats, Floats]:
    """The probit of a fraction, kept finite by half a count, and its binomial variance."""
    from scipy.stats import norm

    fractions = (counts + 0.5) / (sizes + 1)
    probits = norm.ppf(fractions)
    return probits, fractions * (1 - fractions) / (sizes + 1) / norm.pdf(probits) ** 2


def correlation_in_terms(members: Sparse, chosen: np.ndarray, leading: int) -> float:
    """The upper 99% bound of the correlation of being in the set, between two features of one term.

    With few terms it is high, as they rule little out. The features of the `leading` term are left out: were it
    truly enriched, it would raise the terms that overlap it and lower all the others.
    """
    kept = np.ones(len(chosen), dtype=bool)
    kept[members.indices[members.indptr[leading] : members.indptr[leading + 1]]] = False
    if chosen[kept].all() or not chosen[kept].any():
        return float(_CORRELATIONS[-1])
    counts, sizes, fraction = members @ (chosen & kept), members @ kept, float(chosen[kept].mean())
    by_chance = _beta_binomial(counts, sizes, fraction, _CORRELATIONS[:, None])
    enriched = (counts > sizes * fraction) / (sizes + 1)
    likelihoods = (1 - _ENRICHED_SHARE) * by_chance + _ENRICHED_SHARE * enriched
    ln_likelihoods = np.log(np.maximum(likelihoods, np.finfo(np.float64).tiny)).sum(axis=1)
    plausible = ln_likelihoods >= ln_likelihoods.max() - _BOUND
    return float(_CORRELATIONS[plausible].max())


def _beta_binomial(counts: np.ndarray, sizes: np.ndarray, fraction: float, correlations: Floats) -> Floats:
    from scipy.stats import betabinom

    precisions = 1 / correlations - 1
    return np.asarray(betabinom.pmf(counts, sizes, fraction * precisions, (1 - fraction) * precisions))
