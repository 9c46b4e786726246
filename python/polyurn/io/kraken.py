"""Kraken's reports, also as Bracken rewrites them and as KrakenTools merges them."""

import re

import numpy as np
import polars as pl

from polyurn.arrays import sparse
from polyurn.errors import InputError
from polyurn.io.frames import Table
from polyurn.io.text import lines
from polyurn.lineages import PREFIXES

_FIRST_ROW = re.compile(r"(?:(?:#.*)?\n)*+ *[\d.]+(?:\t\d+){2,}\t(?:[URDKPCOFGS]\d*|-)\t\d+\t")
_MERGED_HEADER = re.compile(r"^#perc\ttot_all\ttot_lvl\t(.*)\tlvl_type\ttaxid\tname$", re.MULTILINE)
_RANKS = {letter.upper(): rank for letter, rank in PREFIXES.items() if letter != "t"}
# NCBI's domains lost their rank in 2025, and Kraken now prints them as R1 or R2.
_DOMAINS = {"2", "2157", "2759", "10239"}


def is_report(text: str) -> bool:
    return bool(_FIRST_ROW.match(text))


def read_report(text: str, source: str) -> Table:
    """Each taxon, by its NCBI id, with the reads that were assigned to it and to nothing below it."""
    merged = _MERGED_HEADER.search(text)
    samples = [name.removesuffix("_all") for name in merged[1].split("\t")[::2]] if merged else [""]
    start = 3 if merged else 1
    taxa: list[dict[str, str]] = []
    counts, is_top, codes = [], [], set()
    path: list[tuple[int, dict[str, str]]] = []
    for number, line in enumerate(lines(text), 1):
        if not line.strip() or line.startswith("#"):
            continue
        fields = line.rstrip().split("\t")
        numbers = fields[start : start + 2 * len(samples)]
        is_whole = len(fields) >= start + 2 * len(samples) + 3
        if not (is_whole and all(one.isdecimal() and len(one) < 16 for one in (*numbers, fields[-2]))):
            raise InputError(f"{source}, line {number}: this is not a whole row of a Kraken report. Is it cut short?")
        code, taxid, indented = fields[-3:]
        name = indented.lstrip()
        depth = len(indented) - len(name)
        while path and path[-1][0] >= depth:
            path.pop()
        rank = "Domain" if taxid in _DOMAINS or code == "U" else _RANKS.get(code)
        lineage = (path[-1][1] if path else {}) | ({rank: name} if rank else {})
        is_top.append(not path)
        path.append((depth, lineage))
        codes.add(code)
        taxa.append({"feature": taxid, "name": name, **lineage})
        counts.append(list(map(int, numbers)))
    clades, own = np.array(counts)[:, ::2], np.array(counts)[:, 1::2]
    if len(codes - {"U"}) == 1:
        # Only one rank was kept, so indentation says nothing and no row is within another.
        own, rank = clades, _RANKS.get(min(codes))
        taxa = [{**taxon, rank: taxon["name"]} if rank and taxon["feature"] != "0" else taxon for taxon in taxa]
    # Bracken rounds each row down.
    elif (np.abs(own.sum(axis=0) - clades[is_top].sum(axis=0)) > np.minimum(len(own), 0.01 * own.sum(axis=0))).any():
        raise InputError(
            f"The rows of the Kraken report {source} hold {own.sum():,} reads, but its top ranks say "
            f"{clades[is_top].sum():,}. Is it cut short, or were rows taken out?"
        )
    kept = np.flatnonzero(own.any(axis=1))
    names = ["feature", *_RANKS.values(), "name"]
    taxonomy = pl.DataFrame([pl.Series(name, [taxa[k].get(name) for k in kept], dtype=pl.String) for name in names])
    ids = taxonomy.to_series().to_list()
    table = Table(sparse(own[kept]), ids, samples, source, taxonomy=taxonomy).settle("Kraken report")
    return table.noting("The unclassified reads are among the features, as '0'.") if "0" in ids else table
