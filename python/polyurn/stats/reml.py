"""Linear mixed models with any intercepts and slopes, by REML, for many responses on one design.

As in lme4 (Bates et al. 2015), with a lower triangular Λ(θ) for each random term:

    y = X β + Z Λ u + ε,    u ~ N(0, σ² I),    ε ~ N(0, σ² I),

and θ minimises ln |Λᵀ Zᵀ Z Λ + I| + ln |Xᵀ V⁻¹ X| + (n − p) ln RSS, where var y = σ² V. The most numerous units
give a block diagonal part, which is eliminated first. That leaves a small dense system of the other units and of X.
The degrees of freedom are Satterthwaite's, as in lmerTest (Kuznetsova et al. 2017).
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from polyurn.base.arrays import Floats, Indices, require_memory, sums_by
from polyurn.stats.mixed_model import Contrast

# Derivatives are central differences over this step in θ, times its size if that is above 1.
_STEP = 1e-3
# Newton's method stops when a step would lower the criterion by less than this.
_LEAST_GAIN = 1e-6
# Limits that are meant not to be reached. A θ this large is a response that does not vary inside units.
_MOST_STEPS, _MOST_HALVINGS, _LARGEST_THETA = 50, 8, 100
# Responses are fitted so many at a time that an array has about this many cells, and stays in the cache.
_CELLS_AT_ONCE = 200_000


class Grouping(NamedTuple):
    """A random term: each sample's unit, and samples × the coefficients that differ between units."""

    codes: Indices
    columns: Floats


