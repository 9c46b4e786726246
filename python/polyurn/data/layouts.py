"""Telling from a header which columns hold the ids, the counts and the annotations."""

import re
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import polars as pl

from polyurn.base.arrays import sparse
from polyurn.base.errors import InputError, listing
from polyurn.data.columns import with_numbers
from polyurn.data.ids import coded, take_rows
from polyurn.data.lineages import LINEAGE_NAME, RANKS, has_prefixes, has_ranks
from polyurn.data.nested import without_nesting
from polyurn.data.sheets import Sheet
from polyurn.data.table import TOTAL, Table

_SAMPLE_ID = re.compile(r"#?(X\.)?sample[ _.-]?(id|name)?", re.IGNORECASE)
_FEATURE_ID = re.compile(
    r"#?\s*(feature|otu|asv|zotu|gene|observation|clade|pathway|gene family)[ _.-]?(id|name)?", re.IGNORECASE
)
_VALUE = re.compile(r"counts?|(read|raw|relative)[ _.]?(counts?|abundance)|reads|abundance|value|n|freq", re.IGNORECASE)
# Columns that describe the features even if they hold numbers, or start empty.
_ANNOTATION = re.compile(
    "|".join([*RANKS, LINEAGE_NAME.pattern, r"(ncbi[ _]?|clade_)?tax(onomy)?[ _]?id|confidence|(gene[ _]?)?length"]),
    re.IGNORECASE,
)
_TAXON = re.compile(r"__|[;|:]|^(unassigned|unclassified|unknown|others?)$", re.IGNORECASE)
_SEQUENCE = re.compile("[ACGTN]{30,}")
_FORMATS = {"#otu id": "BIOM table as text", "clade_name": "MetaPhlAn table", "#classification": "Kraken table"}

Reader = Callable[[], Table]


def is_annotation(name: str) -> bool:
    return bool(_ANNOTATION.fullmatch(name))


def is_id_heading(name: str) -> bool:
    return name.casefold() == "id" or any(pattern.fullmatch(name) for pattern in (_SAMPLE_ID, _FEATURE_ID))


def table_in(sheet: Sheet) -> Table:
    """The counts in a sheet of any layout."""
    reader = named_layout(sheet)
    return reader() if reader else _wide(sheet)


def named_layout(sheet: Sheet) -> Reader | None:
    """How to read a sheet that is more than ids beside their counts."""
    names = [name.casefold() for name in sheet.names]
    places = range(len(names))
    if names[:6] == ["geneid", "chr", "start", "end", "strand", "length"] and len(names) > 6:
        counts = [k for k in places[6:] if not sheet.is_text(k)]
        extra = [k for k in places[6:] if k not in counts]
        return lambda: sheet.take(0, counts, [*extra, *range(1, 6)]).settle("featureCounts table")
    if names[:3] == ["name", "taxonomy_id", "taxonomy_lvl"]:
        return lambda: _bracken(sheet)
    if names[:3] == ["label", "group", "numotus"]:
        return lambda: _shared(sheet)
    if names[:5] == ["taxlevel", "rankid", "taxon", "daughterlevels", "total"]:
        return lambda: _taxon_summary(sheet)
    if names[:3] == ["otu", "size", "taxonomy"]:
        raise InputError(f"{sheet.source} is a mothur taxonomy. Give it as taxonomy= (--taxonomy), beside the counts.")
    columns = _long_columns(sheet)
    return None if columns is None else lambda: _long(sheet, *columns)


def _bracken(sheet: Sheet) -> Table:
    counts = [k for k, name in enumerate(sheet.names) if name == "new_est_reads" or name.endswith("_num")]
    table = sheet.take(1, counts, [0, 2])
    assert table.beside is not None
    ids, names, levels = table.beside.get_columns()
    rank = next((rank for rank in RANKS if {*levels.to_list()} == {rank[0].upper()} and rank != "superkingdom"), None)
    beside = pl.DataFrame([ids.alias("feature"), names.alias("name"), *([names.alias(rank.title())] if rank else [])])
    samples = ["" if name == "new_est_reads" else name.removesuffix("_num") for name in table.column_ids]
    return replace(table, column_ids=samples, beside=beside).settle("Bracken table")


def _shared(sheet: Sheet) -> Table:
    return sheet.take(1, range(3, len(sheet.names))).settle("mothur shared file", samples_in_rows=True)


