"""The rows of `enrichment`. Their fits are linear, and their designs are those of benches/enrichment.py."""

from collections.abc import Callable
from functools import partial

import polars as pl
import polyurn as pu
from enrichment import DESIGNS, Design, Terms, fit_of, implanted, modules, with_changes

from calibration.designs import Random
from calibration.rows import LEVEL, Figures, Outcomes, null_figures
from calibration.sources import Real, Source

Route = Callable[[pu.DifferentialAbundance, Terms], pu.Enrichment]


def of_the_fit(fit: pu.DifferentialAbundance, terms: Terms) -> pu.Enrichment:
    return pu.enrichment(fit.of_term()["feature"][:200], terms, universe=fit)


def of_ids(fit: pu.DifferentialAbundance, terms: Terms) -> pu.Enrichment:
    ids = fit.of_term()["feature"]
    return pu.enrichment(ids[:200], terms, universe=ids)


def outcome(source: Source, random: Random, design: Design, route: Route, has_changes: bool) -> Figures:
    """A fifth of the runs also get a term whose genes are thinned. In the quick version, modules stand for genes."""
    design = design if isinstance(source, Real) else partial(modules, count=30, size=25)
    trial = with_changes(design, random) if has_changes else design(random)
    null = route(fit_of(trial.study, trial.formula, unit=trial.unit), trial.terms).table
    if random.random() > 0.2:
        return null_figures(null)
    study, term = implanted(trial, random)
    found = route(fit_of(study, trial.formula, unit=trial.unit), trial.terms).table
    return null_figures(null, term in found.filter(pl.col("p_value") <= LEVEL)["term"])


_CHANGES = ", a random tenth changed"
_NAMES = ["Pfam, sediment, 8 + 8", "mouse COG, 4 + 4", "mouse COG, 4 + 4" + _CHANGES]
_NAMES += ["12 tight modules of 200", "12 tight modules of 200" + _CHANGES]
ROWS = [
    Outcomes(
        "enrichment",
        variant,
        name,
        partial(outcome, design=DESIGNS[name.removesuffix(_CHANGES)], route=route, has_changes=_CHANGES in name),
    )
    for variant, route in (("of a fit's top 200", of_the_fit), ("of their ids alone", of_ids))
    for name in _NAMES
]
