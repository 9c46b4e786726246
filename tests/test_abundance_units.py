import numpy as np
import polars as pl
import polyurn as pu
import pytest
from builders import CENTRED, by_feature, simulate, study_of
from polyurn import _core
from polyurn.abundance.methods.poisson_lognormal import Model
from polyurn.abundance.problem import Regression
from polyurn.base.arrays import sparse, sparse_parts
from polyurn.base.running import Run
from scipy import stats

METHODS = ["poisson_lognormal", "linear"]


def nested(units, treated, unit_sd, effects=0, features=300, seed=0, **options):
    random, units = np.random.default_rng(seed + 100), np.asarray(units)
    means = random.normal(0, unit_sd, (features, units.max() + 1))[:, units] + np.outer(effects, treated)
    return simulate(means, seed, group=np.where(treated, "b", "a"), unit=[f"u{one}" for one in units], **options)


def cages(**options):
    units = np.repeat(np.arange(8), [3, 6, 4, 5, 5, 2, 6, 4])
    return nested(units, units > 3, 0.5, **options)


def pairs(**options):
    return nested(np.repeat(np.arange(6), 2), np.tile([False, True], 6), 1.5, **options)


def test_simulation_based_calibration_with_sparse_counts_and_uneven_units():
    random, features, units = np.random.default_rng(0), 1200, np.repeat(np.arange(7), [1, 2, 3, 4, 2, 5, 3])
    design = np.column_stack([np.full(20, 1.5), np.where(units > 3, 1, -1), random.normal(0, 0.7, 20)])
    totals, ratios = random.lognormal(0, 0.6, features), np.exp(random.normal(0.5, 1.2, features))
    within, coefficients = totals / (1 + ratios), random.normal(size=(features, 3))
    means = coefficients @ design.T + random.normal(0, np.sqrt(within * ratios)[:, None], (features, 7))[:, units]
    counts = random.poisson(np.exp(1 + random.normal(means, np.sqrt(within)[:, None])))
    regression = Regression(sparse_parts(sparse(counts)), design, np.ones(20), None)
    model = Model(regression, "lognormal", False, units.tolist())
    draws = _core.poisson_lognormal_draws(model, np.eye(3), list(range(features)), 24, Run())
    ranks = (draws.reshape(features, 4, 24, 16)[:, :3, 3::4] < coefficients[:, :, None, None]).sum(axis=(2, 3))
    edges = [0, 3, 10, 29, 48, 68, 87, 94, 97]
    for column in ranks.T:
        assert stats.chisquare(np.histogram(column, edges)[0], np.diff(edges) / 97 * features).pvalue > 1e-3


@pytest.mark.parametrize("design", [cages, pairs])
def test_integrated_tails_agree_with_long_chains(design):
    study = design(effects=np.linspace(0, 2.5, 60), features=60, mean=1)
    fit = pu.differential_abundance(study, "group", unit="unit", center=False, normalization="total")
    rows = fit.table.filter(pl.col("p_value").is_between(0.004, 0.2))
    above = (fit.draws(rows["feature"], per_chain=1500).coefficient > 0).mean(axis=(0, 1))[:, 0]
    errors = np.log(rows["p_value"].to_numpy() / (2 * np.minimum(above, 1 - above)))
    assert len(errors) > 8
    assert abs(errors.mean()) < 0.15
    assert np.abs(errors).max() < 0.6


@pytest.mark.parametrize("method", METHODS)
def test_cages_are_not_taken_for_effects(method):
    study = cages(features=1000)
    careful, careless = (
        pu.differential_abundance(study, "group", unit=unit, method=method).table for unit in ("unit", None)
    )
    assert (careless["p_value"] < 0.05).mean() > 0.2
    assert 0.02 < (careful["p_value"] < 0.05).mean() < 0.07
    assert (careful["p_value"] < 0.01).mean() < 0.018
    assert 0.35 < careful["unit_correlation"].median() < 0.6


