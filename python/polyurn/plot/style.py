"""The one look of all figures."""

import base64
import io
import math
import textwrap
import threading
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colorbar import Colorbar
from matplotlib.figure import Figure
from matplotlib.legend import Legend

from polyurn.base.arrays import Floats
from polyurn.base.errors import InputError
from polyurn.base.text import shortened
from polyurn.design import Variable

_PIXELS_AN_INCH = 96

# Okabe and Ito's colours, which readers with any common colour blindness can tell apart. Paul Tol's wine stands in for
# their yellow, which is too faint on white.
BLUE, RED, GREEN, ORANGE, PURPLE, SKY = "#0072B2", "#D55E00", "#009E73", "#E69F00", "#CC79A7", "#56B4E9"
COLOURS = (BLUE, RED, GREEN, ORANGE, PURPLE, SKY, "#882255", "#000000")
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
# Journals ask for text that can be edited, and for no Type 3 fonts. The salt makes an SVG file the same every time.
_SAVED: dict[Any, Any] = {"pdf.fonttype": 42, "svg.fonttype": "none", "svg.hashsalt": "polyurn"}
_UNDATED = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}
# Those settings are global for as long as a figure is being saved.
_SAVING = threading.Lock()


class NotebookFigure(Figure):
    """A figure that a notebook shows even though pyplot has never been imported."""

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        return rendered(self), {"width": round(_PIXELS_AN_INCH * self.get_figwidth())}


def panels(
    count: int, ax: Axes | None = None, size: tuple[float, float] = (5.2, 4.2), most_across: int = 3
) -> tuple[Figure, list[Axes]]:
    """A new figure with `count` panels of this size in inches, or else the caller's axes."""
    if ax is None:
        down = math.ceil(count / most_across)
        across = math.ceil(count / down)
        figure: Figure = NotebookFigure(figsize=(size[0] * across, size[1] * down), layout="constrained")
        axes = [figure.add_subplot(down, across, place + 1) for place in range(count)]
    elif isinstance(ax, Axes) and (root := ax.get_figure(root=True)):
        figure, axes = root, [ax]
    else:
        raise InputError(f"ax must be matplotlib axes, not {type(ax).__name__}.")
    return figure, _styled(axes)


def divided(panel: Axes, count: int, across: int) -> list[Axes]:
    """`count` panels in the place of one."""
    if count == 1:
        return [panel]
    if (place := panel.get_subplotspec()) is None:
        raise InputError("Facets divide the axes, so ax must be one of a grid, such as plt.subplots() makes.")
    grid = place.subgridspec(math.ceil(count / across), across)
    panel.set_subplotspec(grid[0])
    return [panel, *_styled([panel.figure.add_subplot(grid[cell]) for cell in range(1, count)])]


def _styled(axes: list[Axes]) -> list[Axes]:
    for one in axes:
        one.spines[["top", "right"]].set_visible(False)
        one.tick_params(which="both", labelsize=8)
    return axes


def label(ax: Axes, title: str = "", x: str = "", y: str = "", width: int = 56) -> None:
    ax.set_title("\n".join(textwrap.fill(line, width, max_lines=3) for line in title.split("\n")), fontsize=10, **TEXT)
    ax.set_xlabel(shortened(x, width), fontsize=9, **TEXT)
    ax.set_ylabel(shortened(y, width), fontsize=9, **TEXT)


def name_groups(ax: Axes, names: Sequence[str], positions: Sequence[float] | None = None, room: int = 36) -> None:
    """Names along an x axis that has `room` for so many characters: wrapped, slanted, or else upright and fewer."""
    short = [shortened(name, 30) for name in names]
    places = np.arange(len(names)) if positions is None else np.array(positions)
    span = np.ptp(places) + np.diff(places).mean() if len(names) > 1 else 1
    width = int(room * np.diff(places).min(initial=span) / span)
    if all(len(word) <= width for name in short for word in name.split()):
        ax.set_xticks(places, [textwrap.fill(name, max(width, 1)) for name in short], **TEXT)
    elif width >= 3:
        ax.set_xticks(places, short, rotation=35, ha="right", rotation_mode="anchor", **TEXT)
    else:
        shown = [0]
        for place in range(1, len(names)):
            if places[place] - places[shown[-1]] >= 1.1 * span / room:
                shown.append(place)
        ax.set_xticks(places[shown], [short[place] for place in shown], rotation=90, fontsize=6, **TEXT)


def percent(fraction: float, _: object = None) -> str:
    return f"{100 * fraction:g}%"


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
        jitter = (np.arange(len(group)) * 0.618 + 0.5) % 1 - 0.5
        ax.plot(code + 0.5 * jitter, group, "o", color=COLOURS[code % len(COLOURS)], ms=4, mew=0, alpha=0.7)
        ax.plot([code - 0.33, code + 0.33], [np.median(group)] * 2, color="black", linewidth=1.2)
    name_groups(ax, by.levels)


def legend(ax: Axes, handles: Sequence[Any], names: Sequence[str], **options: Any) -> Legend:
    short = [shortened(name, 36) for name in names]
    box = ax.legend(handles, short, frameon=False, fontsize=8, title_fontsize=8, alignment="left", **options)
    for text in [*box.get_texts(), box.get_title()]:
        text.set(**TEXT)
    for line in box.get_lines():
        line.set_markersize(max(line.get_markersize(), 5))
    return box


def colour_bar(ax: Axes, shades: ScalarMappable, name: str, **options: Any) -> Colorbar:
    bar = ax.figure.colorbar(shades, ax=ax, shrink=0.7, **options)
    bar.set_label(shortened(name, 56), fontsize=9, **TEXT)
    bar.ax.tick_params(labelsize=8)
    bar.ax.spines[:].set_visible(False)
    return bar


def rendered(figure: Figure, kind: str = "png") -> bytes:
    """The content of a PNG, SVG or PDF file. In the last two, dense layers are images at 300 dots an inch."""
    content = io.BytesIO()
    with _SAVING, rc_context(_SAVED), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure.savefig(content, format=kind, dpi=150 if kind == "png" else 300, metadata=_UNDATED.get(kind))
    return content.getvalue()


def save(figure: Figure, path: Path) -> None:
    path.write_bytes(rendered(figure, path.suffix[1:]))


def typeset(effect: str) -> str:
    return effect.replace("log2", "log₂")


def image_of(figure: Figure) -> tuple[str, int]:
    """The figure as the address of an image, and its width on a screen in pixels."""
    address = "data:image/png;base64," + base64.b64encode(rendered(figure)).decode("ascii")
    return address, round(_PIXELS_AN_INCH * figure.get_figwidth())
