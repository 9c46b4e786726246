import json
import pickle
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context

import numpy as np
import polars as pl
import polyurn as pu
import pytest
import studies
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from polars.testing import assert_frame_equal
from polyurn.cli import main
from scipy import stats
from topics import QUICK, coverage, simulate, study_of

unmixed = pytest.mark.filterwarnings("ignore::polyurn.ConvergenceWarning")


@pytest.fixture(scope="module")
def truth():
    return simulate(40, 60, 3, 1000, seed=0)


@pytest.fixture(scope="module")
def model(truth):
    return pu.topics(truth[0], 3, starts=4)


@pytest.fixture(scope="module")
def grouped():
    """Each group has more of its own topic, and the sites do nothing."""
    random = np.random.default_rng(0)
    beta = random.dirichlet([0.3] * 40, 2)
    theta = np.vstack([random.dirichlet(weights, 18) for weights in ([1, 4], [3, 2])])
    study = study_of(random.multinomial(2000, theta @ beta), group=["a"] * 18 + ["b"] * 18, site=list("xyz") * 12)
    return pu.topics(study, 2, starts=4)


def test_one_topic_has_its_exact_dirichlet_posterior():
    counts = np.array([[0, 1, 7, 300, 20_000], [0, 0, 2, 100, 50_000]])
    fit = pu.topics(study_of(counts), 1, gamma=0.3, ess=10_000)
    shapes = counts.sum(axis=0) + 0.3
    exact = stats.beta(shapes, shapes.sum() - shapes)
    assert (fit.theta == 1).all()
    assert np.abs((fit.beta[0] - exact.mean()) / exact.std()).max() < 0.05
    assert np.allclose(exact.cdf(fit.profiles["lower"]), 0.025, atol=0.008)
    assert np.allclose(exact.cdf(fit.profiles["upper"]), 0.975, atol=0.008)


def test_the_posterior_agrees_with_weighting_draws_from_the_prior():
    counts, random = np.array([[5, 0, 1], [0, 3, 1], [2, 2, 0]]), np.random.default_rng(0)
    theta, beta = random.dirichlet([0.8] * 2, (400_000, 3)), random.dirichlet([0.5] * 3, (400_000, 2))
    fitted = theta @ beta
    exact = np.average(beta.sum(axis=1), axis=0, weights=(fitted**counts).prod(axis=(1, 2)))
    assert np.allclose(pu.topics(study_of(counts), 2, ess=10_000).beta.sum(axis=0), exact, atol=0.015)


@unmixed
def test_intervals_cover_simulated_truth():
    truths = [simulate(20, 30, 3, 400, seed) for seed in range(12)]
    covered = [coverage(pu.topics(study, 3, starts=2, ess=200, replicates=0), *truth) for study, *truth in truths]
    assert np.allclose(np.mean(covered, axis=0), 0.95, atol=0.03)


def test_the_paper_s_table_reaches_the_best_mode_and_mixes(data):
    fit = pu.topics(studies.roots(), 11, alpha=0.8, gamma=0.5)
    assert fit.log_likelihood > -12_520_000
    assert (fit.table["r_hat"] <= 1.05).mean() >= 0.99
    assert (fit.table["ess"] >= 400).mean() >= 0.95
    assert fit.agreement.min() > 0.99
    assert fit.modes["starts"].sum() == 16
    assert fit.modes["below_best"].is_sorted()
    assert "runner-up" in repr(fit)
    assert fit.check.outside()["maximum"][1] > 0.5
    assert fit.plot("tree").axes[0].images[0].get_array().shape == (400, 11)


def test_the_result_is_consistent_and_survives_pickling(model, truth):
    assert np.allclose(model.theta.sum(axis=1), 1)
    assert np.allclose(model.beta.sum(axis=1), 1)
    assert (np.diff(model.theta.mean(axis=0)) < 0.01).all()
    assert model.log_likelihood == pytest.approx((truth[0].to_numpy().T * np.log(model.theta @ model.beta)).sum())
    assert np.allclose(model.theta_draws.mean(axis=0), model.theta, atol=0.015)
    assert np.allclose(model.beta_draws.mean(axis=0), model.beta, atol=0.002)
    assert repr(pickle.loads(pickle.dumps(model))) == repr(model)


def test_distinctive_features_are_largest_in_their_topic(model):
    top = model.distinctive(4)
    columns = [model.study.feature_ids.index(name) for name in top["feature"]]
    assert top["topic"].to_list() == (model.beta[:, columns].argmax(axis=0) + 1).tolist() == sorted([1, 2, 3] * 4)
    assert (top["lower"] > 0).all()


def test_a_table_from_the_model_passes_the_predictive_check(model):
    assert max(map(sum, model.check.outside().values())) < 0.1
    maxima = model.check.table.filter(pl.col("statistic") == "maximum")
    assert maxima["observed"].to_list() == model.study.to_numpy().max(axis=1).tolist()


