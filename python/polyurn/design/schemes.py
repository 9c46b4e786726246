"""Which samples or units a design lets a test take as independent, for one term."""

import functools
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from polyurn.base.arrays import Indices, indicator
from polyurn.design.hypotheses import Hypothesis
from polyurn.design.matrix import Design
from polyurn.design.permutations import PermutationPlan, Permutations, is_given
from polyurn.design.random_terms import MANY_UNITS, RandomTerm
from polyurn.design.time_order import TimeOrder, time_order

# A judgement, which keeps permutations for cages that have lost a mouse or two.
_NOTABLE_SIZE_RATIO = 1.3


@dataclass(frozen=True, eq=False)
class Scheme:
    """How the units bear on one term.

    Attributes:
        whole: The units that the term compares with one another, if any.
        inside: The units inside which it compares samples.
    """

    hypothesis: Hypothesis
    whole: RandomTerm | None
    inside: tuple[RandomTerm, ...]

    @classmethod
    def of(cls, hypothesis: Hypothesis) -> Self:
        units = [one for one in hypothesis.random if one.has_replicates]
        inside = tuple(one for one in units if _is_tested_inside(hypothesis, one))
        return cls(hypothesis, _joined([one for one in units if one not in inside]), inside)

    @classmethod
    def of_factor(cls, design: Design, samples: pl.DataFrame) -> Self:
        """For a design of one term."""
        return cls.of(Hypothesis.of_term(design, samples, design.terms[0]))

    @property
    def flipped(self) -> list[RandomTerm]:
        """The outermost units whose differences the term is judged against. Several are crossed."""
        units = [one for one in self.inside if self._can_judge(one)] + ([self.whole] if self.whole else [])
        return _outermost(units)

    @property
    def too_few(self) -> list[RandomTerm]:
        """The units that are too few to stand for others, so that the answer holds only for them."""
        return [one for one in self.inside if _may_have_slopes(one) and not self._can_judge(one)]

    def plan(self, labels: Indices, permutations: Permutations) -> PermutationPlan | None:
        """For a lone factor, the permutations of its labels, if any leave the null distribution as it is."""
        if self.whole and not is_given(permutations) and _sizes_follow(self.whole, labels):
            return None
        return self.studentized_plan(labels, permutations)

    def studentized_plan(self, labels: Indices, permutations: Permutations) -> PermutationPlan | None:
        """The same for a statistic that takes units by their means, and allows for groups that differ in variance."""
        if is_given(permutations) or not (self.whole or self.inside):
            return PermutationPlan.of(labels, self.hypothesis.random if is_given(permutations) else (), permutations)
        if self.whole and not self.inside and not self.hypothesis.units_that_vary(self.whole).any():
            return PermutationPlan.of(labels, (self.whole,), permutations)
        if not self.whole and len(self.inside) == 1 and _are_pairs(self.inside[0]):
            return PermutationPlan.of(labels, self.inside, permutations)
        return None

    def describe(self, flipped: RandomTerm | None) -> str:
        if flipped:
            how = f"{'by whole' if flipped is self.whole else 'within each'} {flipped.name}"
        elif self.too_few:
            how = f"as series within each {self.innermost.name} in the order of {self.time_order.source}"
        elif self.inside:
            how = f"within each {self.innermost.name}"
        else:
            how = "freely"
        limits = " and ".join(f"these {one.unit_count} {one.name} units" for one in self.too_few)
        return f"{how}, for {limits} only" if limits else how

    @property
    def innermost(self) -> RandomTerm:
        return max(self.inside, key=lambda one: one.unit_count)

    @functools.cached_property
    def time_order(self) -> TimeOrder:
        return time_order(self.hypothesis.samples, self.hypothesis.design, self.innermost.codes)

    @property
    def series(self) -> list[Indices]:
        """The samples of each innermost unit, in the order of time."""
        return np.split(self.time_order.order, np.cumsum(np.bincount(self.innermost.codes))[:-1])

    @property
    def is_of_series(self) -> bool:
        """Whether the term is judged against the variation inside a few units."""
        return bool(self.too_few) and not self.flipped

    @functools.cached_property
    def has_phases(self) -> bool:
        """Whether the term is made of factors whose levels last a while, in a few series whose times are known."""
        variables = self.hypothesis.variables
        if not (self.is_of_series and np.isin(variables, (0, 1)).all() and self.time_order.has_times):
            return False
        lasts = [(variables[one[1:]] == variables[one[:-1]]).all(axis=1) for one in self.series]
        return bool(np.concatenate(lasts).mean() > 0.5)

    def _can_judge(self, units: RandomTerm) -> bool:
        """Pairs, however few, have no replicates inside them to be judged against instead."""
        enough = self.hypothesis.units_that_vary(units).sum() >= MANY_UNITS
        return _are_pairs(units) or (_may_have_slopes(units) and bool(enough))


def _sizes_follow(units: RandomTerm, labels: Indices) -> bool:
    """Whether one group's units have notably more samples than another's, so that they cannot trade places."""
    sizes = np.bincount(labels) / np.bincount(labels, 1 / np.bincount(units.codes)[units.codes])
    return bool(sizes.max() > _NOTABLE_SIZE_RATIO * sizes.min())


def _are_pairs(units: RandomTerm) -> bool:
    return bool(np.bincount(units.codes).max() <= 2)


def _may_have_slopes(units: RandomTerm) -> bool:
    """A formula's `(1 | subject)` says that subjects differ only in their intercepts."""
    return bool(units.slopes) or not units.is_written_out


def _is_tested_inside(hypothesis: Hypothesis, units: RandomTerm) -> bool:
    """Not if that would lose part of the term, or rest on a few units where many could be compared."""
    rank = hypothesis.rank_within(units)
    if not rank or units.unit_count < MANY_UNITS:
        return rank > 0
    varying = hypothesis.units_that_vary(units)
    others = hypothesis.variables[~varying[units.codes] & (np.bincount(units.codes) > 1)[units.codes]]
    is_mostly_between = varying.sum() < MANY_UNITS and (others != others[:1]).any()
    return rank == hypothesis.df and not is_mostly_between


def _outermost(units: list[RandomTerm]) -> list[RandomTerm]:
    kept: list[RandomTerm] = []
    for one in sorted(units, key=lambda one: one.unit_count):
        if not any(one.is_nested_in(outer) for outer in kept):
            kept.append(one)
    return kept


def _joined(units: list[RandomTerm]) -> RandomTerm | None:
    """The smallest sets of samples that share no unit of any kind."""
    from scipy.sparse import hstack
    from scipy.sparse.csgraph import connected_components

    units = _outermost(units)
    if len(units) < 2:
        return units[0] if units else None
    members = hstack([indicator(one.codes, one.unit_count) for one in units])
    codes = connected_components(members.T @ members, directed=False)[1][units[0].codes]
    return replace(units[0], name=" and ".join(one.name for one in units), codes=codes.astype(np.intp))
