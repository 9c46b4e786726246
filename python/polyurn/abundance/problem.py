"""What every method of differential abundance is given, and what it gives back."""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from polyurn import _core
from polyurn.abundance.offsets import NORMALIZATIONS, log_offsets
from polyurn.abundance.scaling import EFFECT_SD, centring_probes, prior_basis
from polyurn.arrays import Floats, Indices, SparseParts, sparse_parts
from polyurn.design import Design
from polyurn.errors import InputError
from polyurn.running import Run
from polyurn.study import Study

if TYPE_CHECKING:
    from polyurn.arrays import Sparse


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
        untested: For each feature that is left out, why; for the others, nothing.
        sums: How many of the last features are sums of the others, and so have no say in centring.
    """

    study: Study
    design: Design
    offsets: Floats
    untested: np.ndarray
    center: bool
    units: Indices | None = None
    effect_sd: float = EFFECT_SD
    sums: int = 0

    @classmethod
    def of(
        cls,
        study: Study,
        design: Design,
        *,
        normalization: str = "median_ratio",
        center: bool | None = None,
        min_prevalence: float = 0.1,
        min_samples: int = 2,
        units: Indices | None = None,
    ) -> Self:
        if not isinstance(normalization, str):
            raise InputError(
                "normalization must be a name. To use known sizes, add them to the sample table as a column."
            )
        if center not in (None, True, False):
            raise InputError(f"center must be True, False or None, not {center!r}.")
        untested = untested_in(study, min_prevalence, min_samples)
        center = normalization in NORMALIZATIONS if center is None else bool(center)
        offsets = log_offsets(study, normalization)
        return cls(study, design, offsets, untested, center, units)

    @functools.cached_property
    def tested(self) -> np.ndarray:
        return np.asarray(self.untested == "")

    @property
    def notes(self) -> np.ndarray:
        """For each feature, why it is left out, or None."""
        return np.array([reason or None for reason in self.untested], dtype=object)

    @property
    def counts(self) -> Sparse:
        """The tested features' rows."""
        return self.study.to_sparse()[self.tested]

    @property
    def mean_counts(self) -> Floats:
        """Each tested feature's mean in a sample of the typical size."""
        return np.asarray(self.counts @ np.exp(self.offsets.mean() - self.offsets) / len(self.offsets))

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
        if not self.center:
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
class Estimates:
    """A method's answers on the natural-log scale: tested features × contrasts, or × joint hypotheses.

    Attributes:
        shift: The common shift of the coordinates.
        method: Gives answers that agree with these to other questions.
        columns: More columns for the table.
        poor: Where chains mixed poorly.
        hyperparameters: The draws of each parameter of a shared prior, with their ESS and R-hat.
    """

    mean: Floats
    sd: Floats
    lower: Floats
    upper: Floats
    ln_p_value: Floats
    ln_joint_p_value: Floats
    shift: Floats
    method: Method
    columns: Mapping[str, Floats] = field(default_factory=dict)
    poor: np.ndarray | None = None
    hyperparameters: Mapping[str, tuple[np.ndarray, float, float]] = field(default_factory=dict)


class Method(ABC):
    """A way to estimate and test effects."""

    @abstractmethod
    def fit(self, problem: Problem, contrasts: Floats, joint: Sequence[Floats], run: Run) -> Estimates:
        """Estimates each row of `contrasts`, and tests the rows of each of `joint` together. All are in coordinates."""


def untested_in(study: Study, min_prevalence: float, min_samples: int) -> np.ndarray:
    """For each feature that is too rare to test, a note that says so; for the others, nothing."""
    tested = study.is_prevalent(min_samples=min_samples, min_prevalence=min_prevalence)
    fewest = max(min_samples, int(np.ceil(min_prevalence * study.shape[1] - 1e-9)))
    if not tested.any():
        raise InputError(f"No feature occurs in {fewest} or more samples. Lower min_prevalence or min_samples.")
    return np.where(tested, "", f"not tested: in fewer than {fewest} of the samples").astype(object)


def wald_statistics(values: Floats, covariances: Floats) -> Floats:
    """From features × rows, and features × rows × rows."""
    return np.asarray((values * np.linalg.solve(covariances, values[..., None])[..., 0]).sum(axis=1))


def ln_f_tails(statistics: Floats, rows: float | Floats, freedom: float | Floats) -> Floats:
    """The log p-values of χ²-like statistics of this many rows, whose scale was estimated."""
    from scipy.special import fdtrc

    return np.log(np.maximum(fdtrc(rows, freedom, statistics / rows), np.finfo(np.float64).tiny))


def t_intervals(mean: Floats, sd: Floats, freedom: float | Floats) -> tuple[Floats, Floats]:
    from scipy.special import stdtrit

    # The quantile is slow to find and nearly linear in the reciprocal.
    reciprocals = np.linspace(1e-9, 1, 200)
    reach = sd * np.exp(np.interp(1 / np.asarray(freedom), reciprocals, np.log(stdtrit(1 / reciprocals, 0.975))))
    return mean - reach, mean + reach
