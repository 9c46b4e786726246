"""The quick version of benches/calibrate.py, on simulated tables. So few runs catch only a gross fault."""

import pytest
from calibration import AREAS, rows_of
from calibration.rows import LEAST_COVERAGE, MOST_FALSE_LISTS, MOST_REJECTIONS
from calibration.sources import Simulated
from scipy.stats import binom

ROWS = [row for area in AREAS for row in rows_of(area)]


def by_chance(rate, runs):
    """The fraction of the runs that a row at its limit exceeds once in a thousand times."""
    return binom.ppf(0.999, runs, rate) / runs


@pytest.mark.parametrize("row", ROWS, ids=lambda row: f"{row.call} {row.variant}: {row.design}")
def test_a_row_holds_its_level(row):
    # A run of differential abundance is slow, and tests forty features.
    runs = 10 if row.call == "differential_abundance" else 25
    figures = row.measure(Simulated(), range(runs))
    assert any(figure is not None for figure in figures)
    if figures.false_lists is not None:
        # A run then has many features, which makes the rate of rejections far steadier.
        assert figures.false_lists <= by_chance(MOST_FALSE_LISTS, runs)
        assert (figures.rejections or 0) <= 0.1
    assert (figures.rejections or 0) <= by_chance(MOST_REJECTIONS, runs)
    assert figures.coverage is None or 1 - figures.coverage <= by_chance(1 - LEAST_COVERAGE, runs)
