"""`pu.read`: from files to a study."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from polyurn.base.errors import InputError
from polyurn.data.steps import step_of
from polyurn.data.study import Orientation, Study, Unmatched
from polyurn.data.table import Table
from polyurn.io.checksums import file_record
from polyurn.io.files import read_annotations, read_counts, read_tree, read_with_declarations
from polyurn.io.locating import Files, PathLike, locate, no_counts_in
from polyurn.io.many import named_after_files, side_by_side
from polyurn.io.types import types_beside

EXAMPLE = Path(__file__).parent.parent / "example"


def read(
    counts: PathLike | Sequence[PathLike],
    *,
    samples: PathLike | None = None,
    taxonomy: PathLike | None = None,
    tree: PathLike | None = None,
    unmatched: Unmatched = "error",
    orientation: Orientation = "auto",
    part: str | None = None,
) -> Study:
    """Reads a study. Each file's format is told by what it holds.

    Args:
        counts: The count table; several, such as one report for each sample; or a folder with counts.tsv and perhaps
            samples.tsv, taxonomy.tsv and tree.nwk.
        samples: The sample sheet, with one row for each sample.
        taxonomy: The features' ranks, lineages or names, with one row for each feature.
        tree: The phylogeny.
        unmatched: What to do about samples that the sample sheet lacks.
        orientation: Which way round the counts are. By default the format or the ids of the other tables decide.
        part: Which table to take from a file that has several: a sheet, an R object or a mothur label.
    """
    files = locate(counts, samples, taxonomy, tree)
    part = None if part is None else str(part)
    study = _study_in(files, unmatched, orientation, part)
    return study.derive(
        steps=[step_of("read", **_records(files), unmatched=unmatched, orientation=orientation, part=part)]
    )


def _records(files: Files) -> dict[str, object]:
    """The files for the step that reads them. `types` are those that lie beside a table, with its columns' types."""
    named = {"samples": files.samples, "taxonomy": files.taxonomy, "tree": files.tree}
    types = [types_beside(path) for path in (files.samples, files.taxonomy) if path]
    return {
        "counts": [file_record(path) for path in files.counts],
        **{name: file_record(path) if path else None for name, path in named.items()},
        "types": [file_record(path) for path in types if path.is_file()],
    }


def _study_in(files: Files, unmatched: Unmatched, orientation: Orientation, part: str | None) -> Study:
    tables = _tables(files, part)
    ids = {name for table in tables for name in (*table.row_ids, *table.column_ids)}
    described = read_with_declarations(files.samples, "sample", typed=True, ids=ids) if files.samples else None
    sheet = described.frame if described else None
    ranks = read_annotations(files.taxonomy, "feature", typed=False, ids=ids) if files.taxonomy else None
    if len(tables) > 1:
        tables, orientation = [side_by_side([table.oriented(orientation, sheet, ranks) for table in tables])], "auto"
    phylogeny = read_tree(files.tree) if files.tree else None
    table = replace(tables[0], samples=sheet, numeric=described.numeric) if described else tables[0]
    return Study(table, None, ranks, tree=phylogeny, unmatched=unmatched, orientation=orientation)


def _tables(files: Files, part: str | None) -> list[Table]:
    tables = []
    for path in files.counts:
        try:
            tables.append(read_counts(path, part))
        except InputError as error:
            if files.is_loose and not tables:
                raise InputError(f"{no_counts_in(path.parent)} {error}") from error
            raise
        if files.is_loose and len(tables[-1].column_ids) > 1:
            raise InputError(no_counts_in(path.parent))
    return named_after_files(tables, files.counts)


def example() -> Study:
    """A small simulated study of two groups in two batches. Its taxonomy holds each feature's true effect.

    >>> example().shape
    (300, 16)
    """
    return _study_in(locate(EXAMPLE, None, None, None), "error", "auto", None).derive(steps=[step_of("example")])
