"""One meaning for each term in all cohorts.

The formula is read once, on the samples of all cohorts together. That fixes each reference level, the mean at which
a main effect holds under an interaction, and the scale of an expression. Each cohort is fitted with its own coding,
and is then asked for the sums of its coefficients that equal the common ones, as far as it can estimate them.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from polyurn.abundance.cohorts.matching import declared_numeric, is_known, stacked
from polyurn.base.arrays import Floats
from polyurn.base.errors import InputError, without_warnings
from polyurn.data.study import Study
from polyurn.design import Design, Term, Variable
from polyurn.design.formula import Factor, columns_in, read_terms
from polyurn.design.options import Contrasts, Formula
from polyurn.design.random_formula import split_formula
from polyurn.design.spelling import backquoted

# Columns have the length 1 when they are compared, and what is below this is rounding.
_ROUNDING = 1e-7


@dataclass(frozen=True, eq=False)
class _Samples:
    """A `Sampled`."""

    samples: pl.DataFrame
    _numeric: frozenset[str]


@dataclass(frozen=True, eq=False)
class CommonTerms:
    """The design of all cohorts' samples.

    Attributes:
        factors: Each of the design's terms as the formula writes it.
        contrasts: The weights of the design's coefficients in each term that is to be pooled.
        rows: Each cohort's rows of the design.
        absent: For each cohort, the variables for which it has no values.
    """

    formula: Formula
    design: Design
    factors: list[tuple[Factor, ...]]
    contrasts: dict[str, Floats]
    rows: dict[str, np.ndarray]
    absent: dict[str, set[Variable]]

    @classmethod
    def of(
        cls, studies: Mapping[str, Study], formula: Formula, reference: Mapping[str, object] | None, more: Contrasts
    ) -> Self:
        if any(isinstance(contrast, str) or len(contrast) != 3 for contrast in more):
            raise InputError(f'contrasts must be a list such as [("group", "treated", "placebo")], not {more!r}.')
        samples = stacked([study.samples for study in studies.values()])
        owners = np.repeat(list(studies), [study.shape[1] for study in studies.values()])
        rows = {name: owners == name for name in studies}
        numeric = frozenset[str]().union(*(study._numeric for study in studies.values()))
        filled = _filled(samples)
        # Each cohort's fit warns of its own samples, and under its name.
        with without_warnings():
            design = Design.of(formula, _Samples(filled, numeric), reference, empty_cells=True)
            factors = read_terms(split_formula(formula, filled)[0], samples)

        absent: dict[str, set[Variable]] = {name: set() for name in studies}
        for term, written in zip(design.terms, factors, strict=True):
            for variable, factor in zip(term.variables, written, strict=True):
                for column in columns_in(factor.text, samples.columns) if factor.is_expression else [factor.text]:
                    known = is_known(samples[column])
                    for name in (name for name in studies if not known[rows[name]].any()):
                        absent[name].add(variable)
        contrasts = dict(zip(design.names[1:], np.eye(len(design.names))[1:], strict=True))
        contrasts |= [design.level_contrast(*contrast) for contrast in more]
        return cls(formula, design, factors, contrasts, rows, absent)

    def constant_in(self, cohort: str) -> list[Variable]:
        varied = (one for one in self.design.variables if one not in self.absent[cohort])
        return [one for one in varied if not np.ptp(one.values[self.rows[cohort]], axis=0).any()]

    def unreplicated_in(self, cohort: str) -> list[Variable]:
        """The factors that vary in the cohort only by levels of one sample."""
        varied = (one for one in self.design.variables if one not in {*self.absent[cohort], *self.constant_in(cohort)})
        return [one for one in varied if one.lacks_replicates(self.rows[cohort])]

    def fitted_in(self, cohort: str) -> list[Term]:
        """The terms whose variables can all be compared in the cohort."""
        unusable = {*self.absent[cohort], *self.constant_in(cohort), *self.unreplicated_in(cohort)}
        return [term for term in self.design.terms if unusable.isdisjoint(term.variables)]

    def formula_in(self, cohort: str) -> Formula:
        kept = self.fitted_in(cohort)
        if len(kept) == len(self.design.terms):
            return self.formula
        if not isinstance(self.formula, str):
            return [term.name for term in kept]
        removed = [written for term, written in zip(self.design.terms, self.factors, strict=True) if term not in kept]
        texts = (":".join(one.text if one.is_expression else backquoted(one.text) for one in term) for term in removed)
        # The 1 keeps the subtraction apart from whatever the formula ends in.
        return " - ".join([f"{self.formula} + 1", *texts])

    def reference_in(self, cohort: str) -> dict[str, object]:
        """For each factor, the first of the common levels that the cohort has."""
        factors = (one for term in self.fitted_in(cohort) for one in term.variables if one.levels)
        return {one.name: one.levels[one.codes[self.rows[cohort]].min()] for one in factors}

    def prepared(self, study: Study) -> Study:
        """What is a number among all samples is one in each cohort."""
        return declared_numeric(study, frozenset(one.name for one in self.design.variables if not one.levels))

    def weights_in(self, cohort: str, own: Design) -> dict[str, dict[str, float]]:
        """For each contrast that the cohort can estimate, the weights of the coefficients of its `own` design."""
        common = self.design.matrix[self.rows[cohort]]
        lengths, own_lengths = _lengths(common), _lengths(own.matrix)
        common, basis = common / lengths, own.matrix / own_lengths
        # The cohort's coefficients are this matrix times the common ones.
        translation = np.linalg.lstsq(basis, common, rcond=_ROUNDING)[0]
        is_matched = np.linalg.norm(basis @ translation - common, axis=0) < _ROUNDING

        # A curve whose knots follow the data is another curve in each cohort.
        unmatched = [
            term
            for term in self.design.terms
            if not (is_matched[term.columns].all() and self.absent[cohort].isdisjoint(term.variables))
        ]
        is_unclear = np.zeros(len(lengths), dtype=bool)
        for term in self.design.terms:
            translation[:, term.columns] *= term not in unmatched
            is_unclear[term.columns] = any(outer.contains(term) for outer in unmatched)

        inverse, found = np.linalg.pinv(translation, rtol=_ROUNDING), {}
        for name, contrast in self.contrasts.items():
            wanted = contrast / lengths
            weights, tolerance = wanted @ inverse, _ROUNDING * np.abs(wanted).max()
            if np.abs(weights @ translation - wanted).max() < tolerance and not contrast[is_unclear].any():
                used = np.flatnonzero(np.abs(weights) > tolerance)
                if used[0] > 0:
                    found[name] = {own.names[place]: float(f"{(weights * own_lengths)[place]:.10g}") for place in used}
        return found


def _lengths(matrix: Floats) -> Floats:
    lengths = np.linalg.norm(matrix, axis=0)
    return np.asarray(np.where(lengths > 0, lengths, 1))


def _filled(samples: pl.DataFrame) -> pl.DataFrame:
    """Each gap takes a value of another sample, only so that the formula can be read. No fit sees these values."""
    columns = []
    for column in samples.get_columns():
        known, places = is_known(column), np.arange(samples.height)
        if known.any():
            places[~known] = np.random.default_rng(0).choice(places[known], np.count_nonzero(~known))
        columns.append(column.gather(places))
    return pl.DataFrame(columns)
