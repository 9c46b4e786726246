"""What the report says and shows, section by section."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
import polars as pl

from polyurn.abundance.design_notes import inestimable_lines
from polyurn.abundance.result import DifferentialAbundance
from polyurn.base.arrays import Floats
from polyurn.base.errors import counted, listing
from polyurn.community.anova import tested_rows
from polyurn.community.diversity import DiversityTest
from polyurn.community.ordination import Ordination
from polyurn.data.ids import rows_for, take_rows
from polyurn.data.labels import feature_columns, feature_names
from polyurn.design import Design
from polyurn.prepare.contamination.followers import COVARIATE
from polyurn.prepare.contamination.result import Decontamination
from polyurn.prepare.summary import Summary, summarize
from polyurn.reporting.contamination import contaminated_range
from polyurn.reporting.steps import Outcome
from polyurn.stats.convergence import GREATEST_R_HAT
from polyurn.stats.multiplicity import DISCOVERY

if TYPE_CHECKING:
    from matplotlib.figure import Figure

STEPS = {
    "diversity_test": "The test of diversity",
    "bar_plot": "The bar plot",
    "heatmap": "The heatmap",
    "ordinate": "The ordination",
    "permanova": "PERMANOVA",
    "dispersion_test": "The test of dispersion",
    "differential_abundance": "Differential abundance",
    "tree_plot": "The tree plot",
}
_MOST_TERMS = 6
_EFFECTS = ("feature", "term", "log2_fold_change", "lower", "upper", "p_value", "q_value", "removed_share")


@dataclass(frozen=True)
class Text:
    """`kind` is "prose", "lines" whose layout matters, a "heading", or a "notice" that stands out."""

    text: str
    kind: str = "prose"


@dataclass(frozen=True)
class Picture:
    name: str
    figure: Figure
    caption: str


@dataclass(frozen=True)
class Table:
    name: str
    rows: pl.DataFrame
    caption: str
    page_rows: int = 12


Block: TypeAlias = Text | Picture | Table


@dataclass(frozen=True)
class Section:
    name: str
    title: str
    blocks: list[Block]


def sections(outcome: Outcome) -> list[Section]:
    parts = {
        "input": ("What was read", _input),
        "contaminants": ("Contaminants", _contaminants),
        "diversity": ("Depth and diversity", _diversity),
        "composition": ("Composition", _composition),
        "ordination": ("Ordination", _ordination),
        "permanova": ("PERMANOVA", _permanova),
        "abundance": ("Differential abundance", _abundance),
    }
    made = [Section(name, title, list(blocks(outcome))) for name, (title, blocks) in parts.items()]
    return [section for section in made if section.blocks]


def findings(outcome: Outcome) -> list[str]:
    """A line for each finding, and for each step that could not run."""
    notices = [notice.text for notice in _why_not(outcome, *outcome.skipped)]
    return [*_input_findings(outcome), *_community_findings(outcome), *_abundance_findings(outcome), *notices]


def _input_findings(outcome: Outcome) -> Iterator[str]:
    if reasons := Counter(outcome.left_out["reason"]):
        yield "Left out: " + ", ".join(f"{count:,} ({why})" for why, count in reasons.items())
    if cleaned := outcome.results.get("decontaminate"):
        yield cleaned.headline().splitlines()[0]
    yield from _uneven_contamination(outcome)


def _uneven_contamination(outcome: Outcome) -> Iterator[str]:
    cleaned, terms = outcome.result("decontaminate", Decontamination), outcome.uneven_terms
    if not (cleaned and terms):
        return
    least, most = contaminated_range(cleaned, outcome.study, outcome.design)
    if outcome.set_aside is not None and {"permanova", "differential_abundance"} <= outcome.skipped.keys():
        remedy = "No test could adjust for that."
    elif (aside := outcome.set_aside) is not None:
        reads: Floats = outcome.study.to_sparse().sum(axis=1)
        remedy = (
            f"The tests adjust for that by setting aside {counted(int(aside.sum()), 'feature')} with "
            f"{reads[aside].sum() / reads.sum():.0%} of the reads. A difference in those cannot be told from "
            "contamination."
        )
    elif COVARIATE in outcome.design.names:
        remedy = f"The tests have {COVARIATE} as a term, which removes only part of that."
    else:
        remedy = "The tests do not adjust for it."
    yield (
        f"Contamination follows {listing(terms)}, from {least:.1%} to {most:.1%} of the reads, so contaminants that "
        f"the controls missed can pass for a difference. {remedy}"
    )


def _community_findings(outcome: Outcome) -> Iterator[str]:
    if diversity := outcome.results.get("diversity_test"):
        rows = tested_rows(diversity.table)
        for term in list(dict.fromkeys(row["term"] for row in rows))[-_MOST_TERMS:]:
            tests = ", ".join(f"{row['metric']} p = {row['p_value']:.2g}" for row in rows if row["term"] == term)
            yield f"Diversity by {term}: {tests}"
    names = {
        "permanova": "Composition (PERMANOVA)",
        "permanova_unadjusted": "Composition, not adjusted for contamination,",
        "dispersion_test": "Dispersion",
    }
    for step, name in names.items():
        if test := outcome.results.get(step):
            for row in tested_rows(test.table)[-_MOST_TERMS:]:
                yield f"{name} by {row['term']}: R² = {row['r2']:.3f}, p = {row['p_value']:.2g}"


def _abundance_findings(outcome: Outcome) -> Iterator[str]:
    fit = outcome.result("differential_abundance", DifferentialAbundance)
    if fit is None:
        return
    tests = _abundance_tests(fit, outcome.design)
    for term, is_joint in tests[-_MOST_TERMS:]:
        if is_joint:
            rows = take_rows(fit.overall, fit.overall["term"].to_numpy() == term)
            name, tested = f"{term}, overall", outcome.marked(take_rows(rows, rows["p_value"].to_numpy() > 0))
        else:
            name, tested = term, outcome.marked(fit.of_term(term))
        found = take_rows(tested, tested["q_value"].to_numpy() <= DISCOVERY)
        line = f"{name}: {found.height:,} of {counted(tested.height, 'tested feature')} at q ≤ {DISCOVERY}"
        if not is_joint:
            changes = found["log2_fold_change"].to_numpy()
            line += f" ({(changes > 0).sum():,} up, {(changes < 0).sum():,} down)"
        yield line
        if "removed_share" in found.columns and (lost := (found["removed_share"].to_numpy() > 0).sum()):
            yield f"{name}: {lost:,} of those lost reads to decontamination, which may have made the difference"
        if term in fit.shift_notes:
            yield f"{term}: {fit.shift_notes[term]}"
    if len(tests) > _MOST_TERMS:
        yield f"and {counted(len(tests) - _MOST_TERMS, 'earlier term')} of differential abundance"
    yield from inestimable_lines(outcome.design.inestimable)


def _abundance_tests(fit: DifferentialAbundance, design: Design) -> list[tuple[str, bool]]:
    """The names of the tests that are findings, in the formula's order, and whether each is a joint one."""
    tests, joint = [], set(fit.overall["term"])
    for term in design.terms:
        # One coefficient of a curve's basis means nothing alone.
        is_curve = any(not one.levels and one.values.shape[1] > 1 for one in term.variables)
        if not (is_curve and term.name in joint):
            tests += [(design.names[column], False) for column in term.columns if design.names[column] in fit.terms]
        if term.name in joint:
            tests.append((term.name, True))
    return tests


