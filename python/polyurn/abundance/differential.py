"""`pu.differential_abundance`: which features differ between groups or along a covariate."""

from collections.abc import Mapping, Sequence
from typing import get_args

import numpy as np

from polyurn.abundance.offsets import NORMALIZATIONS, log_offsets
from polyurn.abundance.poisson_lognormal import Prior, Problem, hyperparameter_table
from polyurn.abundance.result import DifferentialAbundance
from polyurn.design import Design, Formula
from polyurn.errors import InputError, check_choice, check_number
from polyurn.result import settings_of
from polyurn.running import Progress, running
from polyurn.study import Study, require_study


def differential_abundance(
    study: Study,
    formula: Formula,
    *,
    reference: Mapping[str, object] | None = None,
    contrasts: Sequence[tuple[str, object, object]] = (),
    prior: Prior = "trend",
    normalization: str = "median_ratio",
    center: bool | None = None,
    effect_sd: float | None = None,
    min_prevalence: float = 0.1,
    min_samples: int = 2,
    ess: int = 1000,
    seed: int = 0,
    threads: int | None = None,
    progress: Progress = True,
) -> DifferentialAbundance:
    """Find the features whose abundance differs between groups or along a covariate.

    Fits the Bayesian Poisson-lognormal model of Jonsson et al. (2017) to counts from independent samples.
    A fold change is measured against the commonest change among all features, because counts say nothing
    about a change that all of them share.

    Args:
        study: The counts and the sample table.
        formula: The design, such as "~ batch + group". A column's name, or a list of names, is never evaluated.
        reference: For any factor, the level that the others are compared with. By default the first in order.
        contrasts: More comparisons for the table, each as a factor, a level, and the level it is set against.
        prior: The model for the features' overdispersion. "trend" learns it as a function of abundance.
        normalization: "median_ratio", "total", or the column of the sample table that holds known sample sizes.
        center: Whether to measure effects from their mode across features. On unless the sizes are known.
        effect_sd: A plain normal prior with this sd for natural-log effects; 10 is the paper's. The default
            prior is as wide, but keeps p-values valid for rare features.
        min_prevalence: The least share of samples in which a tested feature occurs.
        min_samples: The fewest samples in which a tested feature occurs.
        ess: The effective sample size that each effect's chains run until.
        seed: The seed of the random numbers.
        threads: The number of threads; by default one for each core.
        progress: Whether to show a bar on a terminal, or a function to call with (stage, done, total).

    >>> import polyurn as pu
    >>> fit = pu.differential_abundance(pu.example(), "~ batch + group")
    >>> fit.terms
    ['batch[late vs early]', 'group[treated vs control]']
    """
    require_study(study).require_counts("Differential abundance")
    check_choice("prior", prior, get_args(Prior))
    check_number("ess", ess, 100, 1e6)
    if effect_sd is not None:
        check_number("effect_sd", effect_sd, 0.01, 100)
    if not isinstance(normalization, str):
        raise InputError("normalization must be a name. To use known sizes, add them to the sample table as a column.")
    if center not in (None, True, False):
        raise InputError(f"center must be True, False or None, not {center!r}.")
    center = normalization in NORMALIZATIONS if center is None else bool(center)

    design = Design.of(formula, study.samples, reference)
    rows = dict(zip(design.names[1:], np.eye(len(design.names))[1:], strict=True))
    for contrast in contrasts:
        if isinstance(contrast, str) or len(contrast) != 3:
            raise InputError(f'contrasts must be a list such as [("group", "treated", "placebo")], not {contrasts!r}.')
        rows |= [design.level_contrast(*contrast)]
    overall = {term.name: term.columns for term in design.terms if len(term.columns) > 1}

    tested = study.is_prevalent(min_samples=min_samples, min_prevalence=min_prevalence)
    fewest = max(min_samples, int(np.ceil(min_prevalence * study.shape[1] - 1e-9)))
    if not tested.any():
        raise InputError(f"No feature occurs in {fewest} or more samples. Lower min_prevalence or min_samples.")
    why_untested = f"not tested: in fewer than {fewest} of the samples"
    problem = Problem(study, design, log_offsets(study, normalization), tested, why_untested, prior, effect_sd, center)
    with running(seed, threads, progress) as run:
        fit = problem.fit(rows, list(overall.values()), float(ess), run)

    settings = settings_of(
        "differential_abundance",
        formula=formula if isinstance(formula, str) else list(formula),
        reference={one.name: one.levels[0] for one in design.variables if one.levels},
        contrasts=[list(contrast) for contrast in contrasts],
        prior=prior,
        normalization=normalization,
        center=center,
        effect_sd=effect_sd,
        min_prevalence=min_prevalence,
        min_samples=min_samples,
        ess=ess,
        seed=seed,
    )
    return DifferentialAbundance(
        problem.effects_table(fit, list(rows), ess),
        settings,
        overall=problem.overall_table(fit, overall),
        hyperparameters=hyperparameter_table(fit),
        _problem=problem,
        _contrasts=rows,
        _lengths=fit["lengths"],
        _shift=fit["shift"],
    )
