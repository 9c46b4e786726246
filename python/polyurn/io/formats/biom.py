"""BIOM tables: version 1 in JSON, and version 2 in HDF5."""

from __future__ import annotations

import datetime
import json
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from polyurn import _core
from polyurn.base.arrays import sparse
from polyurn.base.errors import InputError
from polyurn.data.biom_metadata import annotated, by_column, metadata_of
from polyurn.data.table import Table
from polyurn.data.tree import Tree
from polyurn.io import hdf5
from polyurn.io.format import File, Format, starts_with
from polyurn.io.packing import reading
from polyurn.io.parquet import frame_bytes

if TYPE_CHECKING:
    from polyurn.base.arrays import Sparse
    from polyurn.data.study import Study

# HDF5 takes a slash for a folder, and this is how biom-format writes one.
_SLASH = "@@SLASH@@"
# BIOM has no missing values or ordered levels, so the tables are also kept as they are, in this group.
_EXACT = "polyurn"


def _read_json(file: File) -> Table:
    text, source = file.text, file.source
    with reading(source, JSON.name):
        content = json.loads(text)
        if lacking := [key for key in ("rows", "columns", "data") if key not in content]:
            raise InputError(f"{source} is JSON but not a BIOM table: it has no {lacking[0]!r}.")
        ids = [[str(entry["id"]) for entry in content[side]] for side in ("rows", "columns")]
        shape, cells = (len(ids[0]), len(ids[1])), np.array(content["data"], dtype=np.float64)
        if content.get("matrix_type") == "dense":
            matrix = sparse(cells.reshape(shape))
        else:
            rows, columns, values = cells.reshape(len(cells), 3).T
            if not np.isfinite(cells[..., :2]).all():
                raise ValueError("a cell has no place")
            matrix = sparse((values, (rows.astype(np.intp), columns.astype(np.intp))), shape)
        records = [by_column([entry.get("metadata") for entry in content[side]]) for side in ("rows", "columns")]
        return annotated(Table(matrix, ids[0], ids[1], source), records[0], records[1]).settle(JSON.name)


def _read_hdf5(file: File) -> Table:
    with reading(file.source, HDF5.name), hdf5.open_file(file.content) as root:
        if "observation" not in root:
            raise InputError(f"{file.source} is HDF5, but neither a BIOM table nor an AnnData.")
        sides = [root["observation"], root["sample"]]
        ids = [side["ids"] for side in sides]
        parts = [sides[0][f"matrix/{name}"] for name in ("data", "indices", "indptr")]
        metadata = [_members(side, "metadata") for side in sides]
        exact, shared = _members(root, _EXACT), _members(sides[0], "group-metadata")
        others = [dataset for group in (*metadata, exact, shared) for dataset in group.values()]
        hdf5.check_datasets([*ids, *parts, *others], file.source)

        features, samples = (list(map(str, hdf5.values(dataset))) for dataset in ids)
        matrix = _matrix(parts, (len(features), len(samples)))
        table = Table(matrix, features, samples, file.source, tree=_tree(shared, file.source)).settle(HDF5.name)
        if exact:
            sheet, ranks = (pl.read_parquet(exact[name][:].tobytes()) for name in ("samples", "taxonomy"))
            numeric = frozenset(json.loads(exact["samples"].attrs.get("numeric", "[]")))
            return replace(table, samples=sheet, taxonomy=ranks, numeric=numeric)
        return annotated(table, *map(_columns, metadata))


def _matrix(parts: list[Any], shape: tuple[int, int]) -> Sparse:
    """From the datasets of its values, their columns and the starts of its rows."""
    from scipy.sparse import csr_array

    values, columns, starts = (dataset[:] for dataset in parts)
    matrix = csr_array((values, columns, starts), shape=shape)
    matrix.check_format()
    if np.diff(matrix.indptr).min(initial=0) < 0 or matrix.nnz != len(values):
        raise ValueError("its rows do not cover its cells")
    return sparse(matrix)


def _tree(group_metadata: dict[str, Any], source: str) -> Tree | None:
    for dataset in group_metadata.values():
        if dataset.attrs.get("data_type") in ("newick", b"newick"):
            return Tree.from_newick(hdf5.values(dataset)[0], f"the tree in {source}")
    return None


def _columns(metadata: dict[str, Any]) -> dict[str, list[Any]]:
    columns = {name.replace(_SLASH, "/"): hdf5.values(dataset) for name, dataset in metadata.items()}
    return by_column(json.loads(columns[""][0])) if "" in columns else columns


def _members(parent: Any, name: str) -> dict[str, Any]:
    """The datasets of a group. BIOM 2.0 has one JSON text in the place of its metadata, named "" here."""
    group = parent.get(name, {})
    return {"": group} if hasattr(group, "dtype") else dict(group)


def _write_hdf5(study: Study, path: Path) -> None:
    import h5py

    def put(group: Any, name: str, values: Any, dtype: Any = None) -> Any:
        return group.create_dataset(name, data=np.asarray(values, dtype), compression="gzip", compression_opts=1)

    text, matrix = h5py.string_dtype(), study.to_sparse()
    with h5py.File(path, "w") as file:
        file.attrs.update(
            {
                "id": "No Table ID",
                "type": "OTU table",
                "format-url": "http://biom-format.org",
                "format-version": (2, 1),
                "generated-by": f"polyurn {_core.VERSION}",
                "creation-date": datetime.datetime.now().isoformat(),
                "shape": study.shape,
                "nnz": matrix.nnz,
            }
        )
        for name, table, rows in (("observation", study.taxonomy, matrix), ("sample", study.samples, matrix.T.tocsr())):
            side = file.create_group(name)
            put(side, "ids", table.to_series().to_list(), text)
            for part, dtype in (("data", np.float64), ("indices", np.int32), ("indptr", np.int32)):
                put(side, f"matrix/{part}", getattr(rows, part), dtype)
            side.create_group("group-metadata")
            metadata = side.create_group("metadata", track_order=True)
            for column, values in metadata_of(table, ranked=name == "observation").items():
                if column not in ("", "."):
                    put(
                        metadata,
                        column.replace("/", _SLASH),
                        values,
                        text if isinstance(values[0], str | list) else None,
                    )
        for name, table in (("samples", study.samples), ("taxonomy", study.taxonomy)):
            put(file, f"{_EXACT}/{name}", np.frombuffer(frame_bytes(table), np.uint8))
        file[f"{_EXACT}/samples"].attrs["numeric"] = json.dumps(sorted(study._numeric))
        if tree := study.tree:
            put(file, "observation/group-metadata/phylogeny", [tree.to_newick()], text).attrs["data_type"] = "newick"


JSON: Format = Format("BIOM 1", (), starts_with(rb'(\xef\xbb\xbf)?\s*\{\s*"'), _read_json)
HDF5: Format = Format("BIOM 2", (".biom",), starts_with(hdf5.SIGNATURE), _read_hdf5, _write_hdf5)