@pytest.mark.parametrize("method", METHODS)
def test_pairs_gain_power_and_their_intervals_cover(method):
    effects = np.where(np.arange(400) < 40, 1.5, 0)
    study = pairs(effects=effects, features=400, mean=5)
    paired, unpaired = (
        by_feature(pu.differential_abundance(study, "group", unit=unit, method=method, **CENTRED).table)
        for unit in ("unit", None)
    )
    assert (paired["q_value"][:40] <= 0.1).sum() >= 30 > 10 > (unpaired["q_value"][:40] <= 0.1).sum()
    assert 0.92 < ((paired["lower"] < effects / np.log(2)) & (paired["upper"] > effects / np.log(2))).mean() < 0.99


@pytest.mark.parametrize("method", METHODS)
def test_overall_tests_and_contrasts_honour_units(method):
    random, units = np.random.default_rng(0), np.repeat(np.arange(9), 3)
    means = random.normal(0, 0.7, (400, 9))[:, units]
    means[:10, units > 5] += 4
    study = simulate(means, group=np.array(list("abc"))[units // 3], unit=units.astype(str))
    fit = pu.differential_abundance(study, "group", unit="unit", method=method, **CENTRED)
    overall = by_feature(fit.overall)["p_value"]
    assert overall[:10].max() < 0.01
    assert 0.015 < (overall[10:] < 0.05).mean() < 0.08
    again, first = by_feature(fit.contrast("group", "c", "a")), by_feature(fit.table, "group[c vs a]")
    np.testing.assert_allclose(again["p_value"], first["p_value"], rtol=1e-6)


def test_units_of_one_sample_change_nothing_and_threads_do_not_matter():
    study = pairs(features=30)
    plain = pu.differential_abundance(study, "group").table
    with pytest.warns(pu.DesignWarning, match="No two samples share"):
        assert pu.differential_abundance(study, "group", unit="sample").table.equals(plain)
    one, two = (pu.differential_abundance(study, "group", unit="unit", threads=n).table for n in (1, 2))
    assert one.equals(two)


def test_extreme_counts_stay_finite():
    counts = np.array(
        [[0, 0, 0, 0, 0, 0, 9, 14], [1, 0, 0, 0, 0, 0, 0, 1], [3e9, 3.1e9, 1e9, 1e9, 2e9, 2e9, 5e9, 5e9], [7] * 8]
    )
    study = study_of(counts.astype(np.int64), group=list("aaaabbbb"), unit=list("wwxxyyzz"))
    for method in METHODS:
        table = pu.differential_abundance(study, "group", unit="unit", method=method, normalization="total").table
        assert np.isfinite(table.select("log2_fold_change", "std_error", "p_value").to_numpy()).all()


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("~ unit + group", {}, "already tells apart the 6 units"),
        ("group", {"unit": "group"}, "Leave 'group' out of the formula"),
        ("~ group + 1|unit", {"unit": None}, r"needs brackets, as in \+ \(1 \| unit\)"),
        ("~ group + 1 + group||unit", {"unit": None}, r"\(1 \+ group \|\| unit\)"),
        ("group", {"method": "negative_binomial"}, "has no random intercepts"),
        ("group", {"prior": "poisson"}, "variance of its own"),
        ("group", {"factors": 1}, "independent samples"),
        ("group", {"unit": "Unit"}, "Did you mean 'unit'"),
    ],
)
def test_designs_that_units_cannot_serve_are_refused(formula, options, message):
    with pytest.raises(pu.InputError, match=message):
        pu.differential_abundance(pairs(features=20), formula, **{"unit": "unit", **options})


@pytest.mark.parametrize(
    ("formula", "cages", "message"),
    [
        ("diet", "xxxxxxyyyyyy", "Each level of 'diet' has one unit of 'cage'"),
        ("diet", "xxxxxxxxxxxx", "All samples share one value of 'cage'"),
        ("~ diet + room", "xxxyyyzzzzzz", "more units, or fewer terms"),
    ],
)
def test_too_few_units_are_not_blamed_on_a_term_that_the_formula_lacks(formula, cages, message):
    study = study_of(np.full((4, 12), 9), diet=list("aaaaaabbbbbb"), room=list("pppqqqqqqqqq"), cage=list(cages))
    with pytest.raises(pu.DesignError, match=message):
        pu.differential_abundance(study, formula, unit="cage")
