"""`pu.summarize`: what was read, before any analysis."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from polyurn.base.errors import counted, listing
from polyurn.data.ids import ids_where, near_matches
from polyurn.data.joining import Mismatch
from polyurn.data.study import Study, require_study
from polyurn.results.analysis import analysis
from polyurn.results.result import Result, settings_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Summary(Result):
    """`table` has each sample's `depth` and number of `features`. `unmatched` lists the ids that did not match."""

    unmatched: pl.DataFrame
    lines: tuple[str, ...]

    def headline(self) -> str:
        return "\n".join(self.lines)

    def tables(self) -> dict[str, pl.DataFrame]:
        return {"table": self.table, "unmatched": self.unmatched}

    def plot(self, *, ax: Axes | None = None) -> Figure:
        """The features seen in each sample against its depth."""
        from polyurn.plot.prepare import features_by_depth

        return features_by_depth(self.table["depth"].to_numpy(), self.table["features"].to_numpy(), ax)


@analysis
def summarize(study: Study) -> Summary:
    """Say what was read: the format, the orientation, depth, sparsity, and ids that do not match.

    Args:
        study: Counts or proportions.

    >>> import polyurn as pu
    >>> summarize(pu.example()).table.columns
    ['sample', 'depth', 'features']
    """
    origin, matrix, depths = require_study(study)._origin, study.to_sparse(), study.depths
    (features, samples), is_counts = study.shape, study.is_counts
    shown = ",.0f" if is_counts else ",.6g"
    empty = ids_where(study.samples, depths == 0)
    seen_in = np.diff(matrix.indptr)
    facts = {
        "format": origin.format,
        "orientation": origin.orientation,
        "size": f"{counted(features, 'feature')} × {counted(samples, 'sample')}",
        "values": counted(int(depths.sum()), "read") if is_counts else "not whole counts, so count models refuse them",
        "depth": f"least {depths.min():{shown}}, median {np.median(depths):{shown}}, most {depths.max():{shown}}",
        "empty samples": listing(empty),
        "sparsity": f"{1 - matrix.nnz / (features * samples):.1%} of cells are zero; "
        f"{counted(int((seen_in == 0).sum()), 'feature')} in no sample, {(seen_in == 1).sum():,} in only one",
        "sample columns": listing(study.samples.columns[1:], 12) or "none",
        "taxonomy": listing(study.taxonomy.columns[1:], 12) or "none",
        "tree": repr(study._tree).removeprefix("Tree: ") if study._tree else "none",
    }
    lines = [f"{name:<16}{fact}" for name, fact in facts.items() if fact]
    mismatches = [line for part, mismatch in origin.mismatches.items() for line in _described(part, mismatch)]
    if origin.mismatches and not mismatches:
        mismatches = ["all match"]
    for title, texts in (("ids", mismatches), ("notes", study.notes)):
        lines += [f"{'' if place else title:<16}{text}" for place, text in enumerate(texts)]

    rows = [
        (name, *sides)
        for part, mismatch in origin.mismatches.items()
        for ids, sides in ((mismatch.lacking, ("counts", part)), (mismatch.spare, (part, "counts")))
        for name in ids
    ]
    unmatched = pl.DataFrame(rows, dict.fromkeys(("id", "found_in", "missing_from"), pl.String), orient="row")
    table = pl.DataFrame(
        {
            "sample": study.sample_ids,
            "depth": depths.astype(np.int64) if is_counts else depths,
            "features": np.bincount(matrix.indices, minlength=samples),
        }
    )
    return Summary(table, settings_of("summarize"), unmatched, tuple(lines))


def _described(part: str, mismatch: Mismatch) -> list[str]:
    kind, (lacking, spare) = "sample" if part == "sample table" else "feature", mismatch
    lines = []
    if lacking:
        lines.append(f"The {part} lacks {counted(len(lacking), kind)}: {listing(lacking, 4)}.")
    if spare:
        lines.append(f"Only the {part} has {counted(len(spare), kind)}: {listing(spare, 4)}.")
    # Features' ids, being numbered or hashed, always have a near match.
    if kind == "sample" and (hints := near_matches(lacking, spare)):
        lines.append(f"Near matches: {hints}.")
    return lines
