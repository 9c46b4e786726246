"""The Dirichlet test and its drivers, for designs in which no permutation of the labels is valid."""

from dataclasses import replace

import numpy as np

from polyurn import _core
from polyurn.base.arrays import Floats
from polyurn.base.running import Run
from polyurn.composition.classes import Classes
from polyurn.design.flips import Flips
from polyurn.design.permutations import Null
from polyurn.design.residual_tests import residual_test, ways_to_test
from polyurn.design.responses import Coordinates, InnerProducts, centered
from polyurn.design.rotations import Rotations
from polyurn.design.schemes import Scheme

_TIE = 1e-9


def score_test(classes: Classes, scheme: Scheme, count: int, run: Run) -> Null:
    """Flips the signs of the scores, or rotates the labels against them."""
    scores = weighted_scores(classes, run)
    response = InnerProducts(scores @ scores.T) if scores.shape[1] > len(scores) else Coordinates(scores)
    return residual_test(scheme, response, count, run)


def weighted_scores(classes: Classes, run: Run) -> Floats:
    """Samples × classes: the scores at the fit to all samples, each class's weighted by its own information."""
    from scipy.special import digamma, polygamma

    # A pair of groups may lack a class altogether.
    values = classes.values[:, classes.values.any(axis=0)]
    alpha = _core.dirichlet_fit(replace(classes, values=values).for_core(), run)["alpha"]
    if classes.zeros:
        scores, information = values, polygamma(1, alpha)
    else:
        rows, columns = np.nonzero(values)
        own, total = alpha[columns], alpha.sum()
        scores = np.tile(digamma(total) - digamma(total + values.sum(axis=1, keepdims=True)), len(alpha))
        scores[rows, columns] += digamma(own + values[rows, columns]) - digamma(own)
        information = np.bincount(columns, polygamma(1, own) - polygamma(1, own + values[rows, columns])) / len(values)
    return np.asarray(centered(scores) / np.sqrt(information))


def flipped_drivers(ratios: Floats, scheme: Scheme, count: int, run: Run) -> Floats:
    """Each class's p-value, and that adjusted by the step-down method of Westfall and Young (1993)."""
    ways = ways_to_test(scheme, Coordinates(ratios))
    return np.asarray(np.max([_step_down(ratios, way, count, run) for way in ways], axis=0))


def _step_down(ratios: Floats, way: Flips | Rotations, count: int, run: Run) -> Floats:
    if not way.tested.size:
        return np.ones((2, ratios.shape[1]))
    observed, chunks = way.by_column(ratios, count, run)
    order = np.argsort(observed, kind="stable")
    bounds = observed[order] * (1 - _TIE)
    # A random set of flips or rotations counts the observed one too.
    done = int(not way.is_exact(count))
    extreme = np.full((2, len(order)), done)
    for null in (chunk[:, order] for chunk in chunks):
        extreme += [(one >= bounds).sum(axis=0) for one in (null, np.maximum.accumulate(null, axis=1))]
        done += len(null)
    extreme[1] = np.maximum.accumulate(extreme[1, ::-1])[::-1]
    return np.asarray(extreme[:, np.argsort(order)] / done)
