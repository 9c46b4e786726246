"""How much of each sample's depth to give up, so that depth no longer follows the design."""

import numpy as np

from polyurn.base.arrays import Floats

# Depth follows the design if an F test says so at this level, and the fitted depths differ by this factor. Both are
# judgements, which keep chance differences from costing reads.
_LEVEL, _NOTABLE_RATIO = 0.01, 1.5
# A shallow sample has this quantile of the depths, and not the least, so that one failed sample sets nothing.
SHALLOW_QUANTILE = 0.1


def kept_fractions(matrix: Floats, log_depths: Floats) -> Floats:
    """The fraction of each sample's reads to keep, which is 1 unless the design's `matrix` explains the depths."""
    from scipy.special import fdtrc

    (samples, width), centred = matrix.shape, log_depths - log_depths.mean()
    fitted = matrix @ np.linalg.lstsq(matrix, centred)[0]
    excess = np.maximum(fitted - np.quantile(fitted, SHALLOW_QUANTILE, method="lower"), 0)
    if excess.max() < np.log(_NOTABLE_RATIO):
        return np.ones(samples)
    statistic = fitted @ fitted / (width - 1) / (np.sum((centred - fitted) ** 2) / (samples - width) + 1e-12)
    return np.exp(-excess) if fdtrc(width - 1, samples - width, statistic) < _LEVEL else np.ones(samples)
