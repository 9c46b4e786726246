"""`pu.meta_analysis`: which features differ across several cohorts."""

import functools
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Literal

import numpy as np
import polars as pl

from polyurn.abundance.cohorts.effects import CohortEffects, TermTables
from polyurn.abundance.cohorts.matching import Cohorts
from polyurn.abundance.cohorts.result import MetaAnalysis
from polyurn.abundance.cohorts.terms import CommonTerms
from polyurn.abundance.differential import differential_abundance
from polyurn.abundance.methods import MethodOrName, as_method
from polyurn.abundance.result import DifferentialAbundance
from polyurn.base.errors import DesignError, DesignWarning, InputError, TooFewReplicates, counted, listing, naming, warn
from polyurn.base.running import Progress, Seed, Threads
from polyurn.data.ids import take_rows
from polyurn.data.study import Study
from polyurn.design.options import Contrasts, Formula, Reference, Unit
from polyurn.prepare.normalization import Center, Normalization
from polyurn.prepare.prevalence import MinPrevalence, MinSamples
from polyurn.results.analysis import analysis
from polyurn.results.result import settings_of

_NOT_ESTIMABLE = "the cohort cannot estimate this term"


@analysis
def meta_analysis(
    studies: Study | Mapping[str, Study],
    formula: Formula,
    *,
    cohort: str | None = None,
    rank: str | None = None,
    reference: Reference = None,
    contrasts: Contrasts = (),
    unit: Unit = None,
    factors: int | Literal["auto"] = 0,
    method: MethodOrName = "poisson_lognormal",
    normalization: Normalization = "total",
    center: Center = None,
    min_prevalence: MinPrevalence = 0.1,
    min_samples: MinSamples = 2,
    seed: Seed = 0,
    threads: Threads = None,
    progress: Progress = True,
) -> MetaAnalysis:
    """Find the features whose abundance differs across several cohorts, each of which is fitted alone.

    The cohorts' effects are pooled by random effects, with a prior for the heterogeneity that all features share. So
    a finding is about the mean effect in cohorts like these. In the shell, each path is a cohort, unless --cohort
    names a column.

    Args:
        studies: The studies by name; or one study, with `cohort`.
        cohort: The column that divides one study into cohorts.
        rank: Add up each cohort's features at this rank, such as Genus, and match them by lineage. By default they
            are matched by id.
        factors: The number of latent factors to adjust for in each cohort, or "auto".

    >>> import polyurn as pu
    >>> pooled = pu.meta_analysis(pu.example(), "group", cohort="batch")
    >>> pooled.terms, pooled.cohorts["cohort"].to_list()
    (['group[treated vs control]'], ['early', 'late'])
    """
    chosen, cohorts = as_method(method), Cohorts.of(studies, cohort, rank)
    terms, features = CommonTerms.of(cohorts.studies, formula, reference, contrasts), cohorts.features
    ids = features.to_series().to_list()
    fits: dict[str, DifferentialAbundance] = {}
    too_small: dict[str, str] = {}
    effects: dict[str, dict[str, CohortEffects]] = {term: {} for term in terms.contrasts}
    for name, study in cohorts.studies.items():
        if not terms.fitted_in(name):
            continue
        with naming(f"cohort {name!r}"):
            try:
                fits[name] = fit = differential_abundance(
                    terms.prepared(study),
                    terms.formula_in(name),
                    reference=terms.reference_in(name),
                    unit=unit,
                    factors=factors,
                    method=chosen,
                    normalization=normalization,
                    center=center,
                    min_prevalence=min_prevalence,
                    min_samples=min_samples,
                    seed=seed,
                    threads=threads,
                    progress=progress,
                )
            except TooFewReplicates as error:
                too_small[name] = str(error)
                continue
            for term, weights in terms.weights_in(name, fit._problem.design).items():
                effects[term][name] = CohortEffects.of(ids, fit, weights, threads)

    pooled = {term: own for term, own in effects.items() if len(own) >= 2}
    remarks = {name: _remark(terms, name, pooled, too_small.get(name)) for name in cohorts.studies}
    notes = [*cohorts.notes, *(f"Cohort {name!r} {remark}." for name, remark in remarks.items() if remark)]
    if not pooled:
        raise DesignError(" ".join(["No term can be estimated in two cohorts.", *notes, *_levels_by_cohort(terms)]))
    if unpooled := [term for term in effects if term not in pooled]:
        notes.append(f"Fewer than two cohorts can estimate {listing(unpooled)}, so these are not pooled.")
        notes += _levels_by_cohort(terms)
    if cohort is not None:
        notes += _shared_unit_notes(list(fits.values()))

    missing = dict.fromkeys(cohorts.studies, CohortEffects.none(ids, _NOT_ESTIMABLE))
    tables = [TermTables.of(term, features, missing | own) for term, own in pooled.items()]
    table = _joined(one.pooled for one in tables)
    if table["p_value"].null_count() == table.height:
        raise InputError("No feature was tested in two cohorts. Lower min_prevalence, or match by lineage with rank=.")
    if notes:
        warn(" ".join(notes), DesignWarning)
    first = next(iter(fits.values()))
    settings = settings_of(
        "meta_analysis",
        reference={one.name: one.levels[0] for one in terms.design.variables if one.levels},
        center=first.settings["center"],
        **chosen.settings,
    )
    return MetaAnalysis(
        take_rows(table, np.argsort(table["p_value"].to_numpy(), kind="stable")),
        settings,
        _joined(frame for one in tables for frame in one.by_cohort),
        _joined(frame for one in tables for frame in one.leave_one_out),
        _cohort_table(cohorts, fits, remarks),
        list(pooled),
        chosen.effect,
        first.measure,
        notes,
        features,
    )


