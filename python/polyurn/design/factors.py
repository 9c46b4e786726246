"""The design of a lone factor, and those of the pairs of a factor's levels."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from polyurn.design.matrix import Design, Term
from polyurn.design.random_terms import RandomTerm
from polyurn.design.variables import Variable


def design_of_groups(groups: Variable, random: tuple[RandomTerm, ...]) -> Design:
    """For tests that fit no coefficients, and so take any number of groups."""
    matrix = np.column_stack([np.ones(len(groups.values)), groups.values[:, 1:]])
    term = Term((groups,), (True,), range(1, len(groups.levels)))
    return Design(matrix, ("Intercept", *groups.levels[1:]), (term,), random)


def pairs_of_levels(factor: Variable) -> Iterator[tuple[str, np.ndarray]]:
    """Each pair's name, and whether each sample is in it."""
    for first, second in itertools.combinations(range(len(factor.levels)), 2):
        name = f"{factor.name}[{factor.levels[second]} vs {factor.levels[first]}]"
        yield name, np.isin(factor.codes, (first, second))


def design_among(design: Design, chosen: np.ndarray) -> Design:
    """The design of some of the samples, whose variables too hold only those."""
    variables = {one: replace(one, values=one.values[chosen]) for one in design.variables}
    own = design.of_samples(chosen)
    terms = (replace(term, variables=tuple(variables[one] for one in term.variables)) for term in own.terms)
    return replace(own, terms=tuple(terms))
