"""Saved studies and results: a zip file of JSON, Parquet and NumPy arrays, which docs/saving.md describes.

In `polyurn.json`, whatever JSON lacks is `{tag: content}`. Tables, arrays and objects stand once in its list of
`parts`, each after those that it holds, and are referred to by their place. So what was shared stays shared.
"""

import datetime
import decimal
import functools
import io
import json
import math
import os
import zipfile
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np
import polars as pl

from polyurn import _core
from polyurn.base.errors import InputError, OutputError
from polyurn.io import kinds
from polyurn.io.output import write_files
from polyurn.io.packing import MOST_BYTES, check_size, reading
from polyurn.io.parquet import frame_bytes, read_frame

FORMAT = 2
SUFFIX = ".polyurn"
IN_FOLDER = f"result{SUFFIX}"
INDEX = "polyurn.json"

# For each earlier format of this file, the function that rewrites its index as the next format has it.
# Format 1 was pickles, which `saved.format_1` opens.
MIGRATIONS: dict[int, Callable[[dict[str, Any]], dict[str, Any]]] = {}

_OTHER_FORMATS = (".tsv", ".csv", ".txt", ".gz", ".biom", ".parquet", ".xlsx", ".nwk", ".html", ".png", ".svg", ".pdf")
_COLLECTIONS: dict[str, type] = {"tuple": tuple, "set": set, "frozenset": frozenset}
# Values of a sample table that JSON lacks. One may be a reference level.
_CELLS = (datetime.date, datetime.time, datetime.timedelta, decimal.Decimal, bytes)
_SPARSE_LAYOUTS = ("csr", "csc")
# An array is compressed if its start shrinks by a fifth. Counts do; draws and distances would only take longer.
_TRIAL_BYTES, _WORTH_COMPRESSING = 2**16, 0.8
_QUICKEST = 1


def save(whole: object, file: str | os.PathLike[str]) -> Path:
    """Writes the file whole, or not at all."""
    if not isinstance(file, str | os.PathLike) or not Path(file).name:
        raise OutputError(f"Expected the path of a file, such as fit{SUFFIX}, not {file!r}.")
    target = Path(file).expanduser()
    if target.suffix.lower() in _OTHER_FORMATS:
        raise OutputError(
            f"save writes polyurn's own format, not {target.suffix}. Name the file {target.stem}{SUFFIX}, "
            "or use write for files that other programs read."
        )
    return write_files(target.parent, {target.name: lambda path: write_bundle(whole, path)})[0]


def can_save(whole: object) -> bool:
    """A user's own subclass could not be opened again."""
    return kinds.public_class(kinds.kind_of(type(whole))) is type(whole)


def write_bundle(whole: object, path: Path) -> None:
    kind = kinds.kind_of(type(whole))
    if not can_save(whole):
        raise OutputError(f"Cannot save a {kind}, which is not one of polyurn's own classes.")
    with zipfile.ZipFile(path, "w", compresslevel=_QUICKEST) as archive:
        packer = _Packer(archive, kinds.kinds_within(type(whole)))
        packer.packed(whole)
        index = {"format": FORMAT, "version": _core.VERSION, "kind": kind, "parts": packer.parts}
        with _new_member(archive, INDEX, compress=True) as file:
            file.write(json.dumps(index, allow_nan=False).encode())


def read_bundle(content: io.BufferedIOBase, source: str) -> Any:
    """What was saved in this open file."""
    size = content.seek(0, os.SEEK_END)
    with reading(source, "a saved study or result"), zipfile.ZipFile(content) as archive:
        if INDEX not in archive.namelist():
            raise InputError(f"{source} is a zip file that polyurn did not save. For a table of counts, use pu.read.")
        # What was stored uncompressed is no surprise, however large.
        check_size(sum(member.file_size for member in archive.infolist()) - size, source)
        index = _current(json.loads(archive.read(INDEX)), source)
        return _Unpacker(archive, source, index).whole()


def _current(index: dict[str, Any], source: str) -> dict[str, Any]:
    if index["format"] > FORMAT:
        raise InputError(
            f"{source} was saved by polyurn {index.get('version')} in format {index['format']}, and polyurn "
            f"{_core.VERSION} reads formats up to {FORMAT}. Upgrade polyurn."
        )
    for earlier in range(index["format"], FORMAT):
        index = MIGRATIONS[earlier](index)
    return index


