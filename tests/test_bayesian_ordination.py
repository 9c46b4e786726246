import json
import pickle
import tracemalloc

import numpy as np
import polars as pl
import polyurn as pu
import pytest
from bayesian_ordination import covered, from_the_prior, paper_table
from builders import study_of
from hypothesis import given
from hypothesis.extra.numpy import array_shapes, arrays
from hypothesis.strategies import sampled_from
from polyurn import _core
from polyurn.base.arrays import sparse, sparse_parts
from polyurn.base.running import Run
from polyurn.cli import main
from polyurn.io.read import EXAMPLE
from polyurn.latent.ordination import distatis
from scipy.spatial.distance import pdist, squareform
from studies import random_newick

SHORT = {"sweeps": 60, "chains": 2, "draws": 40}
short_chains = pytest.mark.filterwarnings("ignore::polyurn.ConvergenceWarning")


def test_the_papers_figure_with_as_many_factors_as_samples(data):
    study = paper_table()
    fit = pu.bayesian_ordination(study)
    assert (study.shape, fit.settings["factors"]) == ((152, 86), 86)
    assert fit.explained[:2] == pytest.approx([0.124, 0.075], abs=0.015)
    plants = study.samples["plant"].to_numpy()
    assert set(plants[np.argsort(-np.abs(fit.to_numpy()[:, 1]))[:5]]) == {"Centaurea solstitialis"}
    assert fit.mixing["ess"].min() > 100 and fit.mixing["r_hat"].max() < 1.05
    assert fit.regions()["coverage"].to_numpy() == pytest.approx(0.95, abs=0.002)


@pytest.mark.parametrize("depth", [100, 1_000_000])
def test_regions_cover_simulated_truth(depth):
    random = np.random.default_rng(depth)
    options = {"sweeps": 300, "chains": 1, "draws": 200}
    runs = [covered(from_the_prior(random, 12, 100, 12), depth, random, **options) for _ in range(30)]
    half, most = np.mean(runs, axis=0)
    assert 0.4 < half < 0.6 and 0.9 < most < 0.99


def test_the_posterior_agrees_with_importance_sampling_from_the_prior():
    """Written in the paper's terms, with its noise variance, which the sampler scales away."""
    counts, random, size = np.array([[2, 1], [1, 0], [0, 1]]), np.random.default_rng(0), 1_000_000
    noise = 1 / random.gamma(1, 1 / 0.3, (size, 1, 1))
    scores = random.standard_t(3, (size, 3, 2)) / np.sqrt(np.cumprod(random.gamma([3, 4], size=(size, 1, 2)), axis=2))
    latent = random.normal(scores @ random.normal(size=(size, 2, 2)), np.sqrt(noise))
    masses = random.beta(0.1, 0.4, (size, 1, 2)) * np.maximum(latent, 0) ** 2
    shares = masses / np.maximum(masses.sum(axis=2, keepdims=True), 1e-300)
    weights = (shares**counts).prod(axis=(1, 2))
    scaled = scores / np.sqrt(np.square(scores).sum(axis=2, keepdims=True) + noise)
    correlations = np.average(scaled[:, [0, 0, 1]] * scaled[:, [1, 2, 2]], 0, weights).sum(axis=1)

    chains = _core.FactorChains(sparse_parts(sparse(counts)), 2, 1, Run())
    drawn, _, drawn_correlations, _ = zip(*chains.advance(20_000, 3, Run())[0], strict=True)
    assert np.mean(drawn, axis=0) == pytest.approx(np.average(shares, 0, weights), abs=0.012)
    assert np.mean(drawn_correlations, axis=0)[np.triu_indices(3, 1)] == pytest.approx(correlations, abs=0.02)


def test_a_draws_distances_and_eigenvalues_are_those_of_its_shares_and_correlation():
    chains = _core.FactorChains(sparse_parts(sparse(pu.example().to_sparse().T)), 16, 1, Run())
    shares, distances, correlation, eigenvalues = chains.advance(1, 20, Run())[0][0]
    assert distances == pytest.approx(squareform(pdist(shares, "braycurtis")), abs=1e-6)
    assert eigenvalues == pytest.approx(np.linalg.eigvalsh(correlation)[:-4:-1], rel=1e-6)


@short_chains
@pytest.mark.parametrize("metric", ["bray_curtis", "chi_square", "weighted_unifrac"])
def test_deep_counts_give_the_ordination_of_the_observed_shares(metric):
    counts = np.vstack([np.zeros(16), pu.example().to_numpy()[:60] * 1e6])
    plain = study_of(counts)
    study = pu.Study(plain.counts, tree=pu.Tree.from_newick(random_newick(plain.feature_ids)))
    fit = pu.bayesian_ordination(study, metric=metric, squared=True, axes=2, **SHORT)
    assert fit.to_numpy() == pytest.approx(pu.ordinate(study, metric=metric, axes=2).to_numpy(), abs=1e-3)
    assert fit.proportions == pytest.approx((counts / counts.sum(axis=0)).T, abs=1e-4)
    assert fit.features.height == 61


def test_regions_shrink_with_the_root_of_the_depth():
    study = pu.example().filter_features(min_prevalence=0.9)
    fits = [pu.bayesian_ordination(study_of(study.to_numpy() * times), sweeps=1000) for times in (10, 1000)]
    shallow, deep = (fit.regions()["semi_major"].to_numpy() for fit in fits)
    assert shallow / deep == pytest.approx(10, rel=0.2)


