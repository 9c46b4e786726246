"""The scores of decontam (Davis et al. 2018). A small one marks a contaminant, and NaN means that there is none."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from polyurn.base.arrays import Floats, cell_rows

if TYPE_CHECKING:
    from polyurn.base.arrays import Sparse


def prevalence_scores(controls: Sparse, specimens: Sparse) -> Floats:
    """One-sided p-values for occurring in more of the controls: Yates's χ², or Fisher's mid-p for small counts."""
    from scipy.special import gammaln, ndtr

    blanks, everyone = controls.shape[1], controls.shape[1] + specimens.shape[1]
    if blanks in (0, everyone):
        return np.full(controls.shape[0], np.nan)
    seen = np.diff(controls.indptr)
    totals, places = np.unique(seen + np.diff(specimens.indptr), return_inverse=True)

    # Hypergeometric probabilities for each total, written out because importing scipy.stats costs a second.
    # gammaln is infinite outside their range.
    inside, total = np.arange(blanks + 1), totals[:, None]
    cells = (inside, blanks - inside, total - inside, everyone - blanks - total + inside)
    logs = -sum(gammaln(np.maximum(cell + 1.0, 0)) for cell in cells)
    chances = np.exp(logs - np.max(logs, axis=1, keepdims=True))
    chances /= chances.sum(axis=1, keepdims=True)
    scores = (np.cumsum(chances[:, ::-1], axis=1)[:, ::-1] - chances / 2)[places, seen]

    present = totals[places]
    expected = np.multiply.outer([blanks, everyone - blanks], [present, everyone - present]).reshape(4, -1) / everyone
    large = (expected >= 5).all(axis=0)
    surplus = (seen - expected[0])[large]
    corrected = np.sign(surplus) * np.maximum(np.abs(surplus) - 0.5, 0)
    scores[large] = ndtr(-corrected * np.sqrt((1 / expected[:, large]).sum(axis=0)))
    return np.where(present < 2, np.nan, scores)


def frequency_scores(specimens: Sparse, concentrations: Floats) -> Floats:
    """F(RSS₁ / RSS₀) on n − 1 and n − 1 degrees of freedom, over the n specimens that have the feature.

    RSS₁ is that of log relative abundance = a − log concentration, and RSS₀ that of a constant.
    """
    from scipy.special import fdtr

    rows, present = cell_rows(specimens), np.diff(specimens.indptr)
    logs = np.log(specimens.data / specimens.sum(axis=0)[specimens.indices])

    def squares(values: Floats) -> Floats:
        means = np.bincount(rows, values, len(present)) / np.maximum(present, 1)
        return np.asarray(np.bincount(rows, (values - means[rows]) ** 2, len(present)) + 1e-20, dtype=np.float64)

    ratios = squares(logs + np.log(concentrations)[specimens.indices]) / squares(logs)
    return np.where(present < 2, np.nan, fdtr(present - 1, present - 1, ratios))


def combined_scores(first: Floats, second: Floats) -> Floats:
    """Fisher's combination, pq(1 − ln pq), or the one score that there is."""
    product = np.maximum(first * second, 1e-300)
    return np.where(np.isnan(product), np.fmin(first, second), product * (1 - np.log(product)))
