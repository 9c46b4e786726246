"""What every method of differential abundance is given, and what it gives back."""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Self

import numpy as np

from polyurn import _core
from polyurn.abundance.effect_prior import EFFECT_SD, centring_probes, prior_basis
from polyurn.base.arrays import Floats, Indices, SparseParts, sparse_parts
from polyurn.base.running import Run
from polyurn.data.study import Study
from polyurn.design import Design
from polyurn.prepare.detection import as_counts, detection_limits, in_reads
from polyurn.prepare.normalization import NORMALIZATIONS, check_scale, log_offsets
from polyurn.prepare.prevalence import untested_in
from polyurn.stats.tails import t_intervals

if TYPE_CHECKING:
    from polyurn.base.arrays import Sparse


class Centring(NamedTuple):
    """The core's `Centring`."""

    probes: Floats
    voters: int


@dataclass(frozen=True, eq=False)
class Regression:
    """The tested features and their design, as the core takes them."""

    counts: SparseParts
    design: Floats
    offsets: Floats
    centring: Centring | None


@dataclass(frozen=True, eq=False)
class Problem:
    """A study and its design. Methods work in *coordinates*, which `basis` turns into the design's coefficients.

    Attributes:
        offsets: Each sample's log size, in reads.
        untested: For each feature that is left out, why; for the others, nothing.
        center: Whether the main answer is the centred one.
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
    units: Indices | None = None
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
        units: Indices | None = None,
        centred_too: bool = False,
    ) -> Self:
        check_scale(study, normalization, center)
        limits = detection_limits(study, design.matrix)
        untested = untested_in(as_counts(study, limits), min_prevalence, min_samples)
        center = normalization == "median_ratio" if center is None else bool(center)
        is_absolute = normalization not in NORMALIZATIONS
        offsets = log_offsets(study, normalization, limits)
        return cls(study, design, offsets, untested, center, units, EFFECT_SD, 0, centred_too, is_absolute, limits)

    @functools.cached_property
    def tested(self) -> np.ndarray:
        return np.asarray(self.untested == "")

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
        """Each sample's size, in the table's own units."""
        return np.exp(self.offsets) * (1 if self.detection_limits is None else self.detection_limits)

    @property
    def size_slopes(self) -> Floats:
        """The design's coefficients for the log of size over total: the shift that normalization takes out."""
        totals = self.totals
        kept = totals > 0
        return np.asarray(np.linalg.lstsq(self.design.matrix[kept], np.log(self.sizes[kept] / totals[kept]))[0])

    @property
    def mean_counts(self) -> Floats:
        """Each tested feature's mean in a sample of the typical size, in the table's own units."""
        sizes = self.sizes
        return np.asarray(self.study.to_sparse()[self.tested] @ (np.exp(np.log(sizes).mean()) / sizes) / len(sizes))

    @functools.cached_property
    def ranges(self) -> tuple[Floats, np.ndarray]:
        """How far each column of the design varies, and whether it is a number that the others nearly determine.

        The powers or splines of one number are such: each can change only as far as the others leave it free to.
        """
        matrix = self.design.matrix
        weights = np.linalg.pinv(matrix / np.linalg.norm(matrix, axis=0)) / np.linalg.norm(matrix, axis=0)[:, None]
        whole, free = np.ptp(matrix, axis=0), 2 * np.ptp(weights, axis=1) / (weights**2).sum(axis=1)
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
        """Coefficients × coordinates. Under their prior the coordinates are standard normal."""
        return prior_basis(self.design, self.effect_sd)

    @property
    def matrix(self) -> Floats:
        """Samples × coordinates."""
        # Row by row, so that equal rows of the design stay equal to the last bit.
        return np.asarray(np.einsum("ij,jk->ik", self.design.matrix, self.basis, optimize=False))

    @property
    def centring(self) -> Centring | None:
        if not (self.center or self.centred_too):
            return None
        voters = self.tested[: len(self.tested) - self.sums].sum() or self.tested.sum()
        return Centring(centring_probes(self.design, self.basis), int(voters))

    def regression(self) -> Regression:
        return Regression(sparse_parts(self.counts), self.matrix, self.offsets, self.centring)

    def common_shift(self, estimate: Callable[[Floats], tuple[Floats, ...]], run: Run) -> tuple[Floats, Floats]:
        """The shift of the coordinates that all features share, and the covariance of its error.

        `estimate(rows)` starts with each feature's values of those contrasts, and their covariances.
        """
        width, centring = self.basis.shape[1], self.centring
        if centring is None:
            return np.zeros(width), np.zeros((width, width))
        values, covariances = zip(*(estimate(probe[None])[:2] for probe in centring.probes), strict=True)
        variances = np.hstack(covariances)[:, :, 0]
        return _core.common_shift(sparse_parts(self.counts), centring, np.hstack(values), variances, run)


@dataclass(frozen=True, eq=False)
class Answers:
    """The model's own values on the natural-log scale: tested features × contrasts, or × joint hypotheses.

    `visible` is the share of each value that the reads can show; none if the values are not fold changes.
    """

    mean: Floats
    sd: Floats
    lower: Floats
    upper: Floats
    ln_p_value: Floats
    ln_joint_p_value: Floats
    visible: Floats | None


@dataclass(frozen=True, eq=False)
class Estimates:
    """A method's answers.

    Attributes:
        main: The answers that were asked for.
        centred: Those against the typical feature, if the problem has a centring.
        shift: The common shift of the coordinates.
        method: Gives answers that agree with these to other questions.
        columns: More columns for the table.
        poor: Where chains mixed poorly.
        hyperparameters: The draws of each parameter of a shared prior, with their ESS and R-hat.
    """

    main: Answers
    centred: Answers | None
    shift: Floats
    shift_covariance: Floats
    method: Method
    columns: Mapping[str, Floats] = field(default_factory=dict)
    poor: np.ndarray | None = None
    hyperparameters: Mapping[str, tuple[np.ndarray, float, float]] = field(default_factory=dict)

    @classmethod
    def of(
        cls, problem: Problem, answers: Callable[[bool], Answers], shift: tuple[Floats, Floats], method: Method
    ) -> Self:
        """`answers(centred)` is asked only for what the problem wants."""
        centred = answers(True) if problem.center or problem.centred_too else None
        return cls(centred if problem.center and centred else answers(False), centred, *shift, method)


class Method(ABC):
    """A way to estimate and test effects."""

    effect: ClassVar[str] = "log2 fold change"

    @abstractmethod
    def fit(self, problem: Problem, contrasts: Floats, joint: Sequence[Floats], run: Run) -> Estimates:
        """Estimates each row of `contrasts`, and tests the rows of each of `joint` together. All are in coordinates."""


def t_answers(tests: Sequence[tuple[Floats, Floats, Floats, Floats]], singles: int, visible: Floats | None) -> Answers:
    """From each hypothesis's values, standard errors, degrees of freedom and log p-values; `singles` come first."""
    mean, sd, degrees, ln_p_values = (np.column_stack(parts) for parts in zip(*tests, strict=True))
    mean, sd, degrees = mean[:, :singles], sd[:, :singles], degrees[:, :singles]
    ln_singles, ln_joint = np.hsplit(ln_p_values, [singles])
    visible = None if visible is None else np.broadcast_to(visible, mean.shape)
    return Answers(mean, sd, *t_intervals(mean, sd, degrees), ln_singles, ln_joint, visible)
