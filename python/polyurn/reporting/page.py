"""The report's sections as one HTML page."""

import base64
import hashlib
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from polyurn.data.display import cell_texts
from polyurn.data.ids import coded, take_rows
from polyurn.io.text import FORMULA
from polyurn.plot.style import image_of
from polyurn.reporting.methods import paragraph
from polyurn.reporting.sections import Picture, Table, findings, sections
from polyurn.reporting.steps import Outcome
from polyurn.results.result import settings_json

MOST_ROWS = 250_000
_FOLDER = Path(__file__).parent


def page(outcome: Outcome, settings: dict[str, Any]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_FOLDER),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.filters.update(image_of=image_of, packed=_packed)
    environment.tests.update(
        picture=lambda block: isinstance(block, Picture), table=lambda block: isinstance(block, Table)
    )
    script, style = ((_FOLDER / name).read_text(encoding="utf-8") for name in ("tables.js", "page.css"))
    return environment.get_template("page.html").render(
        title=settings["title"] or "polyurn report",
        outcome=outcome,
        findings=findings(outcome),
        sections=sections(outcome),
        methods=paragraph(outcome),
        settings=settings_json(settings),
        spreadsheet_formula=FORMULA,
        style=style,
        script=script,
        # The page's policy lets only this script run, and lets nothing be fetched.
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _packed(table: Table) -> list[dict[str, Any]]:
    """Each column's distinct texts, and each row's place among them: small, and quick to search and sort."""
    columns = []
    for column in take_rows(table.rows, np.arange(min(table.rows.height, MOST_ROWS))):
        texts, codes, _ = coded(cell_texts(column))
        columns.append(
            {"name": column.name, "numeric": column.dtype.is_numeric(), "texts": texts, "codes": codes.tolist()}
        )
    return columns
