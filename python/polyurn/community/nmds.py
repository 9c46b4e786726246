"""Non-metric multidimensional scaling (Kruskal 1964).

The core lowers the stress √(Σ (δ − δ̂)² / Σ δ²), where δ are the distances between the points, and δ̂ is their isotonic
regression on the given distances.
"""

import numpy as np

from polyurn import _core
from polyurn.base.arrays import Floats, require_memory
from polyurn.base.errors import InputError
from polyurn.base.running import Run
from polyurn.community.eigen import Solution, principal_components, principal_coordinates

# Judgements. A start costs the square of the samples, so beyond 200 of them there are fewer starts in that proportion.
_MOST_STARTS, _FEWEST_STARTS, _SAMPLES_FOR_MOST_STARTS = 40, 2, 200
# Starts whose stress is this close to the least count as having reached it.
_SAME_STRESS = 1e-4
# The distribution of the distances is taken from about this many rows, at about this many points.
_ROWS, _KNOTS = 200, 500


def nmds(distances: Floats, axes: int, starts: int | None, run: Run) -> Solution:
    """The best of the starts, turned to its principal axes and scaled to the size of the distances."""
    samples = len(distances)
    if samples < axes + 2:
        raise InputError(f"NMDS in {axes} dimensions needs at least {axes + 2} samples.")
    if starts is None:
        starts = int(np.clip(_MOST_STARTS * (_SAMPLES_FOR_MOST_STARTS / samples) ** 2, _FEWEST_STARTS, _MOST_STARTS))
    require_memory(2 * distances.nbytes * (1 + min(starts, run.threads or 8)), f"NMDS of {samples:,} samples")
    first = principal_coordinates(_as_in_a_plane(distances), axes).samples
    scalings = _core.nmds(distances, np.pad(first, [(0, 0), (0, axes - first.shape[1])]), starts, run)
    points, stress = min(scalings, key=lambda scaling: scaling[1])
    points = principal_components(points.T, axes).samples
    points *= np.sqrt(np.vdot(distances, distances) / (2 * samples * np.vdot(points, points)))
    reached = sum(other <= stress + _SAME_STRESS for _, other in scalings)
    details = {"stress": stress, "starts_that_reached_it": reached, "starts": starts}
    return Solution(points, None, np.empty(0), 1.0, details)


def _as_in_a_plane(distances: Floats) -> Floats:
    """The same ranks, with the Rayleigh distribution that distances have in a bivariate normal cloud.

    PCoA of distances that level off gives a folded start.
    """
    some = distances[:: 1 + len(distances) // _ROWS].ravel()
    values, ties = np.unique(some[some > 0], return_counts=True)
    probabilities = (np.cumsum(ties) - ties / 2) / max(ties.sum(), 1)
    # Counted from the end, so that the greatest distance is a knot.
    knots = np.arange(len(values))[:: -(1 + len(values) // _KNOTS)][::-1]
    rayleigh = np.sqrt(-np.log1p(-probabilities[knots]))
    return np.asarray(np.interp(distances, np.append(0, values[knots]), np.append(0, rayleigh)))
