"""The statistic that is permuted for one measurement in groups of unequal size."""

import numpy as np

from polyurn.base.arrays import Floats, Indices


def adjusted_f2(values: Floats, labelings: Indices) -> Floats:
    """For each row of labels, the F that is as improbable as F₂ is on Satterthwaite's degrees of freedom.

    A small group that varies widely leaves F₂ few degrees of freedom, and its permutations more. Permuting F₂ itself
    rejected 8.0% of true nulls of Shannon's index in 6 real samples against 24 steadier ones, and this 6.6%.
    """
    from scipy.special import fdtrc, fdtri

    values, sizes, rows = (values - values.mean()) / values.std(), np.bincount(labelings[0]), len(labelings)
    cells = (labelings + len(sizes) * np.arange(rows)[:, None]).ravel()
    sums, squares = (np.bincount(cells, np.tile(one, rows)).reshape(rows, -1) for one in (values, values**2))
    between = sums**2 / sizes
    parts = np.maximum(squares - between, 1e-12) / (sizes - 1) * (1 - sizes / len(values))
    within, df = parts.sum(axis=1), len(sizes) - 1
    tails = fdtrc(df, within**2 / (parts**2 / (sizes - 1)).sum(axis=1), between.sum(axis=1) / within)
    # The reciprocal's lower tail keeps the precision of a small probability.
    return np.asarray(1 / fdtri(len(values) - len(sizes), df, np.clip(tails, 1e-100, 1 - 1e-12)))
