"""Feature and sample ids: checking them, and picking and joining rows by them.

Polars' queries hang in a forked child. So that analyses work there, they use frames only as containers, and
pick rows with the functions here.
"""

import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import Literal, TypeVar

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from polyurn.base.arrays import Indices
from polyurn.base.errors import DesignError, InputError, counted, listing, nearest, not_among
from polyurn.data.conditions import readable_by, without_nulls

Value = TypeVar("Value")

# What pipelines add to a sample's name, in the names of files and columns.
_ENDING = re.compile(
    r"(?:Aligned|[._-](?:abundance|coverage|rpks?|cpm|relab|kneaddata|profiled?|metagenome|metaphlan\d?|bugs_list|mpa|"
    r"genefamilies|pathabundance|bracken|species|kraken2?|k2|k?2?b?report2?|sortedByCoord|sorted|markdup|out|"
    r"[bs]am|txt|[ct]sv|gz|bz2|xz))$",
    re.IGNORECASE,
)


def checked_ids(ids: Iterable[str | None], kind: str, where: str) -> list[str]:
    """The ids as a list, once none is empty or repeated."""
    listed = [name or "" for name in ids]
    if "" in listed:
        raise InputError(f"In {where}, {kind} number {listed.index('') + 1} has no id.")
    if len(set(listed)) < len(listed):
        repeated = [name for name, times in Counter(listed).items() if times > 1]
        raise InputError(f"In {where}, these {kind} ids are repeated: {listing(repeated)}. Rename or merge them.")
    return listed


def with_text_ids(table: pl.DataFrame, kind: str, where: str) -> pl.DataFrame:
    """`table` with its first column as checked, textual ids."""
    ids = table.to_series()
    if ids.dtype.is_nested() or ids.dtype == pl.Object:
        raise InputError(f"The first column of {where} must hold the {kind} ids, not {ids.dtype}.")
    ids = ids.cast(pl.String)
    checked_ids(ids.to_list(), kind, where)
    return pl.DataFrame([ids, *table.get_columns()[1:]])


def with_ids_first(table: pl.DataFrame, ids: set[str]) -> pl.DataFrame:
    """Moves the one column that holds some of `ids`, and no value twice, to the front if the first holds none."""
    columns = table.get_columns()
    if all(ids.isdisjoint(map(str, part.to_list())) for part in (columns[0].head(1), columns[0])):
        texts = [(column, column.to_list()) for column in columns if column.dtype == pl.String]
        holders = [column for column, values in texts if not ids.isdisjoint(values) and len(set(values)) == len(values)]
        # A sheet saved by R may hold the same ids twice.
        if holders and all(holder.to_list() == holders[0].to_list() for holder in holders[1:]):
            return pl.DataFrame([holders[0], *(column for column in columns if column is not holders[0])])
    return table


def take_rows(table: pl.DataFrame, rows: ArrayLike) -> pl.DataFrame:
    """The rows at these places, or those for which a mask is true."""
    places = np.asarray(rows)
    places = np.flatnonzero(places) if places.dtype == bool else places.astype(np.intp)
    return pl.DataFrame([_gathered(column, places) for column in table.get_columns()])


def _gathered(column: pl.Series, places: Indices | pl.Series) -> pl.Series:
    """Polars takes a name such as ^a.*$ for a pattern, even here."""
    return column.alias("column").gather(places).alias(column.name)


def coded(values: Sequence[Value]) -> tuple[list[Value], Indices, Indices]:
    """The distinct values in their order, each value's place among them, and where each first stands."""
    places = {value: place for place, value in enumerate(dict.fromkeys(values))}
    codes = np.fromiter(map(places.__getitem__, values), np.intp, len(values))
    return list(places), codes, np.flatnonzero(np.diff(np.maximum.accumulate(codes), prepend=-1))


def label(value: object) -> str:
    """A value as people write it: 7 for 7.0."""
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)


def ids_where(table: pl.DataFrame, chosen: Iterable[object]) -> list[str]:
    return list(itertools.compress(table.to_series().to_list(), chosen))


def rows_for(ids: Sequence[str], table: pl.DataFrame) -> pl.DataFrame:
    """The rows of `table` in the order of `ids`, with nulls where it has none."""
    own = table.to_series().to_list()
    if own == ids:
        return table.clone()
    known = {name: place for place, name in enumerate(own)}
    places = pl.Series([known.get(name) for name in ids], dtype=pl.UInt32)
    columns = [_gathered(column, places) for column in table.get_columns()[1:]]
    return pl.DataFrame([pl.Series(table.columns[0], ids, dtype=pl.String), *columns])


def id_heading(name: str, taken: Collection[str]) -> str:
    """A heading for a column of ids: `name`, with _id added for as long as another column has it."""
    while name in taken:
        name += "_id"
    return name


def id_column(name: str, ids: Sequence[str], taken: Collection[str]) -> pl.Series:
    return pl.Series(id_heading(name, taken), ids, dtype=pl.String)


