"""The linear ordinations: each is a weighted principal coordinate analysis of some distance."""

from dataclasses import dataclass, field

import numpy as np

from polyurn import _core
from polyurn.arrays import Floats, sparse
from polyurn.community.distances import distance
from polyurn.community.metrics import as_shares, embed
from polyurn.errors import InputError
from polyurn.running import Run
from polyurn.study import Study

# Up to this many samples every eigenvalue is found; beyond, only those of the axes asked for.
_ALL_EIGENVALUES = 300


@dataclass(frozen=True, eq=False)
class Solution:
    """Samples' and features' scores, the positive eigenvalues, and the total that they share out."""

    samples: Floats
    features: Floats | None
    eigenvalues: Floats
    total: float
    details: dict[str, float] = field(default_factory=dict)


def leading(gram: Floats, axes: int) -> tuple[Floats, Floats]:
    """The positive eigenvalues from the largest, and up to `axes` eigenvectors, each with a positive extreme."""
    if not np.trace(gram) > 1e-20:
        raise InputError("The samples do not differ, so there is nothing to ordinate.")
    if len(gram) <= max(_ALL_EIGENVALUES, 4 * axes):
        values, vectors = np.linalg.eigh(gram)
    else:
        from scipy.sparse.linalg import eigsh

        values, vectors = eigsh(gram, axes, which="LA", v0=np.cos(np.arange(len(gram))), tol=1e-10)
    order = np.argsort(-values)[: (values > 1e-11 * values.max()).sum()]
    vectors = vectors[:, order[:axes]]
    return values[order], vectors * np.sign(vectors[np.abs(vectors).argmax(axis=0), range(vectors.shape[1])])


def principal_coordinates(distances: Floats, axes: int, weights: Floats | None = None) -> Solution:
    gram = np.square(distances)
    means = gram.mean(axis=1) if weights is None else gram @ weights
    means -= np.average(means, weights=weights) / 2
    gram -= means
    gram -= means[:, None]
    roots = np.ones(len(gram)) if weights is None else np.sqrt(weights)
    gram *= -0.5 * roots
    if weights is not None:
        gram *= roots[:, None]
    values, vectors = leading(gram, axes)
    return Solution(vectors / roots[:, None] * np.sqrt(values[: vectors.shape[1]]), None, values, float(np.trace(gram)))


def weighted_averages(study: Study, scores: Floats, relative: bool = True) -> Floats:
    """Each feature at the mean of the samples' scores, weighted by its shares or counts; NaN if it is absent."""
    table = sparse(study.to_sparse().T)
    table = as_shares(table) if relative else table
    totals: Floats = table.sum(axis=0)
    return np.asarray(table.T @ scores / np.where(totals > 0, totals, np.nan)[:, None])


def correspondence(study: Study, axes: int, run: Run) -> Solution:
    matrix = distance(study, "chi_square", threads=run.threads or None, progress=False).to_numpy()
    found = principal_coordinates(matrix, axes, study.depths / study.depths.sum())
    standard = found.samples / np.sqrt(found.eigenvalues[: found.samples.shape[1]])
    return Solution(found.samples, weighted_averages(study, standard, relative=False), found.eigenvalues, found.total)


def double_coordinates(study: Study, axes: int, equal_weights: bool, run: Run) -> Solution:
    """DPCoA on the tree's edges, where no matrix of features × features is needed."""
    matrix = distance(study, "dpcoa", threads=run.threads or None, progress=False).to_numpy()
    weights = np.ones(len(matrix)) if equal_weights else study.depths
    weights = weights / weights.sum()
    found = principal_coordinates(matrix, axes, weights)
    table, tree = sparse(study.to_sparse().T), study.require_tree("DPCoA")
    edges, _ = embed(study, table, "dpcoa", True, True, 0, run)
    directions = edges.T @ (weights[:, None] * found.samples) / found.eigenvalues[: found.samples.shape[1]]
    nodes = tree.nodes_of(study.feature_ids)
    features = np.column_stack([tree.path_sums(np.sqrt(tree.lengths) * column)[nodes] for column in directions.T])
    return Solution(found.samples, features - (as_shares(table).T @ weights) @ features, found.eigenvalues, found.total)


def principal_components(values: Floats, axes: int) -> Solution:
    """Of features × samples. The features' scores are unit-length loadings."""
    centred = values - values.mean(axis=1, keepdims=True)
    gram, df = centred.T @ centred, values.shape[1] - 1
    squares, vectors = leading(gram, axes)
    lengths = np.sqrt(squares[: vectors.shape[1]])
    return Solution(vectors * lengths, centred @ vectors / lengths, squares / df, float(np.trace(gram)) / df)


def adaptive_components(study: Study, values: Floats, axes: int) -> Solution:
    """Adaptive gPCA (Fukuyama 2019), which fits how much of the variation is smooth along the tree."""
    from scipy.optimize import minimize_scalar

    tree = study.require_tree("Adaptive gPCA").prune(study.feature_ids)
    nodes, centred = tree.nodes_of(study.feature_ids), values - values.mean(axis=1, keepdims=True)
    scale = 1 / tree.path_sums(tree.lengths)[nodes].mean()
    if not centred.any():
        raise InputError("The samples do not differ, so there is nothing to ordinate.")

    def solve(share: float) -> tuple[Floats, float, float]:
        solved, log_determinant = _core.solve_tree_kernel(tree, nodes, centred, share * scale, 1 - share)
        variance = float(np.vdot(centred, solved)) / centred.size
        return solved, variance, len(centred) * np.log(variance) + log_determinant

    best = minimize_scalar(lambda share: solve(share)[2], bounds=(1e-4, 1 - 1e-4), options={"xatol": 1e-6})
    share = float(best.x)
    solved, variance, _ = solve(share)
    smoothed = variance * (1 - share) * (centred - (1 - share) * solved)
    gram = centred.T @ smoothed
    squares, vectors = leading((gram + gram.T) / 2, axes)
    lengths = np.sqrt(squares[: vectors.shape[1]])
    return Solution(
        vectors * lengths, smoothed @ vectors / lengths, squares, float(np.trace(gram)), {"tree_share": share}
    )
