"""The calibration table: its sources of samples, its designs, and one module of rows for each area."""

import importlib

from calibration.rows import Row

AREAS = ("abundance", "community", "cohorts", "power", "gene_sets", "topics", "intervals", "others")


def rows_of(area: str) -> list[Row]:
    return importlib.import_module(f"calibration.{area}").ROWS
