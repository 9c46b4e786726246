import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import polyurn as pu
import pytest
from builders import study_of
from goodness import like, simulated
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from polyurn.cli import main
from polyurn.prepare.goodness import MODELS
from scipy import optimize, special, stats
from studies import pool

SIZES = np.random.default_rng(0).lognormal(0, 0.5, 30)


def log_probabilities(model, counts, means, spread, inflation):
    if model == "poisson":
        return stats.poisson.logpmf(counts, means)
    if model == "poisson_lognormal":
        grid = np.linspace(-8, 8, 1601)[:, None]
        terms = stats.poisson.logpmf(counts, means * np.exp(np.sqrt(spread) * grid)) + stats.norm.logpdf(grid)
        return special.logsumexp(terms, axis=0) + np.log(0.01)
    plain = stats.nbinom.logpmf(counts, 1 / spread, 1 / (1 + spread * means))
    if model == "negative_binomial":
        return plain
    return np.where(counts == 0, np.log(inflation + (1 - inflation) * np.exp(plain)), plain + np.log1p(-inflation))


@pytest.mark.parametrize("model", MODELS)
def test_fits_match_a_general_optimiser(model):
    study = simulated(model, np.array([2, 8, 60]), SIZES, 1, effect=1)
    fit = pu.goodness_of_fit(study, "group", models=model, normalization="size", simulations=1)
    group, extra = np.arange(30) % 2, {"poisson": 0, "zero_inflated": 2}.get(model, 1)
    for counts, row in zip(study.to_numpy(), fit.table.iter_rows(named=True), strict=True):

        def logs(at, counts=counts):
            return log_probabilities(model, counts, SIZES * np.exp(at[0] + at[1] * group), np.exp(at[2]), at[3])

        start, bounds = [np.log(counts.mean()), 0, 0, 0.2], [(-9, 9), (-9, 9), (-6, 3), (1e-9, 0.9)]
        best = optimize.minimize(lambda at: -logs(at).sum(), start, bounds=bounds)
        assert row["log_likelihood"] == pytest.approx(-best.fun, abs=0.02)
        assert row["aic"] == pytest.approx(2 * (best.fun + 2 + extra), abs=0.04)
        assert row["zeros"] == (counts == 0).sum()
        assert row["expected_zeros"] == pytest.approx(np.exp(logs(best.x, 0 * counts)).sum(), abs=0.02)
        assert row["dispersion"] == pytest.approx(np.exp(best.x[2]) * (extra > 0), rel=0.02, abs=0.01)


@pytest.mark.parametrize("model", MODELS)
def test_p_values_are_uniform_at_real_means_and_depths(model, data):
    study = like(pool("oral"), model, 800, 24, effect=1)
    fit = pu.goodness_of_fit(study, "group", models=model, normalization="size", simulations=19)
    p_values = fit.values(model, "p_value")
    for level in (0.05, 0.25, 0.5, 0.75):
        assert abs((p_values <= level).mean() - level) < 3.5 * np.sqrt(level * (1 - level) / len(p_values))
    assert (fit.values(model, "p_zeros") <= 0.05).mean() < 0.075


@pytest.mark.parametrize(
    ("truth", "wrong"),
    [
        ("negative_binomial", "poisson"),
        ("zero_inflated", "negative_binomial"),
        ("zero_inflated", "poisson_lognormal"),
        ("poisson_lognormal", "negative_binomial"),
        ("negative_binomial", "poisson_lognormal"),
    ],
)
def test_a_wrong_model_is_rejected_and_has_the_worse_aic(truth, wrong):
    study = simulated(truth, np.full(30, 200), np.resize(SIZES, 200), 0)
    fit = pu.goodness_of_fit(study, models=[truth, wrong], normalization="size", simulations=39)
    assert fit.models["p_below_5_percent"][0] < 0.2 < 0.7 < fit.models["p_below_5_percent"][1]
    assert fit.models["best_aic"][0] > 0.85
    if truth == "zero_inflated":
        assert fit.models["excess_zeros"].to_list() == [None, pytest.approx(1, abs=0.2)]
        assert fit.values(truth, "inflation").mean() == pytest.approx(0.3, abs=0.03)


def test_depth_and_design_are_allowed_for():
    study = simulated("poisson", np.full(40, 100), SIZES, 0, effect=2)
    flat = pu.Study(study.counts, study.samples.with_columns(size=1.0))

    def rejected(study, formula):
        return pu.goodness_of_fit(study, formula, models="poisson", normalization="size", simulations=99).models[
            "rejected"
        ][0]

    assert rejected(study, "~ group") < 0.1
    assert min(rejected(study, "~ 1"), rejected(flat, "~ group")) > 0.8


