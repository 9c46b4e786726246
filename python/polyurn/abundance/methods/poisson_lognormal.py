"""The Bayesian Poisson-lognormal model, which the core samples."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Literal, TypeAlias

import numpy as np
import polars as pl

from polyurn import _core
from polyurn.abundance.dependence import Dependence, needs_design_effects
from polyurn.abundance.effects import visible_fractions
from polyurn.abundance.estimates import Answers, Estimates, Shift
from polyurn.abundance.log_abundances import LogAbundances
from polyurn.abundance.method import HYPERPARAMETER_COLUMNS, Fit, Method
from polyurn.abundance.methods.sampled_tests import Widening, widened
from polyurn.abundance.problem import Hypotheses, Problem, Regression
from polyurn.base.arrays import Floats, Indices
from polyurn.base.errors import ConvergenceWarning, InputError, counted, warn
from polyurn.base.options import Bounds, Option, check_option
from polyurn.base.running import Run
from polyurn.design import Design
from polyurn.stats.convergence import GREATEST_R_HAT
from polyurn.stats.mixed_model import MixedModel

Prior: TypeAlias = Annotated[
    Literal["trend", "poisson", "common", "flat", "gamma", "inverse_gamma", "lognormal"],
    Option('The model for the features\' overdispersion. "trend" learns it as a function of abundance.'),
]
EffectSd: TypeAlias = Annotated[
    float | None,
    Option(
        "A plain normal prior with this sd for natural-log effects; 10 is the paper's. The default prior is as wide, "
        "but keeps p-values valid for rare features.",
        Bounds(0.01, 100),
    ),
]
Ess: TypeAlias = Annotated[
    int, Option("The effective sample size that each effect's chains run until.", Bounds(100, 1e6))
]

# An ESS below this fraction of the one asked for is poor. A judgement: the Monte Carlo error is then twice as large.
_POOR_ESS = 0.25
_MOST_DRAWS = 500_000_000
_PRIORS_IN_WORDS = {
    "trend": "a prior for the overdispersion that follows abundance",
    "poisson": "no overdispersion",
    "common": "one overdispersion for all features",
    "flat": "a flat prior for each feature's overdispersion",
    "gamma": "a shared gamma prior for the features' variances",
    "inverse_gamma": "a shared inverse gamma prior for the features' variances",
    "lognormal": "a shared lognormal prior for the features' variances",
}


@dataclass(frozen=True, eq=False)
class Model:
    """The core's `Model`."""

    regression: Regression
    prior: Prior
    presence_factor: bool
    units: Sequence[int] = ()


@dataclass(frozen=True, kw_only=True)
class PoissonLognormal(Method):
    """The Bayesian model of Jonsson et al. (2017), for any design. For feature i in sample j of unit s:

        yᵢⱼ ~ Poisson(exp(zᵢⱼ + offsetⱼ)),    zᵢⱼ ~ N(xⱼᵀ βᵢ + uᵢₛ, σᵢ²),    uᵢₛ ~ N(0, τᵢ²),

    where the features share the prior for σᵢ², and τᵢ = 0 without units. The options are those of
    `differential_abundance`; as `method=`, this object takes them to any call that fits it.

    >>> import polyurn as pu
    >>> pu.tree_test(pu.example(), "group", method=pu.PoissonLognormal(prior="gamma")).settings["prior"]
    'gamma'
    """

    name = "poisson_lognormal"
    has_random_terms = True

    prior: Prior = "trend"
    effect_sd: EffectSd = None
    ess: Ess = 1000

    def __post_init__(self) -> None:
        check_option("prior", Prior, self.prior)
        check_option("effect_sd", EffectSd, self.effect_sd)
        check_option("ess", Ess, self.ess)

    @property
    def description(self) -> str:
        return f"a Bayesian Poisson-lognormal model (Jonsson et al. 2017), with {_PRIORS_IN_WORDS[self.prior]}"

    def check_design(self, design: Design) -> None:
        if design.random and self.prior in ("poisson", "common"):
            raise InputError(
                f'With unit= each feature needs a variance of its own, which prior="{self.prior}" denies it.'
            )
        super().check_design(design)

    def _adapted(self, problem: Problem) -> Problem:
        return problem if self.effect_sd is None else replace(problem, effect_sd=self.effect_sd)

    def fit(self, problem: Problem, hypotheses: Hypotheses, run: Run) -> tuple[Fit, Estimates]:
        posterior = _sample(self, problem, hypotheses, float(self.ess), run)
        lengths, prior = np.array(posterior["lengths"]), _hyperparameter_table(posterior)
        fit = SampledFit(self, Shift(*posterior["shift"]), run.seed, lengths, prior, dependence_of(problem))
        return fit, _estimates(fit, problem, hypotheses, posterior)


