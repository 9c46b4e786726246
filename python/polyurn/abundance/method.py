"""A method of differential abundance, and its fit to a study."""

from __future__ import annotations

import dataclasses
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import polars as pl

from polyurn.abundance.estimates import Estimates, Shift
from polyurn.abundance.problem import Hypotheses, Problem
from polyurn.abundance.strata import dependence_notes
from polyurn.abundance.units import check_random_terms
from polyurn.base.arrays import Floats, Indices
from polyurn.base.errors import InputError
from polyurn.base.running import Run
from polyurn.data.study import Study
from polyurn.design import Design

HYPERPARAMETER_COLUMNS = {
    "parameter": pl.String,
    **dict.fromkeys(["mean", "std_error", "lower", "upper", "ess", "r_hat"], pl.Float64),
}


@dataclass(frozen=True, kw_only=True)
class Method(ABC):
    """A way to estimate and test effects. Its fields are its options.

    Attributes:
        name: What `method=` and the settings call it.
        effect: What the column `log2_fold_change` holds.
        models_abundance: Whether that is a change in abundance, and not in something else, such as presence.
        has_random_terms: Whether it takes `unit=`.
    """

    name: ClassVar[str]
    effect: ClassVar[str] = "log2 fold change"
    models_abundance: ClassVar[bool] = True
    has_random_terms: ClassVar[bool] = False

    @property
    @abstractmethod
    def description(self) -> str:
        """The model in words, as a paper's methods would name it."""

    @property
    def settings(self) -> dict[str, Any]:
        """Its name and its options."""
        return {"method": self.name, **dataclasses.asdict(self)}

    def check_design(self, design: Design) -> None:
        """Refuses a design that the method cannot fit."""
        if design.random and not self.has_random_terms:
            raise InputError(
                f'The method "{self.name}" has no random intercepts. With unit=, use another method; '
                "pairs can also be a term of the formula."
            )
        check_random_terms(design)

    def problem(
        self,
        study: Study,
        design: Design,
        *,
        normalization: str,
        center: bool | None,
        min_prevalence: float,
        min_samples: int = 2,
    ) -> Problem:
        """The study and its design, as this method is to fit them. Only abundance is centred without being asked."""
        self.check_design(design)
        problem = Problem.of(
            study,
            design,
            normalization=normalization,
            center=center if self.models_abundance else center or False,
            min_prevalence=min_prevalence,
            min_samples=min_samples,
            centred_too=self.models_abundance,
        )
        return self._adapted(problem)

    def _adapted(self, problem: Problem) -> Problem:
        return problem

    @abstractmethod
    def fit(self, problem: Problem, hypotheses: Hypotheses, run: Run) -> tuple[Fit, Estimates]:
        """The fit, and its answers to the first hypotheses, which tell a sampler how long to run."""


@dataclass(frozen=True, eq=False)
class Fit(ABC):
    """What a method learnt from a problem, as plain data. Contrasts are asked of it."""

    method: Method
    shift: Shift

    @abstractmethod
    def test(self, problem: Problem, hypotheses: Hypotheses, run: Run) -> Estimates:
        """Answers more hypotheses about the problem that was fitted."""

    def notes(self, problem: Problem) -> list[str]:
        """Lines for the headline, on how the terms were tested."""
        return list(dependence_notes(problem))

    def factor_scores(self) -> Floats | None:
        """Samples × the latent factors that were adjusted for."""
        return None

    def hyperparameters(self) -> pl.DataFrame:
        """The posterior of the parameters of the prior that the features share."""
        return pl.DataFrame(schema=HYPERPARAMETER_COLUMNS)

    def draws(self, problem: Problem, rows: Floats, features: Indices, per_chain: int, run: Run) -> np.ndarray:
        """Chains × draws × these tested features × the contrasts `rows`, with σ after the last contrast."""
        raise InputError("Only the default method, poisson_lognormal, has posterior draws, and only without factors.")
