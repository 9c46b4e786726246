"""What the table itself shows in the two levels that a contrast compares."""

import itertools
from typing import NamedTuple

import numpy as np

from polyurn.abundance.problem import Problem
from polyurn.base.arrays import Floats
from polyurn.design import Design, Term

COLUMNS = (
    "prevalence_level",
    "prevalence_reference",
    "mean_relative_abundance_level",
    "mean_relative_abundance_reference",
)


class Level(NamedTuple):
    name: str
    samples: np.ndarray


def level_columns(problem: Problem, contrasts: Floats) -> tuple[dict[str, Floats], np.ndarray]:
    """Tested features × contrasts: the `COLUMNS`, and a note where a feature is absent from a level."""
    table = problem.study.to_sparse()[problem.tested]
    present, totals = table.sign(), problem.totals
    depths = np.where(totals > 0, totals, 1)
    values = np.full((len(COLUMNS), table.shape[0], len(contrasts)), np.nan)
    notes = np.full(values.shape[1:], "", dtype=object)
    for column, weights in enumerate(contrasts):
        if levels := compared_levels(problem.design, weights):
            members = np.column_stack([level.samples for level in levels]).astype(np.float64)
            sums = np.hstack([np.asarray(present @ members), np.asarray(table @ (members / depths[:, None]))])
            values[:, :, column] = (sums / np.tile(members.sum(axis=0), 2)).T
            first, second = values[:2, :, column] == 0
            notes[first, column], notes[second, column] = (f"absent from {level.name}" for level in levels)
            notes[first & second, column] = f"absent from {levels[0].name} and from {levels[1].name}"
    return dict(zip(COLUMNS, values, strict=True)), notes


def compared_levels(design: Design, weights: Floats) -> tuple[Level, Level] | None:
    """The level and the one that it is set against, if these weights of the coefficients compare just two."""
    used = np.flatnonzero(weights)
    term = next(term for term in design.terms if used[0] in term.columns)
    compared = [one for one, relative in zip(term.variables, term.relative, strict=True) if relative]
    if not all(one.levels for one in term.variables) or len(compared) != 1 or used[-1] not in term.columns:
        return None
    factor, cells = compared[0], _cells(term)
    sides = {weights[column]: cells[column - term.columns.start] for column in used}
    if len(sides) < len(used) or not set(sides) <= {1, -1}:
        return None
    place = term.variables.index(factor)
    at_reference = tuple(0 if other == place else code for other, code in enumerate(next(iter(sides.values()))))

    # Inside an interaction, a term holds at the reference level of the other factors.
    chosen = np.ones(len(design.matrix), dtype=bool)
    for outer in (outer for outer in design.terms if outer.contains(term)):
        for one, relative in zip(outer.variables, outer.relative, strict=True):
            if relative and one.levels and one not in term.variables:
                chosen &= one.codes == 0

    def level(cell: tuple[int, ...]) -> Level:
        members = [one.codes == code for one, code in zip(term.variables, cell, strict=True)]
        return Level(factor.levels[cell[place]], chosen & np.all(members, axis=0))

    first, second = level(sides.get(1, at_reference)), level(sides.get(-1, at_reference))
    return (first, second) if first.samples.any() and second.samples.any() else None


def _cells(term: Term) -> list[tuple[int, ...]]:
    """For each of the term's columns, the level of each of its factors."""
    coded = zip(term.variables, term.relative, strict=True)
    return list(itertools.product(*(range(int(relative), len(one.levels)) for one, relative in coded)))