@dataclass(frozen=True, eq=False)
class SampledFit(Fit):
    """The draws would fill the memory, so it keeps what makes the same draws again.

    Attributes:
        lengths: The draws in each chain of each feature.
        shared_prior: The posterior of the hyperparameters.
    """

    method: PoissonLognormal
    seed: int
    lengths: Indices
    shared_prior: pl.DataFrame
    dependence: Dependence | None

    def test(self, problem: Problem, hypotheses: Hypotheses, run: Run) -> Estimates:
        posterior = _sample(self.method, problem, hypotheses, self.lengths.tolist(), replace(run, seed=self.seed))
        return _estimates(self, problem, hypotheses, posterior)

    def hyperparameters(self) -> pl.DataFrame:
        return self.shared_prior

    def draws(self, problem: Problem, rows: Floats, features: Indices, per_chain: int, run: Run) -> np.ndarray:
        shape = (len(features), len(rows) + 1, per_chain, _core.CHAINS)
        if math.prod(shape) > _MOST_DRAWS:
            raise InputError(
                f"That is {math.prod(shape):,} numbers, and the limit is {_MOST_DRAWS:,}. Name fewer features."
            )
        model = _model(self.method, replace(problem, centred_too=False))
        values = _core.poisson_lognormal_draws(model, rows, features.tolist(), per_chain, replace(run, seed=self.seed))
        return values.reshape(shape).transpose(3, 2, 0, 1)


def dependence_of(problem: Problem) -> Dependence | None:
    if not needs_design_effects(problem.design):
        return None
    logs = LogAbundances.of(problem).values
    return Dependence.of(problem, logs, MixedModel.of(logs, problem.matrix, problem.units, problem.mean_counts)[0])


def _model(method: PoissonLognormal, problem: Problem) -> Model:
    units = [] if problem.units is None else problem.units.tolist()
    return Model(problem.regression(), method.prior, presence_factor=method.effect_sd is None, units=units)


def _sample(
    method: PoissonLognormal, problem: Problem, hypotheses: Hypotheses, length: float | list[int], run: Run
) -> "_core.PoissonLognormalFit":
    """`length` is an effective sample size to reach, or each feature's number of draws."""
    model = _model(method, problem)
    return _core.poisson_lognormal_fit(model, hypotheses.contrast_rows, hypotheses.joint_rows, length, run)


def _estimates(
    fit: SampledFit, problem: Problem, hypotheses: Hypotheses, posterior: "_core.PoissonLognormalFit"
) -> Estimates:
    # The other priors are the paper's models of the variance, and stay as it has them.
    is_default = fit.method.prior == "trend"
    widenings = Widening.of_each(problem, hypotheses, posterior, fit.dependence, for_unequal_variances=is_default)

    def answers(centred: bool) -> Answers:
        own = posterior["centred"] if centred else posterior["uncentred"]
        visible = visible_fractions(
            problem, hypotheses.contrast_rows, own["mean"], posterior["coefficients"], posterior["variance"]
        )
        return widened(Answers(**own, visible=visible), widenings, fit.shift if centred else Shift.none(problem))

    ess, r_hat = posterior["ess"], posterior["r_hat"]
    ratios = np.full(ess.shape, np.nan)
    for place in widenings.keys() & range(len(hypotheses.contrasts)):
        ratios[:, place] = widenings[place].inflation.factor
    columns = {
        "overdispersion": overdispersion_of(posterior["variance"]),
        "variance_ratio": ratios,
        "ess": ess,
        "r_hat": r_hat,
    }
    if problem.units is not None:
        columns["unit_correlation"] = posterior["unit_share"]
    return Estimates.of(problem, answers, columns, mixing_notes(ess, r_hat, fit.method.ess))


def _hyperparameter_table(posterior: "_core.PoissonLognormalFit") -> pl.DataFrame:
    rows = [
        (name, *map(float, [draws.mean(), draws.std(ddof=1), *np.quantile(draws, [0.025, 0.975])]), ess, r_hat)
        for name, (draws, ess, r_hat) in posterior["hyperparameters"].items()
    ]
    return pl.DataFrame(rows, schema=HYPERPARAMETER_COLUMNS, orient="row")


def mixing_notes(ess: Floats, r_hat: Floats, wanted_ess: float) -> np.ndarray:
    """A note wherever the chains mixed poorly, with a warning if they did anywhere."""
    poor = ~((ess >= _POOR_ESS * wanted_ess) & (r_hat <= GREATEST_R_HAT))
    if poor.any():
        warn(
            f"The chains of {counted(int(poor.any(axis=1).sum()), 'feature')} mixed poorly; see the columns ess, "
            "r_hat and note. Fit fewer coefficients, test only commoner features (min_prevalence=), or raise ess=.",
            ConvergenceWarning,
        )
    return np.where(poor, "the chains mixed poorly", "").astype(object)


def overdispersion_of(variance: Floats) -> Floats:
    """φ = exp(σ²) − 1."""
    return np.expm1(np.minimum(variance, 700))
