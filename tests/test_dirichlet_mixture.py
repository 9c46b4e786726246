import numpy as np
import polyurn as pu
import pytest
from builders import study_of
from polyurn.cli import main
from scipy import special, stats


@pytest.fixture(scope="module")
def three_types():
    random = np.random.default_rng(0)
    alphas, types = random.gamma(0.7, 3, (3, 12)) + 0.05, np.repeat([0, 1, 2], [70, 50, 30])
    counts = np.array([random.multinomial(random.integers(300, 3000), random.dirichlet(alphas[k])) for k in types])
    return counts, alphas, types


@pytest.mark.parametrize("criterion", ["laplace", "bic"])
def test_simulated_types_are_recovered(three_types, criterion):
    counts, alphas, types = three_types
    fit = pu.dirichlet_mixture(study_of(counts.T), range(1, 6), criterion=criterion)
    assert fit.components == 3
    assert (fit.assignments["component"].to_numpy() == types + 1).mean() > 0.97
    assert fit.alphas == pytest.approx(alphas, rel=0.4, abs=0.15)


def test_the_posterior_and_memberships_match_scipy_s_densities(three_types):
    counts = three_types[0]
    fit = pu.dirichlet_mixture(counts, 3, threads=1)
    joint = np.log(fit.weights) + np.column_stack(
        [stats.dirichlet_multinomial.logpmf(counts, alpha, counts.sum(axis=1)) for alpha in fit.alphas]
    )
    prior = (stats.gamma.logpdf(fit.alphas, 0.1, scale=10) + np.log(fit.alphas)).sum()
    assert fit.table["log_posterior"].item() == pytest.approx(special.logsumexp(joint, axis=1).sum() + prior, abs=1e-3)
    assert fit.assignments[:, 2:].to_numpy() == pytest.approx(special.softmax(joint, axis=1), abs=1e-4)
    assert fit.table.equals(pu.dirichlet_mixture(counts, 3, threads=3).table)


def test_the_laplace_evidence_of_one_component_matches_quadrature():
    random = np.random.default_rng(0)
    counts = random.multinomial(60, random.dirichlet([2, 5], 200))
    fit = pu.dirichlet_mixture(counts, 1)
    steps = np.linspace(-0.7, 0.7, 41)
    grid = fit.alphas[0] * np.exp(np.stack(np.meshgrid(steps, steps), axis=-1).reshape(-1, 2))
    heights = stats.betabinom.logpmf(counts[:, :1], 60, *grid.T).sum(axis=0) + (
        stats.gamma.logpdf(grid, 0.1, scale=10) + np.log(grid)
    ).sum(axis=1)
    assert fit.table["laplace"].item() == pytest.approx(-special.logsumexp(heights) - 2 * np.log(0.035), abs=0.02)


@pytest.mark.parametrize("seed", range(3))
def test_the_twins_have_four_types_as_in_r(real, seed):
    """R's DirichletMultinomial 1.40 gives 39,227.3 for one component and 38,838.4 for four; see benches/peers."""
    fit = pu.dirichlet_mixture(real("twins"), range(1, 8), seed=seed)
    assert fit.components == 4
    assert fit.table["laplace"][0] == pytest.approx(39_227.3, abs=0.2)
    assert 38_700 < fit.table["laplace"][3] < 38_838.4


def test_as_many_components_as_samples_stay_finite():
    fit = pu.dirichlet_mixture([[5, 0, 3], [0, 9, 1], [4, 4, 400], [4, 4, 400]], [1, 2, 3, 4])
    assert np.isfinite(fit.table.drop("chosen").to_numpy()).all()


def test_bad_input_is_explained(three_types):
    counts = three_types[0]
    for data, components, message in [
        (counts / 7, 2, "needs counts"),
        (counts[:3], 4, "more than the 3"),
        (counts, [], "components"),
    ]:
        with pytest.raises(pu.InputError, match=message):
            pu.dirichlet_mixture(data, components)


def test_the_subcommand_writes_tables_and_plots(tmp_path, three_types, capsys):
    study_of(three_types[0].T).counts.write_csv(tmp_path / "counts.csv")
    main(["dirichlet-mixture", str(tmp_path / "counts.csv"), "--components", "2-4", "--out", str(tmp_path / "out")])
    assert capsys.readouterr().out.startswith(pu.dirichlet_mixture(three_types[0], [2, 3, 4]).headline())
    assert {"assignments.tsv", "evidence.png"} <= {path.name for path in (tmp_path / "out").iterdir()}