def wide_frame(
    row_ids: Sequence[str], column_ids: Sequence[str], values: np.ndarray, name: str = "feature"
) -> pl.DataFrame:
    """A column of ids, and then the columns of `values`."""
    columns = [pl.Series(column, one) for column, one in zip(column_ids, np.ascontiguousarray(values.T), strict=True)]
    return pl.DataFrame([id_column(name, row_ids, column_ids), *columns])


def sample_column(samples: pl.DataFrame, name: str) -> pl.Series:
    if name in samples.columns:
        column = samples.get_column(name)
        if column.dtype.is_nested() or column.dtype in (pl.Object, pl.Binary):
            raise DesignError(f"The column {name!r} holds {column.dtype}, which is neither numbers nor labels.")
        return column
    if samples.width == 1:
        raise DesignError(f"There is no sample table to take {name!r} from. Give one as samples= (--samples).")
    raise DesignError(not_among(name, samples.columns, "a column of the sample table"))


def positions(wanted: str | Iterable[str], ids: Sequence[str], kind: str) -> Indices:
    """Where each wanted id stands among `ids`."""
    places = {name: place for place, name in enumerate(ids)}
    names = (
        [str(wanted)] if isinstance(wanted, str) or not isinstance(wanted, Iterable) else [str(name) for name in wanted]
    )
    unknown = [name for name in names if name not in places]
    if unknown:
        others = f" Neither are {listing(unknown[1:])}." if unknown[1:] else ""
        raise InputError(not_among(unknown[0], ids, f"a {kind} of the study") + others)
    return np.array([places[name] for name in names], dtype=np.intp)


def shorter_names(name: str) -> list[str]:
    """Ever shorter forms of a name such as /runs/S1.sorted.bam or S1_kneaddata_Abundance, down to S1."""
    forms = [name]
    while (shorter := _ENDING.sub("", forms[-1])) not in ("", forms[-1]):
        forms.append(shorter)
    # Only a file's name has folders before it.
    return forms + [re.split(r"[/\\]", form)[-1] for form in forms if len(forms) > 1]


def near_matches(missing: Sequence[str], spare: Sequence[str]) -> str:
    # R puts an X before a leading digit and a dot for a dash; spreadsheets drop leading zeros.
    skeletons = {_skeleton(name): name for name in spare}
    pairs = [(name, skeletons.get(_skeleton(name)) or nearest(name, spare[:2000])) for name in missing[:8]]
    return ", ".join(f"{name!r} may be {near!r}" for name, near in pairs if near)


def describe_unmatched(missing: Sequence[str], sample_ids: Sequence[str], samples: pl.DataFrame) -> str:
    """Lists the samples that the sample table lacks, with the likely reason."""
    spare = sorted(set(samples.to_series()) - set(sample_ids))
    hints = near_matches(missing, spare)
    return (
        f"The sample table lacks {counted(len(missing), 'sample')} of the counts: {listing(missing)}. "
        + (f"Near matches: {hints}. " if hints else f"It has {listing(spare, 3)}. " if spare else "")
        + 'Mend the ids, or keep only the common samples with unmatched="drop" (--unmatched drop).'
    )


def _skeleton(name: str) -> str:
    return re.sub(r"^x(?=\d)", "", re.sub(r"[\W_]", "", name.casefold())).lstrip("0")


def chosen_rows(
    table: pl.DataFrame,
    condition: pl.Expr | None,
    ids: Iterable[str] | None,
    kind: Literal["sample", "feature"],
) -> np.ndarray:
    """Which rows of an annotation table meet the condition and are among the ids."""
    chosen = np.full(table.height, ids is None)
    if ids is not None:
        chosen[positions(ids, table.to_series().to_list(), kind)] = True
    if condition is None:
        return chosen
    if not isinstance(condition, pl.Expr):
        raise InputError(f'The condition must be a Polars expression such as pl.col("a") == 1, not {condition!r}.')
    where = "the sample table" if kind == "sample" else "the taxonomy"
    for name in condition.meta.root_names():
        if name not in table.columns:
            raise InputError(not_among(name, table.columns, f"a column of {where}"))
    try:
        table = readable_by(condition, table)
        met = _applied(condition, table)
        if kind == "feature" and met.dtype == pl.Boolean:
            met = _applied(without_nulls(condition, table), table)
    except pl.exceptions.PolarsError as error:
        raise InputError(f"The condition cannot be applied to {where}: {str(error).splitlines()[0]}") from error
    if met.dtype != pl.Boolean:
        raise InputError(f"The condition must be true or false for each {kind}, but it gives {met.dtype}.")
    return np.asarray(chosen & met.fill_null(False).to_numpy())


def _applied(condition: pl.Expr, table: pl.DataFrame) -> pl.Series:
    return table.with_columns(condition.alias(table.columns[0])).to_series()