def _why_not(outcome: Outcome, *steps: str) -> list[Text]:
    return [
        Text(f"{STEPS[step]} could not run. {outcome.skipped[step]}", "notice")
        for step in steps
        if step in outcome.skipped
    ]


def _input(outcome: Outcome) -> Iterator[Block]:
    read, units = outcome.result("summarize", Summary), outcome.design.units_in_words
    assert read is not None
    yield Text(read.headline(), "lines")
    if read.unmatched.height:
        yield Table("unmatched", read.unmatched, "Ids that only one of the inputs has.")
    if outcome.left_out.height:
        yield Table("left_out", outcome.left_out, "Samples that were left out of the analysis.")
    yield Text("The design", "heading")
    yield Text("\n".join([outcome.subject, *outcome.design.describe()]), "lines")
    if not units:
        yield Text("The samples are taken as independent. If some share a subject, pair or cage, name it as the unit.")
    else:
        yield Text(f"The samples come from {units}, and every test allows for that.")


def _contaminants(outcome: Outcome) -> Iterator[Block]:
    if cleaned := outcome.result("decontaminate", Decontamination):
        yield Text(cleaned.headline(), "lines")
        yield from (Text(text, "notice") for text in _uneven_contamination(outcome))
        yield Picture("contaminants", cleaned.plot(), "Features above the line are commoner in the controls.")
        yield Picture("contaminated", cleaned.plot_samples(), "How much of each sample came from elsewhere.")
        removed = cleaned.features["removed"].to_numpy()
        touched = np.flatnonzero(cleaned.features["fate"].to_numpy() != "kept")
        features = take_rows(cleaned.features, touched[np.argsort(-removed[touched], kind="stable")])
        yield Table("contaminants", features, "Features that lost reads, or were only in the controls.")
        yield Table("contaminated", cleaned.samples, "The reads removed from each sample.")
        if (aside := outcome.set_aside) is not None:
            if len(emptied := np.flatnonzero(outcome.study.to_sparse()[~aside].sum(axis=0) == 0)):
                names = listing([outcome.study.sample_ids[place] for place in emptied], 20)
                yield Text(f"Left out of the tests, as all their features follow contamination: {names}.", "notice")
            features = take_rows(feature_columns(outcome.study.taxonomy[:, :-1], []), aside)
            yield Table("set_aside", features, "Features that follow contamination, and are left out of the tests.")


