"""Words that were meant for an option, and were taken as paths of counts."""

import inspect
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import get_args, get_origin

from polyurn.base.errors import InputError, listing
from polyurn.cli.typed import typed_words


def refuse_strays(paths: Sequence[Path], options: Sequence[inspect.Parameter]) -> None:
    """An option takes one word each time that it is named, and the command takes any further word as a path."""
    missing = [str(path) for path in paths if not os.path.lexists(path) and not re.search(r"[*?]", str(path))]
    if numbers := [word for word in missing if re.fullmatch(r"[\d.]+", word)]:
        raise InputError(f"{listing(numbers)} is no file. Join an option's numbers by commas, as --sizes 4,8.")
    if missing and len(paths) > 1:
        raise InputError(f"{missing[0]!r} is no file or folder.{_advice(missing[0], options)}")


def _advice(stray: str, options: Sequence[inspect.Parameter]) -> str:
    """How to give the word to the option whose value it follows, if there is one."""
    words = [part for word in typed_words() for part in (word.split("=", 1) if word.startswith("--") else [word])]
    by_flag = {f"--{one.name.replace('_', '-')}": one for one in options}
    for flag, value, word in zip(words, words[1:], words[2:], strict=False):
        if word != stray or flag not in by_flag or value.startswith("--"):
            continue
        kind = get_args(by_flag[flag].annotation)[0]
        if kind is bool:
            continue
        if any(get_origin(one) in (Sequence, list) and get_args(one) == (str,) for one in (kind, *get_args(kind))):
            return f" If it belongs to {flag}, repeat that for each value: {flag} {value} {flag} {stray}."
        return f" If it belongs to {flag}, note that this takes one value, in quotes if it has spaces."
    return ""
