"""How many of a term's features chance would put in the set, given how well each was measured.

Precise features are discovered more often, and imprecise ones have the most extreme estimates, so a term of either
kind can fill the set without differing from the rest (Young et al. 2010). Here every feature's true effect is drawn
from one distribution, whatever its terms, and is seen through the feature's own standard error.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from polyurn.base.arrays import Floats, ranks
from polyurn.stats.shrinkage import mixture_weights, softmax

if TYPE_CHECKING:
    from polyurn.base.arrays import Sparse

_EFFECTS = 81
# Features with nearly the same standard error share one chance, which saves time.
_PRECISION_BINS = 40
_NORMAL_GRID = np.linspace(-12, 12, 97)


def precision_adjusted_test(
    members: Sparse, chosen: np.ndarray, estimates: Floats, errors: Floats, shared: float
) -> tuple[Floats, Floats]:
    """Each term's expected count, and the upper tail of its count, when effects are exchangeable among features.

    The errors of a term's features have a common part, whose fraction of their variance is `shared`.
    Given that part, the count is taken to be binomial, which overstates the variance of a sum of unequal chances.
    """
    from scipy.optimize import brentq
    from scipy.special import ndtr
    from scipy.stats import binom, rankdata

    counts, sizes = members @ chosen, np.diff(members.indptr)
    if chosen.all() or not chosen.any():
        return counts, np.ones(len(sizes))
    bins = (rankdata(errors, "min") - 1) * _PRECISION_BINS // len(errors)
    in_bin = bins[:, None] == np.unique(bins)
    bin_sizes, term_bins = in_bin.sum(axis=0), members @ in_bin
    bin_errors = np.exp(np.log(errors) @ in_bin / bin_sizes)[:, None]
    effects, weights = _effect_distribution(estimates, errors)
    signs = np.unique(np.where(estimates[chosen] < 0, -1, 1))
    units = 1 / bin_errors if _picked_by_effect(chosen, estimates, errors, signs) else 1

    def chances(cutoff: float, common: float = 0, own_sd: float = 1) -> Floats:
        """For each bin, the chance that an estimate passes the cutoff in a direction that the set has."""
        scores = effects / bin_errors + common
        return np.asarray(sum(ndtr((sign * scores - cutoff * units) / own_sd) for sign in signs) @ weights)

    # The cutoff is the one that would give a set of the size that was seen.
    far = (np.abs(effects).max() + 10 * errors.max()) * max(1, 1 / errors.min())
    cutoff = brentq(lambda one: chances(one) @ bin_sizes - chosen.sum(), -far, far)
    common, own_sd = np.sqrt(shared) * _NORMAL_GRID, np.sqrt(1 - shared)
    fractions = term_bins @ np.column_stack([chances(cutoff, one, own_sd) for one in common]) / sizes[:, None]
    tails = binom.sf(counts[:, None] - 1, sizes[:, None], np.minimum(fractions, 1))
    return term_bins @ chances(cutoff), tails @ softmax(-(_NORMAL_GRID[None] ** 2) / 2)[0]


def _effect_distribution(estimates: Floats, errors: Floats) -> tuple[Floats, Floats]:
    """A grid of true effects and their weights, by maximum likelihood."""
    # The grid is finest near 0, where most effects lie.
    step = np.median(errors) / 4
    effects = step * np.sinh(np.linspace(-1, 1, _EFFECTS) * np.arcsinh(np.abs(estimates).max() / step))
    return effects, mixture_weights(softmax(-(((estimates[:, None] - effects) / errors[:, None]) ** 2) / 2))


def _picked_by_effect(chosen: np.ndarray, estimates: Floats, errors: Floats, signs: np.ndarray) -> bool:
    """Whether the set is more like the largest estimates than like the most significant ones."""
    sizes = np.max(signs[:, None] * estimates, axis=0)
    by_effect, by_evidence = ((ranks(-one) < chosen.sum())[chosen].sum() for one in (sizes, sizes / errors))
    return bool(by_effect > by_evidence)
