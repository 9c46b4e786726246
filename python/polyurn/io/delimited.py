"""Count tables, sample sheets and taxonomies in TSV and CSV files."""

import itertools
import re
from collections.abc import Collection
from dataclasses import replace

import polars as pl

from polyurn.base.errors import InputError, listing, not_among
from polyurn.data.columns import MISSING, NUMBER_LIKE, Annotations, as_declared_numbers, as_numbers, text_column
from polyurn.data.ids import checked_ids, id_heading, with_ids_first
from polyurn.data.layouts import table_in
from polyurn.data.lineages import are_lineages, has_prefixes
from polyurn.data.table import TOTAL, Table
from polyurn.io import kraken
from polyurn.io.sheets import TextSheet
from polyurn.io.text import Layout, is_comment, lines, restored, rows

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


def counts_in(text: str, source: str, part: str | None = None) -> Table:
    """The counts in a text of any layout. A lone sample that the text does not name has the id ""."""
    if kraken.is_report(text):
        return kraken.read_report(text, source)
    if re.match(r"\s*label\tGroup\tnumOtus\t", text):
        text = _one_label(text, source, part)
    sheet = sheet_in(text, source)
    return profile_in(sheet) or table_in(sheet).without_totals()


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


def profile_in(sheet: TextSheet) -> Table | None:
    """One sample as MetaPhlAn, kreport2mpa or HTSeq writes it: with its header in a comment, or none."""
    layout, names = sheet.layout, sheet.names
    first_rows = itertools.islice(rows(sheet.text, layout.separator, sheet.source), 12)
    header = next(((line, row) for line, row in first_rows if row[0] == "#clade_name"), None)
    if header and "relative_abundance" in header[1]:
        below = [(line, row) for line, row in layout.head if line > header[0]]
        profile = Layout(layout.separator, header[0], dict(enumerate(header[1])), below)
        table = replace(sheet, layout=profile).take(0, [header[1].index("relative_abundance")])
        return replace(table, column_ids=[""]).settle("MetaPhlAn profile")
    if len(names) != 2:
        return None
    if re.fullmatch(r"Metaphlan\d?_Analysis", names[1], re.IGNORECASE):
        return replace(sheet.take(0, [1]), column_ids=[""]).settle("MetaPhlAn profile")
    is_htseq = "\n__no_feature\t" in sheet.text[-300:]
    if NUMBER_LIKE.fullmatch(names[1]) and (is_htseq or has_prefixes(names[:1]) or names[0].lower() == "unclassified"):
        table = replace(sheet, layout=layout.without_header(["feature", ""])).take(0, [1])
        return table.settle("HTSeq counts" if is_htseq else "profile of lineages")
    return None


def _one_label(text: str, source: str, label: str | None) -> str:
    """A mothur shared file with the rows of the other labels blanked, and its header cut to the OTUs of this one."""
    listed = list(lines(text))
    labels = [line.partition("\t")[0].strip() for line in listed]
    choices = [name for name in dict.fromkeys(labels) if name not in ("", "label")]
    if label is None and len(choices) > 1:
        raise InputError(f"{source} has several labels. Choose one with part= (--part): {listing(choices, 20)}.")
    if label is None:
        return text
    if label not in choices:
        raise InputError(not_among(label, choices, f"a label of {source}"))
    first = labels.index(label)
    header = max(place for place in range(first) if labels[place] == "label")
    width = len(listed[first].rstrip().split("\t"))
    kept = [line if name == label else "\n" for line, name in zip(listed, labels, strict=True)]
    kept[header] = "\t".join(listed[header].rstrip().split("\t")[:width]) + "\n"
    return "".join(kept)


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
