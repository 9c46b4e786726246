"""MetaPhlAn's profile of one sample. Merged profiles are ordinary tables."""

import itertools
import re
from dataclasses import replace

from polyurn.data.table import Table
from polyurn.io.format import File, Format
from polyurn.io.sheets import TextSheet
from polyurn.io.text import Layout, Row, rows

_VALUES = "relative_abundance"
_ROWS_EXAMINED = 12


def _header(sheet: TextSheet) -> Row | None:
    """From version 3 on, the last of the comments names the columns."""
    first_rows = itertools.islice(rows(sheet.text, sheet.layout.separator, sheet.source), _ROWS_EXAMINED)
    header = next(((line, row) for line, row in first_rows if row[0] == "#clade_name"), None)
    return header if header and _VALUES in header[1] else None


def _sniff(file: File) -> bool:
    names = file.sheet.names
    is_version_2 = len(names) == 2 and re.fullmatch(r"Metaphlan\d?_Analysis", names[1], re.IGNORECASE)
    return bool(is_version_2 or _header(file.sheet))


def _read(file: File) -> Table:
    sheet, column = file.sheet, 1
    if header := _header(sheet):
        header_line, names = header
        below = [(line, row) for line, row in sheet.layout.head if line > header_line]
        sheet = replace(sheet, layout=Layout(sheet.layout.separator, header_line, dict(enumerate(names)), below))
        column = names.index(_VALUES)
    return replace(sheet.take(0, [column]), column_ids=[""]).settle(FORMAT.name)


FORMAT: Format = Format("MetaPhlAn profile", (), _sniff, _read, is_text=True)
