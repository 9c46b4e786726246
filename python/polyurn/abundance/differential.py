"""`pu.differential_abundance`: which features differ between groups or along a covariate."""

from dataclasses import replace
from typing import Literal

from polyurn.abundance.factors import MOST_FACTORS, AdjustedFit, LatentFactors
from polyurn.abundance.method import Method
from polyurn.abundance.methods import MethodOrName, as_method
from polyurn.abundance.methods.poisson_lognormal import EffectSd, Ess, PoissonLognormal, Prior
from polyurn.abundance.problem import Hypotheses
from polyurn.abundance.result import DifferentialAbundance, problem_settings
from polyurn.base.errors import InputError, check_number
from polyurn.base.running import Progress, Seed, Threads, running
from polyurn.data.study import Study, require_study
from polyurn.design import Design
from polyurn.design.options import Contrasts, Formula, Reference, Unit
from polyurn.prepare.contamination.followers import comparable_if_cleaned
from polyurn.prepare.normalization import Center, Normalization
from polyurn.prepare.prevalence import MinPrevalence, MinSamples
from polyurn.results.analysis import analysis
from polyurn.results.result import settings_of


@analysis
def differential_abundance(
    study: Study,
    formula: Formula,
    *,
    reference: Reference = None,
    contrasts: Contrasts = (),
    unit: Unit = None,
    factors: int | Literal["auto"] = 0,
    method: MethodOrName = "poisson_lognormal",
    prior: Prior = "trend",
    normalization: Normalization = "total",
    center: Center = None,
    effect_sd: EffectSd = None,
    min_prevalence: MinPrevalence = 0.1,
    min_samples: MinSamples = 2,
    ess: Ess = 1000,
    seed: Seed = 0,
    threads: Threads = None,
    progress: Progress = True,
) -> DifferentialAbundance:
    """Find the features whose abundance differs between groups or along a covariate.

    By default it fits the Bayesian Poisson-lognormal model of Jonsson et al. (2017), and a fold change is one of
    relative abundance. The table also has each change against the typical feature, in the columns `*_centered`.

    Args:
        study: The counts or proportions, and the sample table.
        formula: The design, such as "~ batch + group", or with lme4's random terms, "~ diet + (1 + day | mouse)". A
            column's name, or a list of names, is never evaluated.
        factors: The number of latent factors to adjust for, or "auto". With any, an effect is what changed beyond
            community-wide shifts.

    >>> import polyurn as pu
    >>> fit = pu.differential_abundance(pu.example(), "~ batch + group")
    >>> fit.terms
    ['batch[late vs early]', 'group[treated vs control]']
    """
    sampling = PoissonLognormal(prior=prior, effect_sd=effect_sd, ess=ess)
    method = _with_options(as_method(method), sampling)
    if factors != "auto":
        check_number('factors, unless it is "auto",', factors, 0, MOST_FACTORS, whole=True)
    design = Design.of(formula, require_study(study), reference, unit=unit, empty_cells=True)
    if (comparable := comparable_if_cleaned(study, design)) is not study:
        study, design = comparable, Design.of(formula, comparable, reference, unit=unit, empty_cells=True)
    if factors and (design.random or not method.models_abundance):
        raise InputError(
            'Latent factors need independent samples and a model of abundance: no unit=, and no "presence".'
        )
    problem = method.problem(
        study,
        design,
        normalization=normalization,
        center=center,
        min_prevalence=min_prevalence,
        min_samples=min_samples,
    )
    latent = LatentFactors.of(problem, factors) if factors else None
    if latent and center is None and not problem.is_absolute:
        # A shift of all features is the plainest of the community-wide shifts that factors take away.
        problem = replace(problem, center=True)

    hypotheses = Hypotheses.of_design(problem, contrasts)
    with running(seed, threads, progress) as run:
        fit, estimates = method.fit(problem, hypotheses, run)
    if latent:
        fit, estimates = AdjustedFit(method, fit.shift, fit, latent), latent.adjust(estimates, problem, hypotheses)
    # An option that the method does not have is recorded as none.
    options = dict.fromkeys(sampling.settings) | method.settings
    settings = settings_of("differential_abundance", **problem_settings(formula, problem, contrasts), **options)
    return DifferentialAbundance.of(problem, hypotheses, fit, estimates, settings)


def _with_options(method: Method, sampling: PoissonLognormal) -> Method:
    """The method with those of the call's options for the default model that were changed."""
    usual = PoissonLognormal().settings
    changed = {name: value for name, value in sampling.settings.items() if value != usual[name]}
    if isinstance(method, PoissonLognormal):
        return replace(method, **changed)
    # A method that does not sample meets any ESS.
    if changed.keys() - {"ess"}:
        raise InputError(f'prior= and effect_sd= belong to the default method, not to "{method.name}".')
    return method
