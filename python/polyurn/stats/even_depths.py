"""How much of each sample's depth to give up, so that depth no longer follows the design."""

import numpy as np

from polyurn.base.arrays import Floats

# Depth follows the design if an F test says so at this level, and the fitted depths differ by this factor.
_LEVEL, _NOTABLE = 0.01, 1.5
# The others are brought down to this quantile of the fitted depths, so that one failed sample sets nothing.
_SHALLOW = 0.1


def kept_shares(matrix: Floats, log_depths: Floats) -> Floats:
    """Each sample's share, which is 1 for all unless the design's `matrix` explains the depths."""
    from scipy.special import fdtrc

    (samples, width), centred = matrix.shape, log_depths - log_depths.mean()
    fitted = matrix @ np.linalg.lstsq(matrix, centred)[0]
    excess = np.maximum(fitted - np.quantile(fitted, _SHALLOW, method="lower"), 0)
    if excess.max() < np.log(_NOTABLE):
        return np.ones(samples)
    statistic = fitted @ fitted / (width - 1) / (np.sum((centred - fitted) ** 2) / (samples - width) + 1e-12)
    return np.exp(-excess) if fdtrc(width - 1, samples - width, statistic) < _LEVEL else np.ones(samples)
