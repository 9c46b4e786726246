"""The command as it was typed, which a result's provenance records."""

import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from polyurn.data.steps import PROVENANCE
from polyurn.io.checksums import home, writable
from polyurn.results.result import Result

_WORDS: ContextVar[Sequence[str]] = ContextVar("words", default=())


@contextmanager
def typed_as(words: Sequence[str]) -> Iterator[None]:
    token = _WORDS.set(words)
    try:
        yield
    finally:
        _WORDS.reset(token)


def typed_words() -> Sequence[str]:
    return _WORDS.get()


def record_command(result: Result) -> None:
    words = typed_words()
    result.settings[PROVENANCE]["command"] = writable(" ".join(["polyurn", *map(_quoted, words)])) if words else None


def _quoted(word: str) -> str:
    """The word as a shell takes it, with `~` for the home directory, which the shell has spelt out."""
    parts = re.fullmatch(rf"(--[\w-]+=)?{re.escape(str(home()))}(?:[/\\](.*))?", word)
    if not parts:
        return shlex.quote(word)
    return f"{parts[1] or ''}~/{shlex.quote(parts[2]) if parts[2] else ''}"
