"""Telling a file's format by what it holds, whatever it is called, and reading it as the part of a study asked for."""

import json
import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Literal

import polars as pl

from polyurn.base.errors import InputError, listing
from polyurn.data.columns import Annotations
from polyurn.data.table import Table
from polyurn.data.tree import Tree
from polyurn.io import biom, excel, parquet
from polyurn.io.delimited import annotations_in, counts_in
from polyurn.io.locating import PathLike, as_path
from polyurn.io.packing import archive, reading, unpacked
from polyurn.io.text import decoded
from polyurn.io.types import typed_as, types_beside

Kind = Literal["text", "json", "hdf5", "parquet", "excel", "r"]

_SIGNATURES: dict[Kind, bytes] = {
    "hdf5": rb"\x89HDF\r\n\x1a\n",
    "parquet": rb"PAR1\x15",
    "excel": rb"\xd0\xcf\x11\xe0",
    "r": rb"(RDX[23]\n)?X\n\0\0\0[\2\3]",
    "json": rb'(\xef\xbb\xbf)?\s*\{\s*"',
}
_IN_ARTIFACT = ("feature-table.biom", "taxonomy.tsv", "tree.nwk", "distance-matrix.tsv", "metadata.tsv", "stats.tsv")


@dataclass(frozen=True)
class File:
    """`wrapper` names the kind of archive that it came in."""

    kind: Kind
    content: bytes
    source: str
    wrapper: str = ""

    @property
    def text(self) -> str:
        return decoded(self.content, self.source)


def opened(path: Path) -> File:
    content, source, wrapper = unpacked(path), str(path), ""
    if content.startswith(b"PK\3\4"):
        with archive(content, source) as packed:
            names = [one.filename for one in packed.infolist() if not one.is_dir() and "__MACOSX" not in one.filename]
            if "[Content_Types].xml" in names or "mimetype" in names:
                excel.check_extent(packed, source)
                return File("excel", content, source)
            member, wrapper = _member(names, source)
            with reading(source, f"a {wrapper}"):
                content = packed.read(member)
    kind: Kind = next((known for known, signature in _SIGNATURES.items() if re.match(signature, content)), "text")
    return File(kind, content, source, wrapper)


def _member(names: list[str], source: str) -> tuple[str, str]:
    """The one file to read from an archive, and the kind of archive."""
    parts = {name: PurePosixPath(name).parts[1:] for name in names}
    if ("metadata.yaml",) not in parts.values():
        if len(names) != 1:
            raise InputError(f"{source} is an archive of {listing(names, 4)}. Unpack it, and name the files to read.")
        return names[0], "zip archive"
    data = {inner[-1]: name for name, inner in parts.items() if inner[:1] == ("data",)}
    if "index.html" in data:
        raise InputError(f"{source} is a QIIME 2 visualization. Give the artifact (.qza) that it was made from.")
    for name in _IN_ARTIFACT:
        if name in data:
            return data[name], "QIIME 2 artifact"
    raise InputError(f"{source} is a QIIME 2 artifact of {listing(data, 3)}, not of a table, a taxonomy or a tree.")


def read_counts(path: Path, part: str | None = None) -> Table:
    return _counts(opened(path), part)


def _counts(file: File, part: str | None = None) -> Table:
    if file.kind == "r":
        from polyurn.io import r

        return r.read_counts(file.content, file.source, part)
    if file.kind == "excel":
        return excel.read_workbook(file.content, file.source, part)
    if file.kind == "text":
        table = counts_in(file.text, file.source, part)
    elif file.kind == "json":
        table = biom.read_json(file.text, file.source)
    else:
        table = (biom.read_hdf5 if file.kind == "hdf5" else parquet.read_parquet)(file.content, file.source)
    if part is not None and not table.format.startswith("mothur shared"):
        raise InputError(f"{file.source} holds one table, so there is no part {part!r} to choose.")
    return replace(table, format=f"{table.format} in a {file.wrapper}") if file.wrapper else table


def read_annotations(path: Path, kind: str, *, typed: bool, ids: Collection[str] = ()) -> pl.DataFrame:
    """A table of each "sample" or "feature". The `ids` of the counts help to find its own."""
    return read_with_declarations(path, kind, typed=typed, ids=ids).frame


def read_with_declarations(path: Path, kind: str, *, typed: bool, ids: Collection[str] = ()) -> Annotations:
    file = opened(path)
    if file.kind == "text" and (types := types_beside(path)).is_file():
        with reading(types):
            return typed_as(file.text, json.loads(types.read_bytes()), file.source, types)
    if file.kind == "text":
        return annotations_in(file.text, file.source, kind, typed=typed, ids=ids)
    if file.kind == "excel":
        sheet = excel.annotation_sheet(file.content, file.source, kind, ids)
        return annotations_in(sheet.text, sheet.source, kind, typed=typed, ids=ids)
    if file.kind == "r":
        from polyurn.io import r

        return Annotations(r.read_annotations(file.content, file.source, kind))
    if file.kind == "parquet" and not parquet.holds_study(file.content, file.source):
        return Annotations(parquet.read_frame(file.content, file.source))
    table = _counts(file)
    found = table.samples if kind == "sample" else table.taxonomy
    if found is None:
        raise InputError(f"{file.source} holds counts ({table.format}), and nothing that describes the {kind}s.")
    return Annotations(found, table.numeric)


def read_tree(path: PathLike) -> Tree:
    file = opened(as_path(path))
    if file.kind == "text":
        return Tree.from_newick(file.text, file.source)
    if file.kind == "r":
        from polyurn.io import r

        return r.read_tree(file.content, file.source)
    table = _counts(file)
    if table.tree is None:
        raise InputError(f"{file.source} holds counts ({table.format}), and no tree.")
    return table.tree
