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
from polyurn.io.packing import reading
from polyurn.io.parquet import frame_bytes

if TYPE_CHECKING:
    from polyurn.data.study import Study

# HDF5 takes a slash for a folder, and this is how biom-format writes one.
_SLASH = "@@SLASH@@"
# BIOM has no missing values or ordered levels, so the tables are also kept as they are, in this group.
_EXACT = "polyurn"


def read_json(text: str, source: str) -> Table:
    with reading(source, "BIOM 1"):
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
        return annotated(Table(matrix, ids[0], ids[1], source), records[0], records[1]).settle("BIOM 1")


def read_hdf5(content: bytes, source: str) -> Table:
    from scipy.sparse import csr_array

    from polyurn.io import hdf5

    with reading(source, "BIOM 2"), hdf5.open_file(content) as file:
        if "observation" not in file:
            from polyurn.data.adapters import read_h5ad

            if "obs" not in file:
                raise InputError(f"{source} is HDF5, but neither a BIOM table nor an AnnData.")
            hdf5.check_datasets(hdf5.contents(file), source)
            return read_h5ad(file, source)
        sides = [file["observation"], file["sample"]]
        ids = [side["ids"] for side in sides]
        parts = [sides[0][f"matrix/{name}"] for name in ("data", "indices", "indptr")]
        metadata = [_members(side, "metadata") for side in sides]
        exact, shared = _members(file, _EXACT), _members(sides[0], "group-metadata")
        others = [dataset for group in (*metadata, exact, shared) for dataset in group.values()]
        hdf5.check_datasets([*ids, *parts, *others], source)

        features, samples = (list(map(str, hdf5.values(dataset))) for dataset in ids)
        values, columns, starts = map(hdf5.numbers, parts)
        matrix = csr_array((values, columns, starts), shape=(len(features), len(samples)))
        matrix.check_format()
        if np.diff(matrix.indptr).min(initial=0) < 0 or matrix.nnz != len(values):
            raise ValueError("its rows do not cover its cells")
        table = Table(sparse(matrix), features, samples, source).settle("BIOM 2")
        if exact:
            sheet, ranks = (pl.read_parquet(exact[name][:].tobytes()) for name in ("samples", "taxonomy"))
            numeric = frozenset(json.loads(exact["samples"].attrs.get("numeric", "[]")))
            table = replace(table, samples=sheet, taxonomy=ranks, numeric=numeric)
        else:
            read = [{name.replace(_SLASH, "/"): hdf5.values(one) for name, one in side.items()} for side in metadata]
            table = annotated(table, *(by_column(json.loads(side[""][0])) if "" in side else side for side in read))
        for dataset in shared.values():
            if dataset.attrs.get("data_type") in ("newick", b"newick"):
                return replace(table, tree=Tree.from_newick(hdf5.values(dataset)[0], f"the tree in {source}"))
        return table


def _members(parent: Any, name: str) -> dict[str, Any]:
    """The datasets of a group. BIOM 2.0 has one JSON text in the place of its metadata, named "" here."""
    group = parent.get(name, {})
    return {"": group} if hasattr(group, "dtype") else dict(group)


def write_hdf5(study: Study, path: Path) -> None:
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
