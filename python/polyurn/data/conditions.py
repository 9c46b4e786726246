"""Conditions on a taxonomy, in which an unassigned feature equals no name.

Polars makes null of any test of a null, so `Genus == "Blautia"` and `Genus != "Blautia"` would treat the unassigned
alike. Here each test is decided first, and only then negated or combined.
"""

import operator
from collections.abc import Callable

import polars as pl


def _choice(truthy: pl.Expr, falsy: pl.Expr, test: pl.Expr) -> pl.Expr:
    return pl.when(test).then(truthy).otherwise(falsy)


# The ways to make a condition of others, by the number of those.
_CONNECTIVES: dict[int, list[Callable[..., pl.Expr]]] = {
    1: [operator.invert],
    2: [operator.and_, operator.or_, operator.xor, operator.eq, operator.ne],
    3: [_choice],
}


def readable_by(condition: pl.Expr, table: pl.DataFrame) -> pl.DataFrame:
    """`table`, with its categories as text if the condition needs that, as `str.contains` does."""
    try:
        table.select(condition)
    except pl.exceptions.PolarsError:
        return table.cast({name: pl.String for name, kind in table.schema.items() if kind in (pl.Categorical, pl.Enum)})
    return table


def without_nulls(condition: pl.Expr, table: pl.DataFrame) -> pl.Expr:
    """`condition`, with a missing value passing `!=` and failing every other test that Polars leaves open."""
    condition = condition.meta.undo_aliases()
    # Polars gives an expression's operands but not its operator, which is found by putting them together again.
    parts = condition.meta.pop()[::-1]
    if parts and all(set(table.lazy().select(part).collect_schema().dtypes()) == {pl.Boolean()} for part in parts):
        for connective in (*_CONNECTIVES.get(len(parts), ()), pl.all_horizontal, pl.any_horizontal):
            if condition.meta.eq(connective(*parts)):
                return connective(*(without_nulls(part, table) for part in parts))
    return condition.fill_null(len(parts) == 2 and condition.meta.eq(parts[0] != parts[1]))
