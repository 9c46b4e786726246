"""Terms that differ between units, nested and crossed units, serial correlation, and random terms in formulas."""

import warnings
from contextlib import suppress

import numpy as np
import polars as pl
import polyurn as pu
import pytest
from builders import by_feature, simulate, study_of
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from polyurn.design import Design
from polyurn.stats.sandwich import WorkingModel
from polyurn.stats.serial import Autoregression
from scipy import stats

METHODS = ["poisson_lognormal", "linear", "presence"]


def rejections(study, formula, method, term=None, **options):
    fit = pu.differential_abundance(study, formula, method=method, ess=200, **options)
    return (fit.of_term(term)["p_value"] < 0.05).mean(), fit


def drifting(method, features=200):
    """Twelve subjects, each with a trend of its own."""
    (subject, day), random = np.indices((12, 6)).reshape(2, -1), np.random.default_rng(0)
    effects = random.normal(0, 0.6, (features, 12))[:, subject] * (day - 2.5)
    columns = {"subject": [f"p{one}" for one in subject], "day": day, "group": np.array(["a", "b"])[subject % 2]}
    return simulate(effects, mean=0 if method == "presence" else 4, **columns)


@pytest.mark.parametrize("method", METHODS)
def test_subjects_own_trends_are_not_taken_for_a_difference_between_groups(method):
    study, formula = drifting(method), "~ group * I(day)"
    as_units, fit = rejections(study, formula, method, unit="subject")
    with_slopes, _ = rejections(study, f"{formula} + (1 + day | subject)", method)
    intercept_alone, _ = rejections(study, f"{formula} + (1 | subject)", method)
    assert max(as_units, with_slopes) < 0.09
    assert intercept_alone > 0.13
    assert "group:I(day) is judged against how the 12 units of 'subject' differ" in fit.summary()


@pytest.mark.parametrize("method", ["poisson_lognormal", "linear"])
@pytest.mark.parametrize("outer", ["cage", "plate"])
def test_outer_and_crossed_units_count(method, outer):
    (cage, mouse, visit), random = np.indices((8, 3, 2)).reshape(3, -1), np.random.default_rng(1)
    mouse += 3 * cage
    # A mouse's two samples lie on different plates, each of which holds one diet.
    codes = cage if outer == "cage" else cage // 4 * 4 + (mouse + visit) % 4
    effects = random.normal(0, 0.7, (300, 8))[:, codes] + random.normal(0, 0.4, (300, 24))[:, mouse]
    study = simulate(
        effects, diet=np.array(["a", "b"])[cage // 4], mouse=mouse.astype(str), **{outer: codes.astype(str)}
    )
    assert rejections(study, "diet", method, unit="mouse")[0] > 0.13
    assert 0.015 < rejections(study, "diet", method, unit=[outer, "mouse"])[0] < 0.085
    assert 0.015 < rejections(study, f"~ diet + (1 | {outer}) + (1 | mouse)", method)[0] < 0.085


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("formula", "slope_sd"), [("group", 0), ("~ group * I(day)", 0), ("~ group * I(day)", 0.6)])
def test_subjects_whose_samples_are_spread_over_plates(method, formula, slope_sd):
    (subject, day), random = np.indices((16, 4)).reshape(2, -1), np.random.default_rng(3)
    plate = random.integers(8, size=64)
    effects = random.normal(0, 1.2, (400, 16))[:, subject] + random.normal(0, 0.5, (400, 8))[:, plate]
    effects += random.normal(0, slope_sd, (400, 16))[:, subject] * (day - 1.5)
    columns = {"subject": subject.astype(str), "plate": plate.astype(str), "day": day, "group": subject % 2 == 0}
    study = simulate(effects, mean=0 if method == "presence" else 4, **columns)
    assert 0.01 < rejections(study, formula, method, unit=["plate", "subject"])[0] < 0.085


@pytest.mark.parametrize("method", ["poisson_lognormal", "linear"])
def test_a_state_that_most_subjects_keep_and_a_few_enter(method):
    (subject, day), random = np.indices((24, 8)).reshape(2, -1), np.random.default_rng(4)
    effects = random.normal(0, 1.5, (400, 24))[:, subject] + random.normal(0, 0.2, (400, 24))[:, subject] * (day - 3.5)
    study = simulate(effects, subject=subject.astype(str), state=(subject < 9) | (subject < 12) & (day > 3))
    assert rejections(study, "state", method, unit="subject")[0] < 0.085
    assert rejections(study, "~ state + (1 | subject)", method)[0] > 0.12


