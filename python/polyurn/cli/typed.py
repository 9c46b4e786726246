"""The command as it was typed, which a result's provenance records."""

import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from polyurn.data.steps import PROVENANCE
from polyurn.io.checksums import home, writable
from polyurn.results.result import Result

_COMMAND: ContextVar[str | None] = ContextVar("command", default=None)


@contextmanager
def typed_as(words: Sequence[str]) -> Iterator[None]:
    token = _COMMAND.set(writable(" ".join(["polyurn", *map(_quoted, words)])))
    try:
        yield
    finally:
        _COMMAND.reset(token)


def record_command(result: Result) -> None:
    result.settings[PROVENANCE]["command"] = _COMMAND.get()


def _quoted(word: str) -> str:
    """The word as a shell takes it, with `~` for the home directory, which the shell has spelt out."""
    parts = re.fullmatch(rf"(--[\w-]+=)?{re.escape(str(home()))}(?:[/\\](.*))?", word)
    if not parts:
        return shlex.quote(word)
    return f"{parts[1] or ''}~/{shlex.quote(parts[2]) if parts[2] else ''}"
