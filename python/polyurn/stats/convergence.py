"""How well Markov chains have mixed."""

import numpy as np
from numpy.typing import ArrayLike

from polyurn import _core
from polyurn.base.errors import InputError

# Above this, chains count as poorly mixed: the limit of Stan's manual.
GREATEST_R_HAT = 1.05


def mixing(draws: ArrayLike) -> tuple[float, float]:
    """The bulk effective sample size and the rank-normalised split R-hat (Vehtari et al. 2021).

    `draws` has one row for each chain. Both figures are NaN if the draws are constant or not finite.

    >>> ess, r_hat = mixing(np.random.default_rng(0).normal(size=(4, 1000)))
    >>> ess > 3000 and r_hat < 1.01
    True
    """
    values = np.asarray(draws, dtype=np.float64)
    if values.ndim != 2 or values.size == 0:
        raise InputError(f"draws must have the shape (chains, draws), not {values.shape}.")
    # The core works in single precision, which holds deviations better than the values themselves.
    with np.errstate(invalid="ignore"):
        deviations = (values - np.median(values)).T.astype(np.float32).ravel()
    return _core.mixing(deviations, len(values))
