"""Averaging a measure over rarefactions, as distances and diversity both do."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any, TypeAlias

from polyurn import _core
from polyurn.base.arrays import sparse_parts
from polyurn.base.errors import InputError, check_number, listing
from polyurn.base.options import Bounds, Option, ShellForm
from polyurn.base.running import Run
from polyurn.community.metrics import with_values
from polyurn.data.ids import ids_where
from polyurn.data.study import Study

if TYPE_CHECKING:
    from polyurn.base.arrays import Sparse

# A judgement: the mean of 20 has a twentieth of one rarefaction's variance.
REPEATS = 20

Repeats: TypeAlias = Annotated[int, Option("How many rarefactions to average.", Bounds(1, 10_000, whole=True))]


def _typed_depth(text: str) -> int | bool:
    return text == "least" if text in ("least", "no") else int(text)


Rarefy: TypeAlias = Annotated[
    int | bool | None,
    Option(
        "The depth to rarefy a study to. By default only for depth-sensitive distances, or in a test if depth follows "
        "a term.",
        shell=ShellForm(str | None, "--rarefy 5000, --rarefy least or --rarefy no", _typed_depth),
    ),
]


def at_depth(study: Study, rarefy: int | bool | None, purpose: str) -> tuple[Study, int, list[str]]:
    """The samples that reach the depth that `rarefy` asks for, that depth (0 for none), and the others' ids."""
    if isinstance(rarefy, bool):
        study.require_reads(purpose)
    else:
        check_number("rarefy", rarefy, 1, whole=True)
    if not rarefy:
        return study, 0, []
    study.require_counts("Rarefying")
    depth = int(study.depths.min()) if rarefy is True else int(rarefy)
    if depth > study.depths.max():
        raise InputError(f"Cannot rarefy to {depth:,} reads: the deepest sample has {study.depths.max():,.0f}.")
    return study.filter_samples(min_depth=depth), depth, ids_where(study.samples, study.depths < depth)


def rarefactions(table: Sparse, depth: int, repeats: int, run: Run) -> Iterator[Sparse]:
    """Each rarefaction of a table of samples × features, or only the table itself if `depth` is 0."""
    if not depth:
        return iter([table])
    return (with_values(table, _core.rarefy(sparse_parts(table), depth, repeat, run)) for repeat in range(repeats))


def how_rarefied(settings: dict[str, Any]) -> str:
    """The clause that follows the number of samples in a headline."""
    if not settings.get("rarefy"):
        return ""
    note = f" (left out, with fewer: {listing(settings['left_out'])})" if settings["left_out"] else ""
    return f", averaged over {settings['repeats']} rarefactions to {settings['rarefy']:,} reads{note}"
