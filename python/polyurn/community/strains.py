"""`pu.strain_switches`: close relatives that stand in for each other."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

import numpy as np
import polars as pl

from polyurn.base.arrays import Floats, Indices
from polyurn.base.errors import DesignError, InputError, counted, listing
from polyurn.base.options import Bounds, Option
from polyurn.base.text import aligned
from polyurn.community.cooccurrence import design_effects, expected_together, rao_scott_p_values
from polyurn.data.ids import take_rows
from polyurn.data.labels import feature_labels
from polyurn.data.study import Study, require_study
from polyurn.data.tree import Tree
from polyurn.design.options import Unit
from polyurn.design.random_terms import random_terms
from polyurn.prepare.prevalence import MinSamples
from polyurn.results.analysis import analysis
from polyurn.results.result import Result, settings_of
from polyurn.stats.multiplicity import DISCOVERY, q_values

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_PAIRS = 2_000_000


@dataclass(frozen=True, eq=False, repr=False)
class StrainSwitches(Result):
    """`table` has a row for each pair of close relatives, those that avoid each other most clearly first.

    It holds their `distance` on the tree, the samples with each and with `both`, the number `expected` to have both,
    and the one-sided test's `p_value` and `q_value`.
    """

    _study: Study

    def headline(self) -> str:
        found = int((self.table["q_value"].to_numpy() <= DISCOVERY).sum())
        pairs = counted(self.table.height, "pair")
        return f"{found:,} of {pairs} of close relatives exclude each other at q ≤ {DISCOVERY}"

    def summary(self) -> str:
        rows = [
            [f"{a} / {b}", f"{far:.3g}", str(both), f"{e:.1f}", f"{q:.2g}"]
            for a, b, far, _, _, both, e, _, q in self.table.head(10).rows()
        ]
        return "\n".join([self.headline(), "", *aligned([["", "distance", "both", "expected", "q"], *rows])])

    def figures(self) -> dict[str, Figure]:
        return super().figures() if self.table.height else {}

    def plot(self, *, ax: Axes | None = None) -> Figure:
        """The first pair's counts, against each other."""
        from polyurn.plot.community import pair_counts

        if not self.table.height:
            raise InputError("There is no pair to plot.")
        pair = self._study.filter_features(ids=self.table.row(0)[:2])
        return pair_counts(pair.to_numpy(), feature_labels(pair.taxonomy), pair.is_counts, ax)


@analysis
def strain_switches(
    study: Study,
    *,
    unit: Unit = None,
    max_distance: Annotated[float, Option(bounds=Bounds(0))] = 0.03,
    min_samples: MinSamples = 5,
) -> StrainSwitches:
    """List close relatives on the tree that exclude each other across samples.

    The p-value is the chance of so few samples with both, given the number with each and the samples' depths. With
    `unit`, samples count only as far as they are independent for that pair. These are candidates only: relatives that
    prefer different habitats, or come from different runs, look the same.

    Args:
        study: A table with a tree.
        unit: The column of subjects or cages, if samples are not independent; or several that are nested.
        max_distance: The longest path on the tree between the two.
        min_samples: The fewest samples in which each must occur.
    """
    whole = require_study(study).require_tree("The search for strain switches")
    units = _outermost_units(study, unit)
    common = study.filter_features(min_samples=max(min_samples, 1))
    tree = whole.prune(common.feature_ids)
    nodes = tree.nodes_of(common.feature_ids).astype(np.intp)
    first, second, lengths = close_pairs(tree, nodes, max_distance)
    present = common.to_sparse().astype(bool).toarray()
    bits = np.packbits(present, axis=1)
    sizes, both = np.bitwise_count(bits).sum(axis=1), np.bitwise_count(bits[first] & bits[second]).sum(axis=1)
    # The totals of proportions, or of a table of presences, are no depths.
    has_depths = study.is_counts and np.ptp(study.to_sparse().data) > 0
    expected = expected_together(present, first, second, study.depths if has_depths else np.ones(study.shape[1]))
    effects = np.ones(len(first)) if units is None else _design_effects(present, nodes, first, second, units)
    margins = sizes[first].astype(np.intp), sizes[second].astype(np.intp)
    p_values = rao_scott_p_values(both.astype(np.intp), expected, *margins, study.shape[1], effects)
    ids = np.array(common.feature_ids)
    table = {
        "feature": ids[first],
        "other": ids[second],
        "distance": lengths,
        "samples": sizes[first],
        "other_samples": sizes[second],
        "both": both,
        "expected": expected,
        "p_value": p_values,
        "q_value": q_values(p_values),
    }
    settings = settings_of("strain_switches")
    return StrainSwitches(take_rows(pl.DataFrame(table), np.argsort(p_values, kind="stable")), settings, common)


def _outermost_units(study: Study, unit: Unit) -> Indices | None:
    """Each sample's unit, if any has several samples. The test allows for any dependence inside these units."""
    terms = [term for term in random_terms(study.samples, unit) if term.has_replicates]
    if not terms:
        return None
    outermost = min(terms, key=lambda term: term.unit_count)
    if not all(term.is_nested_in(outermost) for term in terms):
        raise DesignError(
            f"The search for strain switches takes nested units, but {listing([term.name for term in terms])} are "
            "crossed. Name only the one whose samples are most alike."
        )
    return outermost.codes


def _design_effects(present: np.ndarray, nodes: Indices, first: Indices, second: Indices, units: Indices) -> Floats:
    """The other half of the tree shows which samples are alike, lest a pair's own switches be taken for drift."""
    effects, is_early = np.ones(len(first)), nodes < np.median(nodes)
    for half in (is_early, ~is_early):
        pairs = half[first]
        effects[pairs] = design_effects(present, first[pairs], second[pairs], units, present[~half])
    return effects


def close_pairs(tree: Tree, nodes: Indices, max_distance: float) -> tuple[Indices, Indices, Floats]:
    """The pairs of a tree's tips, as places in `nodes`, that are at most this far apart, and how far."""
    order, depths = np.argsort(nodes), tree.path_sums(tree.lengths)
    tips = depths[nodes[order]]
    # In preorder, two neighbouring tips part at the parent of the node after the first. Tips further apart in
    # that order part at the shallowest such fork between them.
    forks = depths[tree.parents[nodes[order][:-1] + 1]]
    left, parted, gap = np.arange(len(forks)), forks, 1
    found = [(left[:0], left[:0], tips[:0])]
    while len(left):
        lengths = tips[left] + tips[left + gap] - 2 * parted
        close = lengths <= max_distance + 1e-12
        found.append((order[left[close]], order[left[close] + gap], lengths[close]))
        if gap % 64 == 0 and sum(len(part[0]) for part in found) > _MOST_PAIRS:
            raise InputError(
                f"Over {_MOST_PAIRS:,} pairs are within {max_distance:g} of each other. Lower max_distance."
            )
        going = (tips[left] - parted <= max_distance + 1e-12) & (left + gap < len(forks))
        left = left[going]
        parted, gap = np.minimum(parted[going], forks[left + gap]), gap + 1
    first, second, lengths = map(np.concatenate, zip(*found, strict=True))
    return first, second, lengths