def _joined(frames: Iterable[pl.DataFrame]) -> pl.DataFrame:
    return functools.reduce(pl.DataFrame.vstack, frames)


def _remark(
    terms: CommonTerms, cohort: str, pooled: Mapping[str, Mapping[str, CohortEffects]], refusal: str | None
) -> str | None:
    """What the cohort lacks, and what follows from that. `refusal` is why its fit found it too small."""
    if refusal:
        return f"is too small for the formula, and counts for no term. {refusal.removesuffix('.')}"
    parts = []
    if absent := [one.name for one in terms.design.variables if one in terms.absent[cohort]]:
        parts.append(f"has no {listing(absent)}, which its fit leaves out")
    if constant := [one.name for one in terms.constant_in(cohort)]:
        parts.append(f"does not vary in {listing(constant)}")
    if unreplicated := [one.name for one in terms.unreplicated_in(cohort)]:
        parts.append(f"lacks two groups of two samples in {listing(unreplicated)}, which is left out there")
    if lacking := [term for term, own in pooled.items() if cohort not in own]:
        parts.append(f"gives no estimate of {listing(lacking)}")
    return "; it ".join(parts) or None


def _levels_by_cohort(terms: CommonTerms) -> list[str]:
    """For each factor whose levels differ between cohorts, which has which. They may be one level by two names."""
    sentences = []
    for one in (one for one in terms.design.variables if one.levels):
        held = {
            name: listing(one.levels[code] for code in np.unique(one.codes[rows]))
            for name, rows in terms.rows.items()
            if one not in terms.absent[name]
        }
        if len(set(held.values())) > 1:
            sentences.append(f"{one.name!r} is {'; '.join(f'{levels} in {name}' for name, levels in held.items())}.")
    return sentences


def _shared_unit_notes(fits: list[DifferentialAbundance]) -> list[str]:
    """In one study's table, an id under two cohorts may well be one subject."""
    notes, tables = [], [fit.study.samples for fit in fits]
    units = dict.fromkeys(term.name for term in fits[0]._problem.design.random)
    for column in (name for name in units if name in tables[0].columns):
        times = Counter(one for table in tables for one in set(table[column].drop_nulls().to_list()))
        if shared := sum(count > 1 for count in times.values()):
            notes.append(
                f"Several cohorts share {counted(shared, 'id')} of {column!r}, and each was read as another unit in "
                "each cohort. If they are the same units, the cohorts are not independent: use differential_abundance."
            )
    return notes


def _cohort_table(
    cohorts: Cohorts, fits: Mapping[str, DifferentialAbundance], remarks: Mapping[str, str | None]
) -> pl.DataFrame:
    studies = cohorts.studies
    return pl.DataFrame(
        {
            "cohort": list(studies),
            "samples": [study.shape[1] for study in studies.values()],
            "median_depth": [float(np.median(study.depths)) for study in studies.values()],
            "features": [study.shape[0] for study in studies.values()],
            "tested": [int(fits[name]._problem.tested.sum()) if name in fits else 0 for name in studies],
            "note": pl.Series([remarks[name] for name in studies], dtype=pl.String),
        }
    )
