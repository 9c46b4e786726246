"""Tests that hold when groups differ in variance, or when one sample rules a slope."""

import numpy as np
import polyurn as pu
import pytest
from builders import by_feature, study_of
from scipy import stats

METHODS = ["poisson_lognormal", "negative_binomial", "linear"]


def groups_with(sizes, sigmas, effects=0, features=1500, seed=0):
    """Counts with equal arithmetic means but for `effects`; with σ this small, their geometric means nearly agree."""
    random, codes = np.random.default_rng(seed), np.repeat(np.arange(len(sizes)), sizes)
    sds = np.array(sigmas)[codes] * random.lognormal(0, 0.25, (features, 1))
    counts = random.poisson(np.exp(random.normal(9 + effects, sds)))
    return study_of(counts, group=np.array(list("abcd"))[codes], size=np.ones(len(codes)))


def fitted(study, method, formula="group"):
    return pu.differential_abundance(study, formula, method=method, normalization="size", ess=100)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("sizes", "sigmas"),
    [((30, 10), (0.05, 0.15)), ((30, 10), (0.15, 0.05)), ((10, 10, 60), (0.15, 0.15, 0.05)), ((4,) * 4, (0.1,) * 4)],
)
def test_null_p_values_hold_whichever_group_is_noisier(method, sizes, sigmas):
    fit = fitted(groups_with(sizes, sigmas), method)
    for p_values in filter(len, (fit.of_term("group[b vs a]")["p_value"], fit.overall["p_value"])):
        assert 0.015 < (p_values < 0.05).mean() < 0.07
        assert (p_values < 0.001).mean() < 0.004


@pytest.mark.parametrize("method", METHODS)
def test_a_clearly_noisier_small_group_gets_welch_s_test(method):
    study = groups_with((60, 15), (0.03, 0.2), features=200)
    logs = np.log(study.to_numpy())
    welch = stats.ttest_ind(logs[:, 60:], logs[:, :60], axis=1, equal_var=False).statistic
    own = by_feature(fitted(study, method).table)["statistic"].to_numpy()
    assert np.polyfit(welch, own, 1)[0] == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("method", METHODS)
def test_a_noisy_third_group_does_not_hide_a_change_and_the_overall_test_sees_it_too(method):
    effects = np.outer(np.arange(400) < 40, np.repeat([0, 0.3, 0], [10, 10, 40]))
    fit = fitted(groups_with((10, 10, 40), (0.1, 0.1, 0.4), effects, features=400), method)
    single, overall = (by_feature(one)["p_value"].to_numpy() for one in (fit.of_term("group[b vs a]"), fit.overall))
    assert (single[:40] < 0.01).mean() > 0.85
    assert (overall[single < 1e-4] < 0.005).all()
    assert (single[40:] < 0.05).mean() < 0.07


def test_equal_groups_and_the_paper_s_priors_are_left_alone():
    study = groups_with((8, 8), (0.05, 0.2), features=50)
    np.testing.assert_allclose(fitted(study, "poisson_lognormal").table["variance_ratio"], 1, atol=1e-5)
    assert pu.differential_abundance(study, "group", prior="gamma", ess=100).table["variance_ratio"].is_null().all()


def sparse_with_an_outlier(seed):
    random = np.random.default_rng(seed)
    counts = random.poisson(random.lognormal(5, 1.5, (200, 40)) * (random.random((200, 40)) < 0.5))
    return study_of(counts, dose=np.append(40, random.lognormal(0, 0.5, 39)), size=np.full(40, 1.0))


@pytest.mark.filterwarnings("ignore::polyurn.ConvergenceWarning")
@pytest.mark.parametrize("method", METHODS)
def test_one_outlying_covariate_makes_no_list(method):
    """Newton's method once stalled on such features, and its last guess gave p = 0."""
    fits = [fitted(sparse_with_an_outlier(seed), method, "dose") for seed in range(6)]
    tables = [fit.table for fit in fits]
    assert "Sample 's0' alone has 9" in fits[0].summary()
    assert sum(table["q_value"].min() <= 0.1 for table in tables) <= 1
    assert min(table["p_value"].min() for table in tables) > 1e-6


@pytest.mark.parametrize("method", METHODS)
def test_a_slope_that_the_other_samples_show_is_found_beside_an_outlier(method):
    random = np.random.default_rng(0)
    dose = np.append(12, random.lognormal(0, 0.5, 39))
    counts = random.poisson(np.exp(random.normal(4 + np.outer(np.arange(200) < 40, 0.6 * dose), 0.3)))
    table = by_feature(fitted(study_of(counts, dose=dose, size=np.ones(40)), method, "dose").table)
    assert (table["q_value"][:40] <= 0.1).mean() > 0.8
    assert (table["q_value"][40:] <= 0.1).sum() <= 4


@pytest.mark.parametrize("as_proportions", [False, True])
def test_the_negative_binomial_holds_its_level_under_lognormal_tails(as_proportions):
    def null_rows(seed):
        random = np.random.default_rng(seed)
        values = random.lognormal(random.normal(0, 2, (300, 1)), 1.5, (300, 40))
        counts = random.poisson(10_000 * values / values.sum(axis=0))
        study = study_of(counts / counts.sum(axis=0) if as_proportions else counts, group=list("ab") * 20)
        return pu.differential_abundance(study, "group", method="negative_binomial").of_term()

    tables = [null_rows(seed) for seed in range(40)]
    for ending in ("", "_centered"):
        assert 0.04 < np.mean([(table[f"p_value{ending}"] < 0.05).mean() for table in tables]) < 0.07
        assert np.mean([table[f"q_value{ending}"].min() <= 0.1 for table in tables]) <= 0.12
