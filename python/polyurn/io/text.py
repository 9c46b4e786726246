"""Finding the table in a text file: its separator and its header, below any title or comments."""

import csv
import gzip
import itertools
import re
import zlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from polyurn.errors import InputError

MOST_BYTES = 4 * 2**30
_SEPARATORS = "\t,;"
_ROWS_EXAMINED = 60
_GZIP_MAGIC = b"\x1f\x8b"

Row = tuple[int, list[str]]


def load(path: Path) -> str:
    """The UTF-8 text of a plain or gzipped file, with line feeds for line ends."""
    try:
        with path.open("rb") as file:
            source = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == _GZIP_MAGIC else file
            content = bytearray()
            while len(content) <= MOST_BYTES and (block := source.read(2**24)):
                content += block
        if len(content) > MOST_BYTES:
            raise InputError(f"{path} holds more than {MOST_BYTES / 2**30:g} GiB of text, which is the limit.")
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text (see byte {error.start}). Save it as UTF-8 CSV or TSV.") from error
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from error
    if "\0" in text:
        raise InputError(f"{path} is not UTF-8 text: it has zero bytes. Save it as UTF-8 CSV or TSV.")
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def rows(text: str, separator: str, path: Path) -> Iterator[Row]:
    """The last line and the trimmed fields of each row that holds anything."""
    lines = (match.group() for match in re.finditer(r"[^\n]*\n|[^\n]+", text))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    try:
        for fields in reader:
            trimmed = [field.strip() for field in fields]
            if any(trimmed):
                yield reader.line_num, trimmed
    except csv.Error as error:
        raise InputError(f"Cannot read {path} near line {reader.line_num}: {error}. Is a quote left open?") from error


def is_comment(fields: list[str]) -> bool:
    filled = [field for field in fields if field]
    return len(filled) == 1 and filled[0].startswith("#")


@dataclass(frozen=True)
class Layout:
    """`columns` maps the place of each column that is in use to its name. The first holds the ids."""

    separator: str
    header_line: int
    columns: dict[int, str]

    @classmethod
    def find(cls, text: str, path: Path) -> "Layout":
        candidates = {separator: _first_rows(text, separator, path) for separator in _SEPARATORS}
        separator = max(_SEPARATORS, key=lambda separator: _regularity(candidates[separator], separator))
        head = candidates[separator]
        body = [fields for _, fields in head if not is_comment(fields)]
        if not head:
            raise InputError(f"{path} is empty.")
        if max(map(len, body), default=0) < 2:
            raise InputError(f"{path} has only one column. Separate its columns by tabs, commas or semicolons.")
        place = _header_place(head)
        line, names = head[place]
        below = [fields for _, fields in head[place + 1 :] if not is_comment(fields)]
        if not below:
            raise InputError(f"{path} has a header but no rows.")
        # R's write.table leaves out the name of the column of ids.
        if names[0] and all(len(fields) == len(names) + 1 for fields in below) and any(row[-1] for row in below):
            names = ["", *names]
        filled = {column for fields in below for column, field in enumerate(fields) if field}
        columns = {column: name for column, name in enumerate(names) if name or column in filled}
        return cls(separator, line, {column: restored(name) for column, name in columns.items()})


def _first_rows(text: str, separator: str, path: Path) -> list[Row]:
    try:
        return list(itertools.islice(rows(text, separator, path), _ROWS_EXAMINED))
    except InputError:
        # With the wrong separator a wide row is one field that is too long.
        if separator == max(_SEPARATORS, key=text[:1_000_000].count):
            raise
        return []


def _regularity(head: list[Row], separator: str) -> tuple[float, bool, int]:
    """The share of rows that a separator cuts into the usual number of fields, and then that number."""
    widths = Counter(len(fields) for _, fields in head if len(fields) > 1 and not is_comment(fields))
    if not widths:
        return bool(head) - 1, False, 0
    width, agreeing = widths.most_common(1)[0]
    if separator == "\t" and widths.total() > len(head) / 2:
        return 1, True, width
    return (agreeing + min(widths[width - 1], 1) / 2) / len(head), False, width


def _header_place(head: list[Row]) -> int:
    """The first row that is not a title or a comment: those fill far fewer fields than the table has."""
    filled = [sum(map(bool, fields)) for _, fields in head]
    usual = sorted(filled)[len(filled) * 3 // 4]
    for place, (_, fields) in enumerate(head):
        names_lone_column = usual == 2 and not fields[0] and len(fields) == 2
        if not is_comment(fields) and (filled[place] >= max(min(usual, 2), (usual + 1) // 2) or names_lone_column):
            return place
    return 0


# Text that a spreadsheet would run: a sign starts a formula unless a plain number follows it.
FORMULA = r"^'*(?:[=@\t\r]|[+-][\d.]*[^\d.])"
_GUARDED = re.compile("^'" + FORMULA[1:], re.DOTALL)


def restored(text: str) -> str:
    """`text` without the apostrophe that keeps a spreadsheet from running it as a formula."""
    return text[1:] if _GUARDED.match(text) else text
