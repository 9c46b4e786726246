"""mothur's shared files and taxonomy summaries."""

from dataclasses import replace

import polars as pl

from polyurn.base.errors import InputError
from polyurn.data.layouts.named import NamedLayout, headed
from polyurn.data.nested import without_nesting
from polyurn.data.sheets import Sheet
from polyurn.data.table import Table


def _read_shared(sheet: Sheet) -> Table:
    return sheet.take(1, range(3, len(sheet.names)))


def _read_summary(sheet: Sheet) -> Table:
    table = sheet.take(1, range(5, len(sheet.names)) or [4], [2])
    assert table.beside is not None
    names = dict(zip(table.row_ids, table.beside.to_series(1).to_list(), strict=True))
    paths = [rank.split(".") for rank in table.row_ids]
    ids = [";".join(names.get(".".join(path[: k + 1])) or "" for k in range(len(path))) for path in paths]
    table = without_nesting(replace(table, row_ids=ids, beside=None), ";")
    beside = pl.DataFrame({"taxonomy": table.row_ids})
    return replace(table, beside=beside)


def _refuse_taxonomy(sheet: Sheet) -> Table:
    raise InputError(f"{sheet.source} is a mothur taxonomy. Give it as taxonomy= (--taxonomy), beside the counts.")


SHARED = NamedLayout("mothur shared file", headed("label", "Group", "numOtus"), _read_shared, samples_in_rows=True)
SUMMARY = NamedLayout(
    "mothur taxonomy summary", headed("taxlevel", "rankID", "taxon", "daughterlevels", "total"), _read_summary
)
TAXONOMY = NamedLayout("mothur taxonomy", headed("OTU", "Size", "Taxonomy"), _refuse_taxonomy)
