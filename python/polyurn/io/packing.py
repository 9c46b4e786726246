"""Getting at the bytes of a file or an archive, up to a limit."""

import io
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from polyurn.base.errors import InputError, PolyurnError, listing

MOST_BYTES = 4 * 2**30
ZIP = b"PK\3\4"
_IN_ARTIFACT = ("feature-table.biom", "taxonomy.tsv", "tree.nwk", "distance-matrix.tsv", "metadata.tsv", "stats.tsv")


@contextmanager
def reading(source: object, format: str = "") -> Iterator[None]:
    """Turns whatever a library raises about a damaged file into one error."""
    try:
        yield
    except (PolyurnError, KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # A panic in a library written in Rust is no Exception.
        reason = (getattr(error, "strerror", None) or str(error) or type(error).__name__).splitlines()[0][:200]
        if not format:
            raise InputError(f"Cannot read {source}: {reason.rstrip('.')}.") from error
        raise InputError(f"Cannot read {source} as {format}. It may be damaged or cut short ({reason}).") from error


def check_size(size: float, source: object) -> None:
    if size > MOST_BYTES:
        raise InputError(f"{source} holds more than {MOST_BYTES / 2**30:g} GiB once unpacked, which is the limit.")


def unpacked(path: Path) -> bytes:
    """What a plain or compressed file holds."""
    from xopen import xopen

    with reading(path), path.open("rb") as file:
        size = path.stat().st_size
        check_size(size, path)
        # A pipe has no size.
        content = file.read(size or MOST_BYTES + 1)
        # Measured first, so that too large a file is refused without filling the memory.
        with xopen(io.BytesIO(content), "rb", threads=0) as stream:
            size = 0
            while block := stream.read(2**20):
                size += len(block)
                check_size(size, path)
        with xopen(io.BytesIO(content), "rb", threads=0) as stream:
            return stream.read(size)


def archive(content: bytes, source: str) -> zipfile.ZipFile:
    """A zip file, which never yields more than its directory declares."""
    with reading(source, "a zip archive"):
        opened = zipfile.ZipFile(io.BytesIO(content))
    check_size(sum(member.file_size for member in opened.infolist()), source)
    return opened


def unwrapped(content: bytes, source: str) -> tuple[bytes, str]:
    """The one file in a zip archive or the data of a QIIME 2 artifact, and which of the two that was."""
    with archive(content, source) as packed:
        names = [one.filename for one in packed.infolist() if not one.is_dir() and "__MACOSX" not in one.filename]
        member, wrapper = _member(names, source)
        with reading(source, f"a {wrapper}"):
            return packed.read(member), wrapper


def _member(names: list[str], source: str) -> tuple[str, str]:
    parts = {name: PurePosixPath(name).parts[1:] for name in names}
    if ("metadata.yaml",) not in parts.values():
        if len(names) != 1:
            raise InputError(f"{source} is an archive of {listing(names, 4)}. Unpack it, and name the files to read.")
        return names[0], "zip archive"
    data = {inner[-1]: name for name, inner in parts.items() if inner[:1] == ("data",)}
    if "index.html" in data:
        raise InputError(f"{source} is a QIIME 2 visualization. Give the artifact (.qza) that it was made from.")
    for name in _IN_ARTIFACT:
        if name in data:
            return data[name], "QIIME 2 artifact"
    raise InputError(f"{source} is a QIIME 2 artifact of {listing(data, 3)}, not of a table, a taxonomy or a tree.")
