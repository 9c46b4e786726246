"""From a formula as people type it to one that formulaic reads as they meant it."""

import difflib
import keyword
import re
import unicodedata
from collections.abc import Sequence

QUOTED = r"""`[^`]*`|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'"""
# A column so named, such as 2 or +, must not capture the formula's own numbers and operators.
_NO_NAME = re.compile(r"[\W\d]*|[\d.]+[eE][+-]?\d+")
# Python's other keywords, such as class and yield, have no place in a formula but as names.
_KEYWORDS = set(keyword.kwlist) - {"and", "or", "not", "in", "is", "if", "else", "for", "True", "False", "None"}


def backquoted(name: str) -> str:
    """A column's name as a formula takes it."""
    is_plain = name.isidentifier() and name not in _KEYWORDS and unicodedata.is_normalized("NFKC", name)
    return name if is_plain else f"`{name}`"


def aliased(text: str) -> tuple[str, dict[str, str]]:
    """The text with a plain alias for each name that needs its backquotes, and the aliases.

    formulaic's own aliases fail on `µg` and `class`.
    """
    aliases: dict[str, str] = {}

    def alias(match: re.Match[str]) -> str:
        if not match[0].startswith("`"):
            return match[0]
        name = match[0][1:-1]
        return f" {name if backquoted(name) == name else aliases.setdefault(name, f'_column{len(aliases)}_')} "

    return re.sub(QUOTED, alias, text), aliases


def unaliased(text: str, aliases: dict[str, str]) -> str:
    names = {alias: f"`{name}`" for name, alias in aliases.items()}
    return re.sub(r"\b_column\d+_\b", lambda match: names.get(match[0], match[0]), text)


def respelt(formula: str, columns: Sequence[str]) -> str:
    """With backquotes around each name such as body-site, and Python's ** for ^. What is quoted stays."""
    odd = sorted((name for name in _odd_names(columns) if name in formula), key=len, reverse=True)
    names = "|".join(map(re.escape, odd)) or "(?!)"

    def replacement(match: re.Match[str]) -> str:
        return backquoted(match[0]) if match["name"] else "**" if match[0] == "^" else match[0]

    return re.sub(rf"{QUOTED}|(?<![\w.])(?P<name>{names})(?![\w.(])|\^", replacement, formula)


def backquote_hint(formula: str, columns: Sequence[str]) -> str:
    """Shows how to write the column that a faulty formula nearly spells, if there is one."""
    rest = re.sub(QUOTED, "", formula)
    odd = [name for name in _odd_names(columns) if backquoted(name) not in formula]
    spelt = [name for name in odd if re.search(_loosely(name), rest, re.IGNORECASE)]
    pieces = [piece.strip() for piece in re.split(r"[~+*:()]", rest) if not piece.strip().isidentifier()]
    near = [name for piece in pieces for name in difflib.get_close_matches(piece, odd, cutoff=0.75)]
    meant = max(spelt, key=len) if spelt else next(iter(near), None)
    return f" For the column {meant!r}, write {backquoted(meant)}, with the backquotes." if meant else ""


def _odd_names(columns: Sequence[str]) -> list[str]:
    return [name for name in columns if backquoted(name) != name and "`" not in name and not _NO_NAME.fullmatch(name)]


def _loosely(name: str) -> str:
    """A pattern for the words of a name, with anything or nothing between them."""
    return r"\b" + r"[\W_]*".join(re.findall(r"[^\W_]+", name)) + r"\b"
