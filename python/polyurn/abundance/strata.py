"""Which units a hypothesis is judged against. That follows from the design alone."""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from polyurn.abundance.problem import Problem
from polyurn.abundance.unequal_variance import influences_on, lies_between_units
from polyurn.abundance.units import between_df
from polyurn.base.arrays import Floats, Indices, sums_by
from polyurn.base.errors import counted
from polyurn.design import Design, RandomTerm
from polyurn.design.random_terms import MANY_UNITS
from polyurn.design.time_order import time_order
from polyurn.stats.sandwich import WorkingModel

# Fewer residual degrees of freedom than this show no autocorrelation. A judgement.
_LEAST_SERIAL_DF = 3
# With fewer than this between units, as with two cages a diet, the summary says so. A judgement.
_FEW_DF = 3
# Where units differ by this multiple of the noise's variance, as subjects do, a mixed model rests an estimate on the
# few comparisons inside them. Those matter once they give this fraction of its variance. Both are judgements.
_USUAL_VARIANCE_RATIO, _NEGLIGIBLE_FRACTION = 2.5, 0.05


class Strata(NamedTuple):
    """What a hypothesis is judged against.

    Attributes:
        clusters: The units whose differences in it count, beyond the method's own intercept.
        few: The units that are too few for that, so that only their intercepts count.
        is_serial: Whether it lies in the series of too few units, and so is answered for those units alone.
    """

    clusters: list[RandomTerm]
    few: list[RandomTerm]
    is_serial: bool

    @classmethod
    def of(cls, design: Design, matrix: Floats, rows: Floats) -> Self:
        innermost = design.innermost
        clusters, few, is_serial = [], [], False
        for term in (term for term in design.random if term.has_replicates and not term.is_written_out):
            if lies_between_units(matrix, rows, term.codes):
                if term is not innermost or _rests_on_many_series(term, matrix, rows):
                    clusters.append(term)
                continue
            sizes = _sizes_of_informing(term, matrix, rows)
            # A pair has no replicates: how the pairs differ is the model's own residual.
            if len(sizes) >= MANY_UNITS and (sizes.max() > 2 or term is not innermost):
                clusters.append(term)
            elif term is not innermost:
                few.append(term)
            else:
                residual_df = len(matrix) - matrix.shape[1] - term.unit_count
                is_serial = bool(sizes.max() > 2 and residual_df >= _LEAST_SERIAL_DF)

        def is_covered(term: RandomTerm) -> bool:
            return any(term.is_nested_in(outer) and outer.unit_count < term.unit_count for outer in clusters)

        outermost = [term for term in clusters if not is_covered(term)]
        is_serial = is_serial and innermost is not None and not is_covered(innermost)
        return cls(outermost, [term for term in few if not is_covered(term)], is_serial)


def df_between_units(problem: Problem, rows: Floats) -> float:
    """The residual degrees of freedom of the fewest units that a hypothesis lies between, or else infinity."""
    terms = [term for term in problem.design.random if term.has_replicates]
    between = [term.codes for term in terms if lies_between_units(problem.matrix, rows, term.codes)]
    return min((between_df(problem.matrix, codes) for codes in between), default=np.inf)


def _sizes_of_informing(term: RandomTerm, matrix: Floats, rows: Floats) -> Indices:
    """The sizes of the units inside which the hypothesis compares samples."""
    inside = sums_by(term.codes, term.deviations(influences_on(matrix, rows)) ** 2).sum(axis=1)
    return np.asarray(np.bincount(term.codes)[inside > 1e-9])


def _rests_on_many_series(term: RandomTerm, matrix: Floats, rows: Floats) -> bool:
    """Whether a hypothesis that lies mostly between units, such as a state that some subjects enter, needs clusters."""
    if term.unit_count < MANY_UNITS or np.bincount(term.codes).max() <= 2:
        return False
    working = WorkingModel(matrix, term.codes, _USUAL_VARIANCE_RATIO)
    weights = working.weights(rows)
    inside = term.deviations(weights)
    fractions = np.linalg.solve(working.covariance_of(weights), inside.T @ inside)
    return bool(np.trace(fractions) > _NEGLIGIBLE_FRACTION * len(rows))


def dependence_notes(problem: Problem) -> Iterator[str]:
    """What each term is judged against."""
    design = problem.design
    if problem.units is None or design.innermost is None:
        return
    for term in design.terms:
        columns = [column for column in term.columns if column not in design.aliased]
        # A term of several coefficients keeps its joint test.
        if columns and (len(term.columns) > 1 or design.names[columns[0]] not in design.inestimable):
            yield from (f"{term.name} {note}" for note in _notes(problem, problem.basis[columns]))


def _notes(problem: Problem, rows: Floats) -> Iterator[str]:
    design, matrix = problem.design, problem.matrix
    innermost, strata = design.innermost, Strata.of(design, matrix, rows)
    assert innermost is not None
    if written_out := [term.notation for term in design.random if term.is_written_out]:
        yield f"is tested in a mixed model with {' + '.join(written_out)} and nothing more"
        return
    clusters = strata.clusters
    is_plain = lies_between_units(matrix, rows, innermost.codes) or not (strata.is_serial or clusters)
    if is_plain and not any(innermost.is_nested_in(outer) for outer in clusters):
        clusters = [innermost, *clusters]
    if clusters:
        units = " and ".join(f"the {one.unit_count:,} units of {one.name!r}" for one in clusters)
        yield f"is judged against how {units} differ"
    if (df := df_between_units(problem, rows)) < _FEW_DF:
        yield f"can hardly be tested, with {counted(int(df), 'degree')} of freedom between units"
    for one in strata.few:
        yield f"is answered for {_these_units(one, matrix, rows)}"
    if strata.is_serial:
        source = time_order(problem.study.samples, design, innermost.codes).source
        units = _these_units(innermost, matrix, rows)
        yield f"is answered for {units}, with serial correlation in the order of {source}"


def _these_units(term: RandomTerm, matrix: Floats, rows: Floats) -> str:
    informing = len(_sizes_of_informing(term, matrix, rows))
    if informing < term.unit_count:
        return f"only those {informing:,} of the {term.unit_count:,} units of {term.name!r} that it rests on"
    return f"these {counted(informing, 'unit')} of {term.name!r} only"
