"""Adjusting p-values for the number of tests."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from polyurn.base.arrays import Floats

# The false discovery rate at which summaries and plots count a finding.
DISCOVERY = 0.1

if TYPE_CHECKING:
    pass


def q_values(p_values: Floats) -> Floats:
    """Benjamini-Hochberg adjusted p-values."""
    order = np.argsort(p_values)[::-1]
    adjusted = np.empty_like(p_values)
    adjusted[order] = np.minimum.accumulate(p_values[order] * len(order) / np.arange(len(order), 0, -1))
    return adjusted


def holm(p_values: ArrayLike) -> Floats:
    """Holm's adjustment, which holds the chance of any false rejection."""
    values = np.asarray(p_values, dtype=np.float64)
    order, adjusted = np.argsort(values), np.empty_like(values)
    adjusted[order] = np.maximum.accumulate(values[order] * np.arange(len(values), 0, -1))
    return np.minimum(adjusted, 1)
