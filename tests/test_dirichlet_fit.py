import mpmath
import numpy as np
import polars as pl
import polyurn as pu
import pytest
from builders import study_of
from hypothesis import given
from hypothesis import strategies as st
from polyurn import _core
from polyurn.base.running import Run
from scipy import optimize, special, stats


def log_dirichlet(random, alpha, samples):
    logs = (
        np.log(random.gamma(alpha + 1, size=(samples, len(alpha))))
        - random.exponential(size=(samples, len(alpha))) / alpha
    )
    return logs - special.logsumexp(logs, axis=1, keepdims=True)


def maximise(log_likelihood, start):
    found = optimize.minimize(
        lambda x: -log_likelihood(np.exp(x)), np.log(start), method="BFGS", options={"gtol": 1e-7}
    )
    return np.exp(found.x), -found.fun


@pytest.mark.parametrize("classes", [2, 7, 5000])
@pytest.mark.parametrize("precision", [0.01, 1, 300, 1e5, 1e8])
def test_the_fit_solves_the_likelihood_equations_in_high_precision(precision, classes):
    random = np.random.default_rng(0)
    truth = precision * random.dirichlet(np.full(classes, 3))
    logs = log_dirichlet(random, truth, 100)
    fit = _core.dirichlet_fit(logs, Run())
    with mpmath.workdps(40):
        alpha = [mpmath.mpf(value) for value in fit["alpha"]]
        level = mpmath.digamma(sum(alpha))
        scores = [a * (level - mpmath.digamma(a) + mean) for a, mean in zip(alpha, logs.mean(axis=0), strict=True)]
    assert max(map(abs, scores)) < 1e-6
    assert abs(sum(scores)) < 1e-6 * classes
    assert abs(fit["alpha"].sum() - precision) < 4 * fit["precision_std_error"] + 0.02 * precision


@pytest.mark.parametrize("precision", [0.01, 1e8])
def test_extreme_precisions_survive_being_stored_as_proportions(precision):
    shares = np.exp(log_dirichlet(np.random.default_rng(0), precision * np.array([0.4, 0.6]), 2000))
    assert pu.fit_dirichlet(shares).precision == pytest.approx(precision, rel=0.15)


@given(st.lists(st.floats(-4, 6), min_size=2, max_size=8), st.integers(2, 12), st.integers(0, 99), st.booleans())
def test_no_nearby_parameters_are_likelier(log_alpha, samples, seed, as_counts):
    random = np.random.default_rng(seed)
    shares = np.maximum(np.exp(log_dirichlet(random, np.exp(log_alpha), samples)), 1e-200)
    shares /= shares.sum(axis=1, keepdims=True)
    counts = random.multinomial(500, shares) + np.eye(samples, len(log_alpha), dtype=int)
    counts = counts[:, counts.any(axis=0)]
    fit = pu.fit_dirichlet(counts if as_counts else shares)

    def log_likelihood(alpha):
        if as_counts:
            with mpmath.workdps(40):
                rising = sum(
                    mpmath.log(mpmath.rf(a, int(y))) for row in counts for a, y in zip(alpha, row, strict=True)
                )
                return rising - sum(mpmath.log(mpmath.rf(mpmath.fsum(alpha), int(n))) for n in counts.sum(axis=1))
        normaliser = special.gammaln(alpha.sum()) - special.gammaln(alpha).sum()
        return samples * normaliser + (np.log(shares) @ (alpha - 1)).sum()

    top = log_likelihood(fit.alpha)
    for direction in [np.ones(len(fit.alpha)), *random.normal(size=(2, len(fit.alpha)))]:
        assert all(log_likelihood(fit.alpha * np.exp(step * direction)) < top + 1e-5 for step in (-0.05, 0.05))


def test_both_models_match_a_general_optimiser_on_scipy_s_densities():
    random = np.random.default_rng(1)
    shares = random.dirichlet([0.4, 2, 9, 30], 25)
    counts = random.multinomial(random.integers(20, 5000, 25), shares)
    for data, density in [
        (shares, lambda alpha: stats.dirichlet.logpdf(shares.T, alpha).sum()),
        (counts, lambda alpha: stats.dirichlet_multinomial.logpmf(counts, alpha, counts.sum(axis=1)).sum()),
    ]:
        fit, (alpha, height) = pu.fit_dirichlet(data), maximise(density, np.ones(4))
        assert fit.alpha == pytest.approx(alpha, rel=1e-3)
        assert fit.log_likelihood == pytest.approx(height, abs=1e-6)
        steps = np.diag(1e-3 * alpha)
        bends = [
            [
                density(alpha + a + b) - density(alpha + a - b) - density(alpha - a + b) + density(alpha - a - b)
                for b in steps
            ]
            for a in steps
        ]
        covariance = np.linalg.inv(-np.array(bends) / np.outer(2e-3 * alpha, 2e-3 * alpha))
        assert fit.table["std_error"].to_numpy() == pytest.approx(np.sqrt(np.diag(covariance)), rel=5e-3)
        assert fit.precision_std_error == pytest.approx(np.sqrt(covariance.sum()), rel=5e-3)


@pytest.mark.parametrize("depth", [None, 300])
def test_intervals_cover(depth):
    random, truth, covered = np.random.default_rng(0), np.array([0.7, 3, 12]), []
    for _ in range(400):
        shares = random.dirichlet(truth, 80)
        table = pu.fit_dirichlet(shares if depth is None else random.multinomial(depth, shares)).table
        covered.append((table["lower"].to_numpy() < truth) & (truth < table["upper"].to_numpy()))
    assert np.mean(covered, axis=0) == pytest.approx(0.95, abs=0.035)


def test_counts_without_overdispersion_have_no_finite_precision():
    fit = pu.fit_dirichlet([[500, 300, 200], [501, 299, 200], [499, 300, 201]])
    assert fit.precision_std_error == np.inf
    assert fit.table["mean_share"].to_numpy() == pytest.approx([0.5, 0.29967, 0.20033], abs=1e-4)
    assert "no finite precision" in fit.summary()


def test_a_study_a_frame_and_percentages_give_one_fit():
    shares = np.random.default_rng(0).dirichlet([4, 5, 6], 9)
    frame = pl.DataFrame(shares, schema=["f0", "f1", "f2"], orient="row").with_columns(
        site=pl.lit("x"), ID=pl.int_range(9)
    )
    for data in (frame, study_of(shares.T), 100 * shares, shares * np.arange(1, 10)[:, None]):
        assert pu.fit_dirichlet(data).alpha == pytest.approx(pu.fit_dirichlet(shares).alpha, rel=1e-9)
    assert pu.fit_dirichlet(np.round(100 * shares)).settings["model"] == "dirichlet"
    assert len(pu.fit_dirichlet(frame).plot().axes[0].patches) == 3


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([[0.2, 0.8]], "one sample"),
        ([[0.2, 0.8], [20, 80]], "identical"),
        ([[0.2, -0.8], [0.3, 0.7]], "negative"),
        ([[0.5, 0], [0.2, 0]], "Fewer than two classes"),
        ([[0.5, 0.5], [0, 0]], "hold nothing.*'row 2'"),
        ("shares.csv", "not str"),
        (pl.DataFrame({"a": ["0.1", "0.2", "O.3"], "b": [1, 2, 3]}), "'a' holds numbers, but also 'O.3'"),
    ],
)
def test_bad_data_are_explained(data, message):
    with pytest.raises(pu.InputError, match=message):
        pu.fit_dirichlet(data)
