"""The one look of all figures."""

import math
import textwrap
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from polyurn.arrays import Floats
from polyurn.design import Variable
from polyurn.errors import InputError
from polyurn.result import shortened

# Okabe and Ito's colours, which readers with any common colour blindness can tell apart.
BLUE, RED, GREEN, ORANGE, PURPLE, SKY, YELLOW = (
    "#0072B2",
    "#D55E00",
    "#009E73",
    "#E69F00",
    "#CC79A7",
    "#56B4E9",
    "#F0E442",
)
COLOURS = (BLUE, RED, GREEN, ORANGE, PURPLE, SKY, YELLOW, "#000000")
GREY = "#B0B0B0"
# Paul Tol's muted colours and three of his light ones, for stacks of many classes.
MANY_COLOURS = (
    "#332288",
    "#88CCEE",
    "#117733",
    "#DDCC77",
    "#882255",
    "#44AA99",
    "#CC6677",
    "#999933",
    "#AA4499",
    "#EE8866",
    "#77AADD",
    "#FFAABB",
)

# Names come from users' files, and a dollar sign in one must not start a formula.
TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}


def panels(
    count: int, ax: Axes | None = None, size: tuple[float, float] = (5.2, 4.2), most_across: int = 3
) -> tuple[Figure, list[Axes]]:
    """A new figure with `count` panels of this size in inches, or else the caller's axes."""
    if ax is None:
        down = math.ceil(count / most_across)
        across = math.ceil(count / down)
        figure = Figure(figsize=(size[0] * across, size[1] * down), layout="constrained")
        axes = [figure.add_subplot(down, across, place + 1) for place in range(count)]
    elif isinstance(ax, Axes) and (root := ax.get_figure(root=True)):
        figure, axes = root, [ax]
    else:
        raise InputError(f"ax must be matplotlib axes, not {type(ax).__name__}.")
    for one in axes:
        one.spines[["top", "right"]].set_visible(False)
        one.tick_params(labelsize=8)
    return figure, axes


def label(ax: Axes, title: str = "", x: str = "", y: str = "", width: int = 56) -> None:
    ax.set_title("\n".join(textwrap.fill(line, width, max_lines=3) for line in title.split("\n")), fontsize=10, **TEXT)
    ax.set_xlabel(shortened(x, width), fontsize=9, **TEXT)
    ax.set_ylabel(shortened(y, width), fontsize=9, **TEXT)


def name_groups(ax: Axes, names: Sequence[str], positions: Sequence[float] | None = None, room: int = 36) -> None:
    """Names along the x axis: wrapped, or slanted if their words need more than `room` characters side by side."""
    short, width = [shortened(name, 30) for name in names], room // len(names)
    places = range(len(names)) if positions is None else positions
    if all(len(word) <= width for name in short for word in name.split()):
        ax.set_xticks(places, [textwrap.fill(name, width) for name in short], **TEXT)
    else:
        ax.set_xticks(places, short, rotation=35, ha="right", rotation_mode="anchor", **TEXT)


def dot_size(count: int) -> float:
    return min(max(120 / math.sqrt(count), 1.5), 5)


def strips(ax: Axes, by: Variable, values: Floats) -> None:
    """Values by group with each group's median, or against a number."""
    if not by.levels:
        ax.plot(by.values[:, 0], values, "o", color=BLUE, ms=4, mew=0, alpha=0.7)
        return
    for code in range(len(by.levels)):
        group = values[by.codes == code]
        # Steps of the golden ratio spread the points evenly, and the same way every time.
        spread = (np.arange(len(group)) * 0.618 + 0.5) % 1 - 0.5
        ax.plot(code + 0.5 * spread, group, "o", color=COLOURS[code % len(COLOURS)], ms=4, mew=0, alpha=0.7)
        ax.plot([code - 0.33, code + 0.33], [np.median(group)] * 2, color="black", linewidth=1.2)
    name_groups(ax, by.levels)


def legend(ax: Axes, handles: Sequence[Any], names: Sequence[str], **options: Any) -> None:
    box = ax.legend(handles, [shortened(name, 36) for name in names], frameon=False, fontsize=8, **options)
    for text in [*box.get_texts(), box.get_title()]:
        text.set(**TEXT)


def save(figure: Figure, path: Path) -> None:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure.savefig(path, dpi=150)
