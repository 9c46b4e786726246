"""Running the steps of the standard analysis, and keeping what each found, or why it could not run."""

from __future__ import annotations

import contextlib
import re
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np
import polars as pl

from polyurn.abundance.differential import differential_abundance
from polyurn.abundance.method import Method
from polyurn.base.errors import DesignError, PolyurnError, PolyurnWarning, counted, warn
from polyurn.base.running import Progress
from polyurn.charts.bars import bar_plot
from polyurn.charts.heatmap import heatmap
from polyurn.charts.tree import tree_plot
from polyurn.community.depths import needs_rarefying, usual_depth, with_reads_if_needed
from polyurn.community.dispersion import dispersion_test
from polyurn.community.distances import Distances, distance
from polyurn.community.diversity import DiversityTest, diversity_test
from polyurn.community.metrics import Metric
from polyurn.community.ordination import ordinate
from polyurn.community.permanova import permanova
from polyurn.data.ids import ids_where
from polyurn.data.study import Study
from polyurn.design import Design
from polyurn.design.options import Formula
from polyurn.prepare.contamination.decontaminate import decontaminate
from polyurn.prepare.contamination.followers import (
    COVARIATE,
    as_it_is,
    follows_contamination,
    terms_that_contamination_follows,
    without_followers,
)
from polyurn.prepare.contamination.result import Decontamination, with_last_column
from polyurn.prepare.summary import summarize
from polyurn.reporting.contamination import (
    SET_ASIDE,
    with_covariate,
    with_largest_p_values,
    with_removed_shares,
    with_taxonomy,
)
from polyurn.results.result import Result

Found = TypeVar("Found", bound=Result)


@dataclass(frozen=True, kw_only=True)
class Options:
    """The options of `pu.report` that decide its numbers."""

    formula: Formula
    reference: Mapping[str, object] | None
    unit: str | Sequence[str] | None
    batch: str | None
    min_depth: float
    rank: str | None
    rarefy: int | bool | None
    metric: Metric
    method: Method
    permutations: int
    seed: int
    normalization: str = "total"
    center: bool | None = None


@dataclass(frozen=True, eq=False)
class Outcome:
    """`study` is what was analysed, and `left_out` has each other `sample` that was read, with the `reason`."""

    options: Options
    study: Study
    design: Design
    left_out: pl.DataFrame
    results: dict[str, Result]
    skipped: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    def result(self, step: str, kind: type[Found]) -> Found | None:
        found = self.results.get(step)
        return found if isinstance(found, kind) else None

    @property
    def formula(self) -> str:
        random = [term.notation for term in self.design.random if term.is_written_out]
        return "~ " + " + ".join([*(term.name for term in self.design.terms), *random])

    @property
    def uneven_terms(self) -> list[str]:
        """The terms that contamination follows."""
        if "decontaminate" not in self.results or COVARIATE not in self.study.samples.columns:
            return []
        return [term for term in terms_that_contamination_follows(self.study, self.design) if term != COVARIATE]

    @property
    def set_aside(self) -> np.ndarray | None:
        """Which features the tests leave out as possible contaminants, if they adjust for contamination."""
        taxonomy = self.study.taxonomy
        return taxonomy[SET_ASIDE].to_numpy() if "decontaminate" in self.results and SET_ASIDE in taxonomy else None

    def marked(self, table: pl.DataFrame) -> pl.DataFrame:
        """A table of features, after any decontamination with the `removed_share` of each one's reads."""
        cleaned = self.result("decontaminate", Decontamination)
        return with_removed_shares(table, cleaned, self.study, self.options.rank) if cleaned else table

    @property
    def subject(self) -> str:
        features, samples = self.study.shape
        return f"{counted(features, 'feature')} in {counted(samples, 'sample')}, by {self.formula}"

    @property
    def columns(self) -> dict[str, bool]:
        """The columns of the sample table that the formula uses, in its order, and whether each is a factor."""
        known, used = self.study.samples.columns, {}
        for one in self.design.variables:
            if one.name in known:
                used[one.name] = bool(one.levels)
            else:
                words = [quoted or plain for quoted, plain in re.findall(r"`([^`]+)`|(\w+)\b(?!\()", one.name)]
                used |= {word: False for word in words if word in known and word not in used}
        return used


