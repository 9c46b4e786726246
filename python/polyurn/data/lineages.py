"""Lineages: splitting them into ranks, and grouping features by them."""

import functools
import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
import polars as pl

from polyurn.base.arrays import Indices
from polyurn.base.errors import InputError, not_among
from polyurn.data.ids import coded

RANKS = ("domain", "superkingdom", "kingdom", "phylum", "class", "order", "family", "genus", "species")
_UNASSIGNED = re.compile(r"(\w{1,3}__|[A-Z]:)?\s*(unassigned|unclassified|unknown|NA)?", re.IGNORECASE)
PREFIXES = dict(
    zip(
        "dkpcofgst",
        ("Domain", "Kingdom", "Phylum", "Class", "Order", "Family", "Genus", "Species", "Strain"),
        strict=True,
    )
)
LINEAGE_NAME = re.compile(r"(consensus[ _.]?)?(taxonomy|taxon|taxa|lineage)", re.IGNORECASE)
_PREFIXED = re.compile(r"\"?(?:(?:[dkpcofgst]|sk|D_\d+)__|[dk]:.*,[pcofgs]:)")
_STEP = re.compile(r"(?:D_\d+__|(sk|[a-z]\d*)?__|([dkpcofgs]):)?(.*?)(?:\s*\(\d+(?:\.\d+)?\))?", re.DOTALL)
_USUAL_RANKS = [PREFIXES[letter] for letter in "kpcofgs"]
_EXAMINED = 200


def has_prefixes(texts: Sequence[str | None]) -> bool:
    """Whether most of these start like k__Bacteria."""
    first = [text for text in texts[:_EXAMINED] if text and _assigned(text)] or ["?"]
    return sum(bool(_PREFIXED.match(text)) for text in first) > len(first) / 2


def are_lineages(texts: Sequence[str | None], name: str = "") -> bool:
    """Whether these name several ranks each, going by their prefixes or by the name of their column."""
    joined = any(re.search(r"[;|]|,[pcofgs]:", text) for text in texts[:_EXAMINED] if text)
    return joined and bool(LINEAGE_NAME.fullmatch(name) or has_prefixes(texts))


def has_ranks(names: Sequence[str]) -> bool:
    return any(name.casefold() in RANKS for name in names)


def with_ranks(taxonomy: pl.DataFrame) -> pl.DataFrame:
    """A taxonomy that has lineages but no ranks, with a column for each rank after the ids."""
    ids, *others = taxonomy.get_columns()
    if not has_ranks(taxonomy.columns[1:]):
        for column in (*others, ids):
            if column.dtype == pl.String and are_lineages(column.head(_EXAMINED).to_list(), column.name):
                ranks = [rank for rank in split_lineages(column.to_list()) if rank.name not in taxonomy.columns]
                return pl.DataFrame([ids, *ranks, *others])
    return taxonomy


def split_lineages(lineages: Sequence[str | None]) -> list[pl.Series]:
    """A column for each rank. Prefixes such as g__ say which it is, and otherwise its place does."""
    distinct, places, _ = coded(lineages)
    step = functools.cache(_step)
    paths = [[step(part) for part in _parts(text or "")] for text in distinct]
    lettered = {rank for path in paths for rank, _ in path}
    names = [rank for rank in PREFIXES.values() if rank in lettered]
    if names:
        # Only the first step, such as "Unassigned", may go without a prefix.
        found = [{rank or ("" if k else names[0]): name for k, (rank, name) in enumerate(path)} for path in paths]
    else:
        depth = max(map(len, paths), default=0)
        usual = _USUAL_RANKS if np.median([len(path) for path in paths] or [0]) <= len(_USUAL_RANKS) else []
        names = [*usual, *(f"Rank{k + 1}" for k in range(len(usual), depth))][:depth]
        found = [{rank: name for rank, (_, name) in zip(names, path, strict=False)} for path in paths]
    return [pl.Series(rank, [one.get(rank) for one in found], dtype=pl.String).gather(places) for rank in names]


def _parts(lineage: str) -> list[str]:
    text = lineage.replace('"', "").strip().rstrip("; ")
    parts = text.split(";" if ";" in text else "," if re.match("[dk]:", text) else "|") if text else []
    return parts[1:] if parts and parts[0].casefold() == "root" else parts


def _step(part: str) -> tuple[str | None, str | None]:
    """The rank and the name in text such as g__Blautia(98)."""
    match = _STEP.fullmatch(part.strip())
    assert match
    letter = match[1] or match[2] or ""
    return PREFIXES.get("d" if letter == "sk" else letter), None if match[3] in ("", "NA") else match[3].strip()


def group_by_rank(taxonomy: pl.DataFrame, rank: str) -> tuple[Indices, pl.DataFrame]:
    """Each feature's group, and the groups' taxonomy down to `rank`. Groups follow the whole lineage."""
    ranks = taxonomy.columns[1:]
    if not ranks:
        raise InputError("The study has no taxonomy. Give one as taxonomy= (--taxonomy).")
    if rank not in ranks:
        raise InputError(not_among(rank, ranks, "a rank of the taxonomy"))
    ranks = [*_ranks_above(taxonomy, rank), rank]
    assigned = functools.cache(_assigned)
    written, places, _ = coded(list(zip(*(taxonomy.get_column(one).to_list() for one in ranks), strict=True)))
    lineages, merged, _ = coded([tuple(map(assigned, lineage)) for lineage in written])
    groups = merged[places]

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


def _ranks_above(taxonomy: pl.DataFrame, rank: str) -> list[str]:
    """The higher ranks: the usual ones by their names, and others if they stand earlier and have fewer values."""
    names = taxonomy.columns[1:]
    most = min(len(set(taxonomy.get_column(rank).to_list())), taxonomy.height // 2)
    levels = {name: RANKS.index(name.casefold()) for name in names if name.casefold() in RANKS}

    def is_above(name: str) -> bool:
        if name in levels and rank in levels:
            return levels[name] < levels[rank]
        is_earlier = names.index(name) < names.index(rank)
        return is_earlier and (name in levels or len(set(taxonomy.get_column(name).to_list())) <= most)

    above = list(filter(is_above, names))
    in_order = iter(sorted((name for name in above if name in levels), key=levels.__getitem__))
    return [next(in_order) if name in levels else name for name in above]


def _assigned(name: object) -> str | None:
    return None if name is None or _UNASSIGNED.fullmatch(str(name).strip()) else str(name).strip()
