"""The kinds of object that a saved file can hold, and the fields of each.

A kind is a class's name, wherever the class stands. What can be saved is the classes in polyurn's list of public
names, and the parts that their fields are declared to hold. So no file can name anything else, and a new analysis
needs no entry here.
"""

import dataclasses
import functools
import inspect
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, get_args, get_origin, get_type_hints

import polyurn


def kind_of(cls: type) -> str:
    return cls.__name__.lstrip("_")


def public_class(kind: str) -> type | None:
    found = getattr(polyurn, kind) if kind in polyurn.__all__ else None
    return found if isinstance(found, type) and _is_record(found) else None


def public_classes() -> list[type]:
    """This imports every analysis."""
    return [found for found in map(public_class, polyurn.__all__) if found is not None]


def all_kinds() -> dict[str, type]:
    return kinds_within(*public_classes())


def kinds_within(*wholes: type) -> dict[str, type]:
    """The classes and their parts at any depth, with those of their subclasses that have been imported."""
    found: dict[str, type] = {}
    pending = list(wholes)
    while pending:
        cls = pending.pop()
        known = found.get(kind_of(cls))
        if known is None:
            found[kind_of(cls)] = cls
            parts = [part for hint in declared_fields(cls).values() for part in _classes_in(hint)]
            pending += filter(_is_record, [*parts, *cls.__subclasses__()])
        elif known is not cls:
            raise TypeError(f"{known} and {cls} are both saved, so they need different names.")
    return found


@functools.cache
def declared_fields(cls: type) -> dict[str, Any]:
    """The type of each attribute that an instance stores."""
    return {
        name: hint
        for name, hint in _type_hints(cls).items()
        if get_origin(hint) is not ClassVar
        and hint is not dataclasses.KW_ONLY
        and not isinstance(getattr(cls, name, None), property | functools.cached_property)
    }


def stored_names(cls: type) -> dict[str, str]:
    """The attribute for each field of the file, where it does not matter which are private."""
    return {name.lstrip("_"): name for name in declared_fields(cls)}


def assembled(cls: type, fields: Mapping[str, Any]) -> Any:
    """An instance with exactly these fields. Its constructor is not called, as that may take other things."""
    names = stored_names(cls)
    if differing := sorted(names.keys() ^ fields.keys()):
        raise ValueError(f"its {kind_of(cls)} differs in {', '.join(differing)}")
    if issubclass(cls, tuple):
        return cls(*(fields[name] for name in names))
    made: Any = object.__new__(cls)
    for name, attribute in names.items():
        object.__setattr__(made, attribute, fields[name])
    return made


def _is_record(cls: type) -> bool:
    return (
        cls.__module__.startswith("polyurn.") and not issubclass(cls, BaseException) and "_core" not in cls.__module__
    )


def _classes_in(hint: Any) -> Iterator[type]:
    if inspect.isclass(hint):
        yield hint
    for argument in get_args(hint):
        yield from _classes_in(argument)


def _type_hints(cls: type) -> dict[str, Any]:
    """A name that is imported only for type checking, such as SciPy's array, is a public class or else no part."""
    absent: dict[str, Any] = {}
    while True:
        try:
            return get_type_hints(cls, localns=absent)
        except NameError as error:
            if error.name is None or error.name in absent:
                raise
            absent[error.name] = public_class(error.name) or Any
