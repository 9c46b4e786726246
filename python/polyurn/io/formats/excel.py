"""Excel workbooks. Each sheet is read as the text that it would be saved as."""

import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace

import polars as pl

from polyurn.base.errors import InputError, listing, not_among
from polyurn.data.columns import Annotations
from polyurn.data.layouts import is_wide
from polyurn.data.lineages import has_ranks, with_ranks
from polyurn.data.table import Table
from polyurn.io.delimited import annotations_in, sheet_in
from polyurn.io.format import File, Format, Wanted
from polyurn.io.packing import ZIP, archive, check_size, reading
from polyurn.io.sheets import TextSheet

_NAMES = {
    "counts": re.compile(r"count|otu|asv|abund|matrix|reads", re.IGNORECASE),
    "sample": re.compile(r"sample|meta|map|env|design", re.IGNORECASE),
    "feature": re.compile(r"tax|feature|annot|lineage", re.IGNORECASE),
}
_BYTES_A_CELL = 32
_XLS = b"\xd0\xcf\x11\xe0"


def _sniff(file: File) -> bool:
    if not file.content.startswith(ZIP):
        return file.content.startswith(_XLS)
    with archive(file.content, file.source) as packed:
        return not {"[Content_Types].xml", "mimetype"}.isdisjoint(packed.namelist())


def _check_extent(content: bytes, source: str) -> None:
    """A sheet is unpacked as one rectangle, which a stray cell far from the table makes huge."""
    with archive(content, source) as packed, reading(source, FORMAT.name):
        if damaged := packed.testzip():
            raise ValueError(f"{damaged} is not as it was saved")
        for name in packed.namelist():
            with packed.open(name) as member:
                corner = re.search(rb'<dimension ref="\w+:([A-Z]+)(\d+)"', member.read(4096))
            if corner:
                width = sum((letter - 64) * 26**place for place, letter in enumerate(corner[1][::-1]))
                cell = (corner[1] + corner[2]).decode()
                check_size(_BYTES_A_CELL * width * int(corner[2]), f"{source}, with a sheet that reaches {cell},")


def sheets_in(content: bytes, source: str) -> dict[str, TextSheet]:
    """The visible sheets that hold a table, by name."""
    import fastexcel

    if content.startswith(ZIP):
        _check_extent(content, source)
    sheets, problems = {}, []
    with reading(source, FORMAT.name):
        book = fastexcel.read_excel(content)
        for name in book.sheet_names:
            loaded = book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string")
            if loaded.visible != "visible" or not loaded.width:
                continue
            texts = loaded.to_polars()
            numbers = book.load_sheet(name, header_row=None, skip_rows=0, dtypes="float").to_polars()
            try:
                sheets[name] = sheet_in(_as_text(texts, numbers), f"the sheet {name!r} of {source}")
            except InputError as error:
                problems.append(error)
    if not sheets:
        raise problems[0] if problems else InputError(f"{source} is empty.")
    return sheets


def _as_text(texts: pl.DataFrame, numbers: pl.DataFrame) -> str:
    """fastexcel rounds a number to nine decimals to make it text, so those that lost digits are written anew."""
    text, number = (pl.concat(frame.get_columns(), rechunk=True) for frame in (texts, numbers))
    rounded = (text.cast(pl.Float64, strict=False) - number).abs() > 1e-14 * number.abs()
    text = number.cast(pl.String).zip_with(rounded.fill_null(False), text)
    text = text.str.replace(r"^(\d{4}-\d\d-\d\d) 00:00:00$", "$1").str.replace(r"^1899-12-31 ", "")
    columns = [text.slice(k * texts.height, texts.height).alias(str(k)) for k in range(texts.width)]
    return pl.DataFrame(columns).write_csv(separator="\t", include_header=False)


