"""Posterior draws, for users who want more than the table."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from polyurn.base.libraries import optional


@dataclass(frozen=True, eq=False, repr=False)
class Draws:
    """Draws from each feature's own posterior, in which the hyperparameters are integrated out.

    Attributes:
        log2_fold_change: Chains × draws × features × terms: `coefficient`, moved and scaled as the table's estimate is.
        sigma: Chains × draws × features: the standard deviation of the natural-log abundance.
        coefficient: The model's own draws, in log2 units and in the shape of `log2_fold_change`.
    """

    features: list[str]
    terms: list[str]
    log2_fold_change: NDArray[np.float32]
    sigma: NDArray[np.float32]
    coefficient: NDArray[np.float32]

    def to_arviz(self) -> Any:
        """The draws as the labelled `xarray.Dataset` that ArviZ's functions take."""
        xarray = optional("xarray", "arviz")
        chains, length = self.sigma.shape[:2]
        sides = ("chain", "draw", "feature", "term")
        labels = (np.arange(chains), np.arange(length), self.features, self.terms)
        variables = {"log2_fold_change": (sides, self.log2_fold_change), "sigma": (sides[:3], self.sigma)}
        variables["coefficient"] = (sides, self.coefficient)
        return xarray.Dataset(variables, coords=dict(zip(sides, labels, strict=True)))

    def __repr__(self) -> str:
        return "Draws: {} chains × {:,} draws × {:,} features × {} terms".format(*self.log2_fold_change.shape)
