"""DISTATIS (Abdi et al. 2005): common axes for an ensemble of distance matrices, and each matrix's places on them."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from polyurn import _core
from polyurn.base.arrays import Floats
from polyurn.base.errors import InputError
from polyurn.community import eigen

_HELD_BYTES = 200e6
_FEWEST_HELD = 8
_MOST_POWER_STEPS = 500


def most_held(samples: int) -> int:
    """How many matrices of a stream are kept to find the axes."""
    return max(int(_HELD_BYTES / (8 * samples**2)), _FEWEST_HELD)


@dataclass(frozen=True, eq=False)
class Compromise:
    """The axes of an ensemble, onto which any distances between the same samples can be projected."""

    squared: bool
    projector: Floats
    """Samples × axes: takes inner products, scaled to a largest eigenvalue of 1, to coordinates."""

    def project(self, distances: Floats) -> Floats:
        gram = _inner_products(distances, self.squared)
        return np.asarray(gram @ self.projector / _size(gram, "these distances"))


@dataclass(frozen=True, eq=False)
class Ensemble:
    """The consensus, and for each matrix its weight and its coordinates, whose weighted mean the consensus is."""

    compromise: Compromise
    consensus: eigen.Solution
    weights: Floats
    draws: Floats


def _inner_products(distances: Floats, squared: bool) -> Floats:
    gram = distances * (-0.5 * distances if squared else -0.5)
    means = gram.mean(axis=0)
    gram -= means
    gram -= (means - means.mean())[:, None]
    return gram


def _size(gram: Floats, name: str) -> float:
    if not np.trace(gram) > 1e-20:
        raise InputError(f"The samples do not differ in {name}, so there is nothing to ordinate.")
    return _core.largest_eigenvalues(gram, 1)[0]


def _weights(units: Floats) -> tuple[Floats, float]:
    """The leading eigenvector of the matrices' cosines (RV coefficients), and its eigenvalue's share of the trace."""
    weights = np.full(len(units), 1 / len(units))
    for _ in range(_MOST_POWER_STEPS):
        image = units @ (weights @ units)
        earlier, weights = weights, image / image.sum()
        if np.abs(weights - earlier).sum() < 1e-9:
            break
    return weights, float(image.mean())


def distatis(matrices: Iterable[Floats], samples: int, held: int, axes: int, squared: bool) -> Ensemble:
    """The first `held` matrices decide the axes. The others are projected as they come, and not kept."""
    grams = (_inner_products(matrix, squared) for matrix in matrices)
    sized = ((gram, _size(gram, f"matrix {number}")) for number, gram in enumerate(grams, 1))

    units, lengths, sizes = np.empty((held, samples**2)), [], []
    for unit, (gram, size) in zip(units, itertools.islice(sized, held), strict=False):
        length = np.sqrt(np.einsum("ij,ij", gram, gram))
        unit[:] = gram.ravel() / length
        lengths.append(length / size)
        sizes.append(size)
    if len(sizes) < 2:
        raise InputError(
            'A consensus needs at least two distance matrices. For one, use pu.ordinate(distances, "pcoa").'
        )
    units = units[: len(sizes)]

    shares, agreement = _weights(units)
    typical = shares @ units / (agreement * len(units))
    compromise = ((shares * lengths) @ units).reshape(samples, samples)
    values, vectors = eigen.leading(compromise, axes)
    # Back in the units of the distances, in which an ensemble of equal matrices gives their principal coordinates.
    scale = float(shares @ sizes)
    projector = vectors * np.sqrt(scale / values[: vectors.shape[1]])

    weights = shares.tolist()
    draws = list(
        (units.reshape(-1, samples) @ projector).reshape(len(units), samples, -1) * np.reshape(lengths, (-1, 1, 1))
    )
    # einsum keeps out of BLAS, whose threads would spin beside whatever makes the matrices.
    by_axis = projector.T.copy()
    for gram, size in sized:
        weights.append(np.einsum("i,i", gram.ravel(), typical) / np.sqrt(np.einsum("ij,ij", gram, gram)))
        draws.append(np.einsum("ij,aj->ia", gram, by_axis) / size)
    places, shares = np.array(draws), np.array(weights) / sum(weights)
    details = {"agreement": agreement}
    centres = np.einsum("b,bij->ij", shares, places)
    consensus = eigen.Solution(centres, None, values * scale, float(np.trace(compromise)) * scale, details)
    return Ensemble(Compromise(squared, projector), consensus, shares, places)