def _read(file: File) -> Table:
    """The counts in a workbook, with the sample table and the taxonomy from its other sheets."""
    sheets = sheets_in(file.content, file.source)
    name = _sheet_of_counts(sheets, file.source) if file.part is None else file.part
    if name not in sheets:
        raise InputError(not_among(name, sheets, f"a sheet of {file.source}"))
    table = file.counts_in(sheets.pop(name))
    table = replace(table, format=f"{table.format} in {FORMAT.name}")
    used = [f"the counts from the sheet {name!r}"]
    for kind, field, title in (("feature", "taxonomy", "the taxonomy"), ("sample", "samples", "the sample table")):
        found = _annotations(sheets, kind, {*table.row_ids, *table.column_ids}, table.column_ids)
        if found and getattr(table, field) is None:
            frame, numeric = found[1]
            table = (
                replace(table, samples=frame, numeric=numeric) if kind == "sample" else replace(table, taxonomy=frame)
            )
            used.append(f"{title} from {found[0]!r}")
            del sheets[found[0]]
    return table.noting(f"Took {', '.join(used)}.") if sheets or len(used) > 1 else table


def _sheet_of_counts(sheets: dict[str, TextSheet], source: str) -> str:
    def words(sheet: TextSheet) -> int:
        return sum(map(sheet.is_text, range(1, len(sheet.names))))

    def is_described(sheet: TextSheet) -> bool:
        ids = set(sheet.first_values(0))
        return words(sheet) > 0 and any(len(ids.intersection(one.names)) > len(ids) / 2 for one in sheets.values())

    numeric = [
        name
        for name, sheet in sheets.items()
        if not is_described(sheet) and (words(sheet) < len(sheet.names) - 1 or not is_wide(sheet))
    ]
    named = [name for name in numeric if _NAMES["counts"].search(name) and not _NAMES["feature"].search(name)]
    unnamed = [name for name in numeric if not (_NAMES["sample"].search(name) or _NAMES["feature"].search(name))]
    for choices in (list(sheets), numeric, named, [] if named else unnamed):
        if len(choices) == 1:
            return choices[0]
    raise InputError(
        f"{source} has several sheets. Name that of the counts with part= (--part): {listing(sheets, 20)}."
    )


def _annotations(
    sheets: dict[str, TextSheet], kind: str, ids: Collection[str], column_ids: Collection[str]
) -> tuple[str, Annotations] | None:
    """The first sheet that describes some of `ids`, and that its name or columns show to be of this kind."""
    for name, sheet in sheets.items():
        if not set(sheet.first_values(0)).intersection(ids):
            continue
        found = annotations_in(sheet.text, sheet.source, kind, typed=kind == "sample")
        table = found.frame
        is_ranked = has_ranks(with_ranks(table).columns[1:]) and not set(sheet.names).intersection(column_ids)
        named = [one for one in ("feature", "sample") if _NAMES[one].search(name)]
        by_content = "feature" if is_ranked else "sample" if set(table.to_series()).issuperset(column_ids) else None
        if kind == (named[0] if len(named) == 1 else by_content):
            return name, found
    return None


def _read_annotations(file: File, wanted: Wanted) -> Annotations:
    sheet = _annotation_sheet(file.content, file.source, wanted.kind, wanted.ids)
    return annotations_in(sheet.text, sheet.source, wanted.kind, typed=wanted.typed, ids=wanted.ids)


def _annotation_sheet(content: bytes, source: str, kind: str, ids: Collection[str]) -> TextSheet:
    """The sheet to take a sample table or taxonomy from."""
    sheets = sheets_in(content, source)
    matching = [name for name, sheet in sheets.items() if set(sheet.first_values(0)).intersection(ids)]
    named = [name for name in matching or sheets if _NAMES[kind].search(name)]
    for choices in (list(sheets), named, matching):
        if len(choices) == 1:
            return sheets[choices[0]]
    with suppress(InputError):
        if named and (found := _annotations(sheets, kind, ids, ids)):
            return sheets[found[0]]
    raise InputError(f"It is unclear which sheet of {source} describes the {kind}s: {listing(sheets)}. Save it alone.")


FORMAT: Format = Format(
    "an Excel workbook", (".xlsx", ".xls"), _sniff, _read, has_parts=True, read_annotations=_read_annotations
)
