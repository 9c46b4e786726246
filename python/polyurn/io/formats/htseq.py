"""HTSeq's counts of one sample, which have no header and end in rows such as `__no_feature`."""

from polyurn.data.table import Table
from polyurn.io.format import File, Format


def _sniff(file: File) -> bool:
    return file.sheet.has_no_header() and "\n__no_feature\t" in file.text[-300:]


def _read(file: File) -> Table:
    return file.sheet.take_without_header().settle(FORMAT.name)


FORMAT: Format = Format("HTSeq counts", (), _sniff, _read, is_text=True)