@pytest.mark.parametrize("method", ["poisson_lognormal", "linear"])
def test_naming_a_batch_or_an_outer_unit_takes_nothing_from_the_variance_between_units(method):
    (cage, mouse, visit), random = np.indices((3, 4, 3)).reshape(3, -1), np.random.default_rng(5)
    mouse += 4 * cage
    columns = {"cage": cage.astype(str), "mouse": mouse.astype(str), "batch": visit.astype(str), "diet": cage == 0}
    study = simulate(random.normal(0, 0.4, (100, 12))[:, mouse], **columns)
    fits = [rejections(study, "diet", method, unit=[other, "mouse"])[1] for other in ("batch", "cage")]
    assert all(fit.table["variance_ratio"].min() >= 1 for fit in fits)
    assert "diet is judged against how the 12 units of 'mouse' differ" in fits[0].dependence_notes
    assert "diet can hardly be tested, with 1 degree of freedom between units" in fits[1].dependence_notes
    assert rejections(study, "diet", method, unit="cage")[1].table["variance_ratio"].median() < 2


def test_presence_finds_no_curve_in_a_group_that_lacks_the_feature():
    random, (site, deep) = np.random.default_rng(6), np.indices((12, 10)).reshape(2, -1)
    effects = np.where(deep < 5, -8, random.normal(0, 1, (200, 12))[:, site]) * (np.arange(200) < 100)[:, None]
    study = simulate(effects, mean=0, site=site.astype(str), deep=deep >= 5, noise=random.normal(size=120))
    fit = pu.differential_abundance(study, "~ deep * bs(noise, df=3)", unit="site", method="presence")
    assert fit.overall.filter(term="bs(noise, df=3)")["q_value"].min() > 0.1


def test_few_series_are_answered_with_their_serial_correlation_whatever_their_order_in_the_table():
    random, (subject, day) = np.random.default_rng(2), np.indices((3, 30)).reshape(2, -1)
    effects = random.normal(0, 0.6, (400, 3, 30))
    for step in range(1, 30):
        effects[..., step] += 0.7 * effects[..., step - 1]
    study = simulate(effects.reshape(400, -1), sigma=0.1, mean=5, subject=subject.astype(str), day=day, late=day >= 15)
    rate, fit = rejections(study, "late", "linear", unit="subject")
    assert 0.02 < rate < 0.085 < 0.25 < rejections(study, "~ late + (1 | subject)", "linear")[0]
    assert "for these 3 units of 'subject' only, with serial correlation in the order of 'day'" in fit.summary()
    reordered = pu.Study(study.counts.select("feature", *random.permutation(study.sample_ids)), study.samples)
    again = pu.differential_abundance(reordered, "late", method="linear", unit="subject")
    np.testing.assert_allclose(by_feature(again.table)["p_value"], by_feature(fit.table)["p_value"], rtol=1e-6)


def wandering(seed, correlations, effects=0, sigma=0.01):
    """Three series of 16 days."""
    random, (subject, day) = np.random.default_rng(seed), np.indices((3, 16)).reshape(2, -1)
    noise = random.normal(0, 0.6, (len(correlations), 3, 16))
    for step in range(1, 16):
        noise[..., step] = correlations * noise[..., step - 1] + np.sqrt(1 - correlations**2) * noise[..., step]
    logs = (noise + effects).reshape(len(noise), -1)
    return simulate(logs, seed + 1000, sigma, mean=6, subject=subject.astype(str), day=day, late=day >= 10)


@pytest.mark.parametrize(("least", "most", "sigma"), [(0, 0.85, 0.01), (0.7, 0.7, 0.5)], ids=["unlike", "noisy"])
def test_a_trend_in_few_series_that_wander(least, most, sigma):
    studies = (wandering(seed, np.linspace(least, most, 200)[:, None], sigma=sigma) for seed in range(40))
    runs = [rejections(study, "~ I(day)", "linear", unit="subject") for study in studies]
    assert 0.035 < np.mean([rate for rate, _ in runs]) < 0.065
    assert sum(fit.table["q_value"].min() <= 0.1 for _, fit in runs) <= stats.binom.ppf(0.99, 40, 0.1)


def test_the_block_bootstrap_allows_for_a_drift_that_is_slower_than_its_blocks():
    studies = (wandering(seed, np.full((200, 1), 0.7), sigma=0.5) for seed in range(8))
    fits = [pu.block_bootstrap(study, "~ I(day)", unit="subject", time="day", resamples=499) for study in studies]
    assert 0.02 < np.mean([(fit.table["p_value"] < 0.05).mean() for fit in fits]) < 0.065


