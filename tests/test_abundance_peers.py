"""Against the stored output of limma, edgeR and lmerTest on simulated tables, from references/abundance.R."""

import json
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import polars as pl
import polyurn as pu
import pytest
from builders import by_feature, study_of
from numpy.testing import assert_allclose
from polyurn import _core
from polyurn.abundance.estimates import FTest, Shift
from polyurn.abundance.problem import Regression
from polyurn.base.arrays import sparse, sparse_parts
from polyurn.base.running import Run
from polyurn.design import Design
from polyurn.stats.mixed_model import MixedModel
from polyurn.stats.reml import Grouping, RemlFit
from polyurn.stats.tails import wald_statistics


def stored(peer):
    values = json.loads((Path(__file__).parent / "references/abundance.json").read_text())[peer]
    return SimpleNamespace(**{name: np.array(value) for name, value in values.items()})


def test_without_units_the_linear_model_is_limma_s_moderated_t_and_f(monkeypatch):
    # limma does not widen its prior where features are few.
    monkeypatch.setattr("polyurn.stats.shrinkage._IMAGINED_SQUARES", 0)
    limma = stored("limma")
    model, _ = MixedModel.of(limma.logs, limma.design, None, np.ones(100), most_prior_df=100)
    single, joint = (FTest.wald(*model.contrast(np.eye(3)[rows])) for rows in ([1], [1, 2]))
    # The trigamma function is inverted by interpolation, to about three digits.
    assert model.df - 5 == pytest.approx(limma.prior_df, rel=1e-3)
    assert_allclose(single.estimate, limma.coefficient, atol=1e-6)
    assert_allclose(single.estimate / single.std_error, limma.t, rtol=1e-3)
    assert_allclose(np.exp(single.ln_p_value), limma.p_value, rtol=5e-3)
    assert_allclose(np.exp(joint.ln_p_value), limma.joint_p_value, rtol=5e-3)


def test_at_edger_s_dispersions_the_likelihood_ratios_are_edger_s():
    edger = stored("edger")
    # The core's coefficients have a standard normal prior, which this scale makes flat.
    design = 1000 * np.column_stack([np.ones(20), edger.age, edger.group])
    regression = Regression(sparse_parts(sparse(edger.counts)), design, np.log(edger.sizes), None)
    fit = _core.glm_fit(regression, edger.dispersion.tolist(), Run())
    fitted, group = (fit["coefficients"], Shift(*fit["shift"])), np.array([[0, 0, 1000.0]])
    tests = _core.glm_tests(regression, edger.dispersion.tolist(), *fitted, [group], Run())
    # What is left is Firth's penalty, which edgeR does not have.
    assert_allclose(tests["value"][:, 0] / np.log(2), edger.log2_fold_change, atol=0.01)
    assert_allclose(np.sqrt(tests["statistic"][:, 0]), np.sqrt(edger.likelihood_ratio), atol=0.03)


def test_the_negative_binomial_s_own_dispersions_and_changes_are_near_edger_s():
    edger = stored("edger")
    study = study_of(edger.counts, group=np.array(["a", "b"])[edger.group], age=edger.age, size=edger.sizes)
    fit = pu.differential_abundance(study, "~ age + group", method="negative_binomial", normalization="size")
    table = by_feature(fit.of_term())
    assert_allclose(table["coefficient"], edger.log2_fold_change, atol=0.01)
    # The two priors for the dispersion differ.
    assert np.median(np.abs(np.log(table["overdispersion"].to_numpy() / edger.dispersion))) < 0.1


@pytest.fixture
def unmoderated(monkeypatch):
    """Without the two shared priors, the posterior of the variance ratio is its restricted likelihood."""
    monkeypatch.setattr("polyurn.stats.mixed_model.normal_prior", lambda *_: 0)
    monkeypatch.setattr("polyurn.stats.mixed_model.variance_prior", lambda variances, *_: (variances, 1e-9))


def test_the_likeliest_variance_ratio_and_the_errors_there_are_lmer_s(unmoderated, monkeypatch):
    monkeypatch.setattr("polyurn.stats.mixed_model._LN_VARIANCE_RATIOS", np.arange(-2, 3, 0.005))
    lmer = stored("lmer")
    model, _ = MixedModel.of(lmer.logs, lmer.design, lmer.subject, np.ones(20))
    likeliest = replace(model, posterior=model.posterior == model.posterior.max(axis=1, keepdims=True))
    assert_allclose(likeliest.unit_correlations, lmer.correlation, atol=1e-3)
    covariances = likeliest.contrast(np.eye(3)[1:]).covariances
    assert_allclose(np.sqrt(covariances.diagonal(axis1=1, axis2=2)), lmer.std_error, rtol=2e-3)


def test_averaged_over_the_variance_ratio_the_tests_stay_near_lmertest_s(unmoderated):
    lmer = stored("lmer")
    model, _ = MixedModel.of(lmer.logs, lmer.design, lmer.subject, np.ones(20))
    for column in (0, 1):
        test = FTest.wald(*model.contrast(np.eye(3)[[column + 1]]))
        # Where the ratio may be zero, its average and its mode differ, so this is of the median feature.
        assert np.median(np.abs(test.estimate - lmer.coefficient[:, column]) / lmer.std_error[:, column]) < 0.03
        assert np.median(np.abs(test.std_error / lmer.std_error[:, column] - 1)) < 0.05
        assert np.median(np.abs(test.df / lmer.df[:, column] - 1)) < 0.05


@pytest.mark.parametrize(
    "random", ["(1 | cage) + (1 + day | mouse)", "(1 | cage/mouse) + (1 | plate)", "(day || mouse)"]
)
def test_nested_and_crossed_intercepts_and_slopes_are_lmertest_s(random):
    mice, lmer = stored("mice"), stored(random)
    design = Design.of(f"~ I(diet + 0) + I(day) + {random}", pl.DataFrame(mice.samples.item()))
    diet, day = np.array(mice.samples.item()["diet"]), design.matrix[:, 2]
    matrix = np.column_stack([np.ones(len(day)), diet, day, diet * day])
    fit = RemlFit.of(mice.logs, matrix, [Grouping(term.codes, term.columns) for term in design.random])
    for row in range(3):
        test, (estimate, std_error, df) = FTest.wald(*fit.contrast(np.eye(4)[[row + 1]])), lmer.table[:, row].T
        assert_allclose(test.estimate, estimate, atol=1e-3)
        assert_allclose(test.std_error, std_error, rtol=2e-3)
        assert_allclose(test.df, df, rtol=0.01)
    assert_allclose(wald_statistics(*fit.contrast(np.eye(4)[2:])[:2]) / 2, lmer.joint_f, rtol=0.01)