def _diversity(outcome: Outcome) -> Iterator[Block]:
    depths, test = summarize(outcome.study), outcome.result("diversity_test", DiversityTest)
    if outcome.study.is_counts:
        yield Picture("depth", depths.plot(), "The features seen in each sample, against its reads.")
    else:
        yield Text("The values are not counts, so depths are unknown, and richness may reflect them.")
    yield from _why_not(outcome, "diversity_test")
    columns = depths.table.get_columns()
    if test:
        rarefied = test.settings["rarefy"]
        yield Picture(
            "diversity",
            test.plot(),
            f"Diversity at {rarefied:,} reads a sample." if rarefied else "Diversity, without rarefying.",
        )
        if shallow := test.settings["left_out"]:
            text = f"Left out of the diversity, with fewer than {rarefied:,} reads: {listing(shallow, 20)}."
            yield Text(text, "notice")
        caption = "F tests, with no adjustment across metrics."
        if outcome.set_aside is not None:
            caption += " Each p-value is the largest with and without adjusting for contamination."
        yield Table("diversity_tests", test.table, caption)
        columns += rows_for(outcome.study.sample_ids, test.diversity.table).get_columns()[2:]
    # A sample table may hold personal data, so the page gets only the columns that the formula names.
    samples, taken = outcome.study.samples, [column.name for column in columns]
    described = [
        samples.get_column(name).alias(f"sample_{name}" if name in taken else name) for name in outcome.columns
    ]
    yield Table("samples", pl.DataFrame([columns[0], *described, *columns[1:]]), "The samples that were analysed.")


def _composition(outcome: Outcome) -> Iterator[Block]:
    yield from _why_not(outcome, "bar_plot", "heatmap")
    for step in ("bar_plot", "heatmap"):
        if chart := outcome.results.get(step):
            yield Picture(step, chart.plot(), f"{chart.headline()}.")


def _ordination(outcome: Outcome) -> Iterator[Block]:
    yield from _why_not(outcome, "ordinate")
    if found := outcome.result("ordinate", Ordination):
        yield Text(found.headline(), "lines")
        yield Picture("ordination", found.plot(), "Principal coordinates: similar samples lie close together.")
        for place, column in enumerate(list(outcome.columns)[-3:-1], 2):
            yield Picture(f"ordination_{place}", found.plot(color=column), f"The same ordination by {column}.")