def _new_member(archive: zipfile.ZipFile, name: str, *, compress: bool) -> IO[bytes]:
    """It has no date, so the same result always gives the same bytes."""
    archive.compression = zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED
    return archive.open(name, "w", force_zip64=True)


class _Packer:
    """Turns values into JSON, and writes their tables and arrays to the archive."""

    def __init__(self, archive: zipfile.ZipFile, known: Mapping[str, type]) -> None:
        self.parts: list[dict[str, Any]] = []
        self._archive, self._known = archive, known
        # Each value is kept with its place, so that its id is not used again.
        self._places: dict[int, tuple[int, object]] = {}
        self._compressed_bytes = 0

    def packed(self, value: Any, *, or_text: bool = False) -> Any:
        """Settings can hold anything that a user gave. With `or_text`, what is not data becomes its text."""
        packed = functools.partial(self.packed, or_text=or_text)
        if isinstance(value, np.generic):
            return {"scalar": [value.dtype.str, packed(value.item())]}
        if isinstance(value, float) and not math.isfinite(value):
            return {"float": str(value)}
        if value is None or isinstance(value, str | int | float):
            return value
        if isinstance(value, list):
            return [packed(one) for one in value]
        if isinstance(value, Mapping):
            return {"dict": [[packed(key), packed(one)] for key, one in value.items()]}
        if isinstance(value, range):
            return {"range": [value.start, value.stop, value.step]}
        if type(value) in _COLLECTIONS.values():
            ordered = value if isinstance(value, tuple) else sorted(value, key=repr)
            return {type(value).__name__: [packed(one) for one in ordered]}
        if id(value) not in self._places:
            part = self._part(value)
            if part is None and or_text:
                return str(value)
            if part is None:
                raise OutputError(f"Cannot save a result that holds a {type(value).__name__}, which is not plain data.")
            self.parts.append(part)
            self._places[id(value)] = len(self.parts) - 1, value
        return {"part": self._places[id(value)][0]}

    def _part(self, value: Any) -> dict[str, Any] | None:
        cls = type(value)
        if self._known.get(kinds.kind_of(cls)) is cls:
            stored = {name: getattr(value, own) for name, own in kinds.stored_names(cls).items()}
            fields = {name: self.packed(one, or_text=name == "settings") for name, one in stored.items()}
            return {"object": {"kind": kinds.kind_of(cls), "fields": fields}}
        if isinstance(value, pl.DataFrame):
            return {"table": self._table(value)}
        if isinstance(value, pl.Series):
            return {"column": self._table(value.to_frame())}
        if isinstance(value, _CELLS):
            return {"cell": self._table(pl.DataFrame({"cell": [value]}))}
        if isinstance(value, np.ndarray) and value.dtype.hasobject:
            return {"items": [self.packed(value.ravel().tolist()), value.shape]}
        if isinstance(value, np.ndarray):
            return {"array": {"file": self._array(value), "writeable": value.flags.writeable}}
        if getattr(value, "format", None) in _SPARSE_LAYOUTS:
            arrays = [self.packed(one) for one in (value.data, value.indices, value.indptr)]
            return {"sparse": {"layout": value.format, "arrays": arrays, "shape": list(map(int, value.shape))}}
        return None

    def _table(self, table: pl.DataFrame) -> str:
        if objects := [name for name, dtype in table.schema.items() if dtype == pl.Object]:
            # No file holds Python objects as data, so they are kept as the text that they print as.
            texts = {name: [None if one is None else str(one) for one in table[name]] for name in objects}
            table = table.with_columns(pl.DataFrame(texts))
        name = f"{len(self.parts)}.parquet"
        with _new_member(self._archive, name, compress=False) as file:
            file.write(frame_bytes(table))
        return name

    def _array(self, array: np.ndarray) -> str:
        start = array.flat[: _TRIAL_BYTES // array.itemsize].tobytes()
        compress = len(zlib.compress(start, _QUICKEST)) < _WORTH_COMPRESSING * len(start)
        # A file that unpacks to more than the limit could not be opened again.
        compress &= self._compressed_bytes + array.nbytes < MOST_BYTES / 2
        if compress:
            self._compressed_bytes += array.nbytes
        name = f"{len(self.parts)}.npy"
        with _new_member(self._archive, name, compress=compress) as file:
            np.save(file, array, allow_pickle=False)
        return name


class _Unpacker:
    """Builds the parts in their order. The last is the whole."""

    def __init__(self, archive: zipfile.ZipFile, source: str, index: Mapping[str, Any]) -> None:
        self._archive, self._source, self._index = archive, source, index
        self._whole = kinds.public_class(index["kind"]) or self._refuse(index["kind"])
        self._known = kinds.kinds_within(self._whole)
        self._parts: list[Any] = []
        self._unread = set(archive.namelist())

    def whole(self) -> Any:
        for part in self._index["parts"]:
            self._parts.append(self._part(part))
        if type(self._parts[-1]) is not self._whole:
            raise ValueError(f"it holds no {self._index['kind']}")
        return self._parts[-1]

    def _value(self, packed: Any) -> Any:
        match packed:
            case None | str() | int() | float():
                return packed
            case list():
                return [self._value(one) for one in packed]
            case {"part": int(place)}:
                return self._parts[place]
            case {"scalar": [str(dtype), value]} if np.dtype(dtype).kind == "U":
                return np.str_(value)
            case {"scalar": [str(dtype), value]} if np.dtype(dtype).kind in "biufmM":
                return np.array(self._value(value), dtype)[()]
            case {"float": str(text)}:
                return float(text)
            case {"dict": list(pairs)}:
                return dict(self._value(pairs))
            case {"range": list(ends)}:
                return range(*ends)
        [(tag, items)] = packed.items()
        return _COLLECTIONS[tag](self._value(items))

    def _part(self, part: Mapping[str, Any]) -> Any:
        match part:
            case {"object": {"kind": str(kind), "fields": dict(fields)}}:
                return kinds.assembled(self._class(kind), {name: self._value(one) for name, one in fields.items()})
            case {"table": str(name)}:
                return self._table(name)
            case {"column": str(name)}:
                return self._table(name).to_series()
            case {"cell": str(name)}:
                return self._table(name).item()
            case {"items": [list(items), list(shape)]}:
                return np.fromiter(self._value(items), dtype=object).reshape(shape)
            case {"array": {"file": str(name), "writeable": bool(writeable)}}:
                with self._opened(name) as file:
                    array = np.lib.format.read_array(file, allow_pickle=False)
                    # The checksum is compared only at the end.
                    if file.read(1):
                        raise ValueError(f"{name} is longer than its array")
                array.flags.writeable = writeable
                return array
            case {"sparse": {"layout": layout, "arrays": arrays, "shape": shape}} if layout in _SPARSE_LAYOUTS:
                return checked_sparse(layout, self._value(arrays), shape)
        raise ValueError(f"it has a part of the unknown sort {next(iter(part))!r}")

    def _opened(self, name: str) -> IO[bytes]:
        """Each file is read once, so the archive's size bounds the memory that it takes."""
        self._unread.remove(name)
        return self._archive.open(name)

    def _table(self, name: str) -> pl.DataFrame:
        with self._opened(name) as file:
            return read_frame(file.read(), self._source)

    def _class(self, kind: str) -> type:
        if kind not in self._known:
            # It may be a subclass that only another analysis imports.
            self._known = kinds.all_kinds()
        return self._known.get(kind) or self._refuse(kind)

    def _refuse(self, kind: str) -> type:
        raise InputError(
            f"{self._source} holds a {kind!r}, which polyurn {_core.VERSION} does not know. "
            f"It was saved by polyurn {self._index.get('version')}; if that is newer, upgrade."
        )


def checked_sparse(layout: str, arrays: Any, shape: Any) -> Any:
    """SciPy follows the indices of a sparse array without looking, so those from a file are checked first."""
    from scipy.sparse import csc_array, csr_array

    matrix = (csr_array if layout == "csr" else csc_array)(tuple(arrays), shape=tuple(shape))
    matrix.check_format(full_check=True)
    return matrix
