"""The objects in R's .rds and .RData files, and its matrices, data frames and trees as polyurn's."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from rdata.conversion import convert_char
from rdata.parser import DEFAULT_ALTREP_MAP, RObject, RObjectInfo, RObjectType
from rdata.parser._xdr import ParserXDR

from polyurn.base.arrays import sparse
from polyurn.base.errors import InputError
from polyurn.data.columns import as_categories
from polyurn.data.ids import id_column
from polyurn.data.layouts.wide import by_its_ids
from polyurn.data.table import Table
from polyurn.data.tree import Tree

# The bits of the word that starts each object, as "R Internals" lays them out under "Serialization Formats".
_TYPE, _HAS_ATTRIBUTES = 0xFF, 1 << 9


class _Parser(ParserXDR):
    """rdata stops at raw vectors, in which a phyloseq object keeps its sequences, so this steps over them.

    Its public `parse_data` has no way to add a type. Hence the private base class, and the upper bound on its version.
    """

    def parse_R_object(
        self, reference_list: Any = None, bytecode_rep_list: Any = None, info_int: Any = None
    ) -> RObject:
        start = self.file.tell()
        if info_int is None and (flags := self.parse_int()) & _TYPE == RObjectType.RAW.value:
            self.parse_string(self.parse_int())
            attributes = self.parse_R_object(reference_list) if flags & _HAS_ATTRIBUTES else None
            info = RObjectInfo(RObjectType.RAW, object=False, attributes=bool(attributes), tag=False, gp=0, reference=0)
            return RObject(info, None, attributes)
        self.file.seek(start)
        return super().parse_R_object(reference_list, bytecode_rep_list, info_int)


@dataclass(frozen=True)
class Value:
    """An R object. rdata's own conversion would lose the names of a taxonomy's rows and a sample table's."""

    parsed: RObject

    @staticmethod
    def pairs(pair: RObject | None) -> dict[str, Value]:
        found = {}
        while pair is not None and pair.info.type is RObjectType.LIST and pair.tag:
            symbol, (item, pair) = pair.tag.referenced_object or pair.tag, pair.value
            found[symbol.value.value.decode()] = Value(item.referenced_object or item)
        return found

    def get(self, name: str) -> Value | None:
        """An attribute, or a slot that is not NULL."""
        value = self.pairs(self.parsed.attributes).get(name)
        return None if value is None or value.parsed.info.type is RObjectType.SYM else value

    def __getitem__(self, name: str) -> Value:
        return self.pairs(self.parsed.attributes)[name]

    def is_a(self, *classes: str) -> bool:
        return (own := self.get("class")) is not None and not set(classes).isdisjoint(own.values())

    def items(self) -> list[Value]:
        return [Value(item) for item in self.parsed.value]

    def named_items(self) -> dict[str, Value]:
        return dict(zip(self["names"].values(), self.items(), strict=True))

    def values(self) -> list[Any]:
        if self.parsed.info.type is RObjectType.STR:
            return [convert_char(text, default_encoding="utf-8") for text in self.parsed.value]
        return [] if self.parsed.value is None else list(self.parsed.value.tolist())

    def numbers(self) -> np.ndarray:
        return np.ma.filled(self.parsed.value.astype(np.float64), np.nan)

    @property
    def is_frame(self) -> bool:
        return self.parsed.info.type is RObjectType.VEC and self.get("row.names") is not None

    @property
    def is_matrix(self) -> bool:
        return (shape := self.get("dim")) is not None and len(shape.values()) == 2

    @property
    def is_numeric(self) -> bool:
        return self.parsed.info.type in (RObjectType.INT, RObjectType.REAL)


def objects_in(content: bytes) -> dict[str, Value]:
    """The objects of an .RData file by name, or the one of an .rds file."""
    is_workspace = content.startswith(b"RDX")
    body = memoryview(content)[7 if is_workspace else 2 :]
    parser = _Parser(body, expand_altrep=True, altrep_constructor_dict=DEFAULT_ALTREP_MAP)
    parsed = parser.parse_all().object
    return Value.pairs(parsed) if is_workspace else {"": Value(parsed)}


def _dimension_names(matrix: Value, source: str) -> tuple[list[str], list[str]]:
    names = matrix.get("dimnames")
    rows, columns = ([], []) if names is None else ([name or "" for name in side.values()] for side in names.items())
    if [len(rows), len(columns)] != matrix["dim"].values():
        raise InputError(f"The matrix in {source} needs both row names and column names, as its ids.")
    return rows, columns


def as_table(value: Value, source: str) -> Table:
    rows, columns = _dimension_names(value, source)
    table = Table(sparse(value.numbers().reshape(len(columns), len(rows)).T), rows, columns, source, format="R matrix")
    if (taxa_are_rows := value.get("taxa_are_rows")) is not None:
        return table.settle("phyloseq OTU table", samples_in_rows=not taxa_are_rows.values()[0])
    return by_its_ids(table)


def as_frame(value: Value, kind: str, source: str) -> pl.DataFrame:
    """A data frame or a matrix of text, with its row names first unless they only count the rows."""
    if value.is_frame:
        columns = [_column(name, one) for name, one in value.named_items().items()]
        rows = value["row.names"].values()
        ids = None if rows[:1] in ([], [None]) else [str(name) for name in rows]
        # Subsetting leaves the old numbers of the rows as their names.
        if value["row.names"].is_numeric and columns and not columns[0].dtype.is_numeric():
            ids = None
    else:
        (ids, names), texts = _dimension_names(value, source), value.values()
        columns = [pl.Series(name, texts[k * len(ids) : (k + 1) * len(ids)], pl.String) for k, name in enumerate(names)]
    return pl.DataFrame(columns if ids is None else [id_column(kind, ids, [one.name for one in columns]), *columns])


def _column(name: str, value: Value) -> pl.Series:
    if value.parsed.info.type is RObjectType.VEC or value.is_matrix:
        raise ValueError(f"the column {name!r} is a list or a matrix")
    if (levels := value.get("levels")) is not None:
        labels = levels.values()
        named = [label for label in labels if label is not None]
        return as_categories(name, [code and labels[code - 1] for code in value.values()], named, value.is_a("ordered"))
    if value.parsed.info.type is RObjectType.REAL:
        column = pl.Series(name, value.numbers(), nan_to_null=True)
    else:
        column = pl.Series(name, value.values(), dtype=pl.String if value.parsed.info.type is RObjectType.STR else None)
    if value.is_a("POSIXct"):
        return (column.cast(pl.Float64) * 1000).cast(pl.Int64).cast(pl.Datetime("ms"))
    return column.cast(pl.Int32).cast(pl.Date) if value.is_a("Date") else column


def as_tree(value: Value, source: str) -> Tree:
    """From ape's list of edges, in which the tips come first and nodes count from 1."""
    parts = value.named_items()
    above, below = parts["edge"].numbers().astype(np.intp).reshape(2, -1) - 1
    parents, lengths = np.full(len(below) + 1, -1), np.full(len(below) + 1, np.nan)
    parents[below] = above
    if "edge.length" in parts:
        lengths[below] = parts["edge.length"].numbers()
    named = [*parts["tip.label"].values(), *(parts["node.label"].values() if "node.label" in parts else [])]
    labels = ["" if label is None else str(label) for label in named] + [""] * len(parents)
    return Tree.from_edges(parents.tolist(), lengths, labels, f"the tree in {source}")
