"""Tables and figures as they are shown in a page or a notebook."""

from __future__ import annotations

from html import escape

import numpy as np
import polars as pl

from polyurn.base.errors import counted
from polyurn.base.text import shortened
from polyurn.data.ids import take_rows

_MOST_COLUMNS = 30


def cell_texts(column: pl.Series) -> list[str]:
    """Fractions keep four significant digits, and missing values are empty."""
    values = column.to_list()
    if column.dtype.is_float():
        return [
            "" if one is None or one != one else f"{one:.0f}" if 1e3 <= abs(one) < 1e15 else f"{one:.4g}"
            for one in values
        ]
    return ["" if one is None else str(one) for one in values]


def card(text: str, *tables: pl.DataFrame, image: tuple[str, int] | None = None, most_rows: int = 10) -> str:
    """A notebook's view: some lines, the top of each table, and an image with its width."""
    parts = [f"<pre>{escape(text)}</pre>", *(_top_of(table, most_rows) for table in tables if table.height)]
    if image is not None:
        parts.append('<img src="{}" width="{}" style="max-width:100%;height:auto" alt="">'.format(*image))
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
    if top.shape != table.shape:
        size += f", of which {top.height} × {top.width} are shown"
    head = f"<thead>{row('th', top.columns)}</thead>"
    return f'<div style="overflow-x:auto"><table>{head}<tbody>{body}</tbody></table></div><p><small>{size}</small></p>'
