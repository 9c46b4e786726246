"""`pu.tree_test`: which clades differ, tested down the taxonomy or the phylogeny."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, Literal

import numpy as np
import polars as pl

from polyurn.abundance.design_notes import design_lines, design_section, inestimable_lines, unit_lines
from polyurn.abundance.effects import fold_changes
from polyurn.abundance.estimates import Answers, Estimates
from polyurn.abundance.hierarchy import Hierarchy
from polyurn.abundance.levels import level_columns
from polyurn.abundance.methods import MethodOrName, as_method
from polyurn.abundance.problem import Hypotheses, Problem
from polyurn.abundance.result import problem_settings
from polyurn.abundance.tables import INESTIMABLE, centred_fold_changes
from polyurn.abundance.typical import shift_sentence
from polyurn.base.arrays import Floats, Indices, sparse
from polyurn.base.errors import DesignError, InputError, counted, not_among
from polyurn.base.options import Bounds, Option
from polyurn.base.running import Progress, Run, Seed, Threads, running
from polyurn.base.text import aligned
from polyurn.data.ids import take_rows
from polyurn.data.study import Study, require_study
from polyurn.design import Design
from polyurn.design.options import Formula, Reference, Unit
from polyurn.prepare.detection import as_counts
from polyurn.prepare.normalization import Center, Normalization
from polyurn.prepare.prevalence import MinPrevalence, untested_in
from polyurn.results.analysis import analysis
from polyurn.results.result import Result, settings_of
from polyurn.stats.multiplicity import DISCOVERY, focused_q_values

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class TreeTest(Result):
    """`table` has one row for each node, parents before their children.

    `log2_fold_change` and `p_value` are those of the total of the node's `features`. `q_value` is for the claim that
    something at or below the node differs, so it never falls on the way down. `finest` marks the discoveries with
    none below them: they are the findings, and the false discovery rate is held among them. The columns `*_centered`
    answer the same against the typical feature, and `shift_note` says so if that moved.
    """

    _writes_summary = True

    shift_note: str | None = None

    @property
    def findings(self) -> pl.DataFrame:
        """The finest discoveries, the strongest evidence first."""
        found = take_rows(self.table, self.table["finest"].to_numpy())
        return take_rows(found, np.argsort(found["p_value"].to_numpy(), kind="stable"))

    @property
    def dependence_notes(self) -> list[str]:
        """With `unit=`, what each term was judged against, where that is more than one random intercept."""
        return self._notes("dependence")

    def _notes(self, kind: str) -> list[str]:
        """An older result has none."""
        return list(self.settings.get("notes", {}).get(kind, ()))

    def headline(self) -> str:
        features = self.findings["rank"].to_list().count("feature")
        found = f"{counted(features, 'feature')} and {counted(self.findings.height - features, 'whole clade')}"
        title = "Tree test of {term} down the {over}".format_map(self.settings)
        outcome = f"{found} at a false discovery rate of {self.settings['fdr']}"
        if self.table["p_value"].null_count() == self.table.height:
            outcome = "nothing could be tested"
        lines = [title, *self._notes("units"), outcome, self.shift_note, *self._notes("inestimable")]
        return "\n  ".join(filter(None, lines))

    def summary(self) -> str:
        columns = (self.findings[name][:15] for name in ("label", "features", "log2_fold_change", "q_value"))
        rows = [
            [label, f"{size:,}", "" if change is None else f"{change:+.3g}", f"{q:.2g}"]
            for label, size, change, q in zip(*columns, strict=True)
        ]
        table = ["", *aligned([["", "features", "log2 FC", "q"], *rows])] if rows else []
        return "\n".join([self.headline(), *design_section(self._notes("design")), *table])

    def plot(self, *, ax: Axes | None = None) -> Figure:
        """The paths from the root to the findings."""
        from polyurn.plot.clades import findings

        return findings(self.table, self.findings["node"], self.settings["term"], ax)


@analysis
def tree_test(
    study: Study,
    formula: Formula,
    *,
    over: Literal["taxonomy", "tree"] | None = None,
    term: str | None = None,
    reference: Reference = None,
    unit: Unit = None,
    method: MethodOrName = "poisson_lognormal",
    fdr: Annotated[float, Option(bounds=Bounds(1e-6, 0.5))] = DISCOVERY,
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
        method: The model of differential abundance: any but "presence".
        fdr: The false discovery rate among the finest discoveries.
        min_prevalence: The least fraction of samples in which a tested feature or clade occurs.
    """
    method = as_method(method)
    if not method.models_abundance:
        raise InputError(f'A tree test compares the abundance of clades, which the method "{method.name}" does not.')
    over = over or ("tree" if require_study(study).taxonomy.width == 1 and study.tree else "taxonomy")
    design = Design.of(formula, require_study(study), reference, unit=unit, empty_cells=True)
    terms = {one.name: one for one in design.terms}
    term = list(terms)[-1] if term is None else term
    if term not in terms:
        raise DesignError(not_among(term, terms, "a term of the formula"))
    hierarchy = Hierarchy.of_phylogeny(study) if over == "tree" else Hierarchy.of_taxonomy(study)
    of_features = method.problem(
        study, design, normalization=normalization, center=center, min_prevalence=0, min_samples=1
    )

    # A node with one child repeats that child, and the root's total is only the depth.
    children = np.bincount(hierarchy.parents[1:], minlength=len(hierarchy.parents))
    sizes = hierarchy.folded((children == 0).astype(np.int64), np.add)
    clades = np.flatnonzero((children > 1) & (sizes < study.shape[0]))
    with running(seed, threads, progress) as run:
        problem = _with_clades(of_features, hierarchy, clades, min_prevalence, run)
        hypotheses = Hypotheses.of_term(problem, terms[term])
        fit, estimates = method.fit(problem, hypotheses, run) if hypotheses.contrasts else (None, None)

    columns = {
        "node": hierarchy.names,
        "parent": [None, *(hierarchy.names[parent] for parent in hierarchy.parents[1:])],
        "rank": hierarchy.ranks,
        "label": hierarchy.labels(study),
        "features": sizes,
        **_answer_columns(problem, hypotheses, estimates, hierarchy, np.append(hierarchy.tips, clades), fdr),
    }
    table, shift_note = pl.DataFrame(columns, nan_to_null=True), None
    if fit and not hypotheses.joint:
        (term,) = hypotheses.contrasts
        shift_note = shift_sentence(problem, fit, hypotheses.weights[0], table, table["finest"].to_numpy(), fdr)
    dependence = fit.notes(problem) if fit else []
    notes = {
        "dependence": dependence,
        "units": unit_lines(design, dependence),
        "inestimable": inestimable_lines(hypotheses.inestimable),
        "design": design_lines(problem),
    }
    resolved = {**problem_settings(formula, problem), "over": over, "term": term, **method.settings}
    return TreeTest(table, settings_of("tree_test", **resolved, notes=notes), shift_note)


