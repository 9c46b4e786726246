"""BIOM's metadata, in a file or a `biom.Table`, to and from a sample table and a taxonomy."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import polars as pl

from polyurn.data.columns import as_numbers, column_of, text_column
from polyurn.data.ids import id_column
from polyurn.data.lineages import LINEAGE_NAME, PREFIXES, has_ranks, split_lineages
from polyurn.data.table import Table


def by_column(records: Sequence[Mapping[str, Any] | None]) -> dict[str, list[Any]]:
    names = dict.fromkeys(name for record in records for name in record or ())
    return {name: [record.get(name) if record else None for record in records] for name in names}


def annotated(table: Table, of_features: Mapping[str, list[Any]], of_samples: Mapping[str, list[Any]]) -> Table:
    """The table with BIOM's metadata as its taxonomy and sample table."""

    def column(name: str, values: list[Any]) -> pl.Series:
        made = column_of(str(name), values)
        return text_column(made.name, made.to_list()) if made.dtype == pl.String else made

    def frame(kind: str, ids: list[str], columns: list[pl.Series]) -> pl.DataFrame | None:
        return pl.DataFrame([id_column(kind, ids, [one.name for one in columns]), *columns]) if columns else None

    of_features = dict(of_features)
    named = [] if has_ranks(list(of_features)) else [name for name in of_features if LINEAGE_NAME.fullmatch(name)]
    lineages = of_features.pop(named[0]) if named else []
    ranks = split_lineages([one if type(one) is str else "; ".join(map(str, one or ())) for one in lineages])
    features = [*ranks, *(column(name, values) for name, values in of_features.items())]
    samples = [as_numbers(column(name, values)) for name, values in of_samples.items()]
    return replace(
        table, taxonomy=frame("feature", table.row_ids, features), samples=frame("sample", table.column_ids, samples)
    )


def metadata_of(table: pl.DataFrame, *, ranked: bool = False) -> dict[str, list[Any]]:
    """A sample table or taxonomy as BIOM has it: ranks in one list, NaN for a missing number and "" for other gaps."""
    letters = {rank.casefold(): letter for letter, rank in PREFIXES.items()} | {"superkingdom": "d"}
    metadata: dict[str, list[Any]] = {}
    ranks = []
    for column in table.get_columns()[1:]:
        if column.dtype.is_numeric():
            metadata[column.name] = column.to_numpy().tolist()
            continue
        texts = ["" if value is None else str(value) for value in column.to_list()]
        if ranked and column.name.casefold() in letters:
            prefix = f"{letters[column.name.casefold()]}__"
            ranks.append([text if text.startswith(prefix) else prefix + text for text in texts])
        else:
            metadata[column.name] = texts
    if ranks:
        metadata["taxonomy"] = [list(lineage) for lineage in zip(*ranks, strict=True)]
    elif "taxonomy" in metadata:
        metadata["taxonomy"] = [[str(text)] for text in metadata["taxonomy"]]
    return metadata
