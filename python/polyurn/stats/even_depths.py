"""Whether depth follows the design, and how much of each sample's depth to give up so that it no longer does."""

from typing import NamedTuple

import numpy as np

from polyurn.base.arrays import Floats

# Depth follows the design if an F test says so at this level, and the fitted depths differ by this factor. Both are
# judgements, which keep chance differences from costing reads.
_LEVEL, _NOTABLE_RATIO = 0.01, 1.5
# A shallow sample has this quantile of the depths, and not the least, so that one failed sample sets nothing.
SHALLOW_QUANTILE = 0.1


class DepthTrend(NamedTuple):
    """`fitted` is the part of the log depths that the tested columns explain, and `p_value` that of their F test."""

    fitted: Floats
    p_value: float


def depth_trend(log_depths: Floats, tested: Floats, adjusted: Floats) -> DepthTrend:
    """Regresses log depth on the `tested` columns after the `adjusted` ones, which hold the intercept."""
    from scipy.special import fdtrc

    (before, known), (after, rank) = _fit(adjusted, log_depths), _fit(np.hstack([adjusted, tested]), log_depths)
    fitted, df = after - before, (rank - known, len(log_depths) - rank)
    if not all(df):
        return DepthTrend(fitted, 1)
    statistic = fitted @ fitted / df[0] / (np.sum((log_depths - after) ** 2) / df[1] + 1e-12)
    return DepthTrend(fitted, float(fdtrc(*df, statistic)))


def kept_fractions(matrix: Floats, log_depths: Floats) -> Floats:
    """The fraction of each sample's reads to keep, which is 1 unless the design's `matrix` explains the depths."""
    fitted, p_value = depth_trend(log_depths, matrix, np.ones((len(matrix), 1)))
    excess = np.maximum(fitted - np.quantile(fitted, SHALLOW_QUANTILE, method="lower"), 0)
    return np.exp(-excess) if excess.max() >= np.log(_NOTABLE_RATIO) and p_value < _LEVEL else np.ones(len(matrix))


def _fit(columns: Floats, values: Floats) -> tuple[Floats, int]:
    """The fitted values, and the rank of the columns."""
    columns = columns / (np.linalg.norm(columns, axis=0) + 1e-300)
    coefficients, _, rank, _ = np.linalg.lstsq(columns, values, rcond=1e-10)
    return columns @ coefficients, int(rank)