def analyse(
    study: Study,
    controls: pl.Expr | str | Iterable[str] | None,
    options: Options,
    adjust_contamination: bool,
    threads: int | None,
    progress: Progress,
) -> Outcome:
    """Several steps may give one warning. It is kept for the page, and given once."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", PolyurnWarning)
        outcome = _prepared(study, controls, options)
        if adjust_contamination and outcome.uneven_terms:
            marks = pl.Series(SET_ASIDE, follows_contamination(outcome.study))
            outcome = replace(
                outcome, study=with_taxonomy(outcome.study, with_last_column(outcome.study.taxonomy, marks))
            )
        _run_steps(outcome, options.rarefy, {"seed": options.seed, "threads": threads, "progress": progress})
    own = []
    for text, one in {str(one.message): one for one in caught}.items():
        if issubclass(one.category, PolyurnWarning):
            own.append(text)
            warn(text, one.category)
        else:
            warnings.warn_explicit(one.message, one.category, one.filename, one.lineno)
    return replace(outcome, warnings=own)


def _prepared(study: Study, controls: pl.Expr | str | Iterable[str] | None, options: Options) -> Outcome:
    """The specimens to analyse, and their design. Whatever fails here is an error: no step would be right."""
    results: dict[str, Result] = {"summarize": summarize(study)}
    lacking = study._origin.mismatches.get("sample table")
    reasons = dict.fromkeys(lacking.lacking if lacking else (), "not in the sample table")
    empty = set(ids_where(study.samples, study.depths == 0))
    if controls is not None:
        results["decontaminate"] = cleaned = decontaminate(
            study, controls, method="mixture" if study.is_counts else "prevalence", batch=options.batch
        )
        reasons |= dict.fromkeys(cleaned.settings["controls"], "negative control")
        # The report marks lost reads itself, for just the specimens and the rank that it analyses.
        study = with_taxonomy(cleaned.study, cleaned.study.taxonomy[:, :-1])
    for name, depth in zip(study.sample_ids, study.depths, strict=True):
        if depth == 0:
            reasons[name] = "no reads" if name in empty else "no reads after decontamination"
        elif depth < options.min_depth:
            reasons[name] = f"fewer than {options.min_depth:,.10g} reads"
    study = study.filter_samples(min_depth=max(options.min_depth, np.finfo(np.float64).tiny))
    study = study.agglomerate(options.rank) if options.rank else study

    design = _design(study, options)
    study = with_reads_if_needed(study, design) if options.rarefy is None else study
    options = replace(options, rarefy=_depth(study, design, options.rarefy))
    left_out = pl.DataFrame(list(reasons.items()), {"sample": pl.String, "reason": pl.String}, orient="row")
    return Outcome(options, study, design, left_out, results)


def _design(study: Study, options: Options) -> Design:
    return Design.of(options.formula, study, options.reference, unit=options.unit, empty_cells=True)


def _depth(study: Study, design: Design, asked: int | bool | None) -> int | bool:
    return (usual_depth(study.depths, design) if study.is_counts else False) if asked is None else asked


def _comparable(outcome: Outcome, asked_depth: int | bool | None) -> Outcome:
    """What the tests work on: without the features that were set aside, and with a depth of its own."""
    if outcome.set_aside is None:
        return outcome
    options, unmarked = outcome.options, with_taxonomy(outcome.study, outcome.study.taxonomy[:, :-1])
    study = without_followers(unmarked, outcome.design, outcome.set_aside)
    try:
        design = _design(study, options)
    except DesignError as error:
        raise DesignError(f"Too few specimens have features that do not follow contamination. {error}") from error
    return replace(
        outcome, study=study, design=design, options=replace(options, rarefy=_depth(study, design, asked_depth))
    )


def _unit_columns(design: Design) -> str | list[str] | None:
    """For a test that takes no formula. Of (1 | cage/mouse), the cages are enough."""
    names = list(dict.fromkeys(term.name for term in design.random))
    columns = [name for name in names if not any(name.startswith(f"{outer}:") for outer in names)]
    return columns[0] if len(columns) == 1 else columns or None


def _adjusted_diversity(whole: Outcome, rest: Outcome, tests: dict[str, Any]) -> list[DiversityTest]:
    """Setting features aside changes diversity too, and a covariate leaves some contamination, so both are tried."""
    formula = whole.options.formula
    found = [diversity_test(rest.study, formula, rarefy=rest.options.rarefy, **tests)]
    # A small design has no room for the covariate.
    with contextlib.suppress(DesignError):
        adjusted = with_covariate(formula, whole.study)
        found.append(diversity_test(whole.study, adjusted, rarefy=whole.options.rarefy, **tests))
    return found


def _run_steps(outcome: Outcome, asked_depth: int | bool | None, run: dict[str, Any]) -> None:
    study, options, columns, formula = outcome.study, outcome.options, outcome.columns, outcome.options.formula
    tests = {"unit": options.unit, "permutations": options.permutations, **run}

    def attempt(step: Callable[..., Found], *arguments: Any, **named: Any) -> Found | None:
        try:
            outcome.results[step.__name__] = found = step(*arguments, **named)
        except PolyurnError as error:
            outcome.skipped[step.__name__] = str(error)
            return None
        return found

    def distances_of(one: Outcome, *steps: str) -> Distances | None:
        try:
            rarefy = one.options.rarefy if needs_rarefying(one.study, options.metric, one.design) else False
            return distance(one.study, options.metric, rarefy=rarefy, **run)
        except PolyurnError as error:
            outcome.skipped.update(dict.fromkeys(steps, str(error)))
            return None

    try:
        tested: Outcome | None = _comparable(outcome, asked_depth)
    except PolyurnError as error:
        tested = None
        outcome.skipped.update(dict.fromkeys(["diversity_test", "permanova", "differential_abundance"], str(error)))

    found = attempt(diversity_test, study, formula, rarefy=options.rarefy, **tests) if tested else None
    if found and tested and tested is not outcome:
        try:
            outcome.results["diversity_test"] = with_largest_p_values(
                found, _adjusted_diversity(outcome, tested, tests)
            )
        except PolyurnError as error:
            del outcome.results["diversity_test"]
            outcome.skipped["diversity_test"] = f"It cannot be adjusted for contamination. {error}"

    last = next(reversed(columns), None)
    factor = next((name for name in reversed(columns) if columns[name]), None)
    layout = {"by": last} if last == factor else {"order": last}
    attempt(bar_plot, study, **layout)
    attempt(heatmap, study, annotate=list(columns)[-3:], **layout)

    # Whether to rarefy is decided here, so the tests need not warn of depth.
    tests["rarefy"] = False
    if (distances := distances_of(outcome, "ordinate", "permanova")) is not None:
        attempt(ordinate, distances, color=last, **run)
        if tested is not outcome:
            with contextlib.suppress(PolyurnError):
                outcome.results["permanova_unadjusted"] = permanova(distances, formula, **tests)
            distances = distances_of(tested, "permanova") if tested else None
    if distances is not None:
        attempt(permanova, distances, formula, **tests)
        if factor is not None:
            attempt(dispersion_test, distances, factor, **tests | {"unit": _unit_columns(outcome.design)})

    model = {"reference": options.reference, "unit": options.unit, "method": options.method}
    scale = {"normalization": options.normalization, "center": options.center}
    fit = (
        attempt(differential_abundance, as_it_is(tested.study, tested.design), formula, **model, **scale, **run)
        if tested
        else None
    )
    if fit is not None and study.tree is not None:
        attempt(tree_plot, fit)
