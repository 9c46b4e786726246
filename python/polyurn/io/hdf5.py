"""Taking arrays from an HDF5 file that may be damaged."""

import io
from collections.abc import Iterable
from typing import Any

import numpy as np

from polyurn.base.errors import InputError
from polyurn.io.packing import check_size, reading

SIGNATURE = b"\x89HDF\r\n\x1a\n"


def top_names(content: bytes, source: str) -> set[str]:
    """The names at the top of an HDF5 file, by which formats are told apart. Another kind of file has none."""
    if not content.startswith(SIGNATURE):
        return set()
    import h5py

    with reading(source, "HDF5"), h5py.File(io.BytesIO(content)) as file:
        return set(file)


def open_file(content: bytes) -> Any:
    import h5py

    file = h5py.File(io.BytesIO(content))
    _check_heaps(content)
    return file


def _check_heaps(content: bytes) -> None:
    """The HDF5 library (2.0) loops for ever on a heap of strings whose items do not add up to its size.

    It has no check of its own to call first.
    """
    start = -1
    while (start := content.find(b"GCOL\1\0\0\0", start + 1)) >= 0:
        size = int.from_bytes(content[start + 8 : start + 16], "little")
        words = np.frombuffer(content, "<u8", size // 8, start)
        # An item has a word with its number, one with its size, and its bytes. Number 0 is the free rest.
        steps = memoryview(np.where(words[:-1] & 0xFFFF, 2 + words[1:] // 8 + (words[1:] % 8 > 0), words[1:] // 8))
        place, last = 2, len(steps)
        while place < last and (step := steps[place]):
            place += step
        if not last <= place <= last + 1:
            raise ValueError("a heap of strings is broken")


def check_datasets(items: Iterable[Any], source: str) -> None:
    """Refuses datasets that unpack past the limit, or that draw on other files."""
    import h5py

    datasets = [item for item in items if isinstance(item, h5py.Dataset)]
    if any(dataset.external or dataset.is_virtual for dataset in datasets):
        raise InputError(f"{source} links to data elsewhere. Save the table as a file of its own.")
    check_size(sum(dataset.nbytes for dataset in datasets), source)


def contents(group: Any) -> list[Any]:
    """Everything in a group, at any depth."""
    found: list[Any] = []
    group.visititems(lambda _, item: found.append(item))
    return found


def values(dataset: Any) -> list[Any]:
    """Numbers or text. Rows of text, such as lineages, are joined by semicolons."""
    array = dataset[:]
    if dataset.dtype.kind not in "OS":
        return list(array.tolist())
    if array.ndim == 1:
        return list(map(bytes.decode, array.tolist()))
    return list(map(bytes.decode, map(b"; ".join, zip(*array.T.tolist(), strict=True))))
