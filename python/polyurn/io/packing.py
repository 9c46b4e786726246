"""Getting at the bytes of a file or an archive, up to a limit."""

import io
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from polyurn.base.errors import InputError, PolyurnError

MOST_BYTES = 4 * 2**30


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
