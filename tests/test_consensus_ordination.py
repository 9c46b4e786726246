import pickle

import numpy as np
import polars as pl
import polyurn as pu
import pytest
from builders import study_of
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.collections import PolyCollection
from polyurn import _core
from polyurn.cli import main
from polyurn.io.read import EXAMPLE
from polyurn.latent.ordination.distatis import distatis
from scipy.spatial.distance import pdist, squareform


def jittered(count, noise=0.1, samples=12, seed=0):
    """Distances between points that move with skewed noise."""
    points, random = np.random.default_rng(0).normal(size=(samples, 3)) * [3, 2, 1], np.random.default_rng(seed + 1)
    return [squareform(pdist(points + noise * random.exponential(size=points.shape))) for _ in range(count)]


@pytest.mark.parametrize("squared", [False, True])
def test_it_is_distatis_as_published(squared):
    matrices = jittered(7, noise=2)
    centring = np.eye(12) - 1 / 12
    grams = np.array([-centring @ matrix ** (1 + squared) @ centring / 2 for matrix in matrices])
    sizes = np.linalg.eigvalsh(grams)[:, -1]
    grams /= sizes[:, None, None]
    products = np.einsum("aij,bij->ab", grams, grams)
    weights = np.linalg.eigh(products / np.sqrt(np.outer(np.diag(products), np.diag(products))))[1][:, -1]
    weights /= weights.sum()
    values, vectors = (part[..., ::-1] for part in np.linalg.eigh(np.einsum("b,bij->ij", weights, grams)))
    draws = grams @ vectors[:, :3] / np.sqrt(values[:3]) * np.sqrt(weights @ sizes)

    found = pu.consensus_ordination(matrices, axes=3, squared=squared)
    assert found.weights == pytest.approx(weights, abs=1e-8)
    assert found.explained[:3] == pytest.approx(values[:3] / values.sum())
    assert found.draws * np.sign(found.draws[0, 0] * draws[0, 0]) == pytest.approx(draws, abs=1e-6)
    assert np.einsum("b,bij->ij", found.weights, found.draws) == pytest.approx(found.to_numpy())
    assert found.project(matrices[2]) == pytest.approx(found.draws[2])


def test_equal_matrices_give_their_principal_coordinates():
    distances = pu.distance(pu.example())
    found, pcoa = pu.consensus_ordination([distances] * 3, squared=True), pu.ordinate(distances)
    assert found.to_numpy() == pytest.approx(pcoa.to_numpy(), abs=1e-7)
    assert found.eigenvalues == pytest.approx(pcoa.eigenvalues)
    assert found.regions()["semi_major"].max() < 1e-9
    assert found.covers(distances).all()


@given(st.integers(3, 70), st.integers(1, 70), st.integers(0, 1000))
def test_largest_eigenvalues_agree_with_lapack(size, rank, seed):
    random = np.random.default_rng(seed)
    factors = random.normal(size=(size, rank))
    matrix = factors @ factors.T + np.diag(random.normal(size=size))
    exact = np.linalg.eigvalsh(matrix)[::-1]
    assert _core.largest_eigenvalues(matrix, 3) == pytest.approx(exact[:3], abs=1e-6 * np.abs(exact).max())


@pytest.mark.parametrize(("axes", "level"), [((1, 2), 0.95), ((3, 1), 0.5)])
def test_regions_hold_their_share_of_the_draws_and_of_new_ones(axes, level):
    found = pu.consensus_ordination(jittered(400))
    regions = found.regions(axes, level=level)
    assert regions["coverage"].to_numpy() == pytest.approx(level, abs=0.003)
    new = np.mean([found.covers(matrix, axes, level=level) for matrix in jittered(150, seed=1)])
    assert new == pytest.approx(level, abs=0.04)

    # The table's own numbers describe the same ellipses.
    x, y, major, minor, angle = regions[:, 1:6].to_numpy().T
    turned = (found.draws[..., axes[0] - 1] - x + 1j * (found.draws[..., axes[1] - 1] - y)) / 1j ** (angle / 90)
    assert (np.hypot(turned.real / major, turned.imag / minor) <= 1).mean(axis=0) == pytest.approx(level, abs=0.003)


