"""An interaction in which one combination of levels has no samples."""

import numpy as np
import polars as pl
import polyurn as pu
import pytest
from builders import by_feature, simulate
from polars.testing import assert_frame_equal

FORMULA = "~ group * C(day)"
QUICK = {"unit": "subject", "method": "linear", "threads": 1}


def without_cases_on(day):
    """Six controls and six cases on three days. The first five features rise in the cases on the last day."""
    group, days = np.repeat(["control", "case"], 18), np.tile([4, 7, 10], 12)
    effects = 3.0 * np.outer(np.arange(40) < 5, (group == "case") & (days == 10))
    plain = simulate(effects, group=group, day=days, subject=np.repeat(list("ABCDEFGHIJKL"), 3))
    taxonomy = pl.DataFrame({"feature": plain.feature_ids, "Genus": [f"G{row // 10}" for row in range(40)]})
    samples = plain.samples.with_columns(cell=pl.format("{} {}", "group", "day"))
    return pu.Study(plain.counts, samples, taxonomy).filter_samples(pl.col("cell") != f"case {day}")


@pytest.fixture(scope="module")
def study():
    """The empty cell is a reference, so no coefficient of `group` or of the interaction is estimable."""
    return without_cases_on(4)


def test_an_interaction_is_tested_by_its_one_remaining_degree_of_freedom(study):
    rows = by_feature(pu.differential_abundance(study, FORMULA, **QUICK).overall, "group:day")
    other = pu.differential_abundance(study, FORMULA, reference={"day": 7}, **QUICK)
    coefficient = by_feature(other.table, "group[case vs control]:day[10 vs 7]")
    assert set(rows["df"]) == {1} and rows["q_value"][:5].max() < 0.1
    np.testing.assert_allclose(rows["p_value"], coefficient["p_value"], rtol=1e-3)


@pytest.mark.parametrize("method", ["linear", pu.PoissonLognormal(ess=200)])
def test_a_tree_test_uses_what_remains(study, method):
    result = pu.tree_test(study, FORMULA, **QUICK | {"method": method})
    assert {f"f{row}" for row in range(5)} <= set(result.findings["node"])
    assert result.findings["log2_fold_change"].is_null().all() and "cannot be estimated" in result.headline()


def test_a_tree_test_of_one_remaining_coefficient_has_its_fold_change():
    result = pu.tree_test(without_cases_on(7), FORMULA, **QUICK)
    assert result.settings["term"] == "group[case vs control]:day[10 vs 4]"
    assert result.findings.filter(pl.col("node") == "f0")["log2_fold_change"][0] > 1


def test_a_tree_test_of_an_inestimable_term_has_nulls_and_a_note(study):
    result = pu.tree_test(study, FORMULA, term="group", **QUICK)
    assert result.table.columns == pu.tree_test(study, FORMULA, **QUICK).table.columns
    assert result.table["q_value"].is_null().all() and result.table["note"][-1].startswith("cannot be estimated")
    assert "nothing could be tested" in result.summary() and result.plot()


def test_the_block_bootstrap_tests_what_remains(study):
    fit = pu.block_bootstrap(study, FORMULA, unit="subject", time="day", resamples=99, threads=1)
    assert fit.terms == ["day[7 vs 4]", "day[10 vs 4]"] and "cannot be estimated" in fit.headline()
    assert by_feature(fit.overall, "group:day")["p_value"][:5].max() < 0.05


def test_variation_is_measured_around_the_cells_that_have_samples(study):
    crossed, cells = (pu.overdispersion(study, formula, threads=1).table for formula in (FORMULA, "cell"))
    np.testing.assert_allclose(by_feature(crossed)["sigma"], by_feature(cells)["sigma"], rtol=0.1)
    few = study.filter_features(ids=study.feature_ids[:4])
    crossed, cells = (pu.goodness_of_fit(few, formula, models=["poisson"], threads=1) for formula in (FORMULA, "cell"))
    assert_frame_equal(crossed.table.select("statistic"), cells.table.select("statistic"))


def test_topics_have_nulls_and_a_note(study):
    model = pu.topics(study, 2, starts=1, ess=50, threads=1)
    result = pu.differential_topics(model, FORMULA, draws=2, **QUICK)
    rows = result.table.filter(pl.col("term") == "group[case vs control]")
    assert rows["p_value"].is_null().all() and rows["note"][0].startswith("cannot be estimated")
    assert "cannot be estimated" in result.summary() and "group:day, overall" in result.summary()
    assert len(result.plot().axes) == 2


def test_the_report_runs_and_says_what_is_missing(study, monkeypatch):
    monkeypatch.setattr("polyurn.plot.style.rendered", lambda figure: b"")
    report = pu.report(study, FORMULA, permutations=99, **QUICK)
    assert report.skipped == {} and "tested in 40 features" in report.methods
    assert "group:day, overall: " in report.headline() and "cannot be estimated" in report.headline()
    assert "cannot be estimated" in report.html()
