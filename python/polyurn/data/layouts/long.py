"""Tables with one row for each feature in each sample."""

import re
from dataclasses import replace

import numpy as np
import polars as pl

from polyurn.base.arrays import sparse
from polyurn.base.errors import InputError, listing
from polyurn.data.columns import with_numbers
from polyurn.data.headings import FEATURE_ID, SAMPLE_ID, VALUE, is_annotation
from polyurn.data.ids import coded, take_rows
from polyurn.data.lineages import LINEAGE_NAME, has_ranks
from polyurn.data.sheets import Sheet
from polyurn.data.table import TOTAL, Table


def long_columns(sheet: Sheet) -> tuple[int, int, int, bool] | None:
    """The columns of a long table's features, samples and values, and whether their names tell them apart."""

    def first(pattern: re.Pattern[str]) -> int | None:
        return next((k for k, name in enumerate(sheet.names) if pattern.fullmatch(name)), None)

    sample, feature, value = first(SAMPLE_ID), first(FEATURE_ID), first(VALUE)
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


def read_long(sheet: Sheet, feature: int, sample: int, value: int, named: bool) -> Table:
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
