"""Studies from and to the tables of other libraries: pandas, NumPy, SciPy, AnnData and biom-format."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from polyurn.base.arrays import sparse
from polyurn.base.errors import InputError
from polyurn.base.libraries import is_a, optional
from polyurn.data.biom_metadata import annotated, by_column, metadata_of
from polyurn.data.frames import as_frame, from_pandas, index_holds_ids, index_texts, to_pandas
from polyurn.data.headings import is_annotation
from polyurn.data.layouts import table_in
from polyurn.data.layouts.wide import by_its_ids
from polyurn.data.sheets import FrameSheet
from polyurn.data.table import Table
from polyurn.data.tree import Tree

if TYPE_CHECKING:
    import pandas as pd

    from polyurn.base.arrays import Sparse

_SOURCE = "the counts"
Ids = Sequence[str] | None


def as_table(counts: Any, samples: Any, taxonomy: Any, orientation: str, feature_ids: Ids, sample_ids: Ids) -> Table:
    if isinstance(counts, np.ndarray) or any(is_a(counts, "scipy.sparse", name) for name in ("sparray", "spmatrix")):
        samples_in_rows = orientation == "samples_in_rows"
        matrix = _copied(counts)
        feature_count, sample_count = matrix.shape[::-1] if samples_in_rows else matrix.shape
        of_features = _ids(feature_ids, taxonomy, feature_count, "feature")
        of_samples = _ids(sample_ids, samples, sample_count, "sample")
        rows, columns = (of_samples, of_features) if samples_in_rows else (of_features, of_samples)
        return Table(matrix, rows, columns, _SOURCE).settle("array", samples_in_rows=samples_in_rows)
    if feature_ids is not None or sample_ids is not None:
        raise InputError(f"feature_ids= and sample_ids= are for arrays, and a {type(counts).__name__} has its own ids.")
    if isinstance(counts, Table):
        return counts
    if is_a(counts, "anndata", "AnnData"):
        return from_anndata(counts.X, counts.obs, counts.var, counts.uns.get("tree"), _SOURCE)
    if is_a(counts, "biom", "Table"):
        return _from_biom(counts)
    if is_a(counts, "pandas", "DataFrame") and index_holds_ids(counts) and counts.size and _is_wide(counts):
        matrix = counts.sparse.to_coo() if _is_sparse(counts) else counts.to_numpy(np.float64, na_value=np.nan)
        return by_its_ids(Table(_copied(matrix), index_texts(counts.index), index_texts(counts.columns), _SOURCE))
    return table_in(FrameSheet(as_frame(counts, "counts"), _SOURCE))


def _copied(array: Any) -> Sparse:
    if array is None or array.ndim != 2 or array.dtype.kind not in "iufb":
        found = "nothing" if array is None else f"{array.dtype} of shape {array.shape}"
        raise InputError(f"The counts must be a table of numbers with two dimensions, not {found}.")
    if isinstance(array, np.ma.MaskedArray):
        array = np.ma.filled(array.astype(np.float64), np.nan)
    # A study must neither change nor share what its caller still holds.
    return sparse(np.asarray(array) if isinstance(array, np.ndarray) else array.copy())


def _ids(given: Ids, table: Any, size: int, kind: str) -> list[str]:
    if given is None and table is None:
        return [f"{kind} {place + 1}" for place in range(size)]
    ids = [str(name) for name in (as_frame(table, f"The table of {kind}s").to_series() if given is None else given)]
    if len(ids) != size:
        raise InputError(
            f"The array has {size:,} {kind}s, but there are {len(ids):,} {kind} ids. Give them as {kind}_ids=, "
            'and if the samples are in rows, give orientation="samples_in_rows".'
        )
    return ids


def _is_wide(frame: pd.DataFrame) -> bool:
    return all(kind.kind in "iuf" for kind in frame.dtypes) and not any(map(is_annotation, index_texts(frame.columns)))


def _is_sparse(frame: pd.DataFrame) -> bool:
    return all(getattr(kind, "fill_value", None) == 0 for kind in frame.dtypes)


def from_anndata(matrix: Any, samples: Any, features: Any, tree: object, source: str) -> Table:
    if hasattr(matrix, "to_memory"):
        matrix = matrix.to_memory()
    dense_or_sparse = matrix if matrix is None or hasattr(matrix, "tocsr") else np.asarray(matrix)
    table = Table(_copied(dense_or_sparse), index_texts(samples.index), index_texts(features.index), source)
    return replace(
        table.settle("AnnData", samples_in_rows=True),
        samples=from_pandas(samples, "samples"),
        taxonomy=from_pandas(features, "taxonomy"),
        tree=Tree.from_newick(tree) if isinstance(tree, str) else None,
    )


def _from_biom(table: Any) -> Table:
    sides = ("observation", "sample")
    features, samples = ([str(name) for name in table.ids(side)] for side in sides)
    metadata = [by_column(table.metadata(axis=side) or ()) for side in sides]
    made = annotated(Table(_copied(table.matrix_data), features, samples, _SOURCE), *metadata).settle("biom.Table")
    # biom-format takes a pair of format and text, but reads a file's back as the text alone.
    newick = (table.group_metadata("observation") or {}).get("phylogeny")
    return replace(made, tree=newick and Tree.from_newick(newick if isinstance(newick, str) else newick[1]))


def counts_to_pandas(counts: np.ndarray, feature_ids: list[str], sample_ids: list[str]) -> pd.DataFrame:
    pandas = optional("pandas", "pandas")
    features, samples = pandas.Index(feature_ids, name="feature"), pandas.Index(sample_ids, name="sample")
    frame: pd.DataFrame = pandas.DataFrame(counts, features, samples)
    return frame


def to_anndata(matrix: Sparse, samples: pl.DataFrame, taxonomy: pl.DataFrame, tree: Tree | None) -> Any:
    from scipy.sparse import csr_matrix

    return optional("anndata", "anndata").AnnData(
        csr_matrix(matrix.T.tocsr(copy=True)),
        obs=to_pandas(samples),
        var=to_pandas(taxonomy),
        uns={"tree": tree.to_newick()} if tree else {},
    )


def to_biom(matrix: Sparse, samples: pl.DataFrame, taxonomy: pl.DataFrame, tree: Tree | None) -> Any:
    from scipy.sparse import csr_matrix

    def records(columns: dict[str, list[Any]]) -> list[dict[str, Any]] | None:
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)] or None

    return optional("biom", "biom-format").Table(
        csr_matrix(matrix, copy=True),
        taxonomy.to_series().to_list(),
        samples.to_series().to_list(),
        records(metadata_of(taxonomy, ranked=True)),
        records(metadata_of(samples)),
        type="OTU table",
        observation_group_metadata={"phylogeny": ("newick", tree.to_newick())} if tree else None,
    )