@unmixed
def test_threads_and_executors_do_not_change_the_result(truth):
    alone = pu.topics(truth[0], 3, threads=1, **QUICK)
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        assert_frame_equal(
            pu.topics(truth[0], 3, threads=3, executor=pool, **QUICK).profiles, alone.profiles, check_exact=True
        )
    assert not np.array_equal(pu.topics(truth[0], 3, seed=1, **QUICK).theta, alone.theta)
    with ThreadPoolExecutor(2) as pool:
        one, other = (pu.choose_topics(truth[0], [1, 2], starts=2, executor=where).table for where in (None, pool))
    assert_frame_equal(one, other, check_exact=True)


def test_poor_mixing_warns_and_says_what_to_do():
    with pytest.warns(pu.ConvergenceWarning, match="mixed poorly.*Raise max_sweeps"):
        fit = pu.topics(simulate(20, 30, 3, 1_000_000, 0)[0], 3, starts=2, max_sweeps=2000)
    assert "mixed poorly" in fit.table["note"]


def test_an_exception_from_the_progress_function_stops_the_run(truth):
    def stop(stage, done, total):
        if stage == "sampling":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        pu.topics(truth[0], 3, starts=1, ess=100_000, max_sweeps=10**9, progress=stop)


@unmixed
@settings(max_examples=15)
@given(arrays(np.int64, (4, 5), elements=st.sampled_from([0, 1, 3, 10**4, 10**9])), st.sampled_from([0.01, 0.5, 100]))
def test_any_table_gives_proportions_within_their_range(counts, prior):
    fit = pu.topics(study_of(counts + np.eye(4, 5, dtype=np.int64)), 3, alpha=prior, gamma=prior, **QUICK)
    for table in (fit.table, fit.profiles):
        assert ((table["lower"] >= 0) & (table["lower"] <= table["upper"]) & (table["upper"] <= 1)).all()
    assert np.allclose(fit.theta.sum(axis=1), 1)
    assert "3 topics" in fit.summary()


@pytest.mark.parametrize(
    ("counts", "options", "message"),
    [
        (np.ones((3, 9), int), {"topics": 4}, "4 topics are more than the 3 samples"),
        (np.ones((9, 3), int) * [1, 1, 0], {"topics": 3}, "more than the 2 features with reads"),
        ([[1, 2], [0, 0]], {}, "samples with no reads: 's1'"),
        ([[0.25, 0.75], [0.5, 0.5]], {}, "needs counts of reads"),
        ([[10**11, 2], [3, 4]], {}, "'s0' has 1e.11 reads"),
        ([[1, 2], [3, 4]], {"topics": 1.5}, "whole number"),
        ([[1, 2], [3, 4]], {"alpha": 0}, "alpha must be"),
        ([[1, 2], [3, 4]], {"chains": 1}, "chains must be"),
        ([[1, 2], [3, 4]], {"replicates": 3}, "replicates, unless it is 0, must be"),
        ([[1, 2], [3, 4]], {"by": "site"}, "'site'"),
    ],
)
def test_bad_input_is_named(counts, options, message):
    with pytest.raises(pu.InputError, match=message):
        pu.topics(study_of(np.array(counts)), **{"topics": 2, **options})


def test_new_samples_agree_with_quadrature_over_the_draws_of_beta():
    fit = pu.topics(simulate(12, 15, 2, 150, seed=1)[0], 2, starts=2)
    counts = np.random.default_rng(0).multinomial([5, 200, 5000], [0.4, 0.6] @ fit.beta)
    new = pu.topic_proportions(study_of(counts), fit, ess=4000)
    grid = stats.beta(0.8, 0.8).ppf((np.arange(1000) + 0.5) / 1000)
    logs = np.log(np.column_stack([grid, 1 - grid]) @ fit.beta_draws) @ counts.T
    weights = np.exp(logs - logs.max(axis=1, keepdims=True))
    weights = (weights / weights.sum(axis=1, keepdims=True)).mean(axis=0)
    mean = grid @ weights
    spread = np.sqrt(grid**2 @ weights - mean**2)
    assert np.abs((new.theta[:, 0] - mean) / spread).max() < 0.08
    assert np.allclose(new.table["std_error"][::2], spread, rtol=0.06)


def test_new_samples_are_matched_by_id_and_unknown_reads_are_reported(model, tmp_path):
    counts = model.study.counts[:, :4]
    extra = pl.DataFrame([["new", 1000, 0, 0]], schema=counts.schema, orient="row")
    model.write(tmp_path)
    shuffled = pu.topic_proportions(pu.Study(counts.reverse().vstack(extra)), tmp_path)
    assert np.array_equal(shuffled.theta, model.predict(pu.Study(counts)).theta)
    assert shuffled.table["unknown_reads"][::3].to_list() == [0.5, 0, 0]
    assert "50.0% of 's0'" in repr(shuffled)
    with pytest.raises(pu.InputError, match="share no feature"):
        model.predict(pu.Study(extra[:, :2]))
    (tmp_path / "beta_draws.npz").write_text("not an archive")
    for folder, reason in ((tmp_path, "damaged"), (tmp_path / "absent", "Cannot read")):
        with pytest.raises(pu.InputError, match=reason):
            pu.topic_proportions(model.study, folder)