def test_an_effect_that_differs_between_few_series_is_not_taken_for_wandering():
    effects = np.zeros((300, 3, 16))
    effects[:60, :, 10:] = -np.array([0.3, 1, 2])[:, None]
    table = by_feature(
        rejections(wandering(0, np.full((300, 1), 0.3), effects), "late", "linear", unit="subject")[1].table
    )
    falls = table.filter(pl.col("q_value") <= 0.1, pl.col("log2_fold_change") < 0)["feature"]
    assert falls.is_in([f"f{row}" for row in range(60)]).sum() >= 45


@pytest.mark.parametrize(("correlation", "noise"), [(0, 0), (0.8, 0), (0.8, 0.4)])
def test_an_autoregression_against_its_dense_covariance(correlation, noise):
    random, series = np.random.default_rng(0), np.repeat([0, 1, 2], [5, 1, 7])
    times, weights = random.permutation(13), random.normal(size=(13, 2))
    order = np.lexsort((times, series))
    places, process = np.argsort(order), Autoregression(series, order, correlation, noise)
    covariance = (series[:, None] == series) * correlation ** np.abs(places[:, None] - places)
    covariance = (1 - noise) * covariance + noise * np.eye(13)
    assert process.prediction_variances.prod() == pytest.approx(np.linalg.det(covariance))
    np.testing.assert_allclose(process.variances(weights), np.diag(weights.T @ covariance @ weights))
    whitened = process.whitened(process.whitened(covariance).T)
    np.testing.assert_allclose(whitened, np.eye(13), atol=1e-12)


@pytest.mark.parametrize("variance_ratio", [0, 2.5])
def test_in_a_balanced_design_the_sandwich_is_the_t_test_of_the_subjects_slopes(variance_ratio):
    (subject, day), responses = np.indices((9, 5)).reshape(2, -1), np.random.default_rng(3).normal(size=(4, 45))
    working = WorkingModel(np.column_stack([np.ones(45), day]), subject, variance_ratio)
    weights = working.weights(np.array([[0.0, 1]]))
    sandwich = working.sandwich(working.residuals(responses), weights, subject)
    slopes = np.polyfit(np.arange(5), responses.reshape(-1, 5).T, 1)[0].reshape(4, 9)
    statistics = (responses @ weights)[:, 0] / np.sqrt(sandwich.covariances[:, 0, 0])
    np.testing.assert_allclose(statistics, stats.ttest_1samp(slopes, 0, axis=1).statistic)
    assert sandwich.df == pytest.approx(8)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    "options", [{"formula": "~ group * I(day)", "unit": "subject"}, {"formula": "~ group + (day | subject)"}]
)
def test_a_saved_fit_answers_a_contrast_as_the_table_does(method, options, tmp_path):
    fit = pu.differential_abundance(drifting(method, 30), method=method, **options)
    again = pu.load(fit.save(tmp_path / "fit.polyurn")).contrast({fit.terms[-1]: 1})
    assert_frame_equal(
        *(by_feature(table, fit.terms[-1]).select("p_value", "std_error") for table in (again, fit.table))
    )


SAMPLES = pl.DataFrame(
    {
        "sample": list(map(str, range(24))),
        "cage": np.repeat(list("abcd"), 6),
        "mouse id": np.tile(np.repeat([1, 2], 3), 4),
        "day": np.tile([0, 7, 14], 8),
        "diet": np.repeat(["x", "y"], 12),
    }
)


@pytest.mark.parametrize(
    ("random", "expected"),
    [
        ("(1|cage)", [("cage", 4, ())]),
        ("(1 | cage/`mouse id`)", [("cage", 4, ()), ("cage:mouse id", 8, ())]),
        ("(day | cage:mouse id)", [("cage:mouse id", 8, ("day",))]),
        ("(1 + day || cage)", [("cage", 4, ()), ("cage", 4, ("day",))]),
        ("(1 | cage) + (0 + log(day + 1) | cage)", [("cage", 4, ()), ("cage", 4, ("log(day + 1)",))]),
    ],
)
def test_random_terms_are_read_as_lme4_reads_them(random, expected):
    for formula in (f"~ diet + {random}", f"~ {random} + diet"):
        design = Design.of(formula, SAMPLES)
        assert design.names == ("Intercept", "diet[y vs x]")
        assert [(term.name, term.unit_count, term.slopes) for term in design.random] == expected


