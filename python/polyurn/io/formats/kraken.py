"""Kraken's reports, also as Bracken rewrites them and as KrakenTools merges them."""

import re

import numpy as np
import polars as pl

from polyurn.base.arrays import sparse
from polyurn.base.errors import InputError
from polyurn.data.lineages import PREFIXES
from polyurn.data.table import Table
from polyurn.io.format import File, Format
from polyurn.io.packing import reading

_FIRST_ROW = re.compile(r"((?:(?:#.*)?\n)*+) *[\d.]+(?:\t\d+){2,}\t(?:[URDKPCOFGS]\d*|-)\t\d+\t")
_MERGED_HEADER = re.compile(r"^#perc\ttot_all\ttot_lvl\t(.*)\tlvl_type\ttaxid\tname$", re.MULTILINE)
_RANKS = {letter.upper(): rank for letter, rank in PREFIXES.items() if letter != "t"}
# NCBI's domains lost their rank in 2025, and Kraken now prints them as R1 or R2.
_DOMAINS = [2, 2157, 2759, 10239]


def _sniff(file: File) -> bool:
    return bool(_FIRST_ROW.match(file.text))


def _read(file: File) -> Table:
    """Each taxon, by its NCBI id, with the reads that were assigned to it and to nothing below it."""
    text, source = file.text, file.source
    start = _FIRST_ROW.match(text)
    merged = _MERGED_HEADER.search(start[1] if start else "")
    samples = [name.removesuffix("_all") for name in merged[1].split("\t")[::2]] if merged else [""]
    numbers, taxids, codes, indented = _columns(text, source, 3 if merged else 1, 2 * len(samples))
    names = list(map(str.lstrip, indented))
    depths = np.fromiter(map(len, indented), int) - np.fromiter(map(len, names), int)
    letters = np.array(codes)
    clades, own = numbers[:, ::2], numbers[:, 1::2]
    if len(set(letters[letters != "U"].tolist())) == 1:
        # Only one rank was kept, so indentation says nothing and no row is within another.
        own, depths = clades, np.zeros_like(depths)
    tops = clades[depths == np.minimum.accumulate(depths)]
    # Bracken rounds each row down.
    if (np.abs(own.sum(axis=0) - tops.sum(axis=0)) > np.minimum(len(own), 0.01 * own.sum(axis=0))).any():
        raise InputError(
            f"The rows of the Kraken report {source} hold {own.sum():,} reads, but its top ranks say "
            f"{tops.sum():,}. Is it cut short, or were rows taken out?"
        )
    letters[(letters == "U") | np.isin(taxids, _DOMAINS)] = "D"
    kept, padded = np.flatnonzero(own.any(axis=1)), np.array([None, *names], dtype=object)
    rows = {rank: _ancestors(letters == letter, depths)[kept] for letter, rank in _RANKS.items()} | {"name": kept + 1}
    ids = list(map(str, taxids[kept].tolist()))
    columns = {"feature": ids} | {name: padded[places].tolist() for name, places in rows.items()}
    taxonomy = pl.DataFrame([pl.Series(name, values, dtype=pl.String) for name, values in columns.items()])
    table = Table(sparse(own[kept]), ids, samples, source, taxonomy=taxonomy).settle(FORMAT.name)
    return table.noting("The unclassified reads are among the features, as '0'.") if "0" in ids else table


def _columns(text: str, source: str, start: int, count: int) -> tuple[np.ndarray, np.ndarray, list[str], list[str]]:
    """The columns of reads, and those of the taxa's ids, rank codes and indented names."""
    rows = [line for line in map(str.rstrip, text.split("\n")) if line and line[0] != "#"]
    width, fields = max(rows[0].count("\t") + 1, start + count + 3), "\t".join(rows).split("\t")
    if len(fields) != width * len(rows):
        broken = next(row for row in rows if row.count("\t") + 1 != width)
        raise InputError(f"In {source}, {broken[:60]!r} is not a whole row of a Kraken report. Is the file cut short?")
    with reading(source, "a Kraken report"):
        *reads, taxids = (np.array(fields[k::width], np.int64) for k in (*range(start, start + count), width - 2))
    return np.column_stack(reads), taxids, fields[width - 3 :: width], fields[width - 1 :: width]


def _ancestors(has_rank: np.ndarray, depths: np.ndarray) -> np.ndarray:
    """For each row, the row of this rank that it is, or is indented under, counting from 1; or else 0."""
    last = np.maximum.accumulate(np.where(has_rank, np.arange(1, len(depths) + 1), 0))
    leaves_it = ~has_rank & (depths <= depths[last - 1])
    last_left = np.maximum.accumulate(np.where(leaves_it, np.arange(1, len(depths) + 1), 0))
    return np.where(last > last_left, last, 0)


FORMAT: Format = Format("Kraken report", (), _sniff, _read, is_text=True)
