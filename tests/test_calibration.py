"""The quick version of benches/calibrate.py, on simulated tables. So few runs catch only a gross fault."""

import inspect

import polyurn as pu
import pytest
from calibration import AREAS, rows_of
from calibration.rows import LEAST_COVERAGE, MOST_FALSE_LISTS, MOST_REJECTIONS
from calibration.sources import Simulated
from every_result import CALLS, made, tables_of
from scipy.stats import binom

ROWS = [row for area in AREAS for row in rows_of(area)]


# These only gather the answers of other calls, or count how often those are right.
SHOW_OTHERS = {"report", "tree_plot", "benchmark"}

# A run of these is slow, and tests or estimates dozens of things.
OF_MANY_FEATURES = {"differential_abundance", "tree_test", "block_bootstrap", "overdispersion", "topic_proportions"}

# These give lists, but count their rejections over one PERMANOVA or three topics a run.
OF_FEW_TESTS = {"decontaminate", "differential_topics"}


def test_every_call_that_gives_a_p_value_an_interval_or_a_power_has_a_row():
    inferential = set()
    for result in map(made, CALLS):
        columns = {column for table in tables_of(result).values() for column in table.columns}
        if columns & {"p_value", "q_value", "lower", "upper", "power"} or hasattr(result, "covers"):
            inferential.add(result.settings["analysis"])
    public = {name for name in inferential if inspect.isfunction(getattr(pu, name, None))}
    assert {"permanova", "bayesian_ordination"} < public
    assert public - SHOW_OTHERS - {row.call for row in ROWS} == set()


def runs_of(row):
    if "a state that some enter" in row.design:
        # Four series decide it for all features at once, so one run's rate varies widely.
        return 40
    return 10 if row.call in OF_MANY_FEATURES else 25


def by_chance(rate, runs):
    """The fraction of the runs that a row at its limit exceeds once in a thousand times."""
    return binom.ppf(0.999, runs, rate) / runs


@pytest.mark.parametrize("row", ROWS, ids=lambda row: f"{row.call} {row.variant}: {row.design}")
def test_a_row_holds_its_level(row):
    runs = runs_of(row)
    figures = row.measure(Simulated(), range(runs))
    assert any(figure is not None for figure in figures)
    if figures.false_lists is not None:
        assert figures.false_lists <= by_chance(MOST_FALSE_LISTS, runs)
    if figures.false_lists is not None and row.call not in OF_FEW_TESTS:
        # A run then has many features, which makes the rate of rejections far steadier.
        assert (figures.rejections or 0) <= 0.1
    assert (figures.rejections or 0) <= by_chance(MOST_REJECTIONS, runs)
    assert figures.coverage is None or 1 - figures.coverage <= by_chance(1 - LEAST_COVERAGE, runs)
