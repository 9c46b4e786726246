"""Where the samples of a graph go on the page."""

import numpy as np

from polyurn.base.arrays import Floats, Indices
from polyurn.community.eigen import principal_coordinates

# A step of majorization costs the square of the samples, so larger graphs go without.
_MOST_SAMPLES = 600
_STEPS = 150


def graph_layout(distances: Floats, ends: Indices) -> Floats:
    """Samples × 2. A small graph is drawn by its paths' lengths, and a large one by PCoA of the distances."""
    if len(distances) > _MOST_SAMPLES:
        return _in_a_plane(distances)
    lengths = _path_lengths(distances, ends)
    # The jitter parts samples that have the same neighbours.
    start = _in_a_plane(lengths) + np.random.default_rng(0).normal(0, 0.05, (len(lengths), 2))
    return _majorized(start, lengths)


def _in_a_plane(distances: Floats) -> Floats:
    points = principal_coordinates(distances, 2).samples
    return np.pad(points, [(0, 0), (0, 2 - points.shape[1])])


def _path_lengths(distances: Floats, ends: Indices) -> Floats:
    """The edges between every two samples. Those that no path joins lie a little beyond the longest path."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import shortest_path

    edges = coo_array((np.ones(ends.shape[1]), tuple(ends)), shape=distances.shape).tocsr()
    lengths = shortest_path(edges, directed=False)
    joined = np.isfinite(lengths)
    return np.where(joined, lengths, lengths[joined].max() + 2 + distances / (distances.max() + 1e-300))


def _majorized(points: Floats, lengths: Floats) -> Floats:
    """Stress majorization (Gansner, Koren and North 2004), which lowers Σ (‖xᵢ − xⱼ‖ − dᵢⱼ)² / dᵢⱼ²."""
    weights = (1 - np.eye(len(lengths))) / np.maximum(lengths, 1) ** 2
    for _ in range(_STEPS):
        pushes = weights * lengths / (np.hypot(*(points.T[:, :, None] - points.T[:, None])) + 1e-9)
        points = ((weights - pushes) @ points + pushes.sum(axis=1)[:, None] * points) / weights.sum(axis=1)[:, None]
    return points
