"""featureCounts' table, in which the genes' positions and lengths stand before the samples."""

from polyurn.data.layouts.named import NamedLayout, headed
from polyurn.data.sheets import Sheet
from polyurn.data.table import Table

_HEADINGS = ("Geneid", "Chr", "Start", "End", "Strand", "Length")


def _read(sheet: Sheet) -> Table:
    later = range(len(_HEADINGS), len(sheet.names))
    counts = [k for k in later if not sheet.is_text(k)]
    attributes = [k for k in later if k not in counts]
    return sheet.take(0, counts, [*attributes, *range(1, len(_HEADINGS))])


TABLE = NamedLayout("featureCounts table", headed(*_HEADINGS, more=1), _read)
