"""DISTATIS (Abdi et al. 2005): common axes for an ensemble of distance matrices, and each matrix's scores on them.

With the centring matrix J, matrix k has the inner products G[k] = −½ J D[k] J, and S[k] = G[k] / λ₁(G[k]). The weights
α are the leading eigenvector of the RV coefficients cos(S[k], S[l]), and sum to 1. The compromise Σ α[k] S[k] = V Λ Vᵀ
gives the axes, on which matrix k has the scores S[k] V Λ^(−½).
"""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from polyurn import _core
from polyurn.base.arrays import Floats
from polyurn.base.errors import InputError
from polyurn.community import eigen

# A judgement of the memory to spend, and of the fewest matrices that can stand for the rest.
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
        return np.asarray(gram @ self.projector / _largest_eigenvalue(gram, "these distances"))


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


def _largest_eigenvalue(gram: Floats, name: str) -> float:
    if not np.trace(gram) > 1e-20:
        raise InputError(f"The samples do not differ in {name}, so there is nothing to ordinate.")
    return _core.largest_eigenvalues(gram, 1)[0]


def _weights(normalized: Floats) -> tuple[Floats, float]:
    """By power iteration, the leading eigenvector of the RV coefficients, and its eigenvalue over their trace."""
    weights = np.full(len(normalized), 1 / len(normalized))
    for _ in range(_MOST_POWER_STEPS):
        image = normalized @ (weights @ normalized)
        earlier, weights = weights, image / image.sum()
        if np.abs(weights - earlier).sum() < 1e-9:
            break
    return weights, float(image.mean())


def _frobenius_norm(gram: Floats) -> float:
    return float(np.sqrt(np.einsum("ij,ij", gram, gram)))


def _hold(grams: Iterator[tuple[Floats, float]], samples: int, held: int) -> tuple[Floats, Floats, Floats]:
    """For the first matrices: S / ‖S‖ as one row each, ‖S‖, and λ₁(G)."""
    normalized, norms, largest = np.empty((held, samples**2)), [], []
    for row, (gram, eigenvalue) in zip(normalized, itertools.islice(grams, held), strict=False):
        norm = _frobenius_norm(gram)
        row[:] = gram.ravel() / norm
        norms.append(norm / eigenvalue)
        largest.append(eigenvalue)
    if len(norms) < 2:
        raise InputError(
            'A consensus needs at least two distance matrices. For one, use pu.ordinate(distances, "pcoa").'
        )
    return normalized[: len(norms)], np.array(norms), np.array(largest)


def distatis(matrices: Iterable[Floats], samples: int, held: int, axes: int, squared: bool) -> Ensemble:
    """The first `held` matrices decide the axes. The others are projected as they come, and not kept."""
    inner_products = (_inner_products(matrix, squared) for matrix in matrices)
    grams = ((gram, _largest_eigenvalue(gram, f"matrix {number}")) for number, gram in enumerate(inner_products, 1))
    normalized, norms, largest = _hold(grams, samples, held)

    held_weights, agreement = _weights(normalized)
    compromise = ((held_weights * norms) @ normalized).reshape(samples, samples)
    values, vectors = eigen.leading(compromise, axes)
    # Back in the units of the distances, in which an ensemble of equal matrices gives their principal coordinates.
    scale = float(held_weights @ largest)
    projector = vectors * np.sqrt(scale / values[: vectors.shape[1]])
    held_scores = (normalized.reshape(-1, samples) @ projector).reshape(len(norms), samples, -1) * norms[:, None, None]

    # A later matrix gets its weight from the eigenvector's equation: Σ α[l] cos(S, S[l]) over the eigenvalue.
    typical = held_weights @ normalized / (agreement * len(norms))
    weights, scores, by_axis = held_weights.tolist(), list(held_scores), projector.T.copy()
    # einsum keeps out of BLAS, whose threads would spin beside whatever makes the matrices.
    for gram, eigenvalue in grams:
        weights.append(np.einsum("i,i", gram.ravel(), typical) / _frobenius_norm(gram))
        scores.append(np.einsum("ij,aj->ia", gram, by_axis) / eigenvalue)

    draws, all_weights = np.array(scores), np.array(weights) / sum(weights)
    centres, inertia = np.einsum("b,bij->ij", all_weights, draws), float(np.trace(compromise)) * scale
    consensus = eigen.Solution(centres, None, values * scale, inertia, {"agreement": agreement})
    return Ensemble(Compromise(squared, projector), consensus, all_weights, draws)