@pytest.mark.parametrize(
    ("formula", "unit", "message"),
    [
        ("~ diet + (1 | cage)", "cage", "either as unit"),
        ("~ diet + (1 | Cage)", None, "Did you mean 'cage'"),
        ("~ diet + (diet | cage)", None, "never varies inside a unit"),
        ("~ diet + (C(day) | cage:`mouse id`)", None, "none of the 24 samples"),
        ("~ diet + (0 | cage)", None, "lets nothing vary"),
        ("~ (1 | cage)", None, "no terms"),
        ("diet", 3, "unit must be a column"),
    ],
)
def test_random_terms_that_cannot_be_fitted_are_refused(formula, unit, message):
    with pytest.raises(pu.DesignError, match=message):
        Design.of(formula, SAMPLES, unit=unit)


def test_ids_that_repeat_under_every_level_are_said_to_be_one_unit():
    assert "is read as one unit" in Design.of("diet", SAMPLES, unit="mouse id").describe()[-1]
    assert len(Design.of("diet", SAMPLES, unit="cage").describe()) == 1


@pytest.mark.parametrize("method", [*METHODS, "negative_binomial"])
@pytest.mark.parametrize(
    ("empty", "inestimable"),
    [(("b", "z"), ["group[b vs a]:visit[z vs x]"]), (("a", "z"), ["visit[z vs x]", "group[b vs a]:visit[z vs x]"])],
)
def test_an_empty_cell_costs_only_the_coefficients_that_need_it(method, empty, inestimable):
    group, visit = np.array([(one, two) for one in "ab" for two in "xyz" for _ in range(6) if (one, two) != empty]).T
    effects = np.outer(np.arange(60) < 6, 2.0 * (visit == "y") * (group == "b"))
    study = simulate(effects, mean=1.5, group=group, visit=visit, cell=np.char.add(group, visit))
    fit, by_cell = (pu.differential_abundance(study, one, method=method) for one in ("~ group * visit", "cell"))
    nulls = fit.table.filter(pl.col("note").str.starts_with("cannot be estimated"))
    assert (nulls["term"].unique(maintain_order=True).to_list(), nulls["p_value"].count()) == (inestimable, 0)
    assert inestimable[-1] in fit.summary()
    same = by_cell.contrast({"cell[by vs ax]": 1, "cell[bx vs ax]": -1, "cell[ay vs ax]": -1}).drop_nulls("p_value")
    own, same = by_feature(fit.of_term("group[b vs a]:visit[y vs x]")), by_feature(same)
    assert ((own["coefficient"] - same["coefficient"]) / same["std_error"]).abs().median() < 0.05
    assert len(fit.figures()) == 3
    with pytest.raises(pu.DesignError, match="cannot be estimated"):
        fit.contrast({inestimable[0]: 1})
    with pytest.raises(pu.DesignError, match=r"cell.*is a function of 'visit'"):
        pu.differential_abundance(study, "~ visit + cell", method=method)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 2**32),
    method=st.sampled_from(METHODS),
    mice=st.integers(2, 9),
    formula=st.sampled_from(["~ diet", "~ diet * I(day)", "~ phase + diet"]),
    units=st.sampled_from(["mouse", ["cage", "mouse"], ["plate", "mouse"], "(1 | cage/mouse)", "(day | mouse)"]),
)
def test_any_ragged_design_gives_finite_answers_or_a_clear_error(seed, method, mice, formula, units):
    random = np.random.default_rng(seed)
    mouse = np.repeat(np.arange(mice), random.integers(1, 7, mice))
    columns = {"mouse": mouse, "cage": mouse // 2, "plate": random.integers(3, size=len(mouse))}
    columns |= {"diet": mouse // 2 % 2, "phase": random.integers(3, size=len(mouse))}
    counts = random.poisson(np.exp(random.normal(1, 3, (6, 1)) + random.normal(0, 1, (6, len(mouse)))))
    counts[0], counts[1] = 7, mouse == 0
    study = study_of(
        counts, day=random.random(len(mouse)), **{name: [f"x{code}" for code in one] for name, one in columns.items()}
    )
    options = {"formula": f"{formula} + {units}"} if "|" in units else {"formula": formula, "unit": units}
    with warnings.catch_warnings(action="ignore", category=pu.PolyurnWarning), suppress(pu.InputError):
        fit = pu.differential_abundance(study, method=method, ess=100, **options)
        for term in fit.terms:
            rows = fit.table.filter(pl.col("term") == term, ~pl.col("note").fill_null("").str.starts_with("not tested"))
            assert np.isfinite(rows.select("log2_fold_change", "std_error", "p_value").to_numpy()).all()
        assert fit.summary()
