"""Calibration: on data drawn from the model itself, and on resampled real studies."""

import numpy as np
import polars as pl
import polyurn as pu
import pytest
from error_rates import mean_scores
from polyurn import _core
from polyurn.abundance.methods.poisson_lognormal import Model
from polyurn.abundance.problem import Regression
from polyurn.base.arrays import sparse_parts
from polyurn.base.running import Run
from scipy import sparse, stats
from scipy.special import expit
from studies import POOLS, SCENARIOS, pool, resample

# An intercept, two groups and a covariate, scaled to the prior; the public priors are too wide to draw from.
DESIGN = np.column_stack([np.full(8, 2.0), np.repeat([-0.7, 0.7], 4), np.linspace(-1, 1, 8)[[0, 3, 5, 6, 1, 2, 4, 7]]])
OFFSETS = np.linspace(0.5, 2, 8)


def ranks_of_truth(counts, truth, prior, presence_factor, seed):
    """For each feature and parameter, the share of 96 well-separated draws that lie below the true value."""
    model = Model(
        Regression(sparse_parts(sparse.csr_array(counts.astype(float))), DESIGN, OFFSETS, None), prior, presence_factor
    )
    draws = _core.poisson_lognormal_draws(model, np.eye(3), list(range(len(counts))), 24, Run(seed=seed))
    return (draws.reshape(len(counts), 4, 24, 16)[:, :, 3::4] < truth[:, :, None, None]).sum(axis=(2, 3))


def assert_uniform(ranks):
    for column in ranks.T:
        observed = np.bincount(np.digitize(column, [2, 6, 16, 32, 48, 65, 81, 91, 95]), minlength=10)
        expected = np.diff([0, 2, 6, 16, 32, 48, 65, 81, 91, 95, 97]) / 97 * len(column)
        assert stats.chisquare(observed, expected).pvalue > 1e-3


def simulate(random, sigmas, presence_factor=False):
    coefficients, redrawn = np.empty((len(sigmas), 3)), np.ones(len(sigmas), dtype=bool)
    leverages = np.diag(DESIGN @ np.linalg.pinv(DESIGN))
    powers = presence_factor * leverages * np.minimum(1, 0.5 + 2 * leverages)
    # The presence factor is at most 1, so rejection sampling draws from the prior that has it.
    while redrawn.any():
        coefficients[redrawn] = random.normal(size=(redrawn.sum(), 3))
        logits = (coefficients @ DESIGN.T + OFFSETS) / np.sqrt(1 + np.pi / 8 * sigmas[:, None] ** 2)
        redrawn &= random.random(len(sigmas)) > (expit(logits) ** powers).prod(axis=1)
    log_means = np.minimum(random.normal(coefficients @ DESIGN.T + OFFSETS, sigmas[:, None]), 27)
    return random.poisson(np.exp(log_means)), np.column_stack([coefficients, sigmas])


def test_simulation_based_calibration_of_the_whole_hierarchy():
    random, ranks = np.random.default_rng(0), []
    for seed in range(300):
        shape, rate = random.uniform(0, 50), random.uniform(0, 1000)
        counts, truth = simulate(random, np.sqrt(random.gamma(shape, 1 / rate, 12)))
        ranks.append(ranks_of_truth(counts, truth, "gamma", False, seed)[0])
    assert_uniform(np.array(ranks))


@pytest.mark.parametrize("presence_factor", [False, True])
@pytest.mark.parametrize(
    ("prior", "variances"),
    [
        ("gamma", lambda random, count: random.gamma(2, 0.4, count)),
        ("inverse_gamma", lambda random, count: 2 / random.gamma(4, 1, count)),
        ("lognormal", lambda random, count: random.lognormal(-1, 0.8, count)),
        ("common", lambda random, count: np.full(count, 0.6)),
        ("poisson", lambda random, count: np.zeros(count)),
    ],
)
def test_simulation_based_calibration_of_many_features(prior, variances, presence_factor):
    random = np.random.default_rng(1)
    counts, truth = simulate(random, np.sqrt(variances(random, 3000)), presence_factor)
    ranks = ranks_of_truth(counts, truth, prior, presence_factor, 0)
    assert_uniform(ranks[:, :3] if prior in ("common", "poisson") else ranks)


@pytest.mark.parametrize("name", POOLS)
def test_error_rates_hold_on_resampled_studies(data, name):
    """A quick version of benches/error_rates.py: the same bounds on the means over all designs."""
    sizes = ((3, 3), (10, 10), (5, 15))
    scores = pl.DataFrame([mean_scores(name, size, scenario, 4) for size in sizes for scenario in SCENARIOS]).mean()
    assert scores["FDP"][0] <= 0.12
    for kind in ("rare", "common"):
        assert scores[f"{kind} p<0.05"][0] <= 0.06
        assert scores[f"{kind} p<0.01"][0] <= 0.015


def found(fit):
    return fit.table.filter(pl.col("q_value") <= 0.1)


def test_gingival_plaque_has_more_aerobes_above_the_gum_whatever_the_seed(data, real):
    fits = [pu.differential_abundance(real("hmp_gingival"), "HMP_BODY_SUBSITE", seed=seed) for seed in (0, 1)]
    first, second = (set(found(fit)["feature"]) for fit in fits)
    assert len(first) >= 54
    assert len(first & second) / len(first | second) >= 0.95

    assert fits[0].terms == ["HMP_BODY_SUBSITE[Supragingival Plaque vs Subgingival Plaque]"]
    metabolism = pl.read_csv(data / "hmp_gingival" / "genus_metabolism.tsv", separator="\t")
    rows = fits[0].of_term().join(metabolism, left_on="GENUS", right_on="Genus")
    for chosen in (rows, rows.filter(pl.col("q_value") <= 0.1)):
        aerobes, anaerobes = (chosen.filter(Type=kind)["log2_fold_change"] for kind in ("Aerobic", "Anaerobic"))
        assert aerobes.median() > 0 > anaerobes.median()


def test_fusobacterium_marks_colorectal_cancer(real):
    study = real("zeller_crc").filter_samples(pl.col("study_condition").is_in(["CRC", "control"]))
    top = pu.differential_abundance(study, "study_condition", reference={"study_condition": "control"}).table.head(5)
    assert top.filter(feature="s__Fusobacterium_nucleatum")["log2_fold_change"].item() > 0


@pytest.mark.parametrize(("sizes", "scenario"), [((5, 15), "no effect"), ((10, 10), "one group shallow")])
def test_unequal_groups_do_not_shift_the_fold_changes_of_a_sparse_table(data, sizes, scenario):
    changes = []
    for seed in range(8):
        study = resample(pool("oral"), sizes, scenario, seed).study
        reads = study.samples.with_columns(reads=study.depths).group_by("group").agg(pl.sum("reads")).sort("reads")
        fit = pu.differential_abundance(study, "group", reference={"group": reads["group"][0]}, ess=100)
        changes.append(fit.table.filter(pl.col("prevalence") > 0.5)["log2_fold_change"].mean())
    assert abs(np.mean(changes)) < 0.2
