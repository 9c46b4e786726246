"""`pu.tree_test`: which clades differ, tested down the taxonomy or the phylogeny."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

import numpy as np
import polars as pl

from polyurn.abundance.differential import method_named
from polyurn.abundance.effects import fold_changes
from polyurn.abundance.hierarchy import Hierarchy
from polyurn.abundance.levels import level_columns
from polyurn.abundance.problem import Answers, Estimates, Problem
from polyurn.abundance.result import design_settings
from polyurn.abundance.tables import centred_fold_changes
from polyurn.abundance.typical import shift_sentence
from polyurn.abundance.units import random_units
from polyurn.base.arrays import Floats, sparse
from polyurn.base.errors import DesignError, check_choice, check_number, counted, not_among
from polyurn.base.running import Progress, Run, Seed, Threads, running
from polyurn.base.text import aligned
from polyurn.data.ids import take_rows
from polyurn.data.study import Study, require_study
from polyurn.design import Design
from polyurn.design.options import Formula, Reference, Unit
from polyurn.io.output import Writer
from polyurn.prepare.detection import as_counts
from polyurn.prepare.normalization import Center, Normalization
from polyurn.prepare.prevalence import MinPrevalence, untested_in
from polyurn.results.analysis import analysis
from polyurn.results.result import Plots, Result, settings_of
from polyurn.stats.multiplicity import DISCOVERY

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


# Yekutieli's allowance for testing down a tree. Without it, 15% of random splits of real samples gave a finding.
_MARGIN = 2.88


@dataclass(frozen=True, eq=False, repr=False)
class TreeTest(Result):
    """`table` has one row for each node, parents before their children.

    `log2_fold_change` and `p_value` are those of the total of the node's `features`. `q_value` is for the claim that
    something at or below the node differs, so it never falls on the way down. `finest` marks the discoveries with
    none below them: they are the findings, and the false discovery rate is held among them. The columns `*_centered`
    answer the same against the typical feature, and `shift_note` says so if that moved.
    """

    shift_note: str | None = None

    @property
    def findings(self) -> pl.DataFrame:
        """The finest discoveries, the strongest evidence first."""
        found = take_rows(self.table, self.table["finest"].to_numpy())
        return take_rows(found, np.argsort(found["p_value"].to_numpy(), kind="stable"))

    def headline(self) -> str:
        features = self.findings["rank"].to_list().count("feature")
        found = f"{counted(features, 'feature')} and {counted(self.findings.height - features, 'whole clade')}"
        title = "Tree test of {term} down the {over}".format_map(self.settings)
        lines = [title, f"{found} at a false discovery rate of {self.settings['fdr']}", self.shift_note]
        return "\n  ".join(filter(None, lines))

    def writers(self, *, plots: Plots) -> dict[str, Writer]:
        return super().writers(plots=plots) | {"summary.txt": self._write_summary}

    def summary(self) -> str:
        columns = (self.findings[name][:15] for name in ("label", "features", "log2_fold_change", "q_value"))
        rows = [
            [label, f"{size:,}", "" if change is None else f"{change:+.3g}", f"{q:.2g}"]
            for label, size, change, q in zip(*columns, strict=True)
        ]
        return "\n".join(
            [self.headline(), *(["", *aligned([["", "features", "log2 FC", "q"], *rows])] if rows else [])]
        )

    def plot(self, *, ax: Axes | None = None) -> Figure:
        """The paths from the root to the findings."""
        from polyurn.plot.clades import findings

        return findings(self, ax)


@analysis
def tree_test(
    study: Study,
    formula: Formula,
    *,
    over: Literal["taxonomy", "tree"] | None = None,
    term: str | None = None,
    reference: Reference = None,
    unit: Unit = None,
    method: Literal["poisson_lognormal", "negative_binomial", "linear"] = "poisson_lognormal",
    fdr: float = DISCOVERY,
    normalization: Normalization = "total",
    center: Center = None,
    min_prevalence: MinPrevalence = 0.1,
    seed: Seed = 0,
    threads: Threads = None,
    progress: Progress = True,
) -> TreeTest:
    """Test every feature and every clade's total, and report each difference at the finest level that shows it.

    Args:
        study: The counts or proportions, the sample table, and a taxonomy or a tree.
        formula: The design, such as "~ batch + group".
        over: The hierarchy; by default the taxonomy if the study has one.
        term: The term of the formula to test; by default the last.
        unit: The column of subjects, pairs or cages, each of which gets a random intercept.
        method: The model of differential abundance.
        fdr: The false discovery rate among the finest discoveries.
        min_prevalence: The least share of samples in which a tested feature or clade occurs.
    """
    from scipy.sparse import vstack

    check_choice("method", method, ["poisson_lognormal", "negative_binomial", "linear"])
    engine = method_named(method, unit)
    check_number("fdr", fdr, 1e-6, 0.5)
    over = over or ("tree" if require_study(study).taxonomy.width == 1 and study.tree else "taxonomy")
    check_choice("over", over, ["taxonomy", "tree"])
    design = Design.of(formula, require_study(study), reference, unit=unit)
    terms = {one.name: one.columns for one in design.terms}
    term = list(terms)[-1] if term is None else term
    if term not in terms:
        raise DesignError(not_among(term, terms, "a term of the formula"))
    hierarchy = Hierarchy.of_phylogeny(study) if over == "tree" else Hierarchy.of_taxonomy(study)
    units = random_units(study, design, unit)
    of_features = Problem.of(
        study,
        design,
        normalization=normalization,
        center=center,
        min_prevalence=0,
        min_samples=1,
        units=units,
        centred_too=True,
    )

    # A node with one child repeats that child, and the root's total is only the depth.
    children = np.bincount(hierarchy.parents[1:], minlength=len(hierarchy.parents))
    sizes = hierarchy.folded((children == 0).astype(np.int64), np.add)
    clades = np.flatnonzero((children > 1) & (sizes < study.shape[0]))
    nodes = np.append(hierarchy.tips, clades)
    with running(seed, threads, progress) as run:
        totals = hierarchy.tree.totals_below(
            sparse(study.to_sparse().T), hierarchy.tips.astype(np.uintp), Run(0, run.threads)
        )
        names = pl.DataFrame({"feature": nodes.astype(str)})
        stacked = study.derive(sparse(vstack([study.to_sparse(), totals[:, clades].T])), taxonomy=names)
        problem = replace(
            of_features,
            study=stacked,
            untested=untested_in(as_counts(stacked, of_features.detection_limits), min_prevalence, 2),
            sums=len(clades),
        )
        rows = problem.basis[terms[term]]
        fit = engine.fit(problem, rows[:1], [rows] * (len(rows) > 1), run)

    weights = np.eye(len(design.names))[terms[term]]
    columns = {
        "node": hierarchy.names,
        "parent": [None, *(hierarchy.names[parent] for parent in hierarchy.parents[1:])],
        "rank": hierarchy.ranks,
        "label": hierarchy.labels(study),
        "features": sizes,
        **_answer_columns(problem, fit, weights, hierarchy, nodes, fdr),
    }
    table = pl.DataFrame(columns, nan_to_null=True)
    shift_note = None
    if len(weights) == 1:
        shift_note = shift_sentence(
            problem, fit.shift, fit.shift_covariance, weights[0], table, table["finest"].to_numpy(), fdr
        )
    settings = settings_of(
        "tree_test",
        **design_settings(formula, design, ()),
        over=over,
        term=design.names[terms[term][0]] if len(rows) == 1 else term,
        unit=unit,
        method=method,
        fdr=fdr,
        normalization=normalization,
        center=problem.center,
        min_prevalence=min_prevalence,
        seed=seed,
    )
    return TreeTest(table, settings, shift_note)


def _answer_columns(
    problem: Problem, fit: Estimates, weights: Floats, hierarchy: Hierarchy, nodes: np.ndarray, fdr: float
) -> dict[str, np.ndarray | pl.Series]:
    """`nodes` has the node of each of the problem's features. A term of several `weights` has no one effect."""
    assert fit.centred is not None
    is_single = len(weights) == 1

    def by_node(values: Floats, known: bool = True) -> Floats:
        full = np.full(len(hierarchy.parents), np.nan)
        full[nodes[problem.tested]] = values[:, 0] if known else np.nan
        return full

    def p_values(answers: Answers) -> Floats:
        return by_node(np.maximum(np.exp(answers.ln_p_value if is_single else answers.ln_joint_p_value), 1e-300))

    (q_values, least_below), (centred_q_values, _) = (
        _focused(hierarchy, p_values(one)) for one in (fit.main, fit.centred)
    )
    levels, absences = level_columns(problem, weights[:1])
    notes = np.full(len(hierarchy.parents), "its total is that of its child, or of the whole sample", dtype=object)
    notes[nodes] = problem.untested
    if is_single:
        notes[nodes[problem.tested]] = absences[:, 0]
    return {
        **{name: by_node(values, is_single) for name, values in fold_changes(problem, fit.main, weights[:1]).items()},
        "p_value": p_values(fit.main),
        "q_value": q_values,
        "finest": (q_values <= fdr) & ~(least_below <= fdr),
        "log2_fold_change_centered": by_node(centred_fold_changes(problem, fit, weights[:1]), is_single),
        "p_value_centered": p_values(fit.centred),
        "q_value_centered": centred_q_values,
        "coefficient": by_node(fit.main.mean / np.log(2), is_single),
        **{name: by_node(values, is_single) for name, values in levels.items()},
        "note": pl.Series([note or None for note in notes], dtype=pl.String),
    }


def _focused(hierarchy: Hierarchy, p_values: Floats) -> tuple[Floats, Floats]:
    """Each node's q-value and the least of its children's, by Focused BH (Katsevich, Sabatti and Bogomolov 2023).

    A threshold t admits about t times the number of tests by chance. Benjamini and Hochberg set that against all
    discoveries, among which one true tip would count once for each ancestor; here only the finest count.
    """

    def least_of_children(values: Floats) -> Floats:
        least = np.full(len(values), np.nan)
        np.fmin.at(least, hierarchy.parents[1:], values[1:])
        return least

    least = hierarchy.folded(p_values, np.fmin)
    below = np.nan_to_num(least_of_children(least), nan=2)
    thresholds, leads = np.sort(p_values[~np.isnan(p_values)]), p_values < below
    starts, ends = (np.searchsorted(np.sort(ends[leads]), thresholds, "right") for ends in (p_values, below))
    rates = np.minimum.accumulate(np.minimum(_MARGIN * thresholds * len(thresholds) / (starts - ends), 1)[::-1])[::-1]
    q_values = np.append(rates, np.nan)[np.searchsorted(thresholds, least)]
    return q_values, least_of_children(q_values)
