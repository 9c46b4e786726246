"""Tables of proportions, whose zeros lie below each sample's detection limit."""

import numpy as np
import polars as pl
import polyurn as pu
import pytest
from builders import by_feature, simulate, study_of, two_groups
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from polyurn.prepare.detection import detection_limits
from scipy import stats

METHODS = ["poisson_lognormal", "negative_binomial", "linear", "presence"]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("total", "decimals"), [(1, 17), (100, 5)])
def test_counts_turned_into_proportions_give_the_counts_answer(method, total, decimals):
    counts = two_groups(features=100, mean=1.5)
    shares = study_of((total * counts.to_numpy() / counts.depths).round(decimals), group=counts.samples["group"])
    own, known = (by_feature(pu.differential_abundance(one, "group", method=method).table) for one in (shares, counts))
    gaps = ((own["log2_fold_change"] - known["log2_fold_change"]) / known["std_error"]).abs()
    assert gaps.max() < 0.15
    assert (own["p_value"] / known["p_value"]).log().abs().max() < 0.3


def test_one_read_is_found_where_singletons_were_removed():
    counts = two_groups(features=100, mean=1.5).to_numpy()
    counts[counts < 3] = 0
    depths = counts.sum(axis=0)
    np.testing.assert_allclose(detection_limits(study_of(counts / depths)), 1 / depths)


def profiled(effects, limits, seed=0):
    """Proportions as a marker-gene profiler gives them: no common unit, and zero below each sample's limit."""
    random = np.random.default_rng(seed)
    values = np.exp(random.normal(random.normal(0, 2, (len(effects), 1)) + effects, 1.5))
    values /= values.sum(axis=0)
    return study_of(100 * values * (values > limits), group=np.repeat(["a", "b"], len(limits) // 2))


@pytest.mark.parametrize("method", METHODS)
def test_a_higher_limit_in_one_group_is_no_difference(method):
    def null_rows(limits):
        studies = [profiled(np.zeros((300, 40)), np.repeat(limits, 20), seed) for seed in range(4)]
        return pl.concat(pu.differential_abundance(one, "group", method=method, ess=100).of_term() for one in studies)

    equal, unequal = null_rows([1e-4, 1e-4]), null_rows([1e-5, 1e-4])
    assert (unequal["p_value"] < 0.05).mean() < (equal["p_value"] < 0.05).mean() + 0.015
    assert abs(unequal.filter(pl.col("prevalence") < 0.6)["statistic"].mean()) < 0.35
    if method == "poisson_lognormal":
        assert 0.03 < (unequal["p_value"] < 0.05).mean() < 0.07


def test_a_fall_to_below_the_limit_is_measured_by_the_censored_model():
    effects = np.outer(np.arange(300) < 40, np.repeat([0, -2], 40))
    table = by_feature(pu.differential_abundance(profiled(effects, np.full(80, 3e-5)), "group").table)[:40]
    censored = table.filter(table["prevalence_level"].is_between(0.2, 0.8))
    assert censored.height > 10
    assert censored["coefficient"].mean() == pytest.approx(-2 / np.log(2), rel=0.15)
    assert (censored["q_value"] <= 0.1).mean() > 0.9


def test_a_table_without_zeros_is_taken_as_exact():
    """Ten phyla at several percent each must not be taken for a few dozen reads."""
    random = np.random.default_rng(0)
    values = random.lognormal(np.outer(np.arange(10) == 0, np.repeat([0, 0.2], 8)), 0.1)
    shares = values / values.sum(axis=0)
    table = by_feature(pu.differential_abundance(study_of(shares, group=np.repeat(["a", "b"], 8)), "group").table)
    observed = np.log2(shares[:, 8:]).mean(axis=1) - np.log2(shares[:, :8]).mean(axis=1)
    np.testing.assert_allclose(table["log2_fold_change"], observed, atol=0.02)
    t_test = stats.ttest_ind(np.log(shares[:, 8:]), np.log(shares[:, :8]), axis=1)
    assert np.polyfit(t_test.statistic, table["statistic"], 1)[0] == pytest.approx(1, abs=0.2)


def test_the_tree_test_the_report_and_planning_take_proportions():
    counts = pu.example()
    shares = pu.Study(counts.to_numpy() / counts.depths, counts.samples, counts.taxonomy)
    own, known = (set(pu.tree_test(one, "~ batch + group").findings["node"]) for one in (shares, counts))
    assert len(own & known) / len(own | known) > 0.85
    report = pu.report(shares, "group", permutations=9)
    assert report.settings["method"] == "poisson_lognormal"
    assert "detection limit" in report.methods
    options = {"sizes": [4], "fold_changes": [8], "repeats": 2, "method": "linear"}
    powers = [pu.abundance_power(one, "group", **options).table["power"][0] for one in (shares, counts)]
    assert powers[0] == pytest.approx(powers[1], abs=0.1)


@given(arrays(np.float64, (5, 6), elements=st.sampled_from([0, 0, 1e-300, 1e-9, 0.013, 0.25, 0.5, 7.7, 3e8])))
def test_the_least_value_is_a_third_of_a_read_or_more_and_any_table_is_fitted(values):
    values[0] += 0.5 * (values.sum(axis=0) == 0)
    values[1, 0] = 0.3
    study = study_of(values, group=list("aaabbb"))
    least, limits = np.where(values > 0, values, np.inf).min(axis=0), detection_limits(study)
    assert ((limits > 0) & (limits <= np.maximum(3 * least, study.depths * 1e-10) * (1 + 1e-9))).all()
    table = pu.differential_abundance(study, "group", method="linear", min_samples=1).of_term()
    assert np.isfinite(table.select("log2_fold_change", "lower", "upper", "q_value").to_numpy()).all()


def test_a_sample_of_one_feature_gets_the_others_limit():
    counts = simulate(np.zeros((50, 8)), mean=1).to_numpy()
    counts[1:, 0], counts[0, 0] = 0, 300
    limits = detection_limits(study_of(counts / counts.sum(axis=0)))
    assert limits[0] == pytest.approx(np.median(limits[1:]))
