"""A count table with its samples' and features' annotations."""

from __future__ import annotations

import copy
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from types import EllipsisType
from typing import TYPE_CHECKING, Any, Literal, Self, TypeAlias

import numpy as np
import polars as pl

from polyurn import _core
from polyurn.base.arrays import Floats, cell_rows, indicator, sparse, sparse_parts
from polyurn.base.errors import InputError, check_number, counted, listing
from polyurn.base.running import running
from polyurn.data import adapters
from polyurn.data.ids import checked_ids, chosen_rows, ids_where, positions, sample_column, take_rows, wide_frame
from polyurn.data.joining import Origin, joined
from polyurn.data.lineages import group_by_rank
from polyurn.data.steps import Step, copied, in_memory, selection, step_of
from polyurn.data.tree import Tree

if TYPE_CHECKING:
    import pandas as pd

    from polyurn.base.arrays import Sparse

Unmatched: TypeAlias = Literal["error", "drop"]
Orientation: TypeAlias = Literal["auto", "features_in_rows", "samples_in_rows"]


class Study:
    """Counts (or proportions) of features in samples. A study never changes: its methods return new ones.

    The first column of each Polars frame, or the index of a pandas one, holds the ids. The frames are joined by them.

    Args:
        counts: One row for each feature and one column for each sample, or the other way round: a frame, a
            NumPy or SciPy array, an AnnData or a `biom.Table`.
        samples: One row for each sample. Extra rows are fine.
        taxonomy: One row for each feature: its ranks, or its name.
        tree: The phylogeny, or its Newick text. One whose root has three or more children is rooted at its midpoint.
        unmatched: What to do about samples that `samples` lacks.
        orientation: By default the ids in `samples` or `taxonomy` decide; failing those, rows are features.
        feature_ids: The ids of an array's features; by default those of `taxonomy`, in their order.
        sample_ids: The ids of an array's samples; by default those of `samples`, in their order.

    >>> counts = pl.DataFrame({"feature": ["f1", "f2"], "a": [3, 0], "b": [1, 9]})
    >>> Study(counts, samples=pl.DataFrame({"sample": ["b", "a"], "group": ["x", "y"]}))
    Study: 2 features × 2 samples, 13 reads
      sample columns: 'group'
    """

    _matrix: Sparse
    _samples: pl.DataFrame
    _taxonomy: pl.DataFrame
    _tree: Tree | None
    _notes: tuple[str, ...]
    _origin: Origin
    _steps: tuple[Step, ...] = ()

    def __init__(
        self,
        counts: Any,
        samples: pl.DataFrame | pd.DataFrame | None = None,
        taxonomy: pl.DataFrame | pd.DataFrame | None = None,
        *,
        tree: Tree | str | None = None,
        unmatched: Unmatched = "error",
        orientation: Orientation = "auto",
        feature_ids: Sequence[str] | None = None,
        sample_ids: Sequence[str] | None = None,
    ) -> None:
        table = adapters.as_table(counts, samples, taxonomy, orientation, feature_ids, sample_ids)
        parts = joined(table, samples, taxonomy, tree, unmatched, orientation)
        self._matrix, self._samples, self._taxonomy, self._tree, self._notes, self._origin = parts
        self._steps = (in_memory("a study that was built in memory, not read from files"),)

    def derive(
        self,
        matrix: Sparse | None = None,
        samples: pl.DataFrame | None = None,
        taxonomy: pl.DataFrame | None = None,
        *,
        step: Step | None = None,
        steps: Iterable[Step] | None = None,
        notes: Iterable[str] | None = None,
        tree: Tree | EllipsisType | None = ...,
        origin: Origin | None = None,
    ) -> Self:
        """A study with other parts, which keeps the rest.

        If it goes back to the user, give the `step` that makes it from this one, or all its `steps`.
        """
        changed = copy.copy(self)
        changed._matrix = self._matrix if matrix is None else sparse(matrix)
        changed._samples = self._samples if samples is None else samples
        changed._taxonomy = self._taxonomy if taxonomy is None else taxonomy
        changed._notes = self._notes if notes is None else tuple(notes)
        changed._tree = self._tree if tree is ... else tree
        changed._origin = origin or self._origin
        if steps is not None:
            changed._steps = tuple(steps)
        elif step is not None:
            changed._steps = (*self._steps, step)
        else:
            changed._steps = (in_memory("a study that an analysis made for its own use"),)
        return changed

    @property
    def _numeric(self) -> frozenset[str]:
        return self._origin.numeric

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of features and of samples."""
        return self._matrix.shape

    @property
    def feature_ids(self) -> list[str]:
        return self._taxonomy.to_series().to_list()

    @property
    def sample_ids(self) -> list[str]:
        return self._samples.to_series().to_list()

    @property
    def samples(self) -> pl.DataFrame:
        """One row for each sample, in the order of `sample_ids`."""
        return self._samples.clone()

    @property
    def taxonomy(self) -> pl.DataFrame:
        """One row for each feature, in the order of `feature_ids`. Without a taxonomy it has only the ids."""
        return self._taxonomy.clone()

    @property
    def counts(self) -> pl.DataFrame:
        """The dense table: a column of feature ids, then one column for each sample."""
        return wide_frame(self.feature_ids, self.sample_ids, self.to_numpy())

    @property
    def tree(self) -> Tree | None:
        """The tree, pruned to the features that it holds."""
        return self._tree and self._tree.prune(set(self.feature_ids).intersection(self._tree.tips))

    @property
    def depths(self) -> Floats:
        """Each sample's total."""
        return np.asarray(self._matrix.sum(axis=0))

    @property
    def is_counts(self) -> bool:
        """Whether every value is a whole number."""
        return bool((self._matrix.data == np.floor(self._matrix.data)).all())

    @property
    def notes(self) -> tuple[str, ...]:
        """What was assumed or left out when the study was read."""
        return self._notes

    @property
    def steps(self) -> list[dict[str, Any]]:
        """How the study was made, as JSON data: the files that were read, with their checksums, and each change."""
        return copied(self._steps)

    def to_numpy(self) -> np.ndarray:
        """Features × samples: integers for counts, and floats otherwise."""
        return self._matrix.astype(np.int64 if self.is_counts else np.float64).toarray()

    def to_sparse(self) -> Sparse:
        """Features × samples as a SciPy sparse array of floats, which shares the study's read-only memory."""
        parts = [part.view() for part in (self._matrix.data, self._matrix.indices, self._matrix.indptr)]
        for part in parts:
            part.flags.writeable = False
        return type(self._matrix)((parts[0], parts[1], parts[2]), shape=self.shape)

    def to_pandas(self) -> pd.DataFrame:
        """Features × samples, with the ids as index and columns."""
        return adapters.counts_to_pandas(self.to_numpy(), self.feature_ids, self.sample_ids)

    def to_anndata(self) -> Any:
        """An AnnData of samples × features, with the sample table as `obs` and the taxonomy as `var`."""
        return adapters.to_anndata(self.to_sparse(), self.samples, self.taxonomy, self.tree)

    def to_biom(self) -> Any:
        """A `biom.Table` with the sample table, the taxonomy and the tree as its metadata."""
        return adapters.to_biom(self.to_sparse(), self.samples, self.taxonomy, self.tree)

    def write(self, path: str | os.PathLike[str]) -> list[Path]:
        """Writes the whole study, or nothing: to a `.biom`, `.parquet`, `.tsv` or `.tsv.gz` file, or to a folder."""
        from polyurn.io.writing import write_study

        return write_study(self, path)

    def save(self, file: str | os.PathLike[str]) -> Path:
        """Keeps the study, with its notes, in one file, such as `study.polyurn`, which `pu.load` opens."""
        from polyurn.io.bundle import save

        return save(self, file)

    def require_counts(self, purpose: str) -> None:
        """Refuses proportions, which `purpose` cannot use."""
        if not self.is_counts:
            cell = int(np.argmax(self._matrix.data != np.floor(self._matrix.data)))
            feature, sample = cell_rows(self._matrix)[cell], self._matrix.indices[cell]
            raise InputError(
                f"{purpose} needs counts of reads, but feature {self.feature_ids[feature]!r} has "
                f"{self._matrix.data[cell]:.10g} in sample {self.sample_ids[sample]!r}. Give the table of raw counts: "
                "proportions, percentages and normalised values no longer say how precise each value is."
            )

    def require_tree(self, purpose: str) -> Tree:
        """The whole tree, once it has the branch lengths that `purpose` needs."""
        if self._tree is None:
            raise InputError(f"{purpose} needs a tree. Give one as tree= (--tree); agglomerating drops it.")
        if not self._tree.has_lengths:
            raise InputError(
                f"{purpose} needs branch lengths, and the tree lacks {np.isnan(self._tree.lengths).sum():,} of them."
            )
        return self._tree

    def require_reads(self, purpose: str) -> None:
        """Refuses empty samples, which `purpose` cannot use."""
        empty = ids_where(self._samples, self.depths == 0)
        if empty:
            raise InputError(
                f"{purpose} cannot use samples with no reads: {listing(empty)}. "
                "Leave them out with filter_samples(min_depth=1) (--min-depth 1)."
            )

    def filter_samples(
        self, condition: pl.Expr | None = None, *, ids: Iterable[str] | None = None, min_depth: float = 0
    ) -> Self:
        """The samples that meet every given condition, in their present order.

        Args:
            condition: An expression on the sample table. A sample for which it is null is left out.
            ids: The samples to keep.
            min_depth: The least total of a sample.
        """
        check_number("min_depth", min_depth, 0)
        chosen, asked = _chosen(self._samples, condition, ids, "sample")
        kept = chosen & (self.depths >= min_depth)
        if not kept.any():
            greatest = self.depths.max()
            deepest = f" The deepest has a total of {greatest:,.6g}." if min_depth > greatest else ""
            raise InputError(f"None of the {self.shape[1]:,} samples passes the filter.{deepest}")
        step = step_of("filter_samples", ids=asked, min_depth=min_depth)
        return self.derive(self._matrix[:, kept], samples=take_rows(self._samples, kept), step=step)

    def filter_features(
        self,
        condition: pl.Expr | None = None,
        *,
        ids: Iterable[str] | None = None,
        min_count: float | None = None,
        min_samples: int | None = None,
        min_prevalence: float = 0,
        min_mean: float = 0,
    ) -> Self:
        """The features that meet every given condition, in their present order.

        Args:
            condition: An expression on the taxonomy. An unassigned feature equals no name, so `!=` keeps it.
            ids: The features to keep.
            min_count: The value from which a feature counts as present in a sample; by default any above 0.
            min_samples: The fewest samples in which it must be present; 1 if only `min_count` is given.
            min_prevalence: The least fraction of samples in which it must be present.
            min_mean: The least mean value over all samples.
        """
        if min_samples is None:
            min_samples = 0 if min_count is None else 1
        check_number("min_mean", min_mean, 0)
        kept, asked = _chosen(self._taxonomy, condition, ids, "feature")
        kept &= self.is_prevalent(min_count=min_count, min_samples=min_samples, min_prevalence=min_prevalence)
        kept &= self._matrix.sum(axis=1) / self.shape[1] >= min_mean
        if not kept.any():
            raise InputError(f"None of the {self.shape[0]:,} features passes the filter.")
        step = step_of(
            "filter_features",
            ids=asked,
            min_count=min_count,
            min_samples=min_samples,
            min_prevalence=min_prevalence,
            min_mean=min_mean,
        )
        return self.derive(self._matrix[kept], taxonomy=take_rows(self._taxonomy, kept), step=step)

    def is_prevalent(self, *, min_count: float | None = None, min_samples: int, min_prevalence: float) -> np.ndarray:
        """Whether each feature is present in enough samples, as `filter_features` means it."""
        check_number("min_samples", min_samples, 0, whole=True)
        check_number("min_prevalence", min_prevalence, 0, 1)
        present = np.diff(self._matrix.indptr)
        if min_count is not None:
            check_number("min_count", min_count, 0)
            too_low = cell_rows(self._matrix)[self._matrix.data < min_count]
            present = present - np.bincount(too_low, minlength=self.shape[0])
            present[:] = self.shape[1] if min_count == 0 else present
        return np.asarray((present >= min_samples) & (present / self.shape[1] >= min_prevalence))

    def merge_samples(self, column: str) -> Self:
        """Adds up the samples that share a value of `column`, which becomes their id.

        Another column keeps its value where the merged samples agree, and is null where they differ.
        """
        labels = sample_column(self._samples, column).cast(pl.String)
        if labels.has_nulls():
            unlabelled = self._samples.to_series().filter(labels.is_null())
            raise InputError(f"Cannot merge by {column!r}: it is missing for {listing(unlabelled)}.")
        relabelled = self._samples.with_columns(labels.alias(self._samples.columns[0]))
        agreed = pl.when(pl.all().n_unique() == 1).then(pl.all().first())
        merged = relabelled.group_by(relabelled.columns[0], maintain_order=True).agg(agreed)
        groups = positions(labels, checked_ids(merged.to_series(), "sample", f"column {column!r}"), "sample")
        step = step_of("merge_samples", column=column)
        return self.derive(self._matrix @ indicator(groups, merged.height), samples=merged, step=step)

    def thin(
        self,
        probability: float,
        *,
        features: Iterable[str] | None = None,
        samples: Iterable[str] | None = None,
        seed: int = 0,
        threads: int | None = None,
    ) -> Self:
        """Keeps each read with this probability: in every cell, or only in the given features and samples."""
        check_number("probability", probability, 0, 1)
        self.require_counts("Thinning")
        rows, asked_features = _chosen(self._taxonomy, None, features, "feature")
        columns, asked_samples = _chosen(self._samples, None, samples, "sample")
        with running(seed, threads) as run:
            values = _core.thin(sparse_parts(self._matrix), rows, columns, float(probability), run)
        step = step_of("thin", probability=probability, features=asked_features, samples=asked_samples, seed=seed)
        return self.derive(sparse((values, self._matrix.indices, self._matrix.indptr), self.shape), step=step)

    def rarefy(self, depth: int | None = None, *, seed: int = 0, threads: int | None = None) -> Self:
        """Draws `depth` reads from each sample without replacement; by default as many as the shallowest has.

        Samples with fewer are left out, and named in `notes`.
        """
        self.require_counts("Rarefying")
        if depth is None:
            self.require_reads("Rarefying to the least depth")
            depth = int(self.depths.min())
        check_number("depth", depth, 1, whole=True)
        shallow = ids_where(self._samples, self.depths < depth)
        deep = self.filter_samples(min_depth=depth) if shallow else self
        table = deep._matrix.T.tocsr()
        with running(seed, threads) as run:
            table.data = _core.rarefy(sparse_parts(table), int(depth), 0, run)
        table.eliminate_zeros()
        notes = list(self._notes)
        if shallow:
            notes.append(f"Rarefying left out {counted(len(shallow), 'shallower sample')}: {listing(shallow)}.")
        return self.derive(sparse(table.T), deep._samples, step=step_of("rarefy", depth=depth, seed=seed), notes=notes)

    def agglomerate(self, rank: str) -> Self:
        """Adds up the features that share their lineage down to `rank`. Sample totals stay, and the tree goes.

        Features that are not assigned at that rank become "unclassified" of their lowest named ancestor.
        """
        groups, taxonomy = group_by_rank(self._taxonomy, rank)
        matrix = sparse(indicator(groups, taxonomy.height).T @ self._matrix)
        return self.derive(matrix, taxonomy=taxonomy, step=step_of("agglomerate", rank=rank), tree=None)

    def __repr__(self) -> str:
        content = counted(int(self._matrix.sum()), "read") if self.is_counts else "not whole counts"
        lines = [f"Study: {counted(self.shape[0], 'feature')} × {counted(self.shape[1], 'sample')}, {content}"]
        for title, table in (("sample columns", self._samples), ("taxonomy", self._taxonomy)):
            if table.width > 1:
                lines.append(f"{title}: {listing(table.columns[1:], 12)}")
        if self._tree is not None:
            lines.append(repr(self._tree))
        return "\n  ".join([*lines, *self._notes])

    def _repr_html_(self) -> str:
        from polyurn.data.display import card

        return card(repr(self), *(table for table in (self._samples, self._taxonomy) if table.width > 1), most_rows=5)


