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
from polyurn.data.columns import are_sorted_words, as_categories, column_of
from polyurn.data.ids import as_frame, checked_ids
from polyurn.data.layouts import by_its_ids, is_annotation, is_id_heading, table_in
from polyurn.data.sheets import FrameSheet
from polyurn.data.table import Table
from polyurn.data.tree import Tree
from polyurn.io import biom

if TYPE_CHECKING:
    import pandas as pd

    from polyurn.base.arrays import Sparse
    from polyurn.data.study import Study

_SOURCE = "the counts"
Ids = Sequence[str] | None


def as_table(counts: Any, samples: Any, taxonomy: Any, orientation: str, feature_ids: Ids, sample_ids: Ids) -> Table:
    if isinstance(counts, np.ndarray) or any(is_a(counts, "scipy.sparse", name) for name in ("sparray", "spmatrix")):
        turned = orientation == "samples_in_rows"
        matrix = _copied(counts)
        features, columns = matrix.shape[:: -1 if turned else 1]
        ids = [_ids(feature_ids, taxonomy, features, "feature"), _ids(sample_ids, samples, columns, "sample")]
        table = Table(matrix, ids[turned], ids[not turned], _SOURCE)
        return table.settle("array", samples_in_rows=turned)
    if feature_ids is not None or sample_ids is not None:
        raise InputError(f"feature_ids= and sample_ids= are for arrays, and a {type(counts).__name__} has its own ids.")
    if isinstance(counts, Table):
        return counts
    if is_a(counts, "anndata", "AnnData"):
        return _from_anndata(counts.X, counts.obs, counts.var, counts.uns.get("tree"), _SOURCE)
    if is_a(counts, "biom", "Table"):
        return _from_biom(counts)
    if is_a(counts, "pandas", "DataFrame") and _has_index(counts) and counts.size and _is_wide(counts):
        matrix = counts.sparse.to_coo() if _is_sparse(counts) else counts.to_numpy(np.float64, na_value=np.nan)
        return by_its_ids(Table(_copied(matrix), _texts(counts.index), _texts(counts.columns), _SOURCE))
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


def _has_index(frame: pd.DataFrame) -> bool:
    """Whether the index holds ids. Unnamed numbers do not, unless nothing else could."""
    if frame.index.nlevels > 1 or frame.columns.nlevels > 1:
        raise InputError("The frame has several levels of ids. Keep one, as with reset_index() or droplevel().")
    is_numbered = frame.index.name is None and frame.index.dtype.kind in "iu"
    if not is_numbered or not frame.shape[1]:
        return True
    return frame.dtypes.iloc[0].kind in "iuf" and not is_id_heading(str(frame.columns[0]))


def _is_wide(frame: pd.DataFrame) -> bool:
    return all(kind.kind in "iuf" for kind in frame.dtypes) and not any(map(is_annotation, _texts(frame.columns)))


def _is_sparse(frame: pd.DataFrame) -> bool:
    return all(getattr(kind, "fill_value", None) == 0 for kind in frame.dtypes)


def _texts(index: Any) -> list[str]:
    return ["" if missing else str(name) for name, missing in zip(index, index.isna(), strict=True)]


def from_pandas(frame: pd.DataFrame, what: str) -> pl.DataFrame:
    """The frame with its index first, if that holds ids. Polars' own conversion would need pyarrow."""
    names = checked_ids(_texts(frame.columns), "column", what)
    columns = [_series(name, column) for name, (_, column) in zip(names, frame.items(), strict=True)]
    if not _has_index(frame):
        return pl.DataFrame(columns)
    name = str(frame.index.name or {"samples": "sample", "taxonomy": "feature"}.get(what, "id"))
    while name in names:
        name += "_id"
    return pl.DataFrame([pl.Series(name, _texts(frame.index), dtype=pl.String), *columns])


