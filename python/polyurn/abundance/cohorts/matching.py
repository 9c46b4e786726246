"""The cohorts of a meta-analysis, with one sample table and one list of features."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from polyurn.base.arrays import indicator, sparse
from polyurn.base.errors import InputError, counted, listing, naming, not_among
from polyurn.data.ids import take_rows
from polyurn.data.lineages import RANKS, group_by_rank
from polyurn.data.study import Study, require_study
from polyurn.design.variables import as_groups, complete_column

_HOW = (
    'Give the studies by name, as {"a": study_a, "b": study_b}, or one study and its column as cohort=. '
    "In the shell, give several folders, or one and --cohort."
)


@dataclass(frozen=True, eq=False)
class Cohorts:
    """Studies whose feature ids mean the same, and whose sample tables have the same columns and types.

    Attributes:
        features: The taxonomy of all that any cohort has.
        notes: What the matching assumed.
    """

    studies: dict[str, Study]
    features: pl.DataFrame
    notes: list[str]

    @classmethod
    def of(cls, given: Study | Mapping[str, Study], column: str | None, rank: str | None) -> Self:
        studies = _named(given) if column is None else _split(given, column)
        if len(studies) < 2:
            raise InputError(f"A meta-analysis needs at least two cohorts, not {len(studies)}. {_HOW}")
        studies, rank = _with_common_ranks(_with_common_columns(studies), rank)
        return cls(*(_matched_by_id(studies) if rank is None else _matched_by_lineage(studies, rank)))


def declared_numeric(study: Study, columns: frozenset[str]) -> Study:
    """The study with these columns taken as amounts, however few values they have."""
    return study.derive(origin=replace(study._origin, numeric=columns))


def stacked(tables: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """The rows of all the tables, with nulls where one lacks a column. A column of clashing types becomes text.

    Unlike `frames.stack` it runs no query, and takes categories that differ.
    """
    ids = pl.Series(tables[0].columns[0], [one for table in tables for one in table.to_series().to_list()])
    owned = [{one.name: one for one in table.get_columns()[1:] if _is_usable(one)} for table in tables]
    columns = [ids]
    for name in dict.fromkeys(name for own in owned for name in own if name != ids.name):
        kinds = [own[name].dtype for own in owned if name in own]
        kind = kinds[0]
        if any(other != kind for other in kinds):
            kind = pl.Float64() if all(other.is_numeric() for other in kinds) else pl.String()
        values: list[object] = []
        for table, own in zip(tables, owned, strict=True):
            values += own[name].cast(kind).to_list() if name in own else [None] * table.height
        columns.append(pl.Series(name, values, dtype=kind))
    return pl.DataFrame(columns)


def is_known(column: pl.Series) -> np.ndarray:
    return np.array([value is not None and value == value and str(value).strip() != "" for value in column.to_list()])


def _is_usable(column: pl.Series) -> bool:
    return not (column.dtype.is_nested() or column.dtype == pl.Object) and bool(is_known(column).any())


def _named(given: object) -> dict[str, Study]:
    if not isinstance(given, Mapping) or not all(isinstance(name, str) for name in given):
        raise InputError(_HOW)
    for name, study in given.items():
        with naming(f"cohort {name!r}"):
            require_study(study)
    return dict(given)


def _split(study: object, column: str) -> dict[str, Study]:
    if not isinstance(study, Study):
        raise InputError(f"cohort= names a column of one study, which a {type(study).__name__} is not.")
    groups, ids = as_groups(complete_column(study.samples, column)), np.array(study.sample_ids, dtype=object)
    return {name: study.filter_samples(ids=ids[groups.codes == code]) for code, name in enumerate(groups.levels)}


def _with_common_columns(studies: dict[str, Study]) -> dict[str, Study]:
    samples = stacked([study.samples for study in studies.values()])
    owners = np.repeat(list(studies), [study.shape[1] for study in studies.values()])
    return {name: study.derive(samples=take_rows(samples, owners == name)) for name, study in studies.items()}


def _with_common_ranks(studies: dict[str, Study], rank: str | None) -> tuple[dict[str, Study], str | None]:
    """Ranks that differ only in case, as GENUS and Genus, take the first spelling. So does the `rank` asked for."""
    names = [name for study in studies.values() for name in study.taxonomy.columns[1:]]
    spellings = {name.casefold(): name for name in reversed(names)}

    def respelt(study: Study) -> Study:
        ids, *columns = study.taxonomy.get_columns()
        # Two columns of one taxonomy that differ only in case stay two.
        times = Counter(name.casefold() for name in study.taxonomy.columns)
        ranks = [
            one.alias(spellings[one.name.casefold()]) if times[one.name.casefold()] == 1 else one for one in columns
        ]
        return study.derive(taxonomy=pl.DataFrame([ids, *ranks]))

    studies = {name: respelt(study) for name, study in studies.items()}
    if isinstance(rank, str) and not all(rank in study.taxonomy.columns for study in studies.values()):
        rank = spellings.get(rank.casefold(), rank)
    return studies, rank


def _matched_by_id(studies: dict[str, Study]) -> tuple[dict[str, Study], pl.DataFrame, list[str]]:
    taxonomy = stacked([study.taxonomy for study in studies.values()])
    rows: dict[str, list[int]] = {}
    for row, feature in enumerate(taxonomy.to_series().to_list()):
        rows.setdefault(feature, []).append(row)
    if len(rows) == taxonomy.height:
        examples = "; ".join(f"{name!r} has {listing(study.feature_ids[:1])}" for name, study in studies.items())
        raise InputError(f"No two cohorts share a feature id: {examples}. Match by lineage with rank= (--rank).")

    agreed, disputed = _compare_names(taxonomy, rows)
    problem = f"The cohorts' taxonomies differ on {counted(len(disputed), 'shared id')}: {listing(disputed, 4)}."
    if len(disputed) > agreed:
        raise InputError(f"{problem} The ids seem to be each cohort's own. Match by lineage with rank= (--rank).")
    notes = [f"{problem} They were matched by id, and have the first cohort's names."] if disputed else []
    return studies, take_rows(taxonomy, np.array([own[0] for own in rows.values()])), notes


def _compare_names(taxonomy: pl.DataFrame, rows: Mapping[str, list[int]]) -> tuple[int, list[str]]:
    """How many features the cohorts name alike, and which they do not, at the finest rank where two name one."""
    columns = {column.name.casefold(): column for column in taxonomy.get_columns()[1:]}
    ranks = [columns[rank].to_list() for rank in reversed(RANKS) if rank in columns]
    agreed, disputed = 0, []
    for feature, own in rows.items():
        by_rank = ([rank[row] for row in own if rank[row]] for rank in ranks)
        names = set(next((names for names in by_rank if len(names) > 1), []))
        agreed += len(names) == 1
        if len(names) > 1:
            disputed.append(feature)
    return agreed, disputed


def _matched_by_lineage(studies: dict[str, Study], rank: str) -> tuple[dict[str, Study], pl.DataFrame, list[str]]:
    """Each study is added up at `rank`, by the ranks that all of them have."""
    for name, study in studies.items():
        if rank not in (ranks := study.taxonomy.columns[1:]):
            raise InputError(not_among(rank, ranks, f"a rank of the taxonomy of cohort {name!r}"))
    taxonomies = [study.taxonomy for study in studies.values()]
    ids, *columns = stacked(taxonomies).get_columns()
    shared = [column for column in columns if all(column.name in taxonomy.columns for taxonomy in taxonomies)]
    groups, features = group_by_rank(pl.DataFrame([ids, *shared]), rank)

    grouped, ends = {}, np.cumsum([taxonomy.height for taxonomy in taxonomies])
    for (name, study), own in zip(studies.items(), np.split(groups, ends[:-1]), strict=True):
        held, places = np.unique(own, return_inverse=True)
        matrix = sparse(indicator(places, len(held)).T @ study.to_sparse())
        grouped[name] = study.derive(matrix, taxonomy=take_rows(features, held), tree=None)
    return grouped, features, _split_names_notes(list(grouped.values()), features, rank)


def _split_names_notes(studies: list[Study], features: pl.DataFrame, rank: str) -> list[str]:
    """A name that has more lineages than any one cohort gives it was likely classified by different databases."""
    within = Counter[str]()
    for study in studies:
        within |= Counter(study.taxonomy[rank].to_list())
    split = [name for name in Counter(features[rank].to_list()) - within if name]
    if not split:
        return []
    return [
        f"The cohorts give different lineages to {counted(len(split), 'name')}, and only equal lineages are pooled: "
        f"{listing(split)}. Classify all cohorts with one database."
    ]
