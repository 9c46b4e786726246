"""What every method of differential abundance is given: a study with its design, and hypotheses about it."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from polyurn.abundance.effect_prior import EFFECT_SD, centring_probes, prior_basis
from polyurn.base.arrays import Floats, Indices, SparseParts, sparse_parts
from polyurn.base.errors import DesignError, InputError
from polyurn.data.study import Study
from polyurn.design import Design, Term
from polyurn.prepare.detection import as_counts, detection_limits, in_reads
from polyurn.prepare.normalization import NORMALIZATIONS, check_scale, log_offsets
from polyurn.prepare.prevalence import untested_in

if TYPE_CHECKING:
    from polyurn.base.arrays import Sparse


class Centring(NamedTuple):
    """The core's `Centring`: the contrasts to centre, and how many of the first features decide their centre."""

    probes: Floats
    features: int


@dataclass(frozen=True, eq=False)
class Regression:
    """The tested features and their design, as the core takes them."""

    counts: SparseParts
    design: Floats
    offsets: Floats
    centring: Centring | None


@dataclass(frozen=True, eq=False)
class Problem:
    """A study and its design.

    Methods work in *coordinates*: the design's coefficients, transformed so that their prior is the standard normal.
    `basis` turns them back.

    Attributes:
        offsets: Each sample's log size factor, in reads.
        untested: For each feature that is left out, why; for the others, nothing.
        center: Whether the main answer is the centred one.
        effect_sd: The standard deviation of the prior for natural-log effects.
        sums: How many of the last features are sums of the others, and so have no say in centring.
        centred_too: Whether to give the centred answer beside an uncentred main one.
        is_absolute: Whether the sizes are known, so that changes are absolute.
        detection_limits: In a table of proportions, the value of one read in each sample.
    """

    study: Study
    design: Design
    offsets: Floats
    untested: np.ndarray
    center: bool
    effect_sd: float = EFFECT_SD
    sums: int = 0
    centred_too: bool = False
    is_absolute: bool = False
    detection_limits: Floats | None = None

    @classmethod
    def of(
        cls,
        study: Study,
        design: Design,
        *,
        normalization: str,
        center: bool | None,
        min_prevalence: float = 0.1,
        min_samples: int = 2,
        centred_too: bool = False,
    ) -> Self:
        check_scale(study, normalization, center)
        limits = detection_limits(study, design.full_rank_matrix)
        return cls(
            study,
            design,
            untested=untested_in(as_counts(study, limits), min_prevalence, min_samples),
            offsets=log_offsets(study, normalization, limits),
            center=normalization == "median_ratio" if center is None else bool(center),
            centred_too=centred_too,
            is_absolute=normalization not in NORMALIZATIONS,
            detection_limits=limits,
        )

    @functools.cached_property
    def tested(self) -> np.ndarray:
        return np.asarray(self.untested == "")

    @property
    def units(self) -> Indices | None:
        """Each sample's unit of the innermost kind, which gets a random intercept; none if there is none."""
        innermost = self.design.innermost
        return None if innermost is None else innermost.codes

    @property
    def counts(self) -> Sparse:
        """The tested features' reads."""
        return in_reads(self.study.to_sparse()[self.tested], self.detection_limits)

    @property
    def totals(self) -> Floats:
        """Each sample's total, in the table's own units."""
        table = self.study.to_sparse()
        return np.asarray((table[: -self.sums] if self.sums else table).sum(axis=0))

    @property
    def sizes(self) -> Floats:
        """Each sample's size factor, in the table's own units."""
        return np.exp(self.offsets) * (1 if self.detection_limits is None else self.detection_limits)

    @property
    def size_slopes(self) -> Floats:
        """The design's coefficients for the log of size over total: the shift that normalization takes out."""
        totals = self.totals
        kept = totals > 0
        return np.asarray(np.linalg.lstsq(self.design.matrix[kept], np.log(self.sizes[kept] / totals[kept]))[0])

    @functools.cached_property
    def mean_counts(self) -> Floats:
        """Each tested feature's mean in a sample of the typical size, in the table's own units."""
        sizes = self.sizes
        return np.asarray(self.study.to_sparse()[self.tested] @ (np.exp(np.log(sizes).mean()) / sizes) / len(sizes))

    @functools.cached_property
    def largest_changes(self) -> Floats:
        """For each tested feature with zeros, the log of its greatest abundance over half the table's least."""
        table = self.study.to_sparse()
        abundances, present = table.data / self.sizes[table.indices], np.diff(table.indptr)
        greatest = np.zeros(table.shape[0])
        greatest[present > 0] = np.maximum.reduceat(abundances, table.indptr[:-1][present > 0])
        has_zeros = present[self.tested] < table.shape[1]
        return np.where(has_zeros, np.log(2 * greatest[self.tested]) - np.log(abundances.min()), np.inf)

    @functools.cached_property
    def ranges(self) -> tuple[Floats, np.ndarray]:
        """How far each column of the design varies, and whether it is a number that the others nearly determine.

        The powers or splines of one number are such: each can change only as far as the others leave it free to.
        """
        matrix = self.design.full_rank_matrix
        weights = np.linalg.pinv(matrix / np.linalg.norm(matrix, axis=0)) / np.linalg.norm(matrix, axis=0)[:, None]
        whole, free = np.ptp(matrix, axis=0), 2 * np.ptp(weights, axis=1) / (weights**2).sum(axis=1)
        # An aliased column has no range of its own.
        places = np.array(self.design.aliased, dtype=np.intp) - np.arange(len(self.design.aliased))
        whole, free = np.insert(whole, places, 1), np.insert(free, places, 1)
        is_tied = self.is_slope & (free < whole)
        return np.where(is_tied, free, whole), is_tied

    @property
    def is_slope(self) -> np.ndarray:
        """For each column of the design, whether a number is part of it."""
        numeric = [not all(one.levels for one in term.variables) for term in self.design.terms for _ in term.columns]
        return np.array([False, *numeric])

    def spans(self, contrasts: Floats) -> Floats:
        """For rows of weights of the coefficients, the units that the samples cover: 1, or for a slope its range."""
        per_range = contrasts[:, 1:] / self.ranges[0][1:]
        return np.asarray(1 / np.maximum(np.maximum(per_range, 0).sum(axis=1), np.maximum(-per_range, 0).sum(axis=1)))

    @functools.cached_property
    def basis(self) -> Floats:
        """Coefficients × coordinates."""
        return prior_basis(self.design, self.effect_sd)

    @functools.cached_property
    def matrix(self) -> Floats:
        """Samples × coordinates."""
        # Row by row, so that equal rows of the design stay equal to the last bit.
        return np.asarray(np.einsum("ij,jk->ik", self.design.matrix, self.basis, optimize=False))

    @property
    def has_centring(self) -> bool:
        return self.center or self.centred_too

    @property
    def centring(self) -> Centring | None:
        if not self.has_centring:
            return None
        features = self.tested[: len(self.tested) - self.sums].sum() or self.tested.sum()
        return Centring(centring_probes(self.design, self.effect_sd), int(features))

    def regression(self) -> Regression:
        return Regression(sparse_parts(self.counts), self.matrix, self.offsets, self.centring)


