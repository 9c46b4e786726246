"""`--where`, `--min-depth` and `--rank`: the part of a study that a command works on."""

import re
from collections.abc import Mapping, Sequence
from typing import Annotated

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
    parts = re.fullmatch(r"(.+?)\s*(!=|==?)\s*(.*)", text.strip())
    if not parts:
        raise InputError(f"Cannot read --{option} {text!r}. Write it as column=value or column!=value.")
    column = sample_column(study.samples, parts[1])
    labels = column.cast(pl.String).fill_null("")
    if column.dtype.is_float():
        labels = labels.str.strip_suffix(".0")
    values = [parts[3]] if parts[3] in labels else [value.strip() for value in parts[3].split(",")]
    values = [value.removesuffix(".0") if column.dtype.is_numeric() else value for value in values]
    if unknown := [value for value in values if value and value not in labels]:
        raise InputError(
            f"No sample has {listing(unknown)} in {column.name!r}, which holds {listing(labels.unique().sort())}."
        )
    met = labels.is_in(values) != (parts[2] == "!=")
    return pl.nth(0).is_in(study.samples.to_series().filter(met).implode())
