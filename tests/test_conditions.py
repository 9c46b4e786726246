"""In a filter, an unassigned feature equals no name."""

import itertools
import operator

import numpy as np
import polars as pl
import polyurn as pu
import pytest
from hypothesis import given
from hypothesis import strategies as st

ROWS = [dict(zip(("Family", "Genus"), pair, strict=True)) for pair in itertools.product(["A", "B", None], repeat=2)]
TAXONOMY = pl.DataFrame([{"feature": str(place), **row} for place, row in enumerate(ROWS)])
FAMILY, GENUS = pl.col("Family"), pl.col("Genus")


def kept(condition, taxonomy=TAXONOMY):
    study = pu.Study(np.ones((9, 2)), taxonomy=taxonomy)
    try:
        return [int(name) for name in study.filter_features(condition).feature_ids]
    except pu.InputError as error:
        assert "None of the 9" in str(error)
        return []


def checks_of(rank):
    """Each test of a rank, beside the same in Python, where None equals no name."""
    column = pl.col(rank)
    return [
        (column == "A", lambda row: row[rank] == "A"),
        (column != "A", lambda row: row[rank] != "A"),
        (column.is_in(["A", "C"]), lambda row: row[rank] in ("A", "C")),
        (column.str.contains("B|^$"), lambda row: row[rank] == "B"),
        (column.str.to_lowercase() != "b", lambda row: row[rank] != "B"),
        (column.is_null(), lambda row: row[rank] is None),
    ]


def combined(parts):
    both = st.tuples(st.sampled_from([operator.and_, operator.or_, operator.xor]), parts, parts)
    negated = parts.map(lambda one: (~one[0], lambda row: not one[1](row)))
    return negated | both.map(lambda t: (t[0](t[1][0], t[2][0]), lambda row: t[0](t[1][1](row), t[2][1](row))))


@given(st.recursive(st.sampled_from(checks_of("Family") + checks_of("Genus")), combined, max_leaves=5))
def test_a_condition_means_what_it_would_in_python(pair):
    assert kept(pair[0]) == [place for place, row in enumerate(ROWS) if pair[1](row)]


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        (GENUS == "A", [0, 3, 6]),
        (GENUS.is_null() & (FAMILY != "A"), [5, 8]),
        (pl.all_horizontal(pl.col("Family", "Genus") != "A"), [4, 5, 7, 8]),
        (~pl.any_horizontal(FAMILY == "A", GENUS == "A", GENUS == "B"), [5, 8]),
        (GENUS.is_in(["A", "B"]).eq(False).alias("other"), [2, 5, 8]),
        (pl.when(FAMILY != "A").then(GENUS != "A").otherwise(GENUS == "A"), [0, 4, 5, 7, 8]),
        ((FAMILY == "A").fill_null(True), [0, 1, 2, 6, 7, 8]),
        (~GENUS.str.contains("A"), [1, 2, 4, 5, 7, 8]),
        (FAMILY == GENUS, [0, 4]),
    ],
)
@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical, pl.Enum(["B", "A"])])
def test_other_ways_to_combine_tests(condition, expected, dtype):
    assert kept(condition, TAXONOMY.cast({"Family": dtype, "Genus": dtype})) == expected
