"""Single features against brute-force quadrature."""

import numpy as np
import polyurn as pu
import pytest
import quadrature
from builders import by_feature, study_of

random = np.random.default_rng(0)


def lognormal_counts(mean, sigma, size):
    return random.poisson(np.exp(random.normal(np.log(mean), sigma, size))).tolist()


CASES = {
    "2 + 2": ([12, 30], [210, 170]),
    "one read": ([0, 0, 0], [0, 1, 0]),
    "ones against zeros": ([0] * 10, [1] * 10),
    "an all-zero group": ([0] * 6, [30, 55, 41, 20, 62, 38]),
    "10 million against zeros": ([0] * 5, [10_000_000, 9_000_000, 12_000_000, 8_500_000, 10_500_000]),
    "0, 1 and 10 million": ([0, 1, 10_000_000, 0], [10_000_000, 1, 10_000_000, 5]),
    "10 million, tiny sigma": (lognormal_counts(1e7, 1e-5, 8), lognormal_counts(1.0015e7, 1e-5, 8)),
    "tiny sigma": (lognormal_counts(20, 0, 10), lognormal_counts(55, 0, 10)),
    "huge sigma": (lognormal_counts(0.01, 6, 12), lognormal_counts(3000, 6, 12)),
    "far tail": (lognormal_counts(40, 0.4, 10), lognormal_counts(300, 0.4, 10)),
    "100 + 100, sparse": (lognormal_counts(0.08, 1.3, 100), lognormal_counts(0.6, 1.3, 100)),
    "100 + 100, no effect": (lognormal_counts(2, 0.6, 100), lognormal_counts(2, 0.6, 100)),
    "3 + 12": (lognormal_counts(1, 1, 3), lognormal_counts(15, 1, 12)),
}


def check(counts, depths, log_prior, **options):
    first, second = counts
    feature = np.array(first + second)
    study = study_of([feature, depths - feature], group=["a"] * len(first) + ["b"] * len(second))
    settings = {
        "normalization": "total",
        "center": False,
        "min_samples": 1,
        "min_prevalence": 0,
        "ess": 20_000,
    }
    row = by_feature(pu.differential_abundance(study, "group", **settings, **options).table).row(0, named=True)
    groups = zip(np.split(feature, [len(first)]), np.split(np.log(depths), [len(first)]), strict=True)
    mean, sd, p_value = quadrature.posterior(list(groups), presence_factor="effect_sd" not in options, **log_prior)

    assert row["coefficient"] * np.log(2) == pytest.approx(mean, abs=0.04 * sd)
    assert row["coefficient"] / row["statistic"] * np.log(2) == pytest.approx(sd, rel=0.04)
    assert row["p_value"] == pytest.approx(p_value, rel=0.08, abs=1e-15)


def depths_for(case):
    samples = sum(map(len, CASES[case]))
    unit = 10 * max(1000, *CASES[case][0], *CASES[case][1])
    return np.full(samples, unit) if "tiny" in case else unit + unit // 4 * (np.arange(samples) % 3)


@pytest.mark.parametrize("options", [{}, {"effect_sd": 10}], ids=["our prior", "the paper's prior"])
@pytest.mark.parametrize("case", CASES)
def test_a_flat_prior_matches_quadrature(case, options):
    check(CASES[case], depths_for(case), {}, prior="flat", **options)


@pytest.mark.parametrize("case", ["ones against zeros", "10 million, tiny sigma", "tiny sigma", "3 + 12"])
def test_the_poisson_model_matches_quadrature(case):
    check(CASES[case], depths_for(case), {"log_prior": None}, prior="poisson")
