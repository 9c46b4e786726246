"""The steps that made a study or a result, as plain JSON data.

A step is `{"step": the name of a call, **its options}`, and works on what the step before it gave. An option that JSON
cannot hold is a dict whose "$type" says what it stands for.
"""

import base64
import json
import numbers
import zlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np
import polars as pl

from polyurn.base.errors import InputError
from polyurn.base.text import shortened

Step: TypeAlias = Mapping[str, Any]

TYPE = "$type"
# The entry of a result's settings that holds its steps.
PROVENANCE = "provenance"
_IDS_SHOWN = 5
_LONGEST_CONDITION = 500


def step_of(name: str, /, **options: object) -> Step:
    return {"step": name, **{key: scalar(value) for key, value in options.items()}}


def scalar(value: object) -> object:
    """Python's own number or boolean for one of NumPy's. Anything else stays as it is."""
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, numbers.Real):
        return int(value) if isinstance(value, numbers.Integral) else float(value)
    return value


def copied(steps: Iterable[Step]) -> list[dict[str, Any]]:
    """A copy that shares nothing with the original. For plain data, JSON is several times quicker than `deepcopy`."""
    copy: list[dict[str, Any]] = json.loads(json.dumps(list(steps)))
    return copy


def unrecorded(what: str) -> dict[str, Any]:
    """Stands for a value that cannot be made again from files."""
    return {TYPE: "unrecorded", "what": what}


def in_memory(what: str) -> Step:
    """The first step of something that cannot be made again from files."""
    return {"step": "in_memory", "value": unrecorded(what)}


def made_by(steps: Iterable[Step]) -> dict[str, Any]:
    """Stands for a study or result that is an option of another step."""
    return {TYPE: "made", "steps": list(steps)}


def selection(kind: str, table: pl.DataFrame, chosen: np.ndarray, condition: pl.Expr | None = None) -> dict[str, Any]:
    """Stands for some "samples" or "features". The `mask` has a bit for each row; the rest is for people to read."""
    rows, ids = np.flatnonzero(chosen), table.to_series()
    return {
        TYPE: kind,
        "condition": None if condition is None else shortened(str(condition), _LONGEST_CONDITION),
        "count": len(rows),
        "of": len(chosen),
        "first": [ids[row] for row in rows[:_IDS_SHOWN].tolist()],
        "mask": base64.b64encode(zlib.compress(np.packbits(chosen).tobytes())).decode(),
    }


def selected_ids(recorded: Mapping[str, Any], ids: list[str]) -> list[str]:
    """The ids that a `selection` stands for."""
    if recorded["of"] != len(ids):
        raise InputError(f"A selection was made among {recorded['of']} {recorded[TYPE]}, but there are {len(ids)} now.")
    packed = zlib.decompressobj().decompress(base64.b64decode(recorded["mask"]), len(ids) // 8 + 1)
    return [ids[row] for row in np.flatnonzero(np.unpackbits(np.frombuffer(packed, np.uint8), count=len(ids)))]


def records_in(value: object, kind: str) -> Iterator[dict[str, Any]]:
    """Each dict of this "$type" among some steps, however deep."""
    if isinstance(value, dict) and value.get(TYPE) == kind:
        yield value
    elif isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from records_in(part, kind)
