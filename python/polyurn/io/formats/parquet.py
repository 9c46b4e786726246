"""Parquet files. Those that polyurn writes carry the rest of the study in their metadata."""

import base64
import io
import json
from dataclasses import replace
from pathlib import Path

import polars as pl

from polyurn.base.arrays import require_memory
from polyurn.data.columns import Annotations
from polyurn.data.layouts import table_in
from polyurn.data.sheets import FrameSheet, from_frame
from polyurn.data.study import Study
from polyurn.data.table import Table
from polyurn.data.tree import Tree
from polyurn.io.format import File, Format, Wanted, starts_with
from polyurn.io.packing import check_size, reading
from polyurn.io.parquet import frame_bytes, read_frame


def _read_annotations(file: File, wanted: Wanted) -> Annotations | None:
    with reading(file.source, "Parquet"):
        holds_study = "polyurn.samples" in pl.read_parquet_metadata(io.BytesIO(file.content))
    return None if holds_study else Annotations(read_frame(file.content, file.source))


def _read(file: File) -> Table:
    content, source = file.content, file.source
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


def _write(study: Study, path: Path) -> None:
    cells = study.shape[0] * study.shape[1]
    require_memory(16 * cells, "Parquet, which unlike BIOM holds every zero,")
    check_size(4 * cells, "As Parquet, which unlike BIOM holds every zero, the study")
    tables = {"samples": study.samples, "taxonomy": study.taxonomy}
    metadata = {f"polyurn.{name}": base64.b64encode(frame_bytes(table)).decode() for name, table in tables.items()}
    metadata["polyurn.numeric"] = json.dumps(sorted(study._numeric))
    if tree := study.tree:
        metadata["polyurn.tree"] = tree.to_newick()
    study.counts.write_parquet(path, metadata=metadata)


FORMAT = Format("Parquet", (".parquet",), starts_with(rb"PAR1\x15"), _read, _write, read_annotations=_read_annotations)
