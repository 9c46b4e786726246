"""Reading a pickle as data.

The unpickler is never given a real class or function, so a pickle has nothing to call. For each name that is allowed it
gets a stand-in, which only notes its arguments and state. The values are built from those notes afterwards: arrays
from their bytes, and tables from the Arrow stream that Polars pickles them as.
"""

import datetime
import decimal
import io
import pickle
import pickletools
from collections.abc import Callable, Collection
from typing import Any, ClassVar, Self

import numpy as np
import polars as pl

from polyurn.base.errors import InputError
from polyurn.io.bundle import checked_sparse

# Makes an object from its class's full name, and its attributes or the items of a named tuple.
Builder = Callable[[str, Any], Any]

# Protocols 0 to 2 use the names of Python 2.
_RENAMED = {"__builtin__": "builtins", "copy_reg": "copyreg", "xrange": "range"}
_RECONSTRUCTOR = "copyreg._reconstructor"
# These are named, but never called.
_ARGUMENTS = {"builtins.object", "builtins.tuple", "numpy.ndarray"}


def _dtype(arguments: Any, state: Any) -> np.dtype[Any]:
    dtype: np.dtype[Any] = np.dtype(str(arguments[0]))
    if dtype.kind not in "biufUO":
        raise ValueError(f"it has an array of {dtype}")
    return dtype.newbyteorder(state[1])


def _array(content: Any, dtype: np.dtype[Any], shape: tuple[int, ...], order: Any) -> np.ndarray:
    if dtype.hasobject:
        return np.fromiter(_listed(content), dtype=object).reshape(shape)
    return np.frombuffer(content, dtype).reshape(shape, order=order).copy(order="K")


def _listed(items: object) -> list[Any]:
    """A range would stand for any number of items."""
    if not isinstance(items, list):
        raise TypeError(f"it has a {type(items).__name__} in place of a list")
    return items


def _table(stream: bytes) -> pl.DataFrame:
    return pl.read_ipc_stream(io.BytesIO(stream))


# How each value of another library is built from its arguments and its state.
_VALUES: dict[str, Callable[[Any, Any], Any]] = {
    "_codecs.encode": lambda arguments, _: str.encode(arguments[0], "latin-1"),
    "builtins.bytes": lambda *_: b"",
    "builtins.frozenset": lambda arguments, _: frozenset(_listed(arguments[0])),
    "builtins.set": lambda arguments, _: set(_listed(arguments[0])),
    "builtins.range": lambda arguments, _: range(*arguments),
    "datetime.date": lambda arguments, _: datetime.date(*arguments),
    "datetime.datetime": lambda arguments, _: datetime.datetime(*arguments),
    "decimal.Decimal": lambda arguments, _: decimal.Decimal(*arguments),
    "numpy.dtype": _dtype,
    "numpy._core.multiarray._reconstruct": lambda _, state: _array(
        state[4], state[2], state[1], "F" if state[3] else "C"
    ),
    "numpy._core.multiarray.scalar": lambda arguments, _: _array(arguments[1], arguments[0], (), "C")[()],
    "numpy._core.numeric._frombuffer": lambda arguments, _: _array(*arguments),
    "polars.dataframe.frame.DataFrame": lambda _, state: _table(state),
    "polars.series.series.Series": lambda _, state: _table(state).to_series(),
    "scipy.sparse._csr.csr_array": lambda _, state: checked_sparse(
        "csr", [state["data"], state["indices"], state["indptr"]], state["_shape"]
    ),
}


def is_pickle(content: bytes) -> bool:
    """The two oldest protocols have no mark, but soon name the function that makes objects."""
    return content.startswith(pickle.PROTO) or b"ccopy_reg\n_reconstructor\n" in content[:4096]


def unpickled(content: bytes, source: str, classes: Collection[str], build: Builder) -> Any:
    """What the pickle holds, if it names only these `classes` and plain values."""
    for operation, place, _ in pickletools.genops(content):
        # The unpickler would take memory for every place up to this one.
        if operation.name.endswith("PUT") and isinstance(place, int) and place > len(content):
            raise ValueError("it numbers more objects than it has")
    unpickler = _Unpickler(content, source, classes)
    noted = unpickler.load()
    if unpickler.named.isdisjoint(classes):
        raise InputError(f"{source} is a pickle with no study or result in it.")
    return _Values(build).of(noted)


class _StandIn:
    name: ClassVar[str]
    arguments: tuple[Any, ...]
    state: Any = None

    def __new__(cls, *arguments: Any) -> Self:
        made = super().__new__(cls)
        made.arguments = arguments
        return made

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Unpickler(pickle.Unpickler):
    def __init__(self, content: bytes, source: str, classes: Collection[str]) -> None:
        super().__init__(io.BytesIO(content))
        self._source, self._allowed = source, {*classes, *_VALUES, *_ARGUMENTS, _RECONSTRUCTOR}
        self.named: set[str] = set()

    def find_class(self, module: str, name: str, /) -> type:
        full_name = f"{_RENAMED.get(module, module)}.{_RENAMED.get(name, name)}"
        if full_name not in self._allowed:
            raise InputError(
                f"{self._source} is a pickle that names {full_name[:100]!r}, which is no part of a result in format 1. "
                "If you made it with this version of polyurn, open it with pickle.load, and keep the result with save."
            )
        self.named.add(full_name)
        return type("StandIn", (_StandIn,), {"name": full_name})


class _Values:
    """Builds each noted value once, so what was shared stays shared."""

    def __init__(self, build: Builder) -> None:
        self._build = build
        self._built: dict[int, Any] = {}

    def of(self, noted: Any) -> Any:
        if not isinstance(noted, _StandIn | dict | list | tuple | set | frozenset):
            return noted
        if id(noted) not in self._built:
            self._built[id(noted)] = self._new(noted)
        return self._built[id(noted)]

    def _new(self, noted: Any) -> Any:
        if isinstance(noted, dict):
            return {self.of(key): self.of(value) for key, value in noted.items()}
        if not isinstance(noted, _StandIn):
            return type(noted)(self.of(one) for one in noted)
        name, arguments, state = noted.name, self.of(noted.arguments), self.of(noted.state)
        if name == _RECONSTRUCTOR:
            cls, _, arguments = arguments
            name = cls.name
        if name in _VALUES:
            return _VALUES[name](arguments, state)
        return self._build(name, arguments or state or {})
