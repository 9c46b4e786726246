"""`pu.read`: from files to a study."""

import os
from pathlib import Path
from typing import TypeAlias

from polyurn.errors import InputError, listing
from polyurn.io.delimited import read_annotations, read_counts
from polyurn.io.text import load
from polyurn.study import Orientation, Study, Unmatched
from polyurn.tree import Tree

PathLike: TypeAlias = str | os.PathLike[str]

EXAMPLE = Path(__file__).parent.parent / "example"
_TABLE_ENDINGS, _TREE_ENDINGS = (".tsv", ".csv", ".txt"), (".nwk", ".newick", ".tre", ".tree")


def read(
    counts: PathLike,
    *,
    samples: PathLike | None = None,
    taxonomy: PathLike | None = None,
    tree: PathLike | None = None,
    unmatched: Unmatched = "error",
    orientation: Orientation = "auto",
) -> Study:
    """Reads a study from TSV or CSV files, plain or gzipped. The first column of each holds the ids.

    Args:
        counts: The count table, or a folder with `counts.tsv` and perhaps `samples.tsv` and `taxonomy.tsv`.
        samples: The sample sheet, with one row for each sample.
        taxonomy: The features' ranks or names, with one row for each feature.
        tree: The phylogeny, in Newick format. In a folder it is `tree.nwk`.
        unmatched: What to do about samples that the sample sheet lacks.
        orientation: Which way round the counts are. By default the ids of the other tables decide.
    """
    counts, samples, taxonomy, tree = locate(counts, samples, taxonomy, tree)
    return Study(
        read_counts(counts),
        read_annotations(samples, "sample", typed=True) if samples else None,
        read_annotations(taxonomy, "feature", typed=False) if taxonomy else None,
        tree=Tree.from_newick(load(tree), str(tree)) if tree else None,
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
    counts: PathLike, samples: PathLike | None, taxonomy: PathLike | None, tree: PathLike | None
) -> tuple[Path, Path | None, Path | None, Path | None]:
    """The files that `read` reads: those given, and otherwise those in the folder `counts`."""
    path = _as_path(counts)
    sheet, ranks, newick = (None if given is None else _as_path(given) for given in (samples, taxonomy, tree))
    if not path.is_dir():
        return path, sheet, ranks, newick
    table = _in_folder(path, "counts")
    if table is None:
        raise InputError(f"The folder {path} has no counts.tsv or counts.csv, plain or gzipped. Name the file itself.")
    ranks = ranks or _in_folder(path, "taxonomy") or _in_folder(path, "features")
    return table, sheet or _in_folder(path, "samples"), ranks, newick or _in_folder(path, "tree", _TREE_ENDINGS)


def _as_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"pu.read takes paths, not {type(path).__name__}. pu.Study takes tables in memory.")
    return Path(path).expanduser()


def _in_folder(folder: Path, stem: str, endings: tuple[str, ...] = _TABLE_ENDINGS) -> Path | None:
    found = [path for end in endings for packed in ("", ".gz") if (path := folder / f"{stem}{end}{packed}").is_file()]
    if len(found) > 1:
        raise InputError(f"The folder {folder} has both {listing(path.name for path in found)}. Name the one to read.")
    return found[0] if found else None
