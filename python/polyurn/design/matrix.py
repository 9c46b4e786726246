"""The design matrix, with a name for each coefficient that states its direction."""

import functools
import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np
import polars as pl

from polyurn.base.arrays import Floats
from polyurn.base.errors import DesignError, DesignWarning, TooFewReplicates, counted, listing, not_among, warn
from polyurn.design.formula import read_terms
from polyurn.design.options import Formula, Unit
from polyurn.design.random_formula import split_formula
from polyurn.design.random_terms import RandomTerm, random_terms, varies_within
from polyurn.design.variables import Variable, variable

MOST_COEFFICIENTS = 300
_AT_REFERENCE = "holds at the reference or the mean of the other parts"
_OVERALL = "is taken over all samples, without that interaction, whatever the other parts' references"


class Sampled(Protocol):
    """A study or distances, which unlike a bare sample table know the columns that were declared numeric."""

    @property
    def samples(self) -> pl.DataFrame: ...

    @property
    def _numeric(self) -> frozenset[str]: ...


@dataclass(frozen=True, eq=False)
class Term:
    """A variable or an interaction, and its columns in the design matrix.

    `relative` says of each variable whether the term without it is in the model too. If so, a factor is
    measured from its reference and a number from its mean.
    """

    variables: tuple[Variable, ...]
    relative: tuple[bool, ...]
    columns: range

    @property
    def name(self) -> str:
        return ":".join(one.name for one in self.variables)

    def contains(self, other: "Term") -> bool:
        return set(other.variables) < set(self.variables)

    def is_nested_in(self, other: "Term") -> bool:
        """Whether this is a factor, such as cage, inside whose levels the other term never varies."""
        if self is other or len(self.variables) > 1 or not self.variables[0].levels:
            return False
        return not any(varies_within(one.values, self.variables[0].codes) for one in other.variables)


