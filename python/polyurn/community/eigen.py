"""The linear ordinations: each is a weighted principal coordinate analysis of some distance."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from polyurn import _core
from polyurn.base.arrays import Floats, sparse
from polyurn.base.errors import InputError
from polyurn.base.running import Run
from polyurn.community.distances import distance
from polyurn.community.metrics import as_proportions, embed
from polyurn.data.study import Study

# Up to this many samples every eigenvalue is found; beyond, only those of the axes asked for.
_ALL_EIGENVALUES = 300
_NO_VARIATION = "The samples do not differ, so there is nothing to ordinate."


@dataclass(frozen=True, eq=False)
class Solution:
    """Samples' and features' scores, the positive eigenvalues, and the total that they partition."""

    samples: Floats
    features: Floats | None
    eigenvalues: Floats
    total: float
    details: dict[str, float] = field(default_factory=dict)


def leading(gram: Floats, axes: int) -> tuple[Floats, Floats]:
    """The positive eigenvalues from the largest, and up to `axes` eigenvectors."""
    return _leading(lambda: gram, gram.__matmul__, len(gram), float(np.trace(gram)), axes)


def _leading(
    dense: Callable[[], Floats], times: Callable[[Floats], Floats], size: int, trace: float, axes: int
) -> tuple[Floats, Floats]:
    if not trace > 1e-20:
        raise InputError(_NO_VARIATION)
    if size <= max(_ALL_EIGENVALUES, 4 * axes):
        values, vectors = np.linalg.eigh(dense())
    else:
        from scipy.sparse.linalg import LinearOperator, eigsh

        operator = LinearOperator((size, size), matvec=times, dtype=np.float64)
        values, vectors = eigsh(operator, axes, which="LA", v0=np.cos(np.arange(size)), tol=1e-8)
    order = np.argsort(-values)[: (values > 1e-11 * values.max()).sum()]
    vectors = vectors[:, order[:axes]]
    return values[order], vectors * np.sign(vectors[np.abs(vectors).argmax(axis=0), range(vectors.shape[1])])


def principal_coordinates(distances: Floats, axes: int, weights: Floats | None = None) -> Solution:
    """Gower (1966): the eigenvectors of −½ W^½ C D² C' W^½, where C centres by the `weights` W, which sum to 1.

    The scores are W^−½ U Λ^½. A large matrix is never centred: the vectors that it multiplies are.
    """
    squares, size = np.square(distances), len(distances)
    roots = np.ones(size) if weights is None else np.sqrt(weights)
    unit = roots / np.linalg.norm(roots)

    def dense() -> Floats:
        means = squares @ unit**2
        means -= unit**2 @ means / 2
        return np.asarray((means + means[:, None] - squares) * np.outer(roots / 2, roots))

    def times(vector: Floats) -> Floats:
        from scipy.linalg.blas import dsymv

        product = roots * dsymv(-0.5, squares.T, roots * (vector - unit * (unit @ vector)))
        return np.asarray(product - unit * (unit @ product))

    trace = float(np.einsum("i,i", roots**2, np.einsum("ij,j", squares, unit**2))) / 2
    values, vectors = _leading(dense, times, size, trace, axes)
    return Solution(vectors / roots[:, None] * np.sqrt(values[: vectors.shape[1]]), None, values, trace)


def weighted_averages(study: Study, scores: Floats, relative: bool = True) -> Floats:
    """Each feature's mean of the samples' scores, weighted by its relative abundances or counts; NaN if absent."""
    weighted = np.column_stack([scores, np.ones(len(scores))]) / (study.depths[:, None] if relative else 1)
    sums = np.asarray(study.to_sparse() @ weighted)
    return np.asarray(sums[:, :-1] / np.where(sums[:, -1:] > 0, sums[:, -1:], np.nan))


def correspondence(study: Study, axes: int, run: Run) -> Solution:
    """Correspondence analysis is the PCoA of χ² distances, with the samples weighted by depth."""
    matrix = distance(study, "chi_square", threads=run.threads or None, progress=False).to_numpy()
    found = principal_coordinates(matrix, axes, study.depths / study.depths.sum())
    standard = found.samples / np.sqrt(found.eigenvalues[: found.samples.shape[1]])
    return Solution(found.samples, weighted_averages(study, standard, relative=False), found.eigenvalues, found.total)


def double_coordinates(study: Study, axes: int, equal_weights: bool, run: Run) -> Solution:
    """DPCoA (Pavoine et al. 2004) on the tree's edges, where no matrix of features × features is needed."""
    matrix = distance(study, "dpcoa", threads=run.threads or None, progress=False).to_numpy()
    weights = np.ones(len(matrix)) if equal_weights else study.depths
    weights = weights / weights.sum()
    found = principal_coordinates(matrix, axes, weights)
    table, tree = sparse(study.to_sparse().T), study.require_tree("DPCoA")
    edges, _ = embed(study, table, "dpcoa", True, True, 0, run)
    directions = edges.T @ (weights[:, None] * found.samples) / found.eigenvalues[: found.samples.shape[1]]
    nodes = tree.nodes_of(study.feature_ids)
    features = np.column_stack([tree.path_sums(np.sqrt(tree.lengths) * column)[nodes] for column in directions.T])
    return Solution(
        found.samples, features - (as_proportions(table).T @ weights) @ features, found.eigenvalues, found.total
    )


