"""Ids beside their counts, perhaps with columns of text."""

import re
from dataclasses import replace

from polyurn.base.errors import InputError, listing
from polyurn.data.headings import is_annotation, is_id_heading
from polyurn.data.lineages import has_prefixes
from polyurn.data.sheets import Sheet
from polyurn.data.table import TOTAL, Table

_TAXON = re.compile(r"__|[;|:]|^(unassigned|unclassified|unknown|others?)$", re.IGNORECASE)
_SEQUENCE = re.compile("[ACGTN]{30,}")
# The tools that head their ids so.
_BY_CORNER = {"#otu id": "BIOM table as text", "clade_name": "MetaPhlAn table", "#classification": "Kraken table"}


def read_wide(sheet: Sheet) -> Table:
    names = sheet.names
    ids = _id_column(sheet)
    after = range(ids + 1, len(names))
    texts = [k for k in after if is_annotation(names[k]) or sheet.is_text(k)]
    if has_prefixes(names[ids + 1 : ids + 4]):
        # QIIME's bar plots export the sample table beside the taxa.
        texts = [k for k in after if not (_TAXON.search(names[k]) or TOTAL.fullmatch(names[k]))]
    numbers = sorted(set(after) - set(texts))
    if not numbers:
        raise InputError(
            f"There are no columns of counts in {sheet.source}, only {listing(names, 5)}. "
            "Give a sample table as samples= (--samples) and a taxonomy as taxonomy= (--taxonomy)."
        )
    if among := [names[k] for k in texts if numbers[0] < k < numbers[-1] and not is_annotation(names[k])]:
        raise InputError(
            f"In {sheet.source}, {listing(among)} holds text but stands between columns of numbers, so it is unclear "
            "which are counts. Keep what describes the samples in a sample table (samples=, --samples)."
        )
    table = replace(sheet.take(ids, numbers, texts), id_heading=names[ids])
    if texts and not all(is_annotation(names[k]) for k in texts):
        table = table.noting(
            f"Took {listing(names[k] for k in texts)} as text that describes the rows, "
            f"and the columns from {names[numbers[0]]!r} to {names[numbers[-1]]!r} as counts."
        )
    return by_its_ids(table, names[ids])


def numbers_its_rows(sheet: Sheet) -> bool:
    values = sheet.first_values(0)
    return any(values == [str(first + k) for k in range(len(values))] for first in (0, 1))


def _id_column(sheet: Sheet) -> int:
    """The first, unless it only numbers the rows, as R and pandas do."""
    names = sheet.names
    if len(names) < 3 or sheet.is_text(0) or is_id_heading(names[0]):
        return 0
    second_has_ids = is_id_heading(names[1]) or not (names[0] or is_annotation(names[1]))
    if numbers_its_rows(sheet) and sheet.is_text(1) and second_has_ids:
        return 1
    later = [name for k, name in enumerate(names) if is_id_heading(name) and sheet.is_text(k)]
    if later and names[0] and not is_annotation(names[0]):
        raise InputError(
            f"In {sheet.source}, the first column holds numbers, and {later[0]!r} seems to hold the ids. Put it first."
        )
    return 0


def by_its_ids(table: Table, corner: str = "") -> Table:
    """Settles a table whose ids, or whose heading of them, can only be those of features."""
    if corner.casefold() in _BY_CORNER:
        return table.settle(_BY_CORNER[corner.casefold()])
    if re.fullmatch(r"# ?(Pathway|Gene Family).*", corner):
        return table.settle("HUMAnN table")
    for ids, turned in ((table.column_ids, True), (table.row_ids, False)):
        if all(map(_SEQUENCE.fullmatch, ids[:5])):
            return table.settle("table of sequence variants", samples_in_rows=turned)
        if has_prefixes(ids):
            return table.settle("table of lineages", samples_in_rows=turned)
    return table
