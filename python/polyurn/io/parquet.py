"""Frames to and from the bytes of Parquet."""

import io
import json

import polars as pl

from polyurn.io.packing import check_size, reading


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
