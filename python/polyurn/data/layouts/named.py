"""What it takes to read a table that one tool writes."""

from collections.abc import Callable
from dataclasses import dataclass

from polyurn.data.sheets import Sheet
from polyurn.data.table import Table


@dataclass(frozen=True)
class NamedLayout:
    """A tool's table, which `sniff` tells by its header. It is then read from text, a workbook or any frame.

    `read` takes the counts as they stand, and `samples_in_rows` says which way round that is.
    """

    name: str
    sniff: Callable[[Sheet], bool]
    read: Callable[[Sheet], Table]
    samples_in_rows: bool = False

    def table_in(self, sheet: Sheet) -> Table:
        return self.read(sheet).settle(self.name, samples_in_rows=self.samples_in_rows)


def headed(*headings: str, more: int = 0) -> Callable[[Sheet], bool]:
    """Tells a sheet that starts with these headings, in any letter case, and has at least `more` columns after them."""
    wanted = [heading.casefold() for heading in headings]

    def sniff(sheet: Sheet) -> bool:
        first = [name.casefold() for name in sheet.names[: len(wanted)]]
        return first == wanted and len(sheet.names) >= len(wanted) + more

    return sniff
