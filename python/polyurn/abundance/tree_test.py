"""`pu.tree_test`: which clades differ, tested down the taxonomy or the phylogeny."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

import numpy as np
import polars as pl

from polyurn.abundance.differential import method_named
from polyurn.abundance.hierarchy import Hierarchy
from polyurn.abundance.problem import Problem, untested_in
from polyurn.abundance.result import DISCOVERY, design_settings
from polyurn.abundance.units import random_units
from polyurn.arrays import Floats, sparse
from polyurn.design import Design, Formula
from polyurn.errors import DesignError, check_choice, check_number, counted, not_among
from polyurn.ids import take_rows
from polyurn.result import Result, aligned, settings_of
from polyurn.running import Progress, Run, running
from polyurn.study import Study, require_study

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
    none below them: they are the findings, and the false discovery rate is held among them.
    """

    @property
    def findings(self) -> pl.DataFrame:
        """The finest discoveries, the strongest evidence first."""
        found = take_rows(self.table, self.table["finest"].to_numpy())
        return take_rows(found, np.argsort(found["p_value"].to_numpy(), kind="stable"))

    def headline(self) -> str:
        features = self.findings["rank"].to_list().count("feature")
        found = f"{counted(features, 'feature')} and {counted(self.findings.height - features, 'whole clade')}"
        title = "Tree test of {term} down the {over}".format_map(self.settings)
        return f"{title}\n  {found} at a false discovery rate of {self.settings['fdr']}"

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


def tree_test(
    study: Study,
    formula: Formula,
    *,
    over: Literal["taxonomy", "tree"] | None = None,
    term: str | None = None,
    reference: Mapping[str, object] | None = None,
    unit: str | None = None,
    method: Literal["poisson_lognormal", "negative_binomial", "linear"] = "poisson_lognormal",
    fdr: float = DISCOVERY,
    normalization: str = "median_ratio",
    center: bool | None = None,
    min_prevalence: float = 0.1,
    seed: int = 0,
    threads: int | None = None,
    progress: Progress = True,
) -> TreeTest:
    """Test every feature and every clade's total, and report each difference at the finest level that shows it.

    Args:
        study: The counts, the sample table, and a taxonomy or a tree.
        formula: The design, such as "~ batch + group".
        over: The hierarchy; by default the taxonomy if the study has one.
        term: The term of the formula to test; by default the last.
        reference: For any factor, the level that the others are compared with. By default the first in order.
        unit: The column of subjects, pairs or cages, each of which gets a random intercept.
        method: The model of differential abundance.
        fdr: The false discovery rate among the finest discoveries.
        normalization: "median_ratio", "total", or the column of the sample table that holds known sample sizes.
        center: Whether to measure effects from their mode across features. On unless the sizes are known.
        min_prevalence: The least share of samples in which a tested feature or clade occurs.
        seed: The seed of the random numbers.
        threads: The number of threads; by default one for each core.
        progress: Whether to show a bar on a terminal, or a function to call with (stage, done, total).
    """
    from scipy.sparse import vstack

    check_choice("method", method, ["poisson_lognormal", "negative_binomial", "linear"])
    engine = method_named(method, require_study(study), unit)
    check_number("fdr", fdr, 1e-6, 0.5)
    over = over or ("tree" if study.taxonomy.width == 1 and study.tree else "taxonomy")
    check_choice("over", over, ["taxonomy", "tree"])
    design = Design.of(formula, study.samples, reference)
    terms = {one.name: one.columns for one in design.terms}
    term = list(terms)[-1] if term is None else term
    if term not in terms:
        raise DesignError(not_among(term, terms, "a term of the formula"))
    hierarchy = Hierarchy.of_phylogeny(study) if over == "tree" else Hierarchy.of_taxonomy(study)
    units = random_units(study, design, unit)
    of_features = Problem.of(
        study, design, normalization=normalization, center=center, min_prevalence=0, min_samples=1, units=units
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
        stacked = study._with(sparse(vstack([study.to_sparse(), totals[:, clades].T])), taxonomy=names)
        problem = replace(
            of_features, study=stacked, untested=untested_in(stacked, min_prevalence, 2), sums=len(clades)
        )
        rows = problem.basis[terms[term]]
        fit = engine.fit(problem, rows[:1], [rows] * (len(rows) > 1), run)

    def by_node(values: Floats) -> Floats:
        full = np.full(len(children), np.nan)
        full[nodes[problem.tested]] = values[:, 0]
        return full

    p_values = by_node(np.maximum(np.exp(fit.ln_joint_p_value if len(rows) > 1 else fit.ln_p_value), 1e-300))
    q_values, least_below = _focused(hierarchy, p_values)
    effects = {"log2_fold_change": fit.mean, "std_error": fit.sd, "lower": fit.lower, "upper": fit.upper}
    columns = {
        "node": hierarchy.names,
        "parent": [None, *(hierarchy.names[parent] for parent in hierarchy.parents[1:])],
        "rank": hierarchy.ranks,
        "label": hierarchy.labels(study),
        "features": sizes,
        **{
            name: by_node(values / np.log(2) if len(rows) == 1 else values * np.nan) for name, values in effects.items()
        },
        "p_value": p_values,
        "q_value": q_values,
        "finest": (q_values <= fdr) & ~(least_below <= fdr),
        "note": pl.Series(_notes(problem, nodes, len(children)), dtype=pl.String),
    }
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
    return TreeTest(pl.DataFrame(columns, nan_to_null=True), settings)


def _notes(problem: Problem, nodes: np.ndarray, count: int) -> list[str | None]:
    notes = np.full(count, "its total is that of its child, or of the whole sample", dtype=object)
    notes[nodes] = problem.notes
    return list(notes)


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