@short_chains
def test_the_latent_correlation_finds_planted_groups():
    random, groups = np.random.default_rng(0), np.arange(14) % 2
    masses = np.maximum(random.normal(2 * random.normal(size=(2, 100))[groups]), 0) ** 2
    counts = random.multinomial(3000, masses / masses.sum(axis=1, keepdims=True)).T
    fit = pu.bayesian_ordination(study_of(counts), metric="correlation", sweeps=300, chains=2, draws=100)
    assert np.abs(fit.correlation - np.where(groups == groups[:, None], 0.8 + 0.2 * np.eye(14), 0)).mean() < 0.12
    assert abs(np.corrcoef(fit.to_numpy()[:, 0], groups)[0, 1]) > 0.98


@short_chains
@given(
    arrays(float, array_shapes(min_dims=2, max_dims=2, min_side=3, max_side=7), elements=sampled_from([0, 1, 7, 1e9]))
)
def test_any_small_table_gives_finite_places(counts):
    counts[0] += counts.sum(axis=0) == 0
    counts[:2, 0] += 1
    fit = pu.bayesian_ordination(study_of(counts), **SHORT)
    assert np.isfinite(fit.draws).all() and fit.proportions.sum(axis=1) == pytest.approx(1, abs=1e-5)
    assert (fit.regions()["coverage"] >= 0.95).all()


@short_chains
def test_the_seed_decides_the_result_at_any_number_of_threads():
    one, two, other = (
        pu.bayesian_ordination(pu.example(), seed=seed, threads=threads, **SHORT)
        for seed, threads in ((1, 1), (1, 3), (2, 1))
    )
    assert np.array_equal(one.draws, two.draws) and not np.array_equal(one.draws, other.draws)
    assert pickle.loads(pickle.dumps(one)).table.equals(one.table)


def test_poor_mixing_warns_and_says_what_to_do():
    with pytest.warns(pu.ConvergenceWarning, match=r"mixed poorly in axis 1.*sweeps=2000 .*draws=1000") as caught:
        fit = pu.bayesian_ordination(pu.example(), **SHORT)
    assert caught[0].filename == __file__
    assert "mixed poorly" in repr(fit)


@short_chains
def test_draws_are_summarised_as_they_come(monkeypatch):
    monkeypatch.setattr(distatis, "_HELD_BYTES", 0)
    study = study_of(np.random.default_rng(0).poisson(5, (10, 100)))
    tracemalloc.start()
    try:
        pu.bayesian_ordination(study, sweeps=700, chains=1, draws=500, factors=2, axes=2)
        assert tracemalloc.get_traced_memory()[1] < 500 * 100 * 100 * 8 / 4
    finally:
        tracemalloc.stop()


@short_chains
def test_progress_rises_to_the_end_and_can_stop_the_run():
    seen = []
    pu.bayesian_ordination(pu.example(), progress=lambda *now: seen.append(now), **SHORT)
    assert seen == sorted(seen) and seen[-1] == ("sampling", 60, 60)
    with pytest.raises(ZeroDivisionError):
        pu.bayesian_ordination(pu.example(), sweeps=10**9, progress=lambda *_: 1 / 0)


@pytest.mark.parametrize(
    ("study", "options", "message"),
    [
        (study_of(np.full((4, 4), 0.25)), {}, "needs counts of reads"),
        (study_of(np.array([[1, 0, 2], [3, 0, 1]])), {}, "samples with no reads"),
        (study_of(np.array([[1, 2], [3, 1]])), {}, "at least three samples"),
        (study_of(np.array([[1, 2, 3], [0, 0, 0]])), {}, "at least two features with reads"),
        (pu.distance(pu.example()), {}, "Expected a Study"),
        (pu.example(), {"factors": 17}, "17 factors for 16 samples"),
        (pu.example(), {"factors": 0}, "factors must be"),
        (pu.example(), {"metric": "jaccard"}, "use pu.consensus_ordination"),
        (pu.example(), {"metric": "bray"}, "not a choice of metric"),
        (pu.example(), {"metric": "dpcoa"}, "needs a tree"),
        (pu.example(), {"draws": 12}, "With 4 chains, draws must be"),
        (pu.example(), {"sweeps": 5}, "sweeps must be"),
        (pu.example(), {"squared": "no"}, "squared must be True or False"),
        (pu.example(), {"color": "grop"}, "Did you mean 'group'"),
    ],
)
def test_bad_input_names_the_cause(study, options, message):
    with pytest.raises(pu.InputError, match=message):
        pu.bayesian_ordination(study, **options)


def test_the_command_writes_tables_and_plots(tmp_path, capsys):
    main(["bayesian-ordination", str(EXAMPLE), "--sweeps", "40", "--color", "group", "--out", str(tmp_path)])
    assert "warning: The chains mixed poorly" in capsys.readouterr().err
    assert {"regions.tsv", "mixing.tsv", "correlation.tsv", "ordination.png", "chains.png"} <= {
        path.name for path in tmp_path.iterdir()
    }
    assert pl.read_csv(tmp_path / "table.tsv", separator="\t").columns[-3:] == ["axis_5", "ess", "r_hat"]
    assert json.loads((tmp_path / "settings.json").read_text())["draws"] == 120
