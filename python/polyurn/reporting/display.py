"""Tables and figures as they are shown in a page or a notebook."""

from __future__ import annotations

import base64
from html import escape
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from polyurn.errors import counted
from polyurn.ids import take_rows
from polyurn.result import shortened

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_COLUMNS = 30
_PIXELS_AN_INCH = 96


def cell_texts(column: pl.Series) -> list[str]:
    """Fractions keep four significant digits, and missing values are empty."""
    values = column.to_list()
    if column.dtype.is_float():
        return [
            "" if one is None or one != one else f"{one:.0f}" if 1e3 <= abs(one) < 1e15 else f"{one:.4g}"
            for one in values
        ]
    return ["" if one is None else str(one) for one in values]


def image_of(figure: Figure) -> tuple[str, int]:
    """The figure as the address of an image, and its width on a screen in pixels."""
    from polyurn.plot.style import rendered

    address = "data:image/png;base64," + base64.b64encode(rendered(figure)).decode("ascii")
    return address, round(_PIXELS_AN_INCH * figure.get_figwidth())


def card(text: str, *tables: pl.DataFrame, figure: Figure | None = None, most_rows: int = 10) -> str:
    """A notebook's view: some lines, the top of each table, and a figure."""
    parts = [f"<pre>{escape(text)}</pre>", *(_top_of(table, most_rows) for table in tables if table.height)]
    if figure is not None:
        parts.append('<img src="{}" width="{}" style="max-width:100%;height:auto" alt="">'.format(*image_of(figure)))
    # Without these classes, a notebook takes the text between two dollar signs for a formula.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _top_of(table: pl.DataFrame, most_rows: int) -> str:
    top = take_rows(pl.DataFrame(table.get_columns()[:_MOST_COLUMNS]), np.arange(min(table.height, most_rows)))
    sides = ["right" if column.dtype.is_numeric() else "left" for column in top]

    def row(tag: str, texts: list[str] | tuple[str, ...]) -> str:
        cells = (
            f'<{tag} style="text-align:{side};white-space:nowrap">{escape(shortened(text, 60))}</{tag}>'
            for side, text in zip(sides, texts, strict=True)
        )
        return f"<tr>{''.join(cells)}</tr>"

    body = "".join(row("td", texts) for texts in zip(*map(cell_texts, top), strict=True))
    size = f"{counted(table.height, 'row')} × {counted(table.width, 'column')}"
    size += f", of which {top.height} × {top.width} are shown" * (top.shape != table.shape)
    head = f"<thead>{row('th', top.columns)}</thead>"
    return f'<div style="overflow-x:auto"><table>{head}<tbody>{body}</tbody></table></div><p><small>{size}</small></p>'
