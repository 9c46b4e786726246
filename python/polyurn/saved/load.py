"""`pu.load`: from a saved file to the study or result."""

import os
from pathlib import Path
from typing import Any

from polyurn.base.errors import InputError
from polyurn.io.bundle import IN_FOLDER, read_bundle
from polyurn.io.checksums import note_inputs_of
from polyurn.io.packing import reading, unpacked
from polyurn.saved.unpickling import is_pickle


def load(file: str | os.PathLike[str]) -> Any:
    """Opens a study or result that was saved. It runs no code from the file.

    Args:
        file: What `save` wrote, a folder of results, or a pickle of format 1.
    """
    path = saved_file(file)
    with reading(path), path.open("rb") as content:
        if content.read(2) == b"PK":
            saved = read_bundle(content, str(path))
            note_inputs_of(path.parent, getattr(saved, "settings", {}))
            return saved
    if is_pickle(pickled := unpacked(path)):
        # The migration imports every analysis.
        from polyurn.saved.format_1 import read_pickle

        with reading(path, "a pickle of format 1"):
            return read_pickle(pickled, str(path))
    raise InputError(f"{path} is not a saved study or result. For a table of counts, use pu.read.")


def saved_file(file: str | os.PathLike[str]) -> Path:
    """The file itself, or the one in a folder of results."""
    if not isinstance(file, str | os.PathLike):
        raise InputError(f"pu.load takes the path of a saved file, not {type(file).__name__}.")
    path = Path(file).expanduser()
    with reading(path):
        if path.is_dir() and not (path / IN_FOLDER).exists():
            raise InputError(
                f"The folder {path} has no {IN_FOLDER}. Run its analysis again to get one; "
                "or for a folder of counts, use pu.read."
            )
        return path / IN_FOLDER if path.is_dir() else path