@dataclass(frozen=True, eq=False)
class Design:
    """`matrix` has a row for each sample. Its first column is the intercept, which is in no term.

    `random` holds the terms whose coefficients differ between subjects, pairs or cages.
    """

    matrix: Floats
    names: tuple[str, ...]
    terms: tuple[Term, ...]
    random: tuple[RandomTerm, ...] = ()

    @classmethod
    def of(
        cls,
        formula: Formula,
        data: Sampled | pl.DataFrame,
        reference: Mapping[str, object] | None = None,
        *,
        unit: Unit = None,
        empty_cells: bool = False,
        nested: bool = False,
    ) -> Self:
        """With `nested`, a factor may be nested in an earlier term, and keeps the columns that it adds to it."""
        samples, numeric = (data, frozenset[str]()) if isinstance(data, pl.DataFrame) else (data.samples, data._numeric)
        if not (reference is None or isinstance(reference, Mapping)):
            raise DesignError(f'reference must map columns to levels, as {{"group": "control"}}, not {reference!r}.')
        formula, written = split_formula(formula, samples)
        if written and unit is not None:
            raise DesignError("Give the units either as unit= (--unit) or as random terms of the formula, not both.")
        factors = read_terms(formula, samples)
        if not factors:
            raise DesignError('The formula has no terms. Name the column to compare, such as "~ group".')
        random = written or random_terms(samples, unit)
        units = [term.name for term in random]
        variables = {
            one: variable(one, samples, reference or {}, units, numeric)
            for one in dict.fromkeys(itertools.chain(*factors))
        }
        for name in reference or {}:
            if name not in (known := [one.name for one in variables.values() if one.levels]):
                raise DesignError(not_among(name, known, "a factor of the formula, so it has no reference"))
        for one in variables.values():
            _check_variation(one)

        present = {frozenset(), *map(frozenset, factors)}
        blocks, names, terms = [np.ones((samples.height, 1))], ["Intercept"], []
        for term in factors:
            members = tuple(variables[factor] for factor in term)
            relative = tuple(frozenset(term) - {factor} in present for factor in term)
            codings, labels = zip(*map(_coding, members, relative), strict=True)
            width = math.prod(map(len, labels))
            _check_size(len(names) + width, samples.height, [one.name for one in members])
            terms.append(Term(members, relative, range(len(names), len(names) + width)))
            blocks.append(functools.reduce(_products, codings))
            names += map(":".join, itertools.product(*labels))
        design = cls(np.hstack(blocks), tuple(names), tuple(terms), random)
        if nested:
            design = design._without_nested_overlap()
        design._check_rank(empty_cells)
        return design

    @classmethod
    def without_terms(cls, samples: int) -> Self:
        return cls(np.ones((samples, 1)), ("Intercept",), ())

    @property
    def variables(self) -> list[Variable]:
        return list(dict.fromkeys(one for term in self.terms for one in term.variables))

    @property
    def innermost(self) -> RandomTerm | None:
        """The kind of unit that there are most of; none if the samples are independent."""
        return max(
            (term for term in self.random if term.has_replicates), key=lambda term: term.unit_count, default=None
        )

    @property
    def units_in_words(self) -> str:
        """Such as "8 units of 'cage' and 24 units of 'mouse'"; nothing if the samples are independent."""
        units = {term.name: term.unit_count for term in self.random if term.has_replicates}
        return " and ".join(f"{counted(count, 'unit')} of {name!r}" for name, count in units.items())

    def refuse_random_terms(self, analysis: str) -> None:
        if any(term.is_written_out for term in self.random):
            raise DesignError(f"{analysis} takes no random terms, such as (1 | {self.random[0].name}), in its formula.")

    def of_samples(self, chosen: np.ndarray) -> "Design":
        """The design of some of the samples, without the coefficients that those cannot estimate."""
        matrix, kept, terms = self.matrix[chosen], [0], []
        for term in self.terms:
            start = len(kept)
            for column in term.columns:
                block = matrix[:, [*kept, column]]
                if np.linalg.matrix_rank(block / (np.linalg.norm(block, axis=0) + 1e-300), tol=1e-8) > len(kept):
                    kept.append(column)
            if len(kept) > start:
                terms.append(Term(term.variables, term.relative, range(start, len(kept))))
        _check_size(len(kept), len(matrix), [term.name for term in terms])
        random = tuple(term.of_samples(chosen) for term in self.random)
        return Design(matrix[:, kept], tuple(self.names[column] for column in kept), tuple(terms), random)

    def describe(self, *, overall: bool = False) -> list[str]:
        """How each variable was taken, and what a term under an interaction means: a coefficient, or `overall`."""
        lines = [one.describe() for one in self.variables]
        if any(outer.contains(inner) for outer in self.terms for inner in self.terms):
            lines.append(f"A term that is part of an interaction {_OVERALL if overall else _AT_REFERENCE}.")
        for units in {term.name: term for term in self.random if term.has_replicates}.values():
            for factor in (one for one in self.variables if one.levels):
                if len(set(zip(units.codes, factor.codes, strict=True))) == units.unit_count * len(factor.levels):
                    lines.append(
                        f"Each id of {units.name!r} stands under every level of {factor.name}, and is read as one unit "
                        "that has them all. If those are different units, give each an id of its own."
                    )
        return lines

    def level_contrast(self, factor: str, level: object, versus: object) -> tuple[str, Floats]:
        """The name and the weights of one level of a factor against another."""
        factors = {term.name: term for term in self.terms if len(term.variables) == 1 and term.variables[0].levels}
        if factor not in factors:
            raise DesignError(not_among(factor, factors, "a factor of the formula"))
        one = factors[factor].variables[0]
        first, second = one.level_index(level), one.level_index(versus)
        if first == second:
            raise DesignError(f"A contrast needs two different levels, not {one.levels[first]!r} twice.")
        weights = np.zeros(len(self.names))
        weights[factors[factor].columns] = np.subtract(*np.eye(len(one.levels))[[first, second]])[1:]
        return f"{factor}[{one.levels[first]} vs {one.levels[second]}]", weights

    def weighted_contrast(self, weights: Mapping[str, float]) -> tuple[str, Floats]:
        """The name and the weights of a sum of named coefficients."""
        row = np.zeros(len(self.names))
        for name, weight in weights.items():
            if name not in self.names[1:]:
                raise DesignError(not_among(name, self.names[1:], "a term of the fit"))
            row[self.names.index(name)] = weight
        if not (row.any() and np.isfinite(row).all()):
            raise DesignError("A contrast needs finite weights that are not all zero.")
        parts = [
            f"{'-' if w < 0 else '+'} {'' if abs(w) == 1 else f'{abs(w):g} × '}{name}" for name, w in weights.items()
        ]
        return " ".join(parts).removeprefix("+ "), row

    def _without_nested_overlap(self) -> Self:
        inner = [term.name for place, term in enumerate(self.terms) if any(map(term.is_nested_in, self.terms[:place]))]
        if not inner:
            return self
        reduced = self.of_samples(np.arange(len(self.matrix)))
        widths = {term.name: len(term.columns) for term in reduced.terms}
        # Any other loss of columns is confounding, which the check of the rank explains.
        if any(widths.get(term.name, 0) < (1 if term.name in inner else len(term.columns)) for term in self.terms):
            return self
        return type(self)(reduced.matrix, reduced.names, reduced.terms, self.random)

    @functools.cached_property
    def aliased(self) -> list[int]:
        """The columns that those before them determine. There are none unless `empty_cells` were allowed."""
        kept = list(range(len(self.names)))
        while len(dependent := np.flatnonzero(np.abs(np.diag(_triangle(self.matrix[:, kept]))) < 1e-6)):
            del kept[dependent[0]]
        return sorted(set(range(len(self.names))) - set(kept))

    @property
    def full_rank_matrix(self) -> Floats:
        return np.delete(self.matrix, self.aliased, axis=1)

    def can_estimate(self, weights: Floats) -> bool:
        """Whether the samples determine this sum of coefficients, as they do any that needs no empty cell."""
        if not self.aliased:
            return True
        lengths = np.linalg.norm(self.matrix, axis=0)
        lengths[lengths == 0] = 1
        unknown = np.linalg.svd(_triangle(self.matrix))[2][-len(self.aliased) :]
        return bool(np.linalg.norm(unknown @ (weights / lengths)) < 1e-6 * np.linalg.norm(weights / lengths))

    @functools.cached_property
    def inestimable(self) -> list[str]:
        """The coefficients that need a combination of levels that no sample has."""
        coefficients = zip(self.names[1:], np.eye(len(self.names))[1:], strict=True)
        return [name for name, weights in coefficients if not self.can_estimate(weights)]

    def _check_rank(self, empty_cells: bool) -> None:
        """With `empty_cells`, an interaction of factors may lack some combinations of levels."""
        excused = [
            column
            for term in self.terms
            if empty_cells
            and len(term.variables) > 1
            and any(term.relative)
            and any(one.levels for one in term.variables)
            for column in term.columns
        ]
        column = next((column for column in self.aliased if column not in excused), None)
        if column is None:
            return
        earlier = [place for place in range(column) if place not in self.aliased]
        triangle, weights = _triangle(self.matrix[:, [*earlier, column]]), np.zeros(column)
        weights[earlier] = np.linalg.solve(triangle[:-1, :-1], triangle[:-1, -1])
        owner = next(term for term in self.terms if column in term.columns)
        involved = np.flatnonzero(np.abs(weights) > 1e-6)
        others = [term.name for term in self.terms if term is not owner and np.isin(involved, term.columns).any()]
        if len(owner.variables) > 1:
            raise DesignError(
                f"The interaction {self.names[column]!r} cannot be estimated: a combination of its levels has too few "
                f"samples, or its main effects are missing. Write {owner.name.replace(':', ' * ')}, or join the "
                "factors into one column."
            )
        raise DesignError(
            f"{self.names[column]!r} is a function of {listing(others or [owner.name])}, so their effects cannot be "
            "told apart. Leave one of these terms out of the formula."
        )


