"""`--where`, `--min-depth` and `--rank`: the part of a study that a command works on."""

import re
from collections.abc import Mapping, Sequence
from typing import Annotated, NamedTuple, Self

import polars as pl

from polyurn.base.errors import InputError, listing
from polyurn.base.options import Option
from polyurn.data.ids import sample_column
from polyurn.data.steps import step_of
from polyurn.data.study import Study


def select(
    study: Study,
    *,
    where: Sequence[str] = (),
    min_depth: float = 0,
    rank: str | None = None,
    picked: Annotated[Mapping[str, str] | None, Option(in_shell=False)] = None,
) -> Study:
    """The samples and features that the command line asks for.

    Args:
        where: Keep only some samples, as site=gut, site=gut,skin or site!=skin. Write site!= to leave out
            those with no value. Repeat it to combine conditions.
        min_depth: Leave out samples with fewer reads.
        rank: Add up the features at this rank of the taxonomy, such as Genus.
        picked: The conditions of the options that pick samples. `min_depth` spares those, as blanks are shallow.
    """
    if not (where or min_depth or rank or picked):
        return study
    chosen = study
    if picked and min_depth:
        spared = [condition(study, text, name) for name, text in picked.items()]
        chosen = chosen.filter_samples(pl.any_horizontal(spared) | pl.Series(study.depths >= min_depth))
    for text in where:
        chosen = chosen.filter_samples(condition(study, text, "where"))
    if min_depth and not picked:
        chosen = chosen.filter_samples(min_depth=min_depth)
    if rank:
        chosen = chosen.agglomerate(rank)
    notes = list(chosen.notes)
    if left_out := study.shape[1] - chosen.shape[1]:
        conditions = f" ({' and '.join(where)})" if where else ""
        notes.append(f"Left out {left_out:,} of {study.shape[1]:,} samples, as asked{conditions}.")
    step = step_of("select", where=list(where), min_depth=min_depth, rank=rank, picked=dict(picked or {}))
    return chosen.derive(steps=[*study.steps, step], notes=notes)


def condition(study: Study, text: str, option: str) -> pl.Expr:
    """From `column=value` or `column!=value`, as the value of an option."""
    name, operator, written = _parts(text, option)
    labels, known, unknown = _Values.of(sample_column(study.samples, name), written)
    if unknown:
        raise InputError(
            f"No sample has {listing(unknown)} in {name!r}, which holds {listing(labels.unique().sort())}."
        )
    met = labels.is_in(known) != (operator == "!=")
    return pl.nth(0).is_in(study.samples.to_series().filter(met).implode())


def conditions_by_cohort(studies: Mapping[str, Study], where: Sequence[str]) -> tuple[dict[str, list[str]], list[str]]:
    """Each cohort's part of the conditions, as cohorts differ in their columns and values; and notes on that.

    A condition that is misspelt, or would leave a cohort no sample, stays as it is, for `condition` to refuse.
    """
    conditions, notes = {cohort: list[str]() for cohort in studies}, []
    for text in where:
        name, operator, written = _parts(text, "where")
        tables = {cohort: study.samples for cohort, study in studies.items() if name in study.samples.columns}
        having = {cohort: _Values.of(table[name], written) for cohort, table in tables.items()}
        having = {cohort: values for cohort, values in having.items() if any(values.labels)}
        is_misspelt = not having or set.intersection(*(set(values.unknown) for values in having.values()))
        for cohort, own in conditions.items():
            known = having[cohort].known if cohort in having else []
            if is_misspelt or (not known and operator != "!="):
                own.append(text)
            elif known:
                own.append(f"{name}{operator}{','.join(known)}")
            elif cohort not in having:
                notes.append(f"{cohort}: It has no {name!r}, so --where {text} leaves out none of its samples.")
    return conditions, notes


def _parts(text: str, option: str) -> tuple[str, str, str]:
    """The column, the operator and the values."""
    parts = re.fullmatch(r"(.+?)\s*(!=|==?)\s*(.*)", text.strip())
    if not parts:
        raise InputError(f"Cannot read --{option} {text!r}. Write it as column=value or column!=value.")
    return parts[1], parts[2], parts[3]


class _Values(NamedTuple):
    """A column as text, and which of a condition's values it has and lacks. The empty value is always known."""

    labels: pl.Series
    known: list[str]
    unknown: list[str]

    @classmethod
    def of(cls, column: pl.Series, written: str) -> Self:
        labels = column.cast(pl.String).fill_null("")
        if column.dtype.is_float():
            labels = labels.str.strip_suffix(".0")
        values = [written] if written in labels else [value.strip() for value in written.split(",")]
        values = [value.removesuffix(".0") if column.dtype.is_numeric() else value for value in values]
        unknown = [value for value in values if value and value not in labels]
        return cls(labels, [value for value in values if value not in unknown], unknown)