def _taxon_summary(sheet: Sheet) -> Table:
    table = sheet.take(1, range(5, len(sheet.names)) or [4], [2])
    assert table.beside is not None
    names = dict(zip(table.row_ids, table.beside.to_series(1).to_list(), strict=True))
    paths = [rank.split(".") for rank in table.row_ids]
    ids = [";".join(names.get(".".join(path[: k + 1])) or "" for k in range(len(path))) for path in paths]
    table = without_nesting(replace(table, row_ids=ids, beside=None), ";")
    beside = pl.DataFrame({"taxonomy": table.row_ids})
    return replace(table, beside=beside).settle("mothur taxonomy summary")


def _wide(sheet: Sheet) -> Table:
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
    if corner.casefold() in _FORMATS:
        return table.settle(_FORMATS[corner.casefold()])
    if re.fullmatch(r"# ?(Pathway|Gene Family).*", corner):
        return table.settle("HUMAnN table")
    for ids, turned in ((table.column_ids, True), (table.row_ids, False)):
        if all(map(_SEQUENCE.fullmatch, ids[:5])):
            return table.settle("table of sequence variants", samples_in_rows=turned)
        if has_prefixes(ids):
            return table.settle("table of lineages", samples_in_rows=turned)
    return table


def _long_columns(sheet: Sheet) -> tuple[int, int, int, bool] | None:
    """The columns of a long table's features, samples and values, and whether their names tell them apart."""

    def first(pattern: re.Pattern[str]) -> int | None:
        return next((k for k, name in enumerate(sheet.names) if pattern.fullmatch(name)), None)

    sample, feature, value = first(_SAMPLE_ID), first(_FEATURE_ID), first(_VALUE)
    feature = first(LINEAGE_NAME) if feature is None else feature
    if sample is not None and feature is not None and value is not None:
        return feature, sample, value, True
    columns = [k for k, name in enumerate(sheet.names) if name]
    if len(columns) != 3 or sheet.is_text(columns[2]):
        return None
    one, other, last = columns
    if sample in (one, other) and value == last:
        return one + other - sample, sample, last, True
    if not sheet.is_text(other) or is_annotation(sheet.names[other]):
        return None
    # Without names to go by, both columns of ids must repeat.
    cells = sheet.take(one, [last], [other], more_ids=True).beside
    if cells is None or any(len(set(ids.to_list())) == len(ids) for ids in cells.get_columns()):
        return None
    turned = sample == one or feature == other
    return (other, one, last, True) if turned else (one, other, last, sample == other or feature == one)


def _long(sheet: Sheet, feature: int, sample: int, value: int, named: bool) -> Table:
    """Other columns describe the samples or the features, if they are constant within them."""
    others = [k for k, name in enumerate(sheet.names) if name and k not in (feature, sample, value)]
    cells = sheet.take(feature, [value], [sample, *others], more_ids=True)
    assert cells.beside is not None
    beside, values = cells.beside, cells.matrix.toarray()[:, 0]
    last = [str(name) for name in beside.row(-1)[:2]]
    if all(TOTAL.fullmatch(name or "Total") for name in last) and np.isclose(2 * values[-1], values.sum()):
        beside, values = beside.head(-1), values[:-1]
    _, sample_column, *described = beside.get_columns()
    features, rows, first_rows = coded(cells.row_ids[: len(values)])
    samples, columns, first_columns = coded([name or "" for name in sample_column.cast(pl.String).to_list()])
    pairs = np.sort(rows * len(samples) + columns)
    if len(twice := pairs[1:][pairs[1:] == pairs[:-1]]):
        row, column = divmod(int(twice[0]), len(samples))
        raise InputError(f"In {sheet.source}, {features[row]!r} has more than one row for {samples[column]!r}.")
    matrix = sparse((values, (rows, columns)), (len(features), len(samples)))

    of_samples = [pl.Series(sample_column.name, samples, dtype=pl.String)]
    of_features, loose = [pl.Series(sheet.names[feature], features, dtype=pl.String)], []
    for one in described:
        codes = coded(one.to_list())[1] if not one.dtype.is_nested() else np.arange(len(one))
        sides = [(of_samples, first_columns, columns), (of_features, first_rows, rows)]
        for side, firsts, groups in sides[::-1] if has_ranks([one.name]) else sides:
            if (codes[firsts][groups] == codes).all():
                side.append(take_rows(one.to_frame(), firsts).to_series())
                break
        else:
            loose.append(one.name)
    table = Table(
        matrix,
        features,
        samples,
        sheet.source,
        (f"Left out {listing(loose)}, which describes neither the samples nor the features.",) if loose else (),
        "long table",
        samples=with_numbers(pl.DataFrame(of_samples)) if len(of_samples) > 1 else None,
        taxonomy=pl.DataFrame(of_features) if len(of_features) > 1 else None,
    )
    return replace(table, settled=True, orientation="by the names of the columns") if named else table