def principal_components(values: Floats, axes: int) -> Solution:
    """Of features × samples. The features' scores are unit-length loadings."""
    centred = values - values.mean(axis=1, keepdims=True)
    gram, df = centred.T @ centred, values.shape[1] - 1
    squares, vectors = leading(gram, axes)
    lengths = np.sqrt(squares[: vectors.shape[1]])
    return Solution(vectors * lengths, centred @ vectors / lengths, squares / df, float(np.trace(gram)) / df)


def adaptive_components(study: Study, values: Floats, axes: int) -> Solution:
    """Adaptive gPCA (Fukuyama 2019), which fits how much of the variation is smooth along the tree.

    Each centred sample is N(0, σ²(rQ + (1 − r)I)), where Q holds the length that two features' paths from the root
    have in common, scaled to a mean diagonal of 1. σ² and r are fitted by maximum likelihood. The axes are those of
    PCA in the inner product σ²(Q⁻¹/r + I/(1 − r))⁻¹.
    """
    from scipy.optimize import minimize_scalar

    tree = study.require_tree("Adaptive gPCA").prune(study.feature_ids)
    nodes, centred = tree.nodes_of(study.feature_ids), values - values.mean(axis=1, keepdims=True)
    scale = 1 / tree.path_sums(tree.lengths)[nodes].mean()
    if not centred.any():
        raise InputError(_NO_VARIATION)

    def solve(r: float) -> tuple[Floats, float, float]:
        """(rQ + (1 − r)I)⁻¹ times the samples, the best σ², and −2 log likelihood for a sample, but for a constant."""
        solved, log_determinant = _core.solve_tree_kernel(tree, nodes, centred, r * scale, 1 - r)
        variance = float(np.vdot(centred, solved)) / centred.size
        return solved, variance, len(centred) * np.log(variance) + log_determinant

    r = float(minimize_scalar(lambda r: solve(r)[2], bounds=(1e-4, 1 - 1e-4), options={"xatol": 1e-6}).x)
    solved, variance, _ = solve(r)
    smoothed = variance * (1 - r) * (centred - (1 - r) * solved)
    gram = centred.T @ smoothed
    squares, vectors = leading((gram + gram.T) / 2, axes)
    lengths = np.sqrt(squares[: vectors.shape[1]])
    return Solution(vectors * lengths, smoothed @ vectors / lengths, squares, float(np.trace(gram)), {"tree_share": r})
