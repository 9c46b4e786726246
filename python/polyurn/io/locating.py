"""Which files make up a study."""

import glob
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, TypeAlias

from polyurn.base.errors import InputError, listing
from polyurn.io.formats import FORMATS

PathLike: TypeAlias = str | os.PathLike[str]

_NEWICK = (".nwk", ".newick", ".tre", ".tree")
# A QIIME 2 artifact is an archive around a file of some format.
ARTIFACT = ".qza"
_BESIDE = {"samples": "samples.tsv", "taxonomy": "taxonomy.tsv", "tree": "tree.nwk"}


def names_in_folder() -> dict[str, list[list[str]]]:
    """The names that each part's file may have in a folder. The first list that has one decides."""

    def as_text(stem: str, endings: Sequence[str]) -> list[str]:
        return [f"{stem}{ending}{packed}" for ending in endings for packed in ("", ".gz")]

    def otherwise(stem: str) -> list[str]:
        endings = [ending for one in FORMATS if not one.is_text for ending in one.endings]
        return [stem + ending for ending in dict.fromkeys([*endings, ARTIFACT])]

    text = list(dict.fromkeys(ending for one in FORMATS if one.is_text for ending in one.endings))
    return {
        "counts": [as_text("counts", text), otherwise("counts"), ["table.qza", "feature-table.biom"]],
        "samples": [as_text("samples", text), otherwise("samples"), ["sample-metadata.tsv"]],
        "taxonomy": [as_text("taxonomy", text), as_text("features", text), otherwise("taxonomy")],
        "tree": [as_text("tree", _NEWICK), ["rooted-tree.qza"], ["tree.qza"]],
    }


class Files(NamedTuple):
    """`is_loose` if the counts are whatever a folder holds."""

    counts: list[Path]
    samples: Path | None
    taxonomy: Path | None
    tree: Path | None
    is_loose: bool = False

    @property
    def paths(self) -> list[Path]:
        return [path for path in (*self.counts, self.samples, self.taxonomy, self.tree) if path]


def locate(
    counts: PathLike | Sequence[PathLike], samples: PathLike | None, taxonomy: PathLike | None, tree: PathLike | None
) -> Files:
    """The files that `pu.read` reads: those given, and otherwise those in the folder or beside the counts."""
    paths = [one for path in (counts if isinstance(counts, list | tuple) else [counts]) for one in _matching(path)]
    if not paths:
        raise InputError("No file of counts was named.")
    given = {"samples": samples, "taxonomy": taxonomy, "tree": tree}
    named = {part: as_path(path) for part, path in given.items() if path is not None}
    is_loose = False
    if len(paths) == 1 and os.path.isdir(folder := paths[0]):  # noqa: PTH112 (Path's raises on too long a name)
        found = {part: _in_folder(folder, choices) for part, choices in names_in_folder().items() if part not in named}
        named |= {part: path for part, path in found.items() if path}
        is_loose = "counts" not in named
        paths = _loose_files(folder, list(named.values())) if is_loose else [named["counts"]]
    elif len(paths) == 1:
        named = {part: path for part, path in beside(paths[0]).items() if os.path.isfile(path)} | named  # noqa: PTH113
    return Files(paths, named.get("samples"), named.get("taxonomy"), named.get("tree"), is_loose)


def beside(counts: Path) -> dict[str, Path]:
    """Where the other parts of a study stand, if its counts are written to this TSV file."""
    stem = re.fullmatch(r"(.+)\.tsv(\.gz)?", counts.name, re.IGNORECASE)
    return {part: counts.with_name(f"{stem[1]}.{name}") for part, name in _BESIDE.items()} if stem else {}


def as_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"pu.read takes paths, not {type(path).__name__}. pu.Study takes tables in memory.")
    return Path(path).expanduser()


def no_counts_in(folder: Path) -> str:
    return f"The folder {folder} has no counts.tsv, nor one profile for each sample. Name the file itself."


def _matching(pattern: object) -> list[Path]:
    path = as_path(pattern)
    if os.path.lexists(path) or not re.search(r"[*?]", str(path)):
        return [path]
    found = sorted(map(Path, glob.glob(str(path))))  # noqa: PTH207 (the pattern may be absolute)
    if not found:
        raise InputError(f"No file matches {path}.")
    return found


def _in_folder(folder: Path, choices: list[list[str]]) -> Path | None:
    for names in choices:
        found = [name for name in names if (folder / name).is_file()]
        if len(found) > 1:
            raise InputError(f"The folder {folder} has both {listing(found)}. Name the one to read.")
        if found:
            return folder / found[0]
    return None


def _loose_files(folder: Path, others: Sequence[Path]) -> list[Path]:
    files = [path for path in sorted(folder.iterdir()) if path.is_file() and not path.name.startswith(".")]
    files = [path for path in files if not any(other.exists() and path.samefile(other) for other in others)]
    if not files:
        raise InputError(no_counts_in(folder))
    return files