def test_only_the_seed_changes_the_result():
    def table(**options):
        return pu.goodness_of_fit(pu.example(), simulations=5, **options).table

    one = table(threads=1, seed=3)
    assert_frame_equal(one, table(threads=3, seed=3), check_exact=True)
    with ThreadPoolExecutor(2) as executor:
        assert_frame_equal(one, table(executor=executor, seed=3), check_exact=True)
    alone = table(models="zero_inflated", seed=3)["p_value"]
    assert alone.equals(one.filter(model="zero_inflated")["p_value"])
    assert not one["p_value"].equals(table()["p_value"])


def test_stopping_early_leaves_small_p_values_as_they_are():
    study = simulated("poisson_lognormal", np.full(30, 40), SIZES, 0)
    options = {"models": "negative_binomial", "normalization": "size", "simulations": 400}
    early, full = (pu.goodness_of_fit(study, stop_early=stop, **options).table for stop in (True, False))
    small = full["p_value"] < 0.1
    assert small.any()
    assert early["p_value"].filter(small).equals(full["p_value"].filter(small))
    assert (early["p_value"] - full["p_value"]).abs().max() < 0.25
    assert early["simulations"].min() < full["simulations"].min() == 400


COUNTS = st.one_of(st.just(0), st.integers(0, 5), st.integers(0, 10**4), st.integers(0, 10**9))


@given(st.lists(COUNTS, min_size=8, max_size=8), st.booleans())
def test_any_counts_give_finite_and_nested_fits(counts, grouped):
    study = study_of([counts, [7] * 8], size=[1, 30, 2, 5, 1, 9, 400, 3], group=list("aaaabbbb"))
    fit = pu.goodness_of_fit(study, "group" if grouped else None, normalization="size", simulations=3)
    rows = fit.table.filter(feature="f0")
    if np.count_nonzero(counts) < 2:
        assert rows["p_value"].null_count() == rows["note"].count() == 4
        return
    assert np.isfinite(rows.select("statistic", "p_value", "aic", "expected_zeros").to_numpy()).all()
    poisson, gamma, inflated, lognormal = rows["log_likelihood"]
    assert max(poisson, gamma, inflated, lognormal) <= 0
    assert inflated > gamma - 0.01
    assert min(gamma, lognormal) > poisson - 0.1


def test_a_progress_function_can_stop_the_run():
    def stop(*_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        pu.goodness_of_fit(pu.example(), simulations=1_000_000, stop_early=False, progress=stop)


@pytest.mark.parametrize(
    ("counts", "options", "message"),
    [
        ([[0.5, 1, 2, 3]], {}, "needs counts"),
        ([[1, 2, 3]], {}, "at least 4 samples"),
        ([[0, 2, 3, 4]], {}, "no reads: 's0'"),
        (np.eye(4), {}, "No feature occurs in 2"),
        ([[1, 2, 3, 4]], {"models": "negative_binomal"}, "Did you mean 'negative_binomial'"),
        ([[1, 2, 3, 4]], {"models": []}, "not a choice"),
        ([[1, 2, 3, 4]], {"simulations": 10**9}, "simulations must be"),
        ([[1, 2, 3, 4]], {"normalization": [1, 2, 3, 4]}, "not a normalization"),
    ],
)
def test_bad_input_is_refused(counts, options, message):
    with pytest.raises(pu.InputError, match=message):
        pu.goodness_of_fit(study_of(counts), **options)


def test_the_command_writes_the_python_call_s_table_and_plots(tmp_path, capsys):
    main(["example", str(tmp_path)])
    options = ["--formula", "~ group", "--models", "poisson, zero_inflated", "--simulations", "9"]
    main(["goodness-of-fit", str(tmp_path), *options, "--out", str(tmp_path / "out")])
    fit = pu.goodness_of_fit(pu.example(), "~ group", models=["poisson", "zero_inflated"], simulations=9)
    assert repr(pickle.loads(pickle.dumps(fit))) in capsys.readouterr().out
    assert pl.read_csv(tmp_path / "out" / "table.tsv", separator="\t")["p_value"].equals(fit.table["p_value"])
    assert {path.name for path in (tmp_path / "out").glob("*.png")} == {"plot.png", "zeros.png"}
