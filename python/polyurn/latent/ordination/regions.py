"""For each sample, the ellipse that holds a given fraction of its draws on two axes."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from polyurn.base.arrays import Floats


@dataclass(frozen=True, eq=False)
class Ellipses:
    """One for each sample: its centre, its half-lengths from the longer, and their directions as columns."""

    centres: Floats
    radii: Floats
    directions: Floats

    @classmethod
    def around(cls, centres: Floats, draws: Floats, level: float) -> Ellipses:
        """Shaped by the draws' covariance, and sized by counting them, which is right for any distribution."""
        offsets = draws - centres
        variances, directions = np.linalg.eigh(np.einsum("bsi,bsj->sij", offsets, offsets) / len(draws))
        # The floor keeps a region with no width from losing its draws to rounding.
        floor = 1e-12 * variances[:, 1:] + (1e-10 * np.abs(centres).max()) ** 2 + 1e-300
        shapes = cls(centres, np.sqrt(np.maximum(variances, floor))[:, ::-1], directions[:, :, ::-1])
        # Of n draws and one more, the new one is among the nearest k with probability k / (n + 1).
        rank = min(math.ceil(level * (len(draws) + 1)), len(draws))
        scale = np.sort(shapes._mahalanobis(draws), axis=0)[rank - 1]
        # The margin keeps the draw on the boundary inside, and the least scale keeps the radii above zero.
        return cls(centres, shapes.radii * np.maximum(scale * (1 + 1e-9), 1e-3)[:, None], shapes.directions)

    def _mahalanobis(self, points: Floats) -> Floats:
        """Each point's distance from its centre, in units of the ellipse's radii."""
        along = np.einsum("...si,sij->...sj", points - self.centres, self.directions)
        return np.asarray(np.linalg.norm(along / self.radii, axis=-1))

    def hold(self, points: Floats) -> NDArray[np.bool_]:
        """Whether each sample's point is in its ellipse, for one or more sets of samples × 2."""
        return self._mahalanobis(points) <= 1

    def angles(self) -> Floats:
        """Of the longer axis, in degrees anticlockwise, from 0 to 180."""
        return np.asarray(np.degrees(np.arctan2(self.directions[:, 1, 0], self.directions[:, 0, 0])) % 180)

    def outlines(self) -> Floats:
        """Samples × corners × 2."""
        turns = np.linspace(0, 2 * np.pi, 60, endpoint=False)
        circle = np.column_stack([np.cos(turns), np.sin(turns)])
        return np.asarray(self.centres[:, None] + np.einsum("sij,sj,cj->sci", self.directions, self.radii, circle))
