"""Annotations: which terms, such as GO terms or COG categories, each feature has."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import polars as pl

from polyurn.base.errors import InputError
from polyurn.io.text import Layout, is_comment, load, rows

AnnotationSource: TypeAlias = str | os.PathLike[str] | pl.DataFrame | Mapping[str, str | Iterable[str]]

# A line of the Gene Ontology's files such as pfam2go: `Pfam:PF00001 7tm_1 > GO:name ; GO:0004930`.
_GO_MAPPING = re.compile(r"^[\w-]+:(\S+).* > GO:(.*) ; (GO:\d+)\s*$", re.MULTILINE)
_ACCESSIONS = re.compile(r"[\w.:-]*\d(\s*[,;|]\s*[\w.:-]*\d)+")
_COG_CATEGORIES = re.compile(r"COG\d+ [A-Z]{2,6}")
_NO_TERM = ("", "-", "NA")


@dataclass(frozen=True)
class Annotation:
    """Each term's features, and the names of the terms that have one."""

    members: dict[str, set[str]]
    names: dict[str, str]


def annotation_from(source: AnnotationSource) -> Annotation:
    """From rows of a feature and a term. A third column names the terms, if each term has one value in it."""
    members: dict[str, set[str]] = {}
    names: dict[str, set[str]] = {}
    for feature, cell, *rest in rows_of(source):
        for term in _terms_in(feature, cell):
            members.setdefault(term, set()).add(feature)
            names.setdefault(term, set()).update(" ".join(name.split()) for name in rest[:1] if name)
    named = all(len(values) <= 1 for values in names.values())
    return Annotation(members, {term: min(values) for term, values in names.items() if values and named})


def rows_of(source: AnnotationSource) -> list[Sequence[str]]:
    """The rows of at least two fields. A header is among them, and does no harm as it names no feature."""
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        text = load(path)
        if mappings := _GO_MAPPING.findall(text):
            return [(feature, term, name) for feature, name, term in mappings]
        lines = rows(text, Layout.find(text, str(path)).separator, str(path))
        return [fields for _, fields in lines if len(fields) > 1 and not is_comment(fields)]
    if isinstance(source, pl.DataFrame) and source.width > 1:
        pairs = source.rows()
    elif isinstance(source, Mapping):
        pairs = list(source.items())
    else:
        raise InputError("An annotation must be a file, a frame of features and terms, or a mapping between them.")
    return [
        ["" if value is None else str(value).strip() for value in (feature, term, *rest)]
        for feature, terms, *rest in pairs
        for term in (terms if isinstance(terms, Iterable) and not isinstance(terms, str) else [terms])
    ]


def _terms_in(feature: str, cell: str) -> Iterable[str]:
    if _ACCESSIONS.fullmatch(cell):
        return re.split(r"\s*[,;|]\s*", cell)
    if _COG_CATEGORIES.fullmatch(f"{feature} {cell}"):
        return list(cell)
    return [] if cell in _NO_TERM else [cell]
