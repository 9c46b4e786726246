"""Finding the table in a text file: its separator and its header, below any title or comments."""

import csv
import functools
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from polyurn.base.errors import InputError
from polyurn.data.columns import MISSING, NUMBER_LIKE
from polyurn.io.packing import unpacked

_SEPARATORS = "\t,;"
_ROWS_EXAMINED = 60

Row = tuple[int, list[str]]


def load(path: Path) -> str:
    """The UTF-8 text of a plain or compressed file, with line feeds for line ends."""
    return decoded(unpacked(path), str(path))


def decoded(content: bytes, source: str) -> str:
    try:
        text = io.TextIOWrapper(io.BytesIO(content), encoding="utf-8-sig").read()
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(f"{source} is not UTF-8 text (see line {line}). Save it as UTF-8 CSV or TSV.") from error
    if "\0" in text:
        raise InputError(f"{source} is not UTF-8 text: it has zero bytes. Save it as UTF-8 CSV or TSV.")
    return text


def lines(text: str) -> Iterator[str]:
    return (match.group() for match in re.finditer(r"[^\n]+\n?|\n", text))


def rows(text: str, separator: str, source: str) -> Iterator[Row]:
    """The last line and the trimmed fields of each row that holds anything."""
    # Quotes in a comment, such as a command line, follow no rule.
    plain = (line.replace('"', "") if line[0] == "#" and separator not in line else line for line in lines(text))
    reader = csv.reader(plain, delimiter=separator, skipinitialspace=True, strict=True)
    try:
        for fields in reader:
            trimmed = list(map(str.strip, fields))
            if any(trimmed):
                yield reader.line_num, trimmed
    except csv.Error as error:
        raise InputError(f"Cannot read {source} near line {reader.line_num}: {error}. Is a quote left open?") from error


def is_comment(fields: list[str]) -> bool:
    first, *more = itertools.islice(filter(None, fields), 2)
    return not more and first.startswith("#")


@dataclass(frozen=True)
class Layout:
    """`columns` maps the place of each column that is in use to its name, and `head` holds the first rows."""

    separator: str
    header_line: int
    columns: dict[int, str]
    head: list[Row]

    @classmethod
    def find(cls, text: str, source: str) -> "Layout":
        separator, head = _separated(text, source)
        body = [fields for _, fields in head if not is_comment(fields)]
        if not body:
            raise InputError(f"{source} is empty.")
        if max(map(len, body)) < 2:
            raise InputError(f"{source} has only one column. Separate its columns by tabs, commas or semicolons.")
        place = _header_place(head)
        line, names = head[place]
        below = [(number, fields) for number, fields in head[place + 1 :] if not is_comment(fields)]
        if not below:
            raise InputError(f"{source} has a header but no rows.")
        # R's write.table leaves out the name of the column of ids.
        if names[0] and all(len(row) == len(names) + 1 for _, row in below) and any(row[-1] for _, row in below):
            names = ["", *names]
        used = [k for k, name in enumerate(names) if name or any(row[k : k + 1] > [""] for _, row in below)]
        return cls(separator, line, {column: restored(names[column]) for column in used}, below)

    @functools.cached_property
    def names(self) -> list[str]:
        return list(self.columns.values())

    @functools.cached_property
    def places(self) -> list[int]:
        return list(self.columns)

    def from_next_row(self) -> "Layout":
        return replace(self, header_line=self.head[0][0], head=self.head[1:])

    def without_header(self, names: list[str]) -> "Layout":
        """The layout if what seemed the header is the first row, and the first columns have these names."""
        columns = dict(zip(self.places, names + [""] * len(self.places), strict=False))
        return replace(self, header_line=self.header_line - 1, columns=columns)

    def first_values(self, place: int) -> list[str]:
        return [fields[place] if place < len(fields) else "" for _, fields in self.head]


def _separated(text: str, source: str) -> tuple[str, list[Row]]:
    """The separator that cuts the first rows most evenly, and those rows."""
    heads: dict[str, list[Row]] = {}
    for separator in _SEPARATORS:
        try:
            heads[separator] = list(itertools.islice(rows(text, separator, source), _ROWS_EXAMINED))
        except InputError:
            # With the wrong separator a wide row is one field that is too long.
            if separator == max(_SEPARATORS, key=text[:1_000_000].count):
                raise
        if _regularity(heads.get("\t", []), "\t")[1]:
            break
    best = max(heads, key=lambda separator: _regularity(heads[separator], separator))
    return best, heads[best]


def _regularity(head: list[Row], separator: str) -> tuple[float, bool, int]:
    """The fraction of rows that a separator cuts into the usual number of fields, and then that number."""
    widths = Counter(len(fields) for _, fields in head if len(fields) > 1 and not is_comment(fields))
    if not widths:
        return bool(head) - 1, False, 0
    width, agreeing = widths.most_common(1)[0]
    if separator == "\t" and widths.total() > sum(not is_comment(fields) for _, fields in head) / 2:
        return 1, True, width
    return (agreeing + min(widths[width - 1], 1) / 2) / len(head), False, width


def _header_place(head: list[Row]) -> int:
    """The first row that is not a title or a comment: those fill far fewer fields than the table has."""
    filled = [len(fields) - fields.count("") for _, fields in head]
    ranked = sorted(count for count, (_, fields) in zip(filled, head, strict=True) if not is_comment(fields))
    usual = ranked[len(ranked) * 3 // 4]
    for place, (_, fields) in enumerate(head):
        names_lone_column = usual == 2 and not fields[0] and len(fields) == 2
        if not is_comment(fields) and (filled[place] >= max(min(usual, 2), (usual + 1) // 2) or names_lone_column):
            return place + _spans_columns([row for _, row in head[place : place + 3]])
    return 0


def _spans_columns(first_rows: list[list[str]]) -> bool:
    """Whether the first row only labels groups of columns, above their names and then numbers."""
    if len(first_rows) < 3:
        return False
    top, names, values = first_rows
    has_gaps = any(name and top[place : place + 1] <= [""] for place, name in enumerate(names) if place)
    is_words = len(names) <= len(top) and names[0] != "#q2:types" and not any(map(NUMBER_LIKE.fullmatch, names))
    return has_gaps and is_words and MISSING.isdisjoint(names[1:]) and any(map(NUMBER_LIKE.fullmatch, values))


# Text that a spreadsheet would run: a sign starts a formula unless a plain number follows it.
FORMULA = r"^'*(?:[=@\t\r]|[+-][\d.]*[^\d.])"
_GUARDED = re.compile("^'" + FORMULA[1:], re.DOTALL)


def restored(text: str) -> str:
    """`text` without the apostrophe that keeps a spreadsheet from running it as a formula."""
    return text[1:] if text[:1] == "'" and _GUARDED.match(text) else text
