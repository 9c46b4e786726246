"""Taking arrays from an HDF5 file that may be damaged."""

import io
from collections.abc import Iterable
from typing import Any

import h5py
import numpy as np
from isal import isal_zlib

from polyurn.base.errors import InputError
from polyurn.io.packing import check_size


def open_file(content: bytes) -> Any:
    file = h5py.File(io.BytesIO(content))
    _check_heaps(content)
    return file


def _check_heaps(content: bytes) -> None:
    """The HDF5 library loops for ever on a heap of strings whose items do not add up to its size."""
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
    datasets = [item for item in items if isinstance(item, h5py.Dataset)]
    if any(dataset.external or dataset.is_virtual for dataset in datasets):
        raise InputError(f"{source} links to data elsewhere. Save the table as a file of its own.")
    check_size(sum(dataset.nbytes for dataset in datasets), source)


def contents(group: Any) -> list[Any]:
    """Everything in a group, at any depth."""
    found: list[Any] = []
    group.visititems(lambda _, item: found.append(item))
    return found


def numbers(dataset: Any) -> np.ndarray:
    """ISA-L unpacks the chunks of a long array several times as fast as the HDF5 library does."""
    is_plain = dataset.ndim == 1 and dataset.dtype.kind in "iuf" and dataset.id.get_create_plist().get_nfilters() == 1
    if not (is_plain and dataset.compression == "gzip" and dataset.size > 10_000):
        return np.asarray(dataset[:])
    step = dataset.chunks[0]
    if dataset.id.get_num_chunks() * step < dataset.size:
        return np.asarray(dataset[:])
    array = np.empty(dataset.size, dataset.dtype)
    for start in range(0, len(array), step):
        is_unpacked, chunk = dataset.id.read_direct_chunk((start,))
        if not is_unpacked:
            stream = isal_zlib.decompressobj()
            chunk = stream.decompress(chunk, step * array.itemsize + 1)
            if not stream.eof:
                raise ValueError("a chunk is not whole")
        part = array[start : start + step]
        part[:] = np.frombuffer(chunk, array.dtype, len(part))
    return array


def values(dataset: Any) -> list[Any]:
    """Numbers or text. Rows of text, such as lineages, are joined by semicolons."""
    array = dataset[:]
    if dataset.dtype.kind not in "OS":
        return list(array.tolist())
    if array.ndim == 1:
        return list(map(bytes.decode, array.tolist()))
    return list(map(bytes.decode, map(b"; ".join, zip(*array.T.tolist(), strict=True))))
