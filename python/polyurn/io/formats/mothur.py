"""mothur's shared file, which may hold a table for each of several labels."""

import re

from polyurn.base.errors import InputError, listing, not_among
from polyurn.data.layouts import table_in
from polyurn.data.layouts.mothur import SHARED
from polyurn.data.table import Table
from polyurn.io.delimited import sheet_in
from polyurn.io.format import File, Format
from polyurn.io.text import lines

_AS_MOTHUR_WRITES = re.compile(r"\s*label\tGroup\tnumOtus\t")


def _sniff(file: File) -> bool:
    return bool(_AS_MOTHUR_WRITES.match(file.text)) or SHARED.sniff(file.sheet)


def _read(file: File) -> Table:
    """A file that was saved anew, as with commas or a title, is read whole."""
    if _AS_MOTHUR_WRITES.match(file.text):
        sheet = sheet_in(_one_label(file.text, file.source, file.part), file.source)
    else:
        sheet = file.sheet
        _check_label(file.part, list(dict.fromkeys(sheet.first_values(0))), file.source)
    return table_in(sheet).without_totals()


def _check_label(label: str | None, choices: list[str], source: str) -> None:
    if label is not None and label not in choices:
        raise InputError(not_among(label, choices, f"a label of {source}"))


def _one_label(text: str, source: str, label: str | None) -> str:
    """A mothur shared file with the rows of the other labels blanked, and its header cut to the OTUs of this one."""
    listed = list(lines(text))
    labels = [line.partition("\t")[0].strip() for line in listed]
    choices = [name for name in dict.fromkeys(labels) if name not in ("", "label")]
    if label is None and len(choices) > 1:
        raise InputError(f"{source} has several labels. Choose one with part= (--part): {listing(choices, 20)}.")
    if label is None:
        return text
    _check_label(label, choices, source)
    first = labels.index(label)
    header = max(place for place in range(first) if labels[place] == "label")
    width = len(listed[first].rstrip().split("\t"))
    kept = [line if name == label else "\n" for line, name in zip(listed, labels, strict=True)]
    kept[header] = "\t".join(listed[header].rstrip().split("\t")[:width]) + "\n"
    return "".join(kept)


FORMAT = Format(SHARED.name, (), _sniff, _read, is_text=True, has_parts=True)