def _series(name: str, column: Any) -> pl.Series:
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "iufb":
        return pl.Series(name, column.to_numpy(copy=True), nan_to_null=True)
    values = [None if missing else value for value, missing in zip(column.tolist(), column.isna(), strict=True)]
    if column.dtype.name == "category":
        levels = list(dict.fromkeys(_texts(column.cat.categories)))
        return as_categories(name, [None if one is None else str(one) for one in values], levels, column.cat.ordered)
    return column_of(name, values)


def _from_anndata(matrix: Any, samples: Any, features: Any, tree: object, source: str) -> Table:
    if hasattr(matrix, "to_memory"):
        matrix = matrix.to_memory()
    dense_or_sparse = matrix if matrix is None or hasattr(matrix, "tocsr") else np.asarray(matrix)
    table = Table(_copied(dense_or_sparse), _texts(samples.index), _texts(features.index), source)
    return replace(
        table.settle("AnnData", samples_in_rows=True),
        samples=from_pandas(samples, "samples"),
        taxonomy=from_pandas(features, "taxonomy"),
        tree=Tree.from_newick(tree) if isinstance(tree, str) else None,
    )


def read_h5ad(file: Any, source: str) -> Table:
    read = optional("anndata", "anndata").io.read_elem
    matrix, tree = (read(file[name]) if name in file else None for name in ("X", "uns/tree"))
    return _from_anndata(matrix, read(file["obs"]), read(file["var"]), tree, source)


def _from_biom(table: Any) -> Table:
    sides = ("observation", "sample")
    features, samples = ([str(name) for name in table.ids(side)] for side in sides)
    metadata = [biom.by_column(table.metadata(axis=side) or ()) for side in sides]
    made = biom.annotated(Table(_copied(table.matrix_data), features, samples, _SOURCE), *metadata).settle("biom.Table")
    # biom-format takes a pair of format and text, but reads a file's back as the text alone.
    newick = (table.group_metadata("observation") or {}).get("phylogeny")
    return replace(made, tree=newick and Tree.from_newick(newick if isinstance(newick, str) else newick[1]))


def counts_to_pandas(study: Study) -> pd.DataFrame:
    import pandas as pd

    features, samples = pd.Index(study.feature_ids, name="feature"), pd.Index(study.sample_ids, name="sample")
    return pd.DataFrame(study.to_numpy(), features, samples)


def _to_pandas(table: pl.DataFrame) -> pd.DataFrame:
    import pandas as pd

    def values(column: pl.Series) -> Any:
        if isinstance(column.dtype, pl.Enum):
            levels = column.dtype.categories.to_list()
            # Sorted levels would not read back as a declared order otherwise.
            return pd.Categorical(column.to_list(), levels, ordered=are_sorted_words(levels))
        if column.dtype == pl.Categorical:
            return pd.Categorical(column.to_list())
        if column.has_nulls() and (column.dtype.is_integer() or column.dtype == pl.Boolean):
            return pd.array(column.to_list())
        return column.to_numpy(writable=True)

    ids, *others = table.get_columns()
    return pd.DataFrame({one.name: values(one) for one in others}, pd.Index(ids.to_list(), name=ids.name))


def to_anndata(study: Study) -> Any:
    from scipy.sparse import csr_matrix

    tree = study.tree
    return optional("anndata", "anndata").AnnData(
        csr_matrix(study.to_sparse().T.tocsr(copy=True)),
        obs=_to_pandas(study.samples),
        var=_to_pandas(study.taxonomy),
        uns={"tree": tree.to_newick()} if tree else {},
    )


def to_biom(study: Study) -> Any:
    from scipy.sparse import csr_matrix

    def records(columns: dict[str, list[Any]]) -> list[dict[str, Any]] | None:
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)] or None

    tree = study.tree
    return optional("biom", "biom-format").Table(
        csr_matrix(study.to_sparse(), copy=True),
        study.feature_ids,
        study.sample_ids,
        records(biom.metadata_of(study.taxonomy, ranked=True)),
        records(biom.metadata_of(study.samples)),
        type="OTU table",
        observation_group_metadata={"phylogeny": ("newick", tree.to_newick())} if tree else None,
    )
