"""Parquet files. Those that polyurn writes carry the rest of the study in their metadata."""

from __future__ import annotations

import base64
import io
import json
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl

from polyurn.base.arrays import require_memory
from polyurn.data.layouts import table_in
from polyurn.data.sheets import FrameSheet, from_frame
from polyurn.data.table import Table
from polyurn.data.tree import Tree
from polyurn.io.packing import check_size, reading

if TYPE_CHECKING:
    from polyurn.data.study import Study


def frame_bytes(frame: pl.DataFrame) -> bytes:
    buffer = io.BytesIO()
    frame.write_parquet(buffer)
    return buffer.getvalue()


def read_frame(content: bytes, source: str) -> pl.DataFrame:
    with reading(source, "Parquet"):
        scan = pl.scan_parquet(io.BytesIO(content))
        check_size(4 * scan.select(pl.len()).collect().item() * len(scan.collect_schema()), source)
        frame = scan.collect()
        # pandas puts its index last.
        index = json.loads(pl.read_parquet_metadata(io.BytesIO(content)).get("pandas", "{}")).get("index_columns", [])
        return pl.DataFrame(sorted(frame.get_columns(), key=lambda column: column.name not in index))


def holds_study(content: bytes, source: str) -> bool:
    with reading(source, "Parquet"):
        return "polyurn.samples" in pl.read_parquet_metadata(io.BytesIO(content))


def read_parquet(content: bytes, source: str) -> Table:
    frame = read_frame(content, source)
    with reading(source, "Parquet"):
        metadata = pl.read_parquet_metadata(io.BytesIO(content))
        if "polyurn.samples" not in metadata:
            table = table_in(FrameSheet(frame, source)).without_totals()
            return replace(table, format=f"{table.format} in Parquet")
        samples, taxonomy = (
            pl.read_parquet(base64.b64decode(metadata[f"polyurn.{name}"])) for name in ("samples", "taxonomy")
        )
        tree = Tree.from_newick(metadata["polyurn.tree"], source) if "polyurn.tree" in metadata else None
        numeric = frozenset(json.loads(metadata.get("polyurn.numeric", "[]")))
        table = replace(from_frame(frame, source), samples=samples, taxonomy=taxonomy, tree=tree, numeric=numeric)
        return table.settle("Parquet")


def write_parquet(study: Study, path: Path) -> None:
    cells = study.shape[0] * study.shape[1]
    require_memory(16 * cells, "Parquet, which unlike BIOM holds every zero,")
    check_size(4 * cells, "As Parquet, which unlike BIOM holds every zero, the study")
    tables = {"samples": study.samples, "taxonomy": study.taxonomy}
    metadata = {f"polyurn.{name}": base64.b64encode(frame_bytes(table)).decode() for name, table in tables.items()}
    metadata["polyurn.numeric"] = json.dumps(sorted(study._numeric))
    if tree := study.tree:
        metadata["polyurn.tree"] = tree.to_newick()
    study.counts.write_parquet(path, metadata=metadata)