def _triangle(matrix: Floats) -> Floats:
    """R of the QR decomposition, with the columns scaled to length 1."""
    lengths = np.linalg.norm(matrix, axis=0)
    return np.asarray(np.linalg.qr(matrix / np.where(lengths > 0, lengths, 1), mode="r"))


def _check_variation(one: Variable) -> None:
    if not np.ptp(one.values, axis=0).any():
        value = repr(one.levels[0]) if one.levels else f"{one.values[0, 0]:g}"
        raise DesignError(f"{one.name!r} is {value} in every sample, so there is nothing to compare.")
    alone = [level for level, size in zip(one.levels, one.values.sum(axis=0), strict=False) if size == 1]
    problem = f"In {one.name!r}, these groups have only one sample: {listing(alone)}."
    if one.lacks_replicates():
        raise DesignError(f"{problem} A comparison needs at least two groups of at least two samples.")
    if alone:
        warn(f"{problem} Their effects assume that they vary as the others do.", DesignWarning)


def _check_size(coefficients: int, samples: int, names: list[str]) -> None:
    if coefficients > min(MOST_COEFFICIENTS, samples - 1):
        limit = f"The limit is {MOST_COEFFICIENTS}." if coefficients < samples else "It needs fewer than the samples."
        raise (DesignError if coefficients < samples else TooFewReplicates)(
            f"With {':'.join(names)!r} the formula has {coefficients:,} coefficients for {counted(samples, 'sample')}. "
            f"{limit} Leave out a term, or merge levels."
        )


def _coding(one: Variable, relative: bool) -> tuple[Floats, list[str]]:
    """A variable's columns in a term, and their names."""
    if one.levels and relative:
        return one.values[:, 1:], [f"{one.name}[{level} vs {one.levels[0]}]" for level in one.levels[1:]]
    if one.levels:
        return one.values, [f"{one.name}[{level}]" for level in one.levels]
    width = one.values.shape[1]
    names = [one.name] if width == 1 else [f"{one.name}[{column + 1}]" for column in range(width)]
    return one.values - relative * one.values.mean(axis=0), names


def _products(left: Floats, right: Floats) -> Floats:
    return (left[:, :, None] * right[:, None, :]).reshape(len(left), -1)
