"""DISTATIS (Abdi et al. 2005): common axes for an ensemble of distance matrices, and each matrix's places on them."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from polyurn.arrays import Floats
from polyurn.community import eigen
from polyurn.errors import InputError

_HELD_BYTES = 200e6
_FEWEST_HELD = 8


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
    return float(eigen.largest_eigenvalues(gram, 1)[0])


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

    # The matrices' cosines, their RV coefficients, have the weights as their leading eigenvector.
    agreement, vector = eigen.leading_of(lambda: units @ units.T, lambda v: units @ (v @ units), len(units), 1, 1)
    shares = vector[:, 0] / vector.sum()
    typical = shares @ units / agreement[0]
    compromise = ((shares * lengths) @ units).reshape(samples, samples)
    values, vectors = eigen.leading(compromise, axes)
    # Back in the units of the distances, in which an ensemble of equal matrices gives their principal coordinates.
    scale = float(shares @ sizes)
    projector = vectors * np.sqrt(scale / values[: vectors.shape[1]])

    weights = shares.tolist()
    draws = [unit.reshape(samples, samples) @ projector * length for unit, length in zip(units, lengths, strict=True)]
    for gram, size in sized:
        weights.append(np.einsum("i,i", gram.ravel(), typical) / np.sqrt(np.einsum("ij,ij", gram, gram)))
        draws.append(gram @ projector / size)
    places, shares = np.array(draws), np.array(weights) / sum(weights)
    details = {"agreement": float(agreement[0]) / len(units)}
    centres = np.einsum("b,bij->ij", shares, places)
    consensus = eigen.Solution(centres, None, values * scale, float(np.trace(compromise)) * scale, details)
    return Ensemble(Compromise(squared, projector), consensus, shares, places)
