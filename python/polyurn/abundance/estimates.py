"""What a fit answers to some hypotheses."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from polyurn import _core
from polyurn.abundance.problem import Hypotheses, Problem
from polyurn.base.arrays import Floats, sparse_parts
from polyurn.base.running import Run
from polyurn.stats.tails import ln_corrected_f_tails, t_quantiles, wald_statistics


@dataclass(frozen=True, eq=False)
class Shift:
    """The change in the coordinates that all features share, and the covariance of its error."""

    mean: Floats
    covariance: Floats

    @classmethod
    def none(cls, problem: Problem) -> Self:
        width = problem.basis.shape[1]
        return cls(np.zeros(width), np.zeros((width, width)))

    @classmethod
    def of(cls, problem: Problem, estimate: Callable[[Floats], tuple[Floats, Floats]], run: Run) -> Self:
        """`estimate(rows)` gives each feature's values of those contrasts, and their covariance."""
        centring = problem.centring
        if centring is None:
            return cls.none(problem)
        values, covariances = zip(*(estimate(probe[None]) for probe in centring.probes), strict=True)
        variances = np.hstack(covariances)[:, :, 0]
        return cls(*_core.common_shift(sparse_parts(problem.counts), centring, np.hstack(values), variances, run))

    def removed_from(self, rows: Floats, values: Floats, covariances: Floats) -> tuple[Floats, Floats]:
        """Estimates of the contrasts `rows` as measured from the shift, whose error adds to theirs."""
        return values - rows @ self.mean, covariances + rows @ self.covariance @ rows.T


class FTest(NamedTuple):
    """One hypothesis for each feature. `estimate` and `std_error` are those of its first contrast."""

    estimate: Floats
    std_error: Floats
    df: Floats
    ln_p_value: Floats

    @classmethod
    def wald(cls, values: Floats, covariances: Floats, df: float | Floats, sphericity: float | Floats = 1) -> Self:
        """From features × contrasts, and features × contrasts × contrasts."""
        ln_p_values = ln_corrected_f_tails(wald_statistics(values, covariances), values.shape[1], df, sphericity)
        return cls(values[:, 0], np.sqrt(covariances[:, 0, 0]), np.broadcast_to(df, len(values)), ln_p_values)


@dataclass(frozen=True, eq=False)
class Answers:
    """The model's own values on the natural-log scale: tested features × contrasts, or × joint hypotheses.

    `visible` is the fraction of each value that the reads can show; none if the values are not fold changes.
    """

    mean: Floats
    sd: Floats
    lower: Floats
    upper: Floats
    ln_p_value: Floats
    ln_joint_p_value: Floats
    visible: Floats | None

    @classmethod
    def of_tests(cls, tests: Sequence[FTest], hypotheses: Hypotheses, visible: Floats | None) -> Self:
        """From a test of each of the hypotheses' `matrices`, with Student's intervals."""
        contrasts = len(hypotheses.contrasts)
        *estimates, ln_p_values = (np.column_stack(parts) for parts in zip(*tests, strict=True))
        mean, sd, df = (values[:, :contrasts] for values in estimates)
        margin = sd * t_quantiles(df)
        ln_p_value, ln_joint_p_value = np.hsplit(ln_p_values, [contrasts])
        visible = None if visible is None else np.broadcast_to(visible, mean.shape)
        return cls(mean, sd, mean - margin, mean + margin, ln_p_value, ln_joint_p_value, visible)


@dataclass(frozen=True, eq=False)
class Estimates:
    """A fit's answers.

    Attributes:
        main: The answers that were asked for.
        centred: Those against the typical feature, if the problem has a centring.
        columns: More columns for the table.
        notes: Tested features × contrasts: what the table is to say of a row, if anything.
    """

    main: Answers
    centred: Answers | None
    columns: Mapping[str, Floats] = field(default_factory=dict)
    notes: np.ndarray | None = None

    @classmethod
    def of(
        cls,
        problem: Problem,
        answers: Callable[[bool], Answers],
        columns: Mapping[str, Floats] | None = None,
        notes: np.ndarray | None = None,
    ) -> Self:
        """`answers(centred)` is asked only for what the problem wants."""
        centred = answers(True) if problem.has_centring else None
        return cls(centred if problem.center and centred else answers(False), centred, columns or {}, notes)

    @classmethod
    def unknown(cls, problem: Problem) -> Self:
        """NaN for each tested feature, in place of the answer to one hypothesis."""
        nan = np.full((int(problem.tested.sum()), 1), np.nan)
        return cls.of(problem, lambda _: Answers(nan, nan, nan, nan, nan, nan, None))
