import numpy as np
import polars as pl
import polyurn as pu
import pytest
from builders import by_feature, study_of, two_groups
from polyurn.cli import main
from scipy import stats


def with_variances(variances, seed=0, samples=30, mean=5):
    random = np.random.default_rng(seed)
    logs = random.normal(mean, np.sqrt(variances)[:, None], (len(variances), samples))
    return study_of(random.poisson(np.exp(logs)), size=[1.0] * samples)


def test_with_large_counts_the_posterior_is_the_inverse_chi_square():
    study = with_variances(np.array([0.05, 0.3, 1]), samples=12, mean=13)
    table = by_feature(pu.overdispersion(study, normalization="size").table)
    # A uniform prior on σ costs one degree of freedom more.
    expected = 11 * np.log(study.to_numpy()).var(axis=1, ddof=1)[:, None] / stats.chi2.ppf([0.5, 0.975, 0.025], 10)
    np.testing.assert_allclose(np.log1p(table["overdispersion"]), expected[:, 0], rtol=0.07)
    np.testing.assert_allclose(np.log1p(table.select("lower", "upper")), expected[:, 1:], rtol=0.2)


@pytest.mark.parametrize(
    ("family", "draw"),
    [
        ("gamma", lambda random: random.gamma(1.5, 0.4, 800)),
        ("inverse_gamma", lambda random: 0.5 / random.gamma(2.5, 1, 800)),
    ],
)
def test_intervals_cover_and_the_true_family_fits_best(family, draw):
    variances = draw(np.random.default_rng(1))
    result = pu.overdispersion(with_variances(variances))
    table, truth = by_feature(result.table), np.expm1(variances)
    assert 0.925 < ((table["lower"] < truth) & (table["upper"] > truth)).mean() < 0.975
    assert result.families.filter(pl.col("prior") != "trend")["prior"][0] == family
    assert result.densities[family].sum() * result.densities["ln_variance"].diff()[1] == pytest.approx(1)
    assert result.table["overdispersion"].is_sorted()
    assert set(result.figures()) == {"abundance", "families"}


def test_a_formula_takes_groups_out_and_studies_can_be_compared():
    study = two_groups(effect=3)
    raw, fitted = (by_feature(pu.overdispersion(study, formula).table)["sigma"][:6] for formula in (None, "group"))
    assert raw.min() > 1.2 > fitted.max()
    variances = np.geomspace(0.02, 2, 80)
    first, second = (pu.overdispersion(with_variances(variances[:n], n)) for n in (80, 60))
    agreement = first.compare(second)
    assert agreement.table.height == 60
    assert agreement.correlation == pytest.approx(
        stats.spearmanr(agreement.table["first"], agreement.table["second"])[0]
    )
    assert agreement.correlation > 0.9
    assert agreement.plot().axes


def test_the_commands_chain(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    main(["example", "study"])
    main(["overdispersion", "study", "--formula", "group", "--out", "spread", "--no-plots"])
    main(["overdispersion-agreement", "spread/table.tsv", "spread/table.tsv"])
    assert "correlation 1.00" in capsys.readouterr().out
