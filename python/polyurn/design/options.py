"""The options by which calls state a design."""

from collections.abc import Mapping, Sequence
from typing import Annotated, TypeAlias

from polyurn.base.options import Option, ShellForm, as_mapping


def _typed_units(names: Sequence[str]) -> str | list[str]:
    return names[0] if len(names) == 1 else list(names)


Formula: TypeAlias = Annotated[
    str | Sequence[str],
    Option(
        'The design, such as "~ batch + group". A column\'s name, or a list of names, is never evaluated.',
        shell=ShellForm(str),
    ),
]
OptionalFormula: TypeAlias = Annotated[str | Sequence[str] | None, Option(shell=ShellForm(str | None))]
Reference: TypeAlias = Annotated[
    Mapping[str, object] | None,
    Option(
        "For any factor, the level that the others are compared with. By default a declared first level, the earliest "
        "date, a usual baseline such as control, or the first in the alphabet.",
        shell=ShellForm(Sequence[str] | None, "--reference group=control", as_mapping),
    ),
]
Contrasts: TypeAlias = Annotated[
    Sequence[tuple[str, object, object]],
    Option(
        "More comparisons for the table, each as a factor, a level, and the level it is set against.",
        shell=ShellForm(Sequence[tuple[str, str, str]], "--contrasts group treated placebo"),
    ),
]
Unit: TypeAlias = Annotated[
    str | Sequence[str] | None,
    Option(
        "The column of subjects, pairs or cages, if samples are not independent; or several, such as cage and mouse.",
        shell=ShellForm(Sequence[str] | None, "--unit cage --unit mouse", _typed_units),
        names_labels=True,
    ),
]
