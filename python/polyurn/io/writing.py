"""`Study.write`: a whole study as one file of a format that can hold it, or as several of TSV."""

from __future__ import annotations

import functools
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from polyurn.base.errors import OutputError, listing
from polyurn.data.ids import wide_frame
from polyurn.io.formats import FORMATS
from polyurn.io.locating import ARTIFACT, beside, names_in_folder
from polyurn.io.output import Writer, check_apart, defused, write_files
from polyurn.io.types import types_beside, types_to_keep

if TYPE_CHECKING:
    from polyurn.data.study import Study

# Besides those of the formats, these endings show that a file was meant, and not a folder.
_OF_FILES = {ARTIFACT, ".h5", ".json", ".gz", ".zip"}
_CELLS_AT_ONCE = 8_000_000


def write_study(study: Study, path: str | os.PathLike[str], inputs: Sequence[Path] = ()) -> list[Path]:
    """Refuses to replace any of the `inputs`, or to leave older files that would be read as part of the study."""
    if not isinstance(path, str | os.PathLike):
        raise OutputError(f"Expected the path of a file or folder, not {path!r}.")
    target = Path(path).expanduser()
    ending = target.suffix.casefold()
    single_files = {end.casefold(): one.write for one in FORMATS if one.write for end in one.endings}
    of_files = _OF_FILES.union(end.casefold() for one in FORMATS for end in one.endings)
    writers: dict[str, Writer]
    read_along: list[str] = []
    if ending in single_files:
        folder, writers = target.parent, {target.name: functools.partial(single_files[ending], study)}
    elif others := {part: other.name for part, other in beside(target).items()}:
        folder, writers, read_along = target.parent, _as_text(study, counts=target.name, **others), [*others.values()]
    elif ending in of_files and not target.is_dir():
        raise OutputError(
            f"Cannot write {target}. Name a {', '.join(single_files)}, .tsv or .tsv.gz file, or a folder."
        )
    else:
        folder, writers = target, _as_text(study, "counts.tsv", "samples.tsv", "taxonomy.tsv", "tree.nwk")
        for choices in names_in_folder().values():
            # Files of a later choice are hidden by the one written.
            hidden = choices[0][0] in writers
            read_along += [name for names in choices[: 1 if hidden else None] for name in names]
    check_apart(folder, writers, inputs)
    types = [types_beside(Path(name)).name for name in read_along if name in writers]
    if stale := [name for name in read_along if name not in writers and os.path.lexists(folder / name)]:
        raise OutputError(
            f"{folder} holds {listing(stale)}, which would be read as part of this study. Move it, or write elsewhere."
        )
    # An older list of types is emptied along with the table that it described.
    writers |= {name: _text("{}\n") for name in types if name not in writers and os.path.lexists(folder / name)}
    return write_files(folder, writers)


def _text(text: str) -> Writer:
    return lambda path: path.write_bytes(text.encode())


def _as_text(study: Study, counts: str, samples: str, taxonomy: str, tree: str) -> dict[str, Writer]:
    writers: dict[str, Writer] = {counts: functools.partial(_write_counts, study)}
    for name, table, kind in ((samples, study.samples, "sample"), (taxonomy, study.taxonomy, "feature")):
        if table.width > 1:
            if nested := [column.name for column in table if column.dtype.is_nested() or column.dtype == pl.Object]:
                raise OutputError(f"TSV cannot hold the lists or objects in {listing(nested)}. Write Parquet or BIOM.")
            text = defused(table).write_csv(separator="\t")
            writers[name] = _text(text)
            if types := types_to_keep(table, text, kind, study._numeric if kind == "sample" else ()):
                writers[types_beside(Path(name)).name] = _text(json.dumps(types, indent=2, ensure_ascii=False) + "\n")
    if phylogeny := study.tree:
        writers[tree] = _text(phylogeny.to_newick())
    return writers


def _write_counts(study: Study, path: Path) -> None:
    """A block of rows at a time, so that a large table is never dense."""
    from xopen import xopen

    matrix, features, samples = study.to_sparse(), study.feature_ids, study.sample_ids
    step, kind = max(1, _CELLS_AT_ONCE // len(samples)), np.int64 if study.is_counts else np.float64
    with xopen(path, "wb", threads=0) as file:
        for start in range(0, len(features), step):
            block = matrix[start : start + step].astype(kind).toarray(order="F")
            frame = defused(wide_frame(features[start : start + step], samples, block))
            file.write(frame.write_csv(separator="\t", include_header=not start).encode())
