"""Writes docs/api.md from the signatures and docstrings of polyurn's public names.

Usage: python scripts/api_reference.py
"""

import ast
import dataclasses
import functools
import inspect
import re
import sys
import textwrap
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import polyurn as pu

PAGE = Path(__file__).parents[1] / "docs" / "api.md"
INTRODUCTION = """# API reference

<!-- Written by scripts/api_reference.py. Edit the docstrings, and run it again. -->

Every public name of `import polyurn as pu`. Options after `*` are keyword-only. Each result also has the members of
[`Result`](#result). The [manual](README.md) says which call answers which question."""
# A name's section follows from its subpackage, so that a new name needs no change here.
SECTIONS = {
    "io": "Studies and files",
    "prepare": "Preparing counts",
    "abundance": "Feature by feature",
    "composition": "Whole compositions",
    "community": "Communities",
    "latent": "Topics and latent factors",
    "planning": "Planning",
    "reporting": "Reports and plots",
    "results": "What all analyses share",
    "errors": "Errors and warnings",
}
HOUSED_WITH = {"data": "io", "charts": "reporting", "base": "errors", "saved": "io"}
# Members that serve polyurn's own modules.
PLUMBING = {"of", "derive", "from_edges", "is_prevalent", "nodes_of", "path_sums", "totals_below", "writers"}
WIDTH = 110


def reference() -> str:
    sections: dict[str, list[str]] = {title: [] for title in SECTIONS.values()}
    for name in sorted(pu.__all__, key=lambda name: (name[0].isupper(), name)):
        package = inspect.getmodule(getattr(pu, name)).__name__.split(".")[1]
        sections[SECTIONS.get(HOUSED_WITH.get(package, package), SECTIONS["results"])].append(name)
    sections = {title: names for title, names in sections.items() if names}

    # GitHub numbers the later of two headings that differ only in case, such as `blocks` and `Blocks`.
    anchors: dict[str, str] = {}
    for name in (name for names in sections.values() for name in names):
        anchors[name] = f"{name.lower()}-1" if name.lower() in anchors.values() else name.lower()
    contents = [
        f"| {title} | {', '.join(f'[`{name}`](#{anchors[name]})' for name in names)} |"
        for title, names in sections.items()
    ]
    blocks = [INTRODUCTION, "\n".join(["| topic | names |", "|---|---|", *contents])]
    for title, names in sections.items():
        blocks.append(f"## {title}")
        for name in names:
            blocks += [f"### `{name}`", *entry(name, getattr(pu, name))]
    return "\n\n".join(blocks) + "\n"


def entry(name: str, value: Any) -> Iterator[str]:
    if inspect.isfunction(value):
        yield fenced(signature(f"pu.{name}", value))
        yield from described(value)
        return
    if bases := [f"`{base.__name__}`" for base in value.__bases__ if is_public(base)]:
        yield f"A kind of {' and '.join(bases)}."
    if "__init__" in vars(value) and not dataclasses.is_dataclass(value):
        yield fenced(signature(f"pu.{name}", value.__init__))
    yield from described(value)
    yield from members(value)


def members(kind: type) -> Iterator[str]:
    """A table of the methods and properties, and after it those whose docstrings are longer than a line."""
    rows, longer = [], []
    for name, member in vars(kind).items():
        function = function_of(member)
        if not function or name.startswith(("_", "require_")) or name in PLUMBING:
            continue
        text = inspect.cleandoc(function.__doc__ or "")
        call = name if isinstance(member, property | functools.cached_property) else signature(name, function)
        if "\n\n" in text:
            longer.append(f"#### `{kind.__name__}.{name}`")
            if call != name:
                longer.append(fenced(call))
            longer += described(function)
        elif text or not any(hasattr(base, name) for base in kind.__bases__):
            rows.append((f"`{call}`", text))
    if rows:
        yield table("member", rows)
    yield from longer


def table(heading: str, rows: list[tuple[str, str]]) -> str:
    lines = [" | ".join(" ".join(cell.split()).replace("|", r"\|") for cell in row) for row in rows]
    return "\n".join([f"| {heading} | meaning |", "|---|---|", *(f"| {line} |" for line in lines)])


def fenced(call: str) -> str:
    return f"```text\n{textwrap.fill(call, WIDTH, subsequent_indent='    ', break_on_hyphens=False)}\n```"


def is_public(kind: type) -> bool:
    return kind.__name__ in pu.__all__ or issubclass(kind, BaseException)


def function_of(member: Any) -> Callable[..., Any] | None:
    """The function behind a method or a property."""
    found = next((getattr(member, name) for name in ("fget", "func", "__func__") if hasattr(member, name)), member)
    return found if inspect.isfunction(found) else None


def signature(name: str, function: Callable[..., Any]) -> str:
    """As the source has it, because evaluated annotations differ between versions of Python and NumPy."""
    node = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
    node.args.args = [argument for argument in node.args.args if argument.arg not in ("self", "cls")]
    for argument in node.args.args + node.args.kwonlyargs:
        argument.annotation = None
    returns = f" -> {ast.unparse(node.returns)}" if node.returns and node.name != "__init__" else ""
    return f"{name}({ast.unparse(node.args)}){returns}"


def described(value: Any) -> Iterator[str]:
    """The docstring's prose, with a table for its `Args` or `Attributes` and a block for its example."""
    text = value.__doc__ or ""
    # A dataclass without a docstring gets its signature as one.
    if text.startswith(f"{value.__name__}("):
        return
    for paragraph in filter(None, inspect.cleandoc(text).split("\n\n")):
        heading, _, body = paragraph.partition("\n")
        if heading in ("Args:", "Attributes:"):
            items = re.findall(r"^(\S[^:\n]*): (.*(?:\n .*)*)", textwrap.dedent(body), re.MULTILINE)
            rows = [(f"`{name}`", meaning + choices(value, name)) for name, meaning in items]
            yield table("argument" if heading == "Args:" else "attribute", rows)
        elif paragraph.startswith(">>>"):
            yield f"```pycon\n{paragraph}\n```"
        else:
            yield paragraph


def choices(function: Any, name: str) -> str:
    """The words that an option takes, which its annotation often hides behind an alias."""
    annotation = getattr(function, "__annotations__", {}).get(name) if inspect.isfunction(function) else None
    if isinstance(annotation, str):
        names = vars(sys.modules[function.__module__])
        annotation = annotation + "".join(repr(names.get(word)) for word in re.findall(r"\w+", annotation))
    literals = " ".join(re.findall(r"Literal\[(.*?)\]", str(annotation)))
    words = dict.fromkeys(re.findall(r"'([^']*)'", literals))
    return f" Choices: {', '.join(f'`{word}`' for word in words)}." if len(words) > 1 else ""


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8", newline="\n")