def test_the_plot_draws_the_regions():
    found = pu.consensus_ordination(pu.example(), repeats=200, color="group")
    (shapes,) = [one for one in found.plot().axes[0].collections if isinstance(one, PolyCollection)]
    inside = [path.contains_points(found.draws[:, k, :2]).mean() for k, path in enumerate(shapes.get_paths())]
    assert inside == pytest.approx([0.95] * 16, abs=0.011)
    assert len(np.unique(shapes.get_edgecolor(), axis=0)) == pu.example().samples["group"].n_unique()


def test_matrices_beyond_those_held_get_nearly_the_same_places():
    matrices = jittered(200)
    whole, streamed = (distatis(iter(matrices), 12, held, 2, False) for held in (200, 40))
    assert streamed.weights == pytest.approx(whole.weights, rel=1e-3)
    assert np.abs(streamed.draws - whole.draws).max() < 0.5 * whole.draws.std(axis=0).mean()


def test_rarefactions_are_those_that_distance_averages():
    study = pu.example()
    depth = int(np.sort(study.depths)[1])
    found = pu.consensus_ordination(study, metric="jaccard", rarefy=depth, repeats=30, seed=3)
    first = pu.distance(study, "jaccard", rarefy=depth, repeats=1, seed=3)
    assert found.settings["left_out"] == first.settings["left_out"] != []
    assert found.settings["left_out"][0] in repr(found)
    assert found.project(first) == pytest.approx(found.draws[0])
    assert pickle.loads(pickle.dumps(found)).regions().equals(found.regions())


def test_matrices_are_joined_by_id_and_may_come_from_a_generator():
    matrices = [pu.distance(pu.example(), metric) for metric in ("bray_curtis", "jaccard", "aitchison")]
    turned = (one if one is matrices[0] else one.subset(one.sample_ids[::-1]) for one in matrices)
    assert pu.consensus_ordination(turned).draws == pytest.approx(pu.consensus_ordination(matrices).draws)


def test_samples_on_a_line_have_one_axis_and_flat_regions():
    found = pu.consensus_ordination([squareform(pdist([[0], [unit], [3 * unit]])) for unit in (2, 3, 4)], squared=True)
    assert found.table.columns == ["sample", "axis_1"]
    assert found.regions()["coverage"].to_list() == [1, 1, 1]
    assert found.plot().axes


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ([], {}, "no distance matrices"),
        (jittered(1), {}, "at least two distance matrices"),
        (jittered(1)[0], {}, "several distance matrices, not one ndarray"),
        (pu.distance(pu.example()), {}, "not one Distances"),
        (jittered(1) + jittered(1, samples=11), {}, "Matrix 2 is not of the same samples.*'11'"),
        ([*jittered(2), 1 - np.eye(12) * 0], {}, "Matrix 3: .*zeros on its diagonal"),
        ([*jittered(1), np.zeros((12, 12))], {}, "do not differ in matrix 2"),
        (jittered(2, samples=2), {}, "at least three samples"),
        (jittered(2), {"metric": "jaccard"}, "distances already"),
        (jittered(2), {"level": 95}, "level must be"),
        (pu.example(), {"rarefy": False}, "only one distance matrix"),
        (pu.example(), {"color": "grop"}, "Did you mean 'group'"),
        (pu.example().rarefy(1000), {}, "all rarefactions to that depth are the same"),
        (study_of(np.full((3, 4), 0.25)), {}, "needs counts"),
    ],
)
def test_bad_input_names_the_cause(data, options, message):
    with pytest.raises(pu.InputError, match=message):
        pu.consensus_ordination(data, **options)


def test_the_command_writes_the_regions(tmp_path):
    main(["consensus-ordination", str(EXAMPLE), "--rarefy", "900", "--repeats", "20", "--out", str(tmp_path)])
    expected = pu.consensus_ordination(pu.example(), rarefy=900, repeats=20).regions()
    assert pl.read_csv(tmp_path / "regions.tsv", separator="\t")["x"].to_numpy() == pytest.approx(expected["x"])