def _permanova(outcome: Outcome) -> Iterator[Block]:
    yield from _why_not(outcome, "permanova")
    if test := outcome.results.get("permanova"):
        yield Text(f"{test.headline().splitlines()[0]}. Each term is adjusted for all that do not contain it.")
        yield Table("permanova", test.table, "r2 is the fraction of the variation that only this term explains.")
    if test := outcome.results.get("permanova_unadjusted"):
        caption = "Without adjusting for contamination. What only this finds may be real or contaminant."
        yield Table("permanova_unadjusted", test.table, caption)
    yield from _why_not(outcome, "dispersion_test")
    if dispersion := outcome.results.get("dispersion_test"):
        yield Text("Groups that differ only in dispersion can also give a small p-value, so that is tested too.")
        yield Table("dispersion", dispersion.table, "The test of equal dispersion.")
        yield Picture("dispersion", dispersion.plot(), "How far each sample lies from the centre of its group.")


def _abundance(outcome: Outcome) -> Iterator[Block]:
    yield from _why_not(outcome, "differential_abundance")
    fit = outcome.result("differential_abundance", DifferentialAbundance)
    if fit is None:
        return
    from polyurn.plot.abundance import p_value_histograms

    figures, tested = fit.figures(), fit.table["p_value"].to_numpy() > 0
    yield Text(fit.headline(), "lines")
    if fit.shift_notes and not fit.settings["center"]:
        yield Text("The columns that end in _centered measure each change from the typical feature's.")
    yield Picture("volcano", figures["volcano"], "Evidence against the size of the change.")
    effects = _first(outcome.marked(take_rows(fit.table, tested)), outcome, *_EFFECTS).drop("effect", strict=False)
    effects = effects.rename(lambda name: name.replace("log2_fold_change", fit.effect.replace(" ", "_")))
    caption = "The strongest evidence first. lower and upper bound the 95% interval."
    if "removed_share" in effects.columns:
        caption += " removed_share is the fraction of the feature's reads that decontamination took."
    yield Table("abundance", effects, caption, 25)
    if fit.overall.height:
        overall = _first(take_rows(fit.overall, fit.overall["p_value"].to_numpy() > 0), outcome, "feature", "term")
        yield Table("overall", overall, "Whether a feature differs at all along a term of several coefficients.")
    yield Picture("top_features", figures["top_features"], "The features with the strongest evidence.")
    yield from _why_not(outcome, "tree_plot")
    if tree := outcome.results.get("tree_plot"):
        yield Picture("tree", tree.plot(), f"{tree.headline()}. These have the strongest evidence.")

    yield Text("Diagnostics", "heading")
    ess, r_hat = (fit.table[name].drop_nulls().to_numpy() for name in ("ess", "r_hat"))
    if len(ess):
        yield Text(
            f"The chains' effective sample size has median {np.median(ess):,.0f} and is at least {ess.min():,.0f}. "
            f"The largest R-hat is {r_hat.max():.3f}; above {GREATEST_R_HAT}, a feature's numbers are imprecise."
        )
    caption = "Unchanged features' p-values are uniform or lean to the right, and changed ones' pile up on the left."
    yield Picture(
        "p_values", p_value_histograms({term: fit.of_term(term) for term in fit.terms[-_MOST_TERMS:]}), caption
    )
    caption = "Unless the typical feature moved, the unchanged ones should lie around zero at every abundance."
    yield Picture("ma", figures["ma"], caption)
    untested = take_rows(fit.table, ~tested & (fit.table["term"].to_numpy() == fit.terms[-1]))
    if untested.height:
        ids, *ranks = rows_for(untested["feature"].to_list(), feature_columns(outcome.study.taxonomy, ["note"]))
        yield Table("untested", pl.DataFrame([ids, untested["note"], *ranks]), "Features that were not tested.")


def _first(table: pl.DataFrame, outcome: Outcome, *names: str) -> pl.DataFrame:
    """A fit's table with each feature's name and these columns first, its lineage last, and no empty column."""
    ids, *columns = table.get_columns()
    ranks = outcome.study.taxonomy.width - 1 - (outcome.set_aside is not None)
    lineage, numbers = columns[:ranks], columns[ranks:]
    numbers.sort(key=lambda column: names.index(column.name) if column.name in names else len(names))
    named = pl.Series("name", feature_names(pl.DataFrame([ids, *lineage])), dtype=pl.String)
    shown = [ids, named, *numbers, *(column for column in lineage if column.name != "name")]
    return pl.DataFrame([column for column in shown if column.null_count() < len(column)])
