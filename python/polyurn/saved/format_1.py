"""Format 1: the pickles that polyurn made up to commit 2b225c2. All that is known of its classes is here.

A pickled object becomes today's class of the same kind. The numbers in its tables stay as they were.
"""

import functools
from collections.abc import Callable
from dataclasses import replace
from types import SimpleNamespace
from typing import Any, TypeAlias

import numpy as np
import polars as pl

from polyurn.abundance.estimates import Shift
from polyurn.abundance.factors import AdjustedFit, LatentFactors
from polyurn.abundance.log_abundances import LogAbundances
from polyurn.abundance.method import Fit
from polyurn.abundance.methods import as_method
from polyurn.abundance.methods.bootstrap import BlockBootstrap
from polyurn.abundance.methods.poisson_lognormal import PoissonLognormal, SampledFit, dependence_of
from polyurn.abundance.problem import Hypotheses, Problem
from polyurn.base.running import Run, running
from polyurn.data.steps import in_memory
from polyurn.design.random_terms import RandomTerm, random_terms
from polyurn.io import kinds
from polyurn.saved.unpickling import unpickled

Fields: TypeAlias = dict[str, Any]

# The classes that a pickle may name, by the module that held them.
_CLASSES = {
    "abundance.block_bootstrap": ["BlockBootstrap"],
    "abundance.draws": ["Draws"],
    "abundance.enrichment": ["Enrichment"],
    "abundance.factors": ["Adjusted", "_Class"],
    "abundance.glm": ["NegativeBinomial", "Presence"],
    "abundance.linear": ["Linear"],
    "abundance.overdispersion": ["Agreement", "Overdispersion"],
    "abundance.poisson_lognormal": ["PoissonLognormal"],
    "abundance.problem": ["Problem"],
    "abundance.result": ["DifferentialAbundance"],
    "abundance.tree_test": ["TreeTest"],
    "community.blocks": ["Blocks"],
    "community.clustering": ["Clustering"],
    "community.distances": ["Distances"],
    "community.diversity": ["Diversity", "DiversityTest", "RarefactionCurves"],
    "community.graphs": ["GraphTest", "Network"],
    "community.ordination": ["Ordination"],
    "community.permanova": ["DispersionTest", "Permanova"],
    "community.strains": ["StrainSwitches"],
    "composition.classes": ["Classes"],
    "composition.comparison_result": ["DirichletTest"],
    "composition.fit": ["DirichletFit"],
    "composition.mixture": ["DirichletMixture"],
    "composition.power": ["DirichletPower"],
    "design.matrix": ["Design", "Term"],
    "design.variables": ["Variable"],
    "io.joining": ["Mismatch", "Origin"],
    "latent.consensus": ["ConsensusOrdination"],
    "latent.distatis": ["Compromise"],
    "latent.factor_model": ["BayesianOrdination"],
    "latent.topic_check": ["TopicCheck"],
    "latent.topic_choice": ["TopicChoice"],
    "latent.topic_differences": ["DifferentialTopics"],
    "latent.topic_model": ["TopicModel"],
    "latent.topic_proportions": ["TopicProportions"],
    "planning.abundance": ["AbundancePower"],
    "planning.benchmark": ["Benchmark"],
    "planning.community": ["CommunityPower"],
    "plot.charts.bars": ["Bars", "Facet"],
    "plot.charts.chart": ["Chart", "Track"],
    "plot.charts.heatmap": ["Rows", "Tiles"],
    "plot.charts.tree": ["Effects"],
    "prepare.contamination.barbi": ["Contaminant"],
    "prepare.contamination.result": ["Decontamination", "Findings"],
    "prepare.goodness": ["GoodnessOfFit"],
    "prepare.size_factors": ["SizeFactors"],
    "prepare.transform": ["Transformed"],
    "reporting.standard": ["Report"],
    "reporting.steps": ["Options", "Outcome"],
    "study": ["Study"],
    "summary": ["Summary"],
    "tree": ["Tree"],
}
_KINDS = {f"polyurn.{module}.{name}": name.lstrip("_") for module, names in _CLASSES.items() for name in names}

_RENAMED = {"Class": "FeatureClass"}
# These were parts of a differential abundance, which is built anew from their fields.
_METHODS = {"Linear": "linear", "NegativeBinomial": "negative_binomial", "Presence": "presence"}
_REPLACED = {"Adjusted", "BlockBootstrap", "PoissonLognormal", "Problem", *_METHODS}

# What these kinds had worked out and cached before they were pickled.
_CACHED = {"Distances": {"table"}, "Tree": {"tip_nodes", "places"}}

# The fields that a kind has gained, with the values that they had in effect.
_ADDED: dict[str, Fields] = {
    "Design": {"random": ()},
    "DispersionTest": {"described": ()},
    "Distances": {"numeric": frozenset()},
    "DiversityTest": {"described": ()},
    "Options": {"normalization": "median_ratio", "center": None},
    "Origin": {"numeric": frozenset()},
    "Permanova": {"described": ()},
    "Study": {"steps": (in_memory("a study that an older version saved"),)},
    "TreeTest": {"shift_note": None},
    "Variable": {"scale": ""},
}


def read_pickle(content: bytes, source: str) -> Any:
    return unpickled(content, source, _KINDS, _migrated)


