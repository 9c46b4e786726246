"""One sample's lineages and their counts with no header, as kreport2mpa writes them."""

from polyurn.data.lineages import has_prefixes
from polyurn.data.table import Table
from polyurn.io.format import File, Format


def _sniff(file: File) -> bool:
    first = file.sheet.names[0]
    return file.sheet.has_no_header() and (has_prefixes([first]) or first.lower() == "unclassified")


def _read(file: File) -> Table:
    return file.sheet.take_without_header().settle(FORMAT.name)


FORMAT: Format = Format("profile of lineages", (), _sniff, _read, is_text=True)
