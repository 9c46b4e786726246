"""Writing files whole or not at all."""

import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeAlias

import polars as pl

from polyurn.base.errors import OutputError
from polyurn.io.text import FORMULA

Writer: TypeAlias = Callable[[Path], object]


@contextmanager
def staging(folder: Path) -> Iterator[Path]:
    """A scratch folder inside `folder`, which is made if need be, and removed again if it stays empty."""
    made: list[Path] = []
    try:
        made = [path for path in (folder, *folder.parents) if not path.exists()]
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder, prefix=".polyurn-") as scratch:
            yield Path(scratch)
    except OSError as error:
        reason = "it is a file" if isinstance(error, FileExistsError) else error.strerror or error
        raise OutputError(f"Cannot write to the folder {folder}: {reason}.") from error
    finally:
        for path in made:
            with suppress(OSError):
                path.rmdir()


def check_writable(folder: Path) -> None:
    with staging(folder):
        pass


def check_apart(folder: Path, names: Iterable[str], inputs: Sequence[Path]) -> None:
    for name in names:
        if os.path.exists(folder / name) and any((folder / name).samefile(path) for path in inputs):  # noqa: PTH110
            raise OutputError(f"The results would replace the input {folder / name}. Choose another --out.")


def write_files(folder: str | os.PathLike[str], writers: Mapping[str, Writer]) -> list[Path]:
    """Writes each named file. None replaces an older one until all have been written."""
    if not isinstance(folder, str | os.PathLike):
        raise OutputError(f"Expected the path of a folder, not {folder!r}.")
    target = Path(folder).expanduser()
    with staging(target) as scratch:
        for name, write in writers.items():
            if (target / name).is_dir():
                raise IsADirectoryError(f"{name} is a folder")
            write(scratch / name)
        return [(scratch / name).replace(target / name) for name in writers]


def tsv_writer(table: pl.DataFrame) -> Writer:
    safe = defused(table)
    return lambda path: safe.write_csv(path, separator="\t")


def defused(table: pl.DataFrame) -> pl.DataFrame:
    """The table with an apostrophe before any text that a spreadsheet would run as a formula."""

    def guarded(text: pl.Series) -> pl.Series:
        return text.zip_with(~text.str.contains(f"(?s){FORMULA}").fill_null(False), "'" + text)

    textual = (pl.String, pl.Categorical, pl.Enum)
    columns = [guarded(one.cast(pl.String)) if one.dtype in textual else one for one in table.iter_columns()]
    names = guarded(pl.Series(table.columns, dtype=pl.String))
    return pl.DataFrame([column.alias(name) for column, name in zip(columns, names, strict=True)])