def test_new_samples_take_a_saved_model_or_a_folder_with_only_its_draws(model, tmp_path):
    study = model.study.filter_samples(ids=["s0", "s1"])
    np.savez(tmp_path / "beta_draws.npz", features=model.study.feature_ids, draws=model.beta_draws, alpha=0.8)
    for kept in (model.save(tmp_path / "model.polyurn"), tmp_path):
        assert np.array_equal(pu.topic_proportions(study, kept).theta, model.predict(study).theta)
    with pytest.raises(pu.InputError, match=r"must be a result of pu\.topics.*not Study"):
        pu.topic_proportions(study, study.save(tmp_path / "study.polyurn"))


def test_the_true_number_of_topics_is_chosen(truth):
    choice = pu.choose_topics(truth[0], range(1, 6), starts=2)
    assert choice.topics == 3
    assert choice.table["dispersion"][2] == pytest.approx(1, abs=0.2)
    assert np.allclose(choice.splits.group_by("topics").sum()["share"], 1)
    assert "Try more" in repr(pu.choose_topics(truth[0], [1, 2, 3], starts=2))
    with pytest.raises(pu.InputError, match="two or more"):
        pu.choose_topics(truth[0], 3)


def test_overdispersion_is_said_to_keep_the_curve_from_turning():
    random = np.random.default_rng(0)
    choice = pu.choose_topics(study_of(random.multinomial(5000, random.dirichlet([2] * 30, 20))), range(1, 5), starts=2)
    assert choice.topics is None
    assert "overdispersed" in repr(choice)


def test_differential_topics_find_the_change_and_carry_the_uncertainty(grouped):
    fit = pu.differential_topics(grouped, "~ site + group", reference={"group": "b"}, draws=5)
    rows = fit.table.filter(pl.col("term") == "group[a vs b]").sort("topic")
    logs = np.log2(grouped.theta)
    assert np.allclose(rows["log2_fold_change"], logs[:18].mean(axis=0) - logs[18:].mean(axis=0), atol=0.25)
    assert (rows["q_value"] < 0.01).all()
    assert (rows["from_theta"] > 0).all()
    assert fit.overall["term"].to_list() == ["site", "site"]
    assert fit.overall["p_value"].min() > 0.01
    with pytest.raises(pu.InputError, match="number of topics"):
        pu.differential_topics(grouped.study, "group")


def test_differential_topics_take_a_method_with_its_options(grouped):
    usual, narrow = (
        pu.differential_topics(grouped, "group", method=method, draws=2)
        for method in (None, pu.PoissonLognormal(effect_sd=0.01))
    )
    assert (narrow.settings["method"], narrow.settings["effect_sd"]) == ("poisson_lognormal", 0.01)
    assert narrow.table["log2_fold_change"].abs().max() < 0.1 < 1 < usual.table["log2_fold_change"].abs().min()


@unmixed
def test_an_absent_topic_does_not_seem_commoner_in_a_shallow_group():
    random = np.random.default_rng(0)
    beta = np.kron(np.eye(3), np.full(8, 1 / 8))
    theta = np.column_stack([random.dirichlet([9, 9], 80), np.zeros(80)])
    theta[[0, 40]] = [0.4, 0.4, 0.2]
    study = study_of(random.multinomial(np.repeat([2000, 40_000], 40), theta @ beta), group=np.repeat(["a", "b"], 40))
    fit = pu.differential_topics(pu.topics(study, 3, **QUICK), "group", draws=5)
    assert fit.table["p_value"].min() > 0.01
    assert fit.settings["reads_kept"] == pytest.approx(4000 / 42_000, rel=0.02)
    assert "thinned" in repr(fit)


def test_the_subcommands_write_their_tables_and_plots(grouped, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "study").mkdir()
    grouped.study.counts.write_csv("study/counts.tsv", separator="\t")
    grouped.study.samples.write_csv("study/samples.tsv", separator="\t")
    main(["topics", "study", "--topics", "2", "--starts", "4", "--by", "group", "--out", "model"])
    main(["topic-proportions", "study", "--model", "model", "--where", "site=x", "--out", "new"])
    main(["choose-topics", "study", "--candidates", "1-3", "--starts", "1", "--out", "choice"])
    main(["differential-topics", "study", "--formula", "group", "--topics", "2", "--draws", "2", "--out", "changes"])
    assert np.allclose(pl.read_csv("model/table.tsv", separator="\t")["mean"], grouped.theta.ravel())
    assert json.loads((tmp_path / "choice/settings.json").read_text())["candidates"] == [1, 2, 3]
    plots = {path.relative_to(tmp_path).with_suffix("").as_posix() for path in tmp_path.glob("*/*.png")}
    assert plots >= {"model/groups", "model/features", "model/check", "new/plot", "choice/splits", "changes/plot"}
