"""Bracken's tables, of one sample or merged."""

from dataclasses import replace

import polars as pl

from polyurn.data.layouts.named import NamedLayout, headed
from polyurn.data.lineages import RANKS
from polyurn.data.sheets import Sheet
from polyurn.data.table import Table


def _read(sheet: Sheet) -> Table:
    counts = [k for k, name in enumerate(sheet.names) if name == "new_est_reads" or name.endswith("_num")]
    table = sheet.take(1, counts, [0, 2])
    assert table.beside is not None
    ids, names, levels = table.beside.get_columns()
    rank = next((rank for rank in RANKS if {*levels.to_list()} == {rank[0].upper()} and rank != "superkingdom"), None)
    beside = pl.DataFrame([ids.alias("feature"), names.alias("name"), *([names.alias(rank.title())] if rank else [])])
    samples = ["" if name == "new_est_reads" else name.removesuffix("_num") for name in table.column_ids]
    return replace(table, column_ids=samples, beside=beside)


TABLE = NamedLayout("Bracken table", headed("name", "taxonomy_id", "taxonomy_lvl"), _read)