def _chosen(
    table: pl.DataFrame, condition: pl.Expr | None, ids: Iterable[str] | None, kind: Literal["sample", "feature"]
) -> tuple[np.ndarray, dict[str, Any] | None]:
    """Which rows meet the condition and are among the ids, and what stands for them in a step."""
    chosen = chosen_rows(table, condition, ids, kind)
    return chosen, None if condition is None and ids is None else selection(f"{kind}s", table, chosen, condition)


def not_a_study(given: object, expected: str, advice: str = "") -> InputError:
    """The error for data of the wrong type. A result that holds a study gets other advice."""
    if isinstance(getattr(given, "study", None), Study):
        advice = "Pass the study that it holds, which is its .study."
    return InputError(f"Expected {expected}, not {type(given).__name__}. {advice}".rstrip())


def require_study(study: object) -> Study:
    if not isinstance(study, Study):
        raise not_a_study(study, "a Study", "Make one with pu.read() or pu.Study().")
    if holds_distances(study):
        raise InputError(
            "This table holds distances between samples, not counts: it is symmetric, with the samples' ids on both "
            "sides. Give it to an analysis of distances, such as permanova or ordinate."
        )
    return study


def holds_distances(study: Study) -> bool:
    """Whether the table is a distance matrix, of which some columns may have been filtered out."""
    matrix, (features, samples) = study._matrix, study.shape
    if samples < 3 or features < samples or 2 * matrix.nnz < samples**2:
        return False
    if not set(study.sample_ids).issubset(study.feature_ids):
        return False
    square = matrix[positions(study.sample_ids, study.feature_ids, "feature")]
    return bool(not square.diagonal().any() and abs(square - square.T).max() <= 1e-6 * square.max())
