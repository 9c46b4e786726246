import json
from pathlib import Path

import numpy as np
import pytest
from polyurn.stats.pooling import (
    RandomEffects,
    WeightedMeans,
    heterogeneity,
    pool_estimates,
    pool_one_sided,
    pool_two_sided,
    typical_variances,
)
from scipy import stats

METAFOR = json.loads((Path(__file__).parent / "references" / "pooling.json").read_text(encoding="utf-8"))
COHORTS = tuple(np.array(METAFOR[name], dtype=np.float64) for name in ("estimates", "std_errors"))


def test_rubin_s_rules_on_numbers_worked_by_hand():
    estimates, std_errors = np.array([[1.0], [2.0], [6.0]]), np.array([[1.0], [2.0], [2.0]])
    pooled = pool_estimates(estimates, std_errors, estimates - 3, estimates + 4)
    # W = 3 and B = 7, so T = 3 + (4/3) 7.
    assert pooled.estimate == pytest.approx([3])
    assert pooled.std_error**2 == pytest.approx([37 / 3])
    assert pooled.between_fraction == pytest.approx([28 / 37])
    assert [pooled.lower[0], pooled.upper[0]] == pytest.approx(3 + np.array([-3, 4]) * np.sqrt(37 / 9))


def test_analyses_that_agree_keep_their_p_values():
    p_values = np.tile([1e-200, 0.03, 0.5, 0.9], (5, 1))
    np.testing.assert_allclose(pool_one_sided(p_values), p_values[0], rtol=1e-9)
    np.testing.assert_allclose(pool_two_sided(p_values, -np.ones((5, 4))), p_values[0], rtol=1e-9)


def test_normal_estimates_get_the_p_value_of_their_pooled_estimate():
    estimates, std_errors = np.random.default_rng(0).normal(0.5, 1, (6, 50)), np.full((6, 50), 0.8)
    pooled = pool_estimates(estimates, std_errors, estimates, estimates)
    scores, pooled_score = estimates / std_errors, pooled.estimate / pooled.std_error
    assert pool_one_sided(stats.norm.sf(scores)) == pytest.approx(stats.norm.sf(pooled_score))
    two_sided = pool_two_sided(2 * stats.norm.sf(np.abs(scores)), estimates)
    assert two_sided == pytest.approx(2 * stats.norm.sf(np.abs(pooled_score)))


def test_extreme_p_values_stay_finite_and_missing_ones_stay_missing():
    pooled = pool_one_sided(np.array([[0, 1, 0.01], [0, 1, np.nan]]))
    assert 0 < pooled[0] < 1e-290 and pooled[1] == pytest.approx(1) and np.isnan(pooled[2])


@pytest.mark.parametrize("theirs", METAFOR["known_tau"], ids=lambda one: one["tau_squared"])
def test_at_a_known_heterogeneity_the_pooling_is_metafor_s(theirs):
    ours, at_zero = (WeightedMeans.of(*COHORTS, tau_squared) for tau_squared in (theirs["tau_squared"], 0))
    assert ours.mean == pytest.approx(theirs["mean"], abs=1e-8)
    assert ours.std_error == pytest.approx(theirs["std_error"], abs=1e-8)
    ratios = np.subtract(theirs["ln_likelihood"], METAFOR["known_tau"][0]["ln_likelihood"])
    assert ours.ln_likelihood - at_zero.ln_likelihood == pytest.approx(ratios, abs=1e-7)


def test_the_measures_of_heterogeneity_are_metafor_s():
    i_squared, p_values = heterogeneity(*COHORTS)
    assert 100 * i_squared == pytest.approx(METAFOR["i_squared"], abs=1e-6)
    assert p_values == pytest.approx(METAFOR["p_value_heterogeneity"], abs=1e-8)
    assert typical_variances(COHORTS[1]) == pytest.approx(METAFOR["typical_variance"], abs=1e-8)


def test_a_shared_heterogeneity_comes_nearer_the_truth_than_each_feature_s_own():
    ours, truth = RandomEffects.of(*COHORTS), METAFOR["known_tau"][1]
    assert (np.abs(ours.estimate - truth["mean"]) < np.divide(truth["std_error"], 2)).all()
    shared, own = (np.log(np.divide(one, truth["std_error"])) for one in (ours.std_error, METAFOR["reml_std_error"]))
    assert np.abs(shared).mean() < 0.75 * np.abs(own).mean()


@pytest.mark.parametrize(("cohorts", "features"), [(2, 4000), (5, 4000), (3, 5)])
def test_intervals_cover_when_only_some_features_are_heterogeneous(cohorts, features):
    random, covered = np.random.default_rng(0), []
    while len(covered) < min(4000, 200 * features):
        errors, taus = random.lognormal(0, 0.4, (cohorts, features)), random.choice([0, 0, 1, 4], features)
        model = RandomEffects.of(random.normal(0, np.hypot(errors, taus)), errors)
        covers = (model.quantile(0.025) < 0) & (model.quantile(0.975) > 0)
        np.testing.assert_array_equal(covers, model.p_value > 0.05)
        covered += covers.tolist()
    assert 0.93 < np.mean(covered) < 0.98
