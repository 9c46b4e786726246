"""Format 1: the pickles that polyurn made up to commit 2b225c2. All that is known of its classes is here.

A pickled object becomes today's class of the same kind. Its tables stay as they were.
"""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from polyurn.abundance.problem import Problem
from polyurn.design.random_terms import random_terms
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

# What these kinds had worked out and cached before they were pickled.
_CACHED = {"Distances": {"table"}, "Tree": {"tip_nodes", "places"}, "Problem": {"tested", "basis"}}

# The fields that a kind has gained, with the values that they had in effect.
_ADDED: dict[str, Fields] = {
    "Design": {"random": ()},
    "DispersionTest": {"described": ()},
    "Distances": {"numeric": frozenset()},
    "DiversityTest": {"described": ()},
    "Options": {"normalization": "median_ratio", "center": None},
    "Origin": {"numeric": frozenset()},
    "Permanova": {"described": ()},
    "Study": {"steps": ()},
    "TreeTest": {"shift_note": None},
    "Variable": {"scale": ""},
    "Problem": {"centred_too": False, "is_absolute": False, "detection_limits": None},
}


def read_pickle(content: bytes, source: str) -> Any:
    return unpickled(content, source, _KINDS, _migrated)


def _migrated(name: str, state: Any) -> Any:
    kind = _KINDS[name]
    if kind == "Mismatch":
        state = dict(zip(["lacking", "spare"], state, strict=True))
    fields = {field.lstrip("_"): value for field, value in state.items()}
    fields = _ADDED.get(kind, {}) | {key: value for key, value in fields.items() if key not in _CACHED.get(kind, ())}
    return kinds.assembled(_today()[kind], _CHANGES[kind](fields) if kind in _CHANGES else fields)


@functools.cache
def _today() -> dict[str, type]:
    return kinds.all_kinds()


def _distances(old: Fields) -> Fields:
    old["matrix"].flags.writeable = False
    return old


def _draws(old: Fields) -> Fields:
    """The fold changes were the coefficients."""
    return {"coefficient": old["log2_fold_change"]} | old


def _outcome(old: Fields) -> Fields:
    return old | {"design": replace(old["design"], random=random_terms(old["study"].samples, old["options"].unit))}


def _differential_abundance(old: Fields) -> Fields:
    was = old["problem"]
    normalization = old["settings"]["normalization"]
    scale = Problem.of(was.study, was.design, normalization=normalization, center=was.center, min_prevalence=0)
    problem = replace(scale, untested=was.untested, units=was.units, effect_sd=was.effect_sd)
    return old | {"problem": problem, "shift_covariance": np.zeros((len(old["shift"]),) * 2)}


_CHANGES: dict[str, Callable[[Fields], Fields]] = {
    "DifferentialAbundance": _differential_abundance,
    "Distances": _distances,
    "Draws": _draws,
    "Outcome": _outcome,
}