@dataclass(frozen=True, eq=False)
class RemlFit:
    """For each response.

    Attributes:
        covariances: Of the `coefficients`.
        sensitivities: Responses × θ × p × p: the change in those for one standard error of each principal
            component of θ.
        variances: σ².
        unit_covariances: For each random term, σ² Λ Λᵀ of its `groupings`' columns.
        df: n − p.
    """

    coefficients: Floats
    covariances: Floats
    sensitivities: Floats
    variances: Floats
    unit_covariances: list[Floats]
    groupings: list[Grouping]
    df: int

    @classmethod
    def of(cls, responses: Floats, matrix: Floats, groupings: Sequence[Grouping]) -> Self:
        """From responses × samples."""
        orthonormal, triangle = np.linalg.qr(matrix)
        # Any basis of a term's columns gives the same model, and an orthogonal one is the easiest to fit.
        groupings = [Grouping(codes, np.linalg.qr(columns)[0] * np.sqrt(len(codes))) for codes, columns in groupings]
        system, least_squares = _System(orthonormal, groupings), responses @ orthonormal
        residuals = responses - least_squares @ orthonormal.T
        at_once = max(_CELLS_AT_ONCE // system.cells, 1)
        chunks = (residuals[start : start + at_once] for start in range(0, len(residuals), at_once))
        parts = [_fitted(system, system.sums_of(chunk)) for chunk in chunks]
        thetas, corrections, variances, covariances, sensitivities = map(np.concatenate, zip(*parts, strict=True))
        inverse = np.linalg.inv(triangle)
        return cls(
            (least_squares + corrections) @ inverse.T,
            inverse @ covariances @ inverse.T,
            inverse @ sensitivities @ inverse.T,
            variances,
            [variances[:, None, None] * root @ root.swapaxes(1, 2) for root in system.roots(thetas)],
            groupings,
            system.df,
        )

    def contrast(self, rows: Floats) -> Contrast:
        """Several contrasts get the degrees of freedom that match the mean of their F (Fai and Cornelius 1996)."""
        covariances = rows @ self.covariances @ rows.T
        variances, directions = np.linalg.eigh(covariances)
        changes = np.einsum("fiq,fkij,fjq->fkq", directions, rows @ self.sensitivities @ rows.T, directions)
        dfs = 2 / (((changes / variances[:, None]) ** 2).sum(axis=1) + 2 / self.df)
        mean = (dfs / np.maximum(dfs - 2, 1e-9)).mean(axis=1)
        df = np.where(dfs.min(axis=1) > 2, 2 * mean / np.maximum(mean - 1, 1e-12), dfs.min(axis=1))
        return Contrast(self.coefficients @ rows.T, covariances, np.maximum(df, 1))

    def variance_of(self, weights: Floats) -> Floats:
        """The mean variance of any linear estimates, which are samples × estimates: σ² wᵀ V w."""
        total = self.variances * (weights**2).sum()
        for (codes, columns), covariances in zip(self.groupings, self.unit_covariances, strict=True):
            sums = np.vstack([sums_by(codes, columns * one[:, None]) for one in weights.T])
            total = total + np.einsum("fij,ij->f", covariances, sums.T @ sums)
        return np.asarray(total / weights.shape[1])


class _Sums(NamedTuple):
    """For each response: Zᵀ y of the blocks as columns × units, Dᵀ y of the dense part, and yᵀ y."""

    blocks: Floats
    dense: Floats
    squares: Floats

    def at(self, chosen: np.ndarray) -> "_Sums":
        return _Sums(*(part[chosen] for part in self))


class _Solution(NamedTuple):
    criterion: Floats
    coefficients: Floats
    variances: Floats
    precision: Floats


class _System:
    """The cross products that all responses share. D holds the columns of the other units, and then X."""

    def __init__(self, matrix: Floats, groupings: Sequence[Grouping]) -> None:
        self.groupings, self.width, self.df = groupings, matrix.shape[1], len(matrix) - matrix.shape[1]
        self.codes = max((one.codes for one in groupings), key=np.max)
        self.in_blocks = [bool((one.codes == self.codes).all()) for one in groupings]
        self.columns = np.hstack([one.columns for one in itertools.compress(groupings, self.in_blocks)])
        others = [one for one, in_block in zip(groupings, self.in_blocks, strict=True) if not in_block]
        dense_width = sum((one.codes.max() + 1) * one.columns.shape[1] for one in others) + self.width
        units, size = self.codes.max() + 1, self.columns.shape[1]
        require_memory(16.0 * units * (size * dense_width) ** 2, "A mixed model of so many crossed or outer units")

        expanded = [np.eye(codes.max() + 1)[codes][:, :, None] * columns[:, None] for codes, columns in others]
        self.dense = np.hstack([*(one.reshape(len(matrix), -1) for one in expanded), matrix])
        self.dense_products = self.dense.T @ self.dense
        # Columns × units × columns, of the blocks with themselves and with the dense part.
        own = np.array([sums_by(self.codes, self.columns * column[:, None]) for column in self.columns.T])
        mixed = np.array([sums_by(self.codes, self.dense * column[:, None]) for column in self.columns.T])
        self.block_products = own.swapaxes(1, 2).reshape(size * size, units)
        self.mixed_products = mixed.reshape(size * units, -1)
        self.mixed_squares = np.einsum("isa,jsb->ijsab", mixed, mixed).reshape(size * size * units, -1)
        self.cells = max(size * size * units, dense_width**2)

    def start(self) -> Floats:
        sizes = [one.columns.shape[1] for one in self.groupings]
        return np.concatenate([0.7 * np.eye(size)[np.tril_indices(size)] for size in sizes])

    def sums_of(self, responses: Floats) -> _Sums:
        blocks = np.stack([sums_by(self.codes, (responses * column).T).T for column in self.columns.T], axis=1)
        return _Sums(blocks, responses @ self.dense, (responses**2).sum(axis=1))

    def roots(self, thetas: Floats) -> list[Floats]:
        """Each term's Λ."""
        roots, start = [], 0
        for size in (one.columns.shape[1] for one in self.groupings):
            rows, columns = np.tril_indices(size)
            roots.append(np.zeros((len(thetas), size, size)))
            roots[-1][:, rows, columns] = thetas[:, start : start + len(rows)]
            start += len(rows)
        return roots

    def solve(self, thetas: Floats, sums: _Sums) -> _Solution:
        count, (size, units) = len(thetas), sums.blocks.shape[1:]
        terms = list(zip(self.roots(thetas), self.groupings, self.in_blocks, strict=True))
        root = _block_diagonal([one for one, _, in_block in terms if in_block])
        repeated = [[one] * (codes.max() + 1) for one, (codes, _), in_block in terms if not in_block]
        dense_root = _block_diagonal([*itertools.chain(*repeated), np.tile(np.eye(self.width), (count, 1, 1))])

        # For each unit, K = Λ (Λᵀ Zᵀ Z Λ + I)⁻¹ Λᵀ, so that its own part of V⁻¹ is I − Z K Zᵀ.
        kronecker = np.einsum("fia,fjb->fijab", root, root).reshape(count, size * size, size * size)
        blocks = (kronecker.swapaxes(1, 2) @ self.block_products).reshape(count, size, size, units)
        inverses, ln_determinants = _inverted(blocks + np.eye(size)[:, :, None])
        shrinkage = kronecker @ inverses.reshape(count, size * size, units)
        shrunken = np.einsum("fijs,fjs->fis", shrinkage.reshape(count, size, size, units), sums.blocks)

        products = self.dense_products - (shrinkage.reshape(count, -1) @ self.mixed_squares).reshape(dense_root.shape)
        scores = (sums.dense - shrunken.reshape(count, -1) @ self.mixed_products)[:, None] @ dense_root
        is_random = np.arange(len(self.dense_products)) < len(self.dense_products) - self.width
        precision = dense_root.swapaxes(1, 2) @ products @ dense_root + np.diag(np.where(is_random, 1, 1e-12))
        solution = np.linalg.solve(precision, scores.swapaxes(1, 2))[..., 0]
        squares = sums.squares - (shrunken * sums.blocks).sum(axis=(1, 2)) - (solution * scores[:, 0]).sum(axis=1)
        squares = np.maximum(squares, 0) + 1e-10 * sums.squares + 1e-20
        criterion = ln_determinants.sum(axis=1) + np.linalg.slogdet(precision)[1] + self.df * np.log(squares)
        return _Solution(criterion, solution[:, -self.width :], squares / self.df, precision)

    def covariances(self, solution: _Solution) -> Floats:
        unscaled = np.linalg.inv(solution.precision)[:, -self.width :, -self.width :]
        return np.asarray(solution.variances[:, None, None] * unscaled)


def _fitted(system: _System, sums: _Sums) -> tuple[Floats, Floats, Floats, Floats, Floats]:
    """θ, β, σ², and a `RemlFit`'s covariances and sensitivities."""
    thetas, hessians = _minimised(system, sums)
    best, steps = system.solve(thetas, sums), _STEP * np.maximum(np.abs(thetas), 1)
    slopes = []
    for moves in np.eye(thetas.shape[1])[:, None] * steps:
        above, below = (system.covariances(system.solve(thetas + sign * moves, sums)) for sign in (1, -1))
        slopes.append((above - below) / (2 * moves.sum(axis=1))[:, None, None])
    # The covariance of θ is twice the inverse Hessian, in the directions in which the criterion is curved.
    curvatures, directions = np.linalg.eigh(hessians)
    errors = directions * np.where(curvatures > 1e-4, np.sqrt(2 / np.maximum(curvatures, 1e-4)), 0)[:, None]
    sensitivities = np.einsum("fkc,kfij->fcij", errors, np.array(slopes))
    return thetas, best.coefficients, best.variances, system.covariances(best), sensitivities


def _minimised(system: _System, sums: _Sums) -> tuple[Floats, Floats]:
    """θ by Newton's method, and the Hessian there."""
    thetas = np.tile(system.start(), (len(sums.squares), 1))
    values, hessians = system.solve(thetas, sums).criterion, np.empty((*thetas.shape, thetas.shape[1]))
    active = np.arange(len(thetas))
    for _ in range(_MOST_STEPS):
        gradients, hessians[active] = _derivatives(system, sums.at(active), thetas[active], values[active])
        # Where the criterion curves downwards, the step still goes downhill.
        curvatures, directions = np.linalg.eigh(hessians[active])
        along = (gradients[:, None] @ directions)[:, 0] / np.maximum(np.abs(curvatures), 1e-6)
        steps = -(directions @ along[..., None])[..., 0]
        promising = -(steps * gradients).sum(axis=1) > 2 * _LEAST_GAIN
        steps /= np.maximum(np.abs(steps / np.maximum(np.abs(thetas[active]), 0.5)).max(axis=1, keepdims=True), 1)

        pending, steps, moved = active[promising], steps[promising], []
        for halvings in range(_MOST_HALVINGS):
            if len(pending):
                tried = np.clip(thetas[pending] + steps / 2**halvings, -_LARGEST_THETA, _LARGEST_THETA)
                criteria = system.solve(tried, sums.at(pending)).criterion
                better = criteria < values[pending] - _LEAST_GAIN / 10
                thetas[pending[better]], values[pending[better]] = tried[better], criteria[better]
                moved.append(pending[better])
                pending, steps = pending[~better], steps[~better]
        if not len(active := np.concatenate([active[:0], *moved])):
            break
    return thetas, hessians


def _derivatives(system: _System, sums: _Sums, thetas: Floats, values: Floats) -> tuple[Floats, Floats]:
    steps = _STEP * np.maximum(np.abs(thetas), 1)
    moves = np.eye(thetas.shape[1])[:, None] * steps
    above, below = (np.array([system.solve(thetas + sign * one, sums).criterion for one in moves]) for sign in (1, -1))
    differences = np.empty((len(moves), len(moves), len(thetas)))
    differences[np.diag_indices(len(moves))] = above + below - 2 * values
    for first, second in itertools.combinations(range(len(moves)), 2):
        both = system.solve(thetas + moves[first] + moves[second], sums).criterion
        differences[first, second] = differences[second, first] = both - above[first] - above[second] + values
    return (above - below).T / (2 * steps), differences.T / (steps[:, :, None] * steps[:, None])


def _inverted(matrices: Floats) -> tuple[Floats, Floats]:
    """The inverses and log determinants of responses × size × size × units, by Gauss-Jordan elimination.

    For many tiny matrices this is far quicker than LAPACK.
    """
    determinants = np.ones((len(matrices), matrices.shape[-1]))
    for place in range(matrices.shape[1]):
        pivots, column = matrices[:, place, place].copy(), matrices[:, :, place].copy()
        determinants *= pivots
        matrices[:, :, place], column[:, place] = 0, 0
        matrices[:, place, place] = 1
        matrices[:, place] /= pivots[:, None]
        matrices -= column[:, :, None] * matrices[:, None, place]
    return matrices, np.log(determinants)


def _block_diagonal(blocks: Sequence[Floats]) -> Floats:
    ends = np.cumsum([block.shape[1] for block in blocks])
    whole = np.zeros((len(blocks[0]), ends[-1], ends[-1]))
    for block, end in zip(blocks, ends, strict=True):
        whole[:, end - block.shape[1] : end, end - block.shape[1] : end] = block
    return whole
