"""Telling from a header which columns hold the ids, the counts and the annotations."""

from polyurn.data.layouts import bracken, featurecounts, mothur
from polyurn.data.layouts.long import long_columns, read_long
from polyurn.data.layouts.named import NamedLayout
from polyurn.data.layouts.wide import read_wide
from polyurn.data.sheets import Sheet
from polyurn.data.table import Table

# The first that knows a header reads the table. Any other table is long or wide.
LAYOUTS: list[NamedLayout] = [
    bracken.TABLE,
    featurecounts.TABLE,
    mothur.SHARED,
    mothur.SUMMARY,
    mothur.TAXONOMY,
]


def table_in(sheet: Sheet) -> Table:
    """The counts in a sheet of any layout."""
    for layout in LAYOUTS:
        if layout.sniff(sheet):
            return layout.table_in(sheet)
    columns = long_columns(sheet)
    return read_wide(sheet) if columns is None else read_long(sheet, *columns)


def is_wide(sheet: Sheet) -> bool:
    """Whether the sheet is neither a tool's table nor a long one."""
    return not any(layout.sniff(sheet) for layout in LAYOUTS) and long_columns(sheet) is None