def _with_clades(problem: Problem, hierarchy: Hierarchy, clades: Indices, min_prevalence: float, run: Run) -> Problem:
    """The problem with the totals of these nodes as more features."""
    from scipy.sparse import vstack

    table = problem.study.to_sparse()
    totals = hierarchy.tree.totals_below(sparse(table.T), hierarchy.tips.astype(np.uintp), Run(0, run.threads))
    names = pl.DataFrame({"feature": np.append(hierarchy.tips, clades).astype(str)})
    study = problem.study.derive(sparse(vstack([table, totals[:, clades].T])), taxonomy=names)
    untested = untested_in(as_counts(study, problem.detection_limits), min_prevalence, 2)
    return replace(problem, study=study, untested=untested, sums=len(clades))


def _answer_columns(
    problem: Problem,
    hypotheses: Hypotheses,
    estimates: Estimates | None,
    hierarchy: Hierarchy,
    nodes: Indices,
    fdr: float,
) -> dict[str, np.ndarray | pl.Series]:
    """`nodes` has the node of each of the problem's features. A term that is tested jointly has no one effect.

    There are no `estimates` of a term that cannot be estimated, and all its numbers are NaN.
    """
    is_estimated = estimates is not None
    weights = hypotheses.weights if is_estimated else np.eye(len(problem.design.names))[-1:]
    estimates = estimates or Estimates.unknown(problem)
    assert estimates.centred is not None
    has_effect = is_estimated and not hypotheses.joint

    def by_node(values: Floats) -> Floats:
        full = np.full(len(hierarchy.parents), np.nan)
        full[nodes[problem.tested]] = values[:, 0]
        return full

    def effect_by_node(values: Floats) -> Floats:
        return by_node(values) if has_effect else np.full(len(hierarchy.parents), np.nan)

    def significance(answers: Answers) -> tuple[Floats, Floats]:
        ln_p_values = answers.ln_joint_p_value if hypotheses.joint else answers.ln_p_value
        p_values = by_node(np.maximum(np.exp(ln_p_values), 1e-300))
        return p_values, focused_q_values(p_values, hierarchy.least_below(p_values))

    p_values, q_values = significance(estimates.main)
    centred_p_values, centred_q_values = significance(estimates.centred)
    levels, absences = level_columns(problem, weights)
    notes = np.full(len(hierarchy.parents), "its total is that of its child, or of the whole sample", dtype=object)
    notes[nodes] = problem.untested
    if not hypotheses.joint:
        notes[nodes[problem.tested]] = absences[:, 0] if is_estimated else INESTIMABLE
    return {
        **{name: effect_by_node(values) for name, values in fold_changes(problem, estimates.main, weights).items()},
        "p_value": p_values,
        "q_value": q_values,
        "finest": (q_values <= fdr) & ~(hierarchy.least_below(q_values) <= fdr),
        "log2_fold_change_centered": effect_by_node(centred_fold_changes(problem, estimates, weights)),
        "p_value_centered": centred_p_values,
        "q_value_centered": centred_q_values,
        "coefficient": effect_by_node(estimates.main.mean / np.log(2)),
        **{name: effect_by_node(values) for name, values in levels.items()},
        "note": pl.Series([note or None for note in notes], dtype=pl.String),
    }
