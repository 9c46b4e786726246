"""`pu.read`: from files to a study."""

import os
from pathlib import Path
from typing import TypeAlias

from polyurn.errors import InputError, listing
from polyurn.io.delimited import read_annotations, read_counts
from polyurn.study import Orientation, Study, Unmatched

PathLike: TypeAlias = str | os.PathLike[str]

EXAMPLE = Path(__file__).parent.parent / "example"
_ENDINGS = [kind + packed for kind in (".tsv", ".csv", ".txt") for packed in ("", ".gz")]


def read(
    counts: PathLike,
    *,
    samples: PathLike | None = None,
    taxonomy: PathLike | None = None,
    unmatched: Unmatched = "error",
    orientation: Orientation = "auto",
) -> Study:
    """Reads a study from TSV or CSV files, plain or gzipped. The first column of each holds the ids.

    Args:
        counts: The count table, or a folder with `counts.tsv` and perhaps `samples.tsv` and `taxonomy.tsv`.
        samples: The sample sheet, with one row for each sample.
        taxonomy: The features' ranks or names, with one row for each feature.
        unmatched: What to do about samples that the sample sheet lacks.
        orientation: Which way round the counts are. By default the ids of the other tables decide.
    """
    counts, samples, taxonomy = locate(counts, samples, taxonomy)
    return Study(
        read_counts(counts),
        read_annotations(samples, "sample", typed=True) if samples else None,
        read_annotations(taxonomy, "feature", typed=False) if taxonomy else None,
        unmatched=unmatched,
        orientation=orientation,
    )


def example() -> Study:
    """A small simulated study of two groups in two batches. Its taxonomy holds each feature's true effect.

    >>> example().shape
    (300, 16)
    """
    return read(EXAMPLE)


def locate(
    counts: PathLike, samples: PathLike | None, taxonomy: PathLike | None
) -> tuple[Path, Path | None, Path | None]:
    """The files that `read` reads: those given, and otherwise those in the folder `counts`."""
    path = _as_path(counts)
    sheet, ranks = (None if given is None else _as_path(given) for given in (samples, taxonomy))
    if not path.is_dir():
        return path, sheet, ranks
    table = _in_folder(path, "counts")
    if table is None:
        raise InputError(f"The folder {path} has no counts.tsv or counts.csv, plain or gzipped. Name the file itself.")
    return (
        table,
        sheet or _in_folder(path, "samples"),
        ranks or _in_folder(path, "taxonomy") or _in_folder(path, "features"),
    )


def _as_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"pu.read takes paths, not {type(path).__name__}. pu.Study takes tables in memory.")
    return Path(path).expanduser()


def _in_folder(folder: Path, stem: str) -> Path | None:
    found = [path for ending in _ENDINGS if (path := folder / f"{stem}{ending}").is_file()]
    if len(found) > 1:
        raise InputError(f"The folder {folder} has both {listing(path.name for path in found)}. Name the one to read.")
    return found[0] if found else None
