"""`pu.differential_abundance`: which features differ between groups or along a covariate."""

from dataclasses import replace
from typing import Literal, TypeAlias, get_args

import numpy as np

from polyurn.abundance.factors import MOST_FACTORS, Adjusted
from polyurn.abundance.glm import NegativeBinomial, Presence
from polyurn.abundance.linear import Linear
from polyurn.abundance.poisson_lognormal import PoissonLognormal, Prior
from polyurn.abundance.problem import Method, Problem
from polyurn.abundance.result import DifferentialAbundance, design_settings
from polyurn.abundance.units import random_units
from polyurn.base.errors import InputError, check_choice, check_number
from polyurn.base.running import Progress, Seed, Threads, running
from polyurn.data.study import Study, require_study
from polyurn.design import Design
from polyurn.design.options import Contrasts, Formula, Reference, Unit
from polyurn.prepare.normalization import Center, Normalization
from polyurn.prepare.prevalence import MinPrevalence, MinSamples
from polyurn.results.analysis import analysis
from polyurn.results.result import settings_of

MethodName: TypeAlias = Literal["poisson_lognormal", "negative_binomial", "linear", "presence"]


@analysis
def differential_abundance(
    study: Study,
    formula: Formula,
    *,
    reference: Reference = None,
    contrasts: Contrasts = (),
    unit: Unit = None,
    factors: int | Literal["auto"] = 0,
    method: MethodName = "poisson_lognormal",
    prior: Prior = "trend",
    normalization: Normalization = "total",
    center: Center = None,
    effect_sd: float | None = None,
    min_prevalence: MinPrevalence = 0.1,
    min_samples: MinSamples = 2,
    ess: int = 1000,
    seed: Seed = 0,
    threads: Threads = None,
    progress: Progress = True,
) -> DifferentialAbundance:
    """Find the features whose abundance differs between groups or along a covariate.

    By default it fits the Bayesian Poisson-lognormal model of Jonsson et al. (2017), and a fold change is one of
    relative abundance. The table also has each change against the typical feature, in the columns `*_centered`.

    Args:
        study: The counts or proportions, and the sample table.
        unit: The column of subjects, pairs or cages, each of which gets a random intercept.
        factors: The number of latent factors to adjust for, or "auto". With any, an effect is what changed beyond
            community-wide shifts.
        method: The model. "linear" is the quickest, and "presence" asks only whether a feature is there.
        prior: The model for the features' overdispersion. "trend" learns it as a function of abundance.
        effect_sd: A plain normal prior with this sd for natural-log effects; 10 is the paper's. The default
            prior is as wide, but keeps p-values valid for rare features.
        ess: The effective sample size that each effect's chains run until.

    >>> import polyurn as pu
    >>> fit = pu.differential_abundance(pu.example(), "~ batch + group")
    >>> fit.terms
    ['batch[late vs early]', 'group[treated vs control]']
    """
    engine = method_named(method, unit, prior, effect_sd, ess)
    if factors != "auto":
        check_number('factors, unless it is "auto",', factors, 0, MOST_FACTORS, whole=True)
    if factors and (unit is not None or method == "presence"):
        raise InputError(
            'Latent factors need independent samples and a model of abundance: no unit=, and no "presence".'
        )
    design = Design.of(formula, require_study(study), reference, unit=unit)
    problem = Problem.of(
        study,
        design,
        normalization=normalization,
        center=center if method != "presence" else center or False,
        min_prevalence=min_prevalence,
        min_samples=min_samples,
        units=random_units(study, design, unit),
        centred_too=method != "presence",
    )
    if effect_sd is not None:
        problem = replace(problem, effect_sd=effect_sd)
    if method == "presence":
        problem = _without_ubiquitous(problem)
    if factors:
        engine = Adjusted.of(engine, problem, factors)
    if isinstance(engine, Adjusted) and center is None and not problem.is_absolute:
        # A shift of all features is the plainest of the community-wide shifts that factors take away.
        problem = replace(problem, center=True)
    settings = settings_of(
        "differential_abundance",
        **design_settings(formula, design, contrasts),
        unit=unit,
        factors=factors,
        method=method,
        prior=prior,
        normalization=normalization,
        center=problem.center,
        effect_sd=effect_sd,
        min_prevalence=min_prevalence,
        min_samples=min_samples,
        ess=ess,
        seed=seed,
    )
    with running(seed, threads, progress) as run:
        return DifferentialAbundance.of(problem, engine, contrasts, settings, run)


def method_named(
    name: str, unit: str | None, prior: Prior = "trend", effect_sd: float | None = None, ess: int = 1000
) -> Method:
    """The method, once it is known to suit the options."""
    check_choice("method", name, get_args(MethodName))
    check_choice("prior", prior, get_args(Prior))
    check_number("ess", ess, 100, 1e6)
    if effect_sd is not None:
        check_number("effect_sd", effect_sd, 0.01, 100)
    if unit is not None and name in ("negative_binomial", "presence"):
        raise InputError(
            f'The method "{name}" has no random intercepts. With unit=, use the default method or "linear"; '
            "pairs can also be a term of the formula."
        )
    if name == "poisson_lognormal":
        if unit is not None and prior in ("poisson", "common"):
            raise InputError(f'With unit= each feature needs a variance of its own, which prior="{prior}" denies it.')
        return PoissonLognormal(prior, effect_sd is None, ess)
    if prior != "trend" or effect_sd is not None:
        raise InputError(f'prior= and effect_sd= belong to the default method, not to "{name}".')
    return {"negative_binomial": NegativeBinomial(), "linear": Linear(), "presence": Presence()}[name]


def _without_ubiquitous(problem: Problem) -> Problem:
    everywhere = np.diff(problem.study.to_sparse().indptr) == problem.study.shape[1]
    if everywhere[problem.tested].all():
        raise InputError("Every feature that passes the filter is in every sample, so presence cannot differ.")
    return replace(problem, untested=np.where(everywhere, "not tested: in every sample", problem.untested))
