"""Grouping features by their lineage."""

import re
from collections import Counter

import numpy as np
import polars as pl

from polyurn.arrays import Indices
from polyurn.errors import InputError, not_among

RANKS = ("domain", "superkingdom", "kingdom", "phylum", "class", "order", "family", "genus", "species")
_UNASSIGNED = re.compile(r"(\w{1,3}__|[A-Z]:)?\s*(unassigned|unclassified|unknown|NA)?", re.IGNORECASE)


def group_by_rank(taxonomy: pl.DataFrame, rank: str) -> tuple[Indices, pl.DataFrame]:
    """Each feature's group, and the groups' taxonomy down to `rank`. Groups follow the whole lineage."""
    ranks = taxonomy.columns[1:]
    if not ranks:
        raise InputError("The study has no taxonomy. Give one as taxonomy= (--taxonomy).")
    if rank not in ranks:
        raise InputError(not_among(rank, ranks, "a rank of the taxonomy"))
    ranks = [
        *(one for one in ranks[: ranks.index(rank)] if _is_above(taxonomy.get_column(one), taxonomy.get_column(rank))),
        rank,
    ]
    columns = [[_assigned(name) for name in taxonomy.get_column(one).to_list()] for one in ranks]
    lineages: dict[tuple[str | None, ...], int] = {}
    groups = np.array([lineages.setdefault(lineage, len(lineages)) for lineage in zip(*columns, strict=True)])

    known = [[name for name in lineage if name] for lineage in lineages]
    names = [
        lineage[-1] or " ".join(["unclassified", *path[-1:]]) for lineage, path in zip(lineages, known, strict=True)
    ]
    # One name in two lineages gets its parent beside it, and failing that its whole lineage.
    ids = names
    for context in ([";".join(path[-2:-1]) for path in known], [";".join(n or "" for n in one) for one in lineages]):
        times = Counter(ids)
        ids = [
            f"{name} ({more})" if times[one] > 1 else one for one, name, more in zip(ids, names, context, strict=True)
        ]
    table = [
        pl.Series(one, values, dtype=pl.String) for one, values in zip(ranks, zip(*lineages, strict=True), strict=True)
    ]
    return groups, pl.DataFrame([pl.Series(taxonomy.columns[0], ids), *table])


def _is_above(column: pl.Series, rank: pl.Series) -> bool:
    """Whether an earlier column is a higher rank, and not a sequence, name or confidence."""
    if column.name.casefold() in RANKS:
        return True
    return len(set(column.to_list())) <= min(len(set(rank.to_list())), len(column) // 2)


def _assigned(name: object) -> str | None:
    return None if name is None or _UNASSIGNED.fullmatch(str(name).strip()) else str(name).strip()
