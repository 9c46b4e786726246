"""Coordinates for a design that do not depend on its reference levels, origins or units."""

import itertools

import numpy as np

from polyurn.base.arrays import Floats
from polyurn.design import Design, Term, Variable

BASELINE_SD = EFFECT_SD = 10.0
# Up to this many levels, every pair is centred; beyond, each level against the mean of all.
_MOST_LEVELS_PAIRED = 8


def prior_basis(design: Design, effect_sd: float) -> Floats:
    """The matrix that turns standard normal coordinates into the design's coefficients under their prior.

    The difference between any two levels of a factor, and the change over two standard deviations of a
    number, have the standard deviation `effect_sd`. Each term is made orthogonal to the terms within it,
    so the baseline is the mean over all groups.
    """
    return np.delete(_square_basis(design, effect_sd), design.aliased, axis=1)


def _square_basis(design: Design, effect_sd: float) -> Floats:
    """An aliased coefficient is held at zero, and its coordinate does nothing."""
    basis = np.zeros((len(design.names),) * 2)
    basis[0, 0] = BASELINE_SD
    for term in design.terms:
        inner = [0, *(column for other in design.terms if term.contains(other) for column in other.columns)]
        inner, own = ([column for column in some if column not in design.aliased] for some in (inner, term.columns))
        rows = design.matrix[:, [*inner, *own]]
        if all(one.levels for one in term.variables):
            rows = np.unique(rows, axis=0)
        triangle = np.linalg.qr(rows / np.sqrt(len(rows)), mode="r")
        whitening = np.linalg.inv(triangle * np.sign(np.diag(triangle))[:, None])[:, len(inner) :]
        basis[np.ix_([*inner, *own], own)] = whitening * effect_sd / np.sqrt(2 * len(own) + 2)
    return basis


def centring_probes(design: Design, effect_sd: float) -> Floats:
    """The contrasts, in the basis's coordinates, whose commonest value is taken as no change."""
    basis = _square_basis(design, effect_sd)
    probes = np.delete(np.vstack([_probes_of(term, basis) for term in design.terms]), design.aliased, axis=1)
    return np.asarray(probes[probes.any(axis=1)])


def _probes_of(term: Term, basis: Floats) -> Floats:
    within = np.ones((1, 1))
    for one, relative in zip(term.variables, term.relative, strict=True):
        within = np.asarray(np.kron(within, _comparisons(one, relative)))
    probes = np.zeros((len(within), len(basis)))
    probes[:, term.columns] = within @ basis[np.ix_(term.columns, term.columns)]
    return probes


def _comparisons(one: Variable, relative: bool) -> Floats:
    each = np.eye(one.values.shape[1])
    if not (one.levels and relative):
        return each
    if len(one.levels) > _MOST_LEVELS_PAIRED:
        return (each - 1 / len(each))[:, 1:]
    return np.array([later - earlier for earlier, later in itertools.combinations(each, 2)])[:, 1:]
