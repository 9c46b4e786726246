"""The sheet in a TSV or CSV file, and its cells as a sample table or taxonomy."""

import re
from collections.abc import Collection

import polars as pl

from polyurn.base.errors import InputError
from polyurn.data.columns import MISSING, NUMBER_LIKE, Annotations, as_declared_numbers, as_numbers, text_column
from polyurn.data.ids import checked_ids, id_heading, with_ids_first
from polyurn.data.lineages import are_lineages
from polyurn.data.table import TOTAL
from polyurn.io.sheets import TextSheet
from polyurn.io.text import Layout, is_comment, restored, rows

_UNITS = re.compile(r"[(\[#]?units?[)\]]?|-?", re.IGNORECASE)
_NOT_TABLES = {
    r"\((?![^\n]*\t)(?![^(\n]*\)[,;]*\n).*[(,:]|#NEXUS": "a tree. Give it as tree= (--tree), beside the counts.",
    r">.*\n[A-Za-z*-]+\n|@.*\n[ACGTN]+\n\+": "sequences. Count them first, as with DADA2, Kraken or MetaPhlAn.",
    r"(?i)<(!doctype|html|\?xml)": "a web page or XML, not a table. Did its download fail?",
    r"#Compressed Format": "a compressed mothur count table. Unpack it with count.seqs(count=..., compress=f).",
    r"version https://git-lfs": "a Git LFS pointer, not the file itself. Fetch it with git lfs pull.",
    r"[CU]\t\S+\t.*\t[\d|]+\t(\d+|A):\d": "Kraken's list of reads. Give the file that its --report option writes.",
    r"(.*\n){0,4}.*\d\W+U\W+0\W+unclassified": "a Kraken report that was edited. Give it as Kraken wrote it.",
}


def sheet_in(text: str, source: str) -> TextSheet:
    for pattern, what in _NOT_TABLES.items():
        if re.match(pattern, text[:2000].lstrip()):
            raise InputError(f"{source} holds {what}")
    layout = Layout.find(text, source)
    # MetaPhlAn 2 leaves each sample's own header under that of a merged table.
    if len(layout.head) > 1 and (layout.head[0][1][0] == "#SampleID" or _starts_with_units(layout)):
        layout = layout.from_next_row()
    return TextSheet(text, layout, source)


def _starts_with_units(layout: Layout) -> bool:
    """Whether the first row has no id of its own, and only words above the columns of numbers."""
    if not _UNITS.fullmatch(layout.first_values(layout.places[0])[0]):
        return False
    columns = [layout.first_values(place) for place in layout.places[1:]]
    above = [top for top, *below in columns if (seen := {*below} - MISSING) and all(map(NUMBER_LIKE.fullmatch, seen))]
    return not any(re.fullmatch(r"[+-]?[\d.,]+", cell) for cell in above) and not MISSING.issuperset(above)


def annotations_in(
    text: str, source: str, kind: str, *, typed: bool, ids: Collection[str] = (), has_ids: bool = True
) -> Annotations:
    """A sample sheet or taxonomy. Everything is text unless `typed`, and the ids always are.

    They stand in the first column, unless another alone has some of `ids`.
    """
    layout = sheet_in(text, source).layout
    if kind == "feature" and are_lineages(layout.names[1:2], "taxonomy"):
        layout = layout.without_header(["feature", "Taxon"])
    names = [name or f"column_{place + 1}" for place, name in enumerate(layout.names)]
    names[0] = layout.names[0] or id_heading(kind, names[1:])
    checked_ids(names, "column", source)
    found, declared = cells_in(text, layout, source), {}
    if found and found[0][1][0] == "#q2:types":
        declared = {name: word.casefold() for name, word in zip(names, found.pop(0)[1], strict=True)}
    if ids:
        # QIIME's comments may have several fields.
        found = [(line, row) for line, row in found if not row[0].startswith("#") or any(one in ids for one in row)]
    if len(found) > 1 and not has_ids and TOTAL.fullmatch(found[-1][1][0]):
        del found[-1]
    cells = zip(*(row for _, row in found), strict=True) if found else [()] * len(names)
    table = pl.DataFrame([pl.Series(name, texts, dtype=pl.String) for name, texts in zip(names, cells, strict=True)])
    first, *others = with_ids_first(table, set(ids)).get_columns() if ids else table.get_columns()
    own = first.to_list()
    if has_ids and "" in own:
        raise InputError(
            f"{source}, line {found[own.index('')][0]}: the row has no {kind} id in column {first.name!r}."
        )
    columns = [pl.Series(first.name, [name or None for name in own], dtype=pl.String)]
    for other in others:
        column = text_column(other.name, other.to_list())
        if typed and declared.get(other.name) != "categorical":
            column = as_numbers(column, layout.separator == ";")
        if typed and declared.get(other.name) == "numeric" and column.dtype == pl.String:
            column = as_declared_numbers(column)
        columns.append(column)
    return Annotations(pl.DataFrame(columns), frozenset(name for name in declared if declared[name] == "numeric"))


def cells_in(text: str, layout: Layout, source: str) -> list[tuple[int, list[str]]]:
    """Each row's line, and its cell under each heading."""
    found, places = [], layout.places
    is_solid = places == list(range(len(places)))
    for line, fields in rows(text, layout.separator, source):
        if line <= layout.header_line or is_comment(fields):
            continue
        if not (is_solid and len(fields) == len(places)):
            stray = next((field for place, field in enumerate(fields) if field and place not in layout.columns), None)
            if stray is not None:
                raise InputError(
                    f"{source}, line {line}: {stray!r} is under no heading. Does a value contain the separator?"
                )
            fields = [fields[place] if place < len(fields) else "" for place in places]
        found.append((line, list(map(restored, fields)) if "'" in "".join(fields) else fields))
    return found
