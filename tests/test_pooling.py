import numpy as np
import pytest
from polyurn.stats.pooling import pool_estimates, pool_one_sided, pool_two_sided
from scipy import stats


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