@dataclass(frozen=True, eq=False)
class Hypotheses:
    """What a fit is asked, by name.

    Attributes:
        basis: The problem's.
        contrasts: The weights of the design's coefficients in each contrast that is to be estimated and tested.
        joint: The design's columns in each term that is to be tested as a whole.
        inestimable: The contrasts that were asked for, but need a combination of levels that no sample has.
    """

    basis: Floats
    contrasts: Mapping[str, Floats]
    joint: Mapping[str, Sequence[int]] = field(default_factory=dict)
    inestimable: Sequence[str] = ()

    @classmethod
    def of_design(cls, problem: Problem, contrasts: Sequence[tuple[str, object, object]] = ()) -> Self:
        """Every coefficient, every term of several, and these comparisons of two levels."""
        if any(isinstance(contrast, str) or len(contrast) != 3 for contrast in contrasts):
            raise InputError(f'contrasts must be a list such as [("group", "treated", "placebo")], not {contrasts!r}.')
        design = problem.design
        weights = dict(zip(design.names[1:], np.eye(len(design.names))[1:], strict=True))
        weights |= [design.level_contrast(*contrast) for contrast in contrasts]
        estimable = {name: own for name, own in weights.items() if design.can_estimate(own)}
        if not estimable:
            raise DesignError("So many combinations of levels have no sample that no coefficient can be estimated.")
        joint = {term.name: columns for term in design.terms if (columns := _joint_columns(design, term))}
        return cls(problem.basis, estimable, joint, [name for name in weights if name not in estimable])

    @classmethod
    def of_term(cls, problem: Problem, term: Term) -> Self:
        """One test of the term: a joint one, or that of its one coefficient. It is empty if nothing is estimable."""
        design, joint = problem.design, _joint_columns(problem.design, term)
        contrasts = {design.names[column]: np.eye(len(design.names))[column] for column in _testable(design, term)[:1]}
        inestimable = [design.names[column] for column in term.columns if design.names[column] in design.inestimable]
        return cls(problem.basis, contrasts, {term.name: joint} if joint else {}, inestimable)

    @functools.cached_property
    def weights(self) -> Floats:
        """Contrasts × coefficients."""
        return np.array(list(self.contrasts.values()))

    @functools.cached_property
    def contrast_rows(self) -> Floats:
        """Contrasts × coordinates."""
        return self.weights @ self.basis

    @property
    def joint_rows(self) -> list[Floats]:
        return [self.basis[list(columns)] for columns in self.joint.values()]

    @property
    def matrices(self) -> list[Floats]:
        """The L of each hypothesis L β = 0 about the coordinates β: the contrasts, and then the joint ones."""
        return [*self.contrast_rows[:, None], *self.joint_rows]


def _joint_columns(design: Design, term: Term) -> list[int]:
    """The columns of the term's joint test; none if one coefficient's own test says it all."""
    columns = _testable(design, term)
    return [] if len(columns) == 1 and design.names[columns[0]] not in design.inestimable else columns


def _testable(design: Design, term: Term) -> list[int]:
    """An interaction is tested by all that it adds to the other terms, and a term inside one by what is estimable."""
    if any(outer.contains(term) for outer in design.terms):
        return [column for column in term.columns if design.names[column] not in design.inestimable]
    return [column for column in term.columns if column not in design.aliased]
