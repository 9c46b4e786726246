"""Adjusting p-values for the number of tests."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from polyurn.base.arrays import Floats

# The false discovery rate at which summaries and plots count a finding.
DISCOVERY = 0.1
# Focused BH alone gave a finding in 15% of random splits of real samples, so its estimate is multiplied by this. The
# number is that of Yekutieli (2008) for another procedure on trees, and was adopted after seeing those splits.
_TREE_MARGIN = 2.88

if TYPE_CHECKING:
    pass


def q_values(p_values: Floats) -> Floats:
    """Benjamini-Hochberg adjusted p-values. NaN marks what was not tested, and stays."""
    # SciPy has this, but importing scipy.stats takes a second. NaN sorts last.
    order = np.argsort(p_values)[: np.count_nonzero(~np.isnan(p_values))][::-1]
    adjusted = np.full_like(p_values, np.nan)
    adjusted[order] = np.minimum.accumulate(p_values[order] * len(order) / np.arange(len(order), 0, -1))
    return adjusted


def holm(p_values: ArrayLike) -> Floats:
    """Holm's adjustment, which holds the chance of any false rejection."""
    values = np.asarray(p_values, dtype=np.float64)
    order, adjusted = np.argsort(values), np.empty_like(values)
    adjusted[order] = np.maximum.accumulate(values[order] * np.arange(len(values), 0, -1))
    return np.minimum(adjusted, 1)


def focused_q_values(p_values: Floats, least_below: Floats) -> Floats:
    """For the nodes of a tree, the q-value that something at or below each differs (Katsevich et al. 2023).

    `least_below` is the least p-value among each node's descendants, and NaN marks what was not tested. A threshold
    t admits about m t of the m tests by chance. Benjamini and Hochberg set that against all discoveries, among which
    one true tip would count once for each ancestor. Focused BH counts only the finest, which have none below them:

        estimated FDP(t) = m t / #{nodes with p ≤ t < least_below}.
    """
    thresholds, below = np.sort(p_values[~np.isnan(p_values)]), np.nan_to_num(least_below, nan=2)
    can_be_finest = p_values < below
    entered, left = (np.searchsorted(np.sort(ends[can_be_finest]), thresholds, "right") for ends in (p_values, below))
    proportions = np.minimum(_TREE_MARGIN * thresholds * len(thresholds) / (entered - left), 1)
    rates = np.minimum.accumulate(proportions[::-1])[::-1]
    return np.asarray(np.append(rates, np.nan)[np.searchsorted(thresholds, np.fmin(p_values, least_below))])