def _migrated(name: str, state: Any) -> Any:
    kind = _KINDS[name]
    if kind == "Mismatch":
        state = dict(zip(["lacking", "spare"], state, strict=True))
    fields = {field.lstrip("_"): value for field, value in state.items()}
    if kind in _REPLACED:
        return SimpleNamespace(kind=kind, **fields)
    fields = _ADDED.get(kind, {}) | {key: value for key, value in fields.items() if key not in _CACHED.get(kind, ())}
    return kinds.assembled(_today()[_RENAMED.get(kind, kind)], _CHANGES[kind](fields) if kind in _CHANGES else fields)


@functools.cache
def _today() -> dict[str, type]:
    return kinds.all_kinds()


def _distances(old: Fields) -> Fields:
    old["matrix"].flags.writeable = False
    return old


def _draws(old: Fields) -> Fields:
    return old | {"coefficient": old["log2_fold_change"]}


def _differential_topics(old: Fields) -> Fields:
    return old | {"method": as_method(old["settings"]["method"])}


def _options(old: Fields) -> Fields:
    return old | {"method": as_method(old["method"])}


def _enrichment(old: Fields) -> Fields:
    """Its test was Fisher's, and all features counted."""
    settings = old["settings"]
    added = {"selected": settings["features"], "tested": settings["universe"], "test": "fisher", "correlation": None}
    return old | {"table": old["table"].with_columns(p_value_fisher="p_value"), "settings": settings | added}


def _outcome(old: Fields) -> Fields:
    return old | {"design": replace(old["design"], random=random_terms(old["study"].samples, old["options"].unit))}


def _report(old: Fields) -> Fields:
    fit = old["outcome"].results.get("differential_abundance")
    return old if fit is None else old | {"table": fit.table}


def _differential_abundance(old: Fields) -> Fields:
    """Its fold changes were the model's coefficients, with no allowance for unequal variances."""
    settings = old["settings"]
    problem = _problem(old["problem"], settings)
    with running(settings["seed"], None) as run:
        fit = _fit(old.pop("method"), problem, old, run)
    del old["shift"]
    table = old["table"].with_columns(coefficient="log2_fold_change", variance_ratio=pl.lit(None, pl.Float64))
    return old | {"table": table, "problem": problem, "fit": fit}


def _problem(old: SimpleNamespace, settings: Fields) -> Problem:
    """The same question, of the stored design: a formula from a file is never evaluated."""
    design = old.design
    if old.units is not None:
        design = replace(design, random=(RandomTerm(settings["unit"], old.units, np.ones((len(old.units), 1))),))
    problem = Problem.of(old.study, design, normalization=settings["normalization"], center=old.center)
    offsets = old.offsets
    if problem.detection_limits is not None:
        # Proportions were taken as they were, and are now turned into reads.
        offsets = offsets - np.log(problem.detection_limits)
        offsets += problem.offsets.mean() - offsets.mean()
    return replace(problem, offsets=offsets, untested=old.untested, effect_sd=old.effect_sd)


def _fit(old: SimpleNamespace, problem: Problem, result: Fields, run: Run) -> Fit:
    """Format 1 kept only the method, which fitted again for each contrast. So the quick ones are fitted once here."""
    hypotheses = Hypotheses(problem.basis, result["contrasts"])
    if old.kind == "Adjusted":
        plain = _fit(old.plain, problem, result, run)
        detection = LogAbundances.of(problem).detection_probabilities[old.adjusted]
        factors = LatentFactors(old.adjusted, old.coefficients, detection, old.classes, old.freedom, old.scores)
        return AdjustedFit(plain.method, plain.shift, plain, factors)
    if old.kind == "PoissonLognormal":
        effect_sd = None if old.presence_factor else problem.effect_sd
        method = PoissonLognormal(prior=old.prior, effect_sd=effect_sd, ess=old.ess)
        fit: Fit = SampledFit(
            method,
            Shift.none(problem),
            run.seed,
            np.array(old.lengths),
            result["hyperparameters"],
            dependence_of(problem),
        )
    elif old.kind == "BlockBootstrap":
        fit = _bootstrap_fit(old, result["settings"]["time"], problem, hypotheses, run)
    else:
        fit, _ = as_method(_METHODS[old.kind]).fit(problem, hypotheses, run)
    return replace(fit, shift=replace(fit.shift, mean=result["shift"]))


def _bootstrap_fit(old: SimpleNamespace, time: str, problem: Problem, hypotheses: Hypotheses, run: Run) -> Fit:
    """The stored order stands for the times, which may be read otherwise today. The fit itself needs no resamples."""
    study, column = problem.study, "place in its series"
    samples = study.samples.with_columns(pl.Series(column, np.argsort(old.order)))
    ordered = replace(problem, study=study.derive(study.to_sparse(), samples))
    quick = BlockBootstrap(time=column, block_length=old.block_length, resamples=1)
    fit, _ = quick.fit(ordered, hypotheses, run)
    return replace(fit, method=replace(quick, time=time, resamples=old.resamples))


_CHANGES: dict[str, Callable[[Fields], Fields]] = {
    "DifferentialAbundance": _differential_abundance,
    "DifferentialTopics": _differential_topics,
    "Distances": _distances,
    "Draws": _draws,
    "Options": _options,
    "Enrichment": _enrichment,
    "Outcome": _outcome,
    "Report": _report,
}
