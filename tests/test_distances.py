"""Distances and ordinations, against their dense textbook forms."""

import dataclasses

import numpy as np
import polars as pl
import polyurn as pu
import pytest
from builders import study_of
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import optimize
from scipy.spatial.distance import pdist, squareform
from studies import random_newick


def with_random_tree(counts, seed=0):
    plain = study_of(counts)
    return pu.Study(plain.counts, plain.samples, tree=random_newick(plain.feature_ids, seed))


def below(study):
    """Edges × features: whether the feature is below the edge; and the edges' lengths."""
    tree = study.tree
    table = np.zeros((len(tree.parents), study.shape[0]))
    for feature, node in enumerate(tree.nodes_of(study.feature_ids).tolist()):
        while node:
            table[node, feature], node = 1, int(tree.parents[node])
    return table, tree.lengths


@given(
    arrays(np.int64, st.tuples(st.integers(2, 9), st.integers(2, 40)), elements=st.sampled_from([0, 0, 1, 3, 500])),
    st.integers(0, 9),
)
def test_every_distance_matches_its_dense_definition(counts, seed):
    counts[0] += ~counts.any(axis=0)
    study, shares = with_random_tree(counts, seed), (counts / counts.sum(axis=0)).T
    members, lengths = below(study)
    edges, logs, seen = shares @ members.T, np.log(counts.T + 1), counts.any(axis=1)
    expected = {
        "bray_curtis": pdist(shares, "braycurtis"),
        "jaccard": pdist(shares > 0, "jaccard"),
        "euclidean": pdist(shares),
        "chi_square": pdist(shares[:, seen] / np.sqrt(counts.sum(axis=1) / counts.sum())[seen]),
        "aitchison": pdist(logs - logs.mean(axis=1, keepdims=True)),
        "unifrac": pdist(edges > 0, lambda a, b: lengths @ (a != b) / (lengths @ np.maximum(a, b))),
        "weighted_unifrac": pdist(edges * lengths, "braycurtis"),
        "wasserstein": pdist(edges * lengths, "cityblock"),
        "dpcoa": pdist(edges * np.sqrt(lengths)),
    }
    for metric, values in expected.items():
        assert pu.distance(study, metric).to_numpy() == pytest.approx(squareform(values), abs=3e-7, rel=1e-9), metric


def test_identical_samples_are_exactly_zero_apart_and_depth_is_no_difference():
    counts = np.random.default_rng(0).poisson(20, (50, 1)) * [1, 1, 10]
    for metric in ("bray_curtis", "chi_square", "aitchison", "dpcoa", "unifrac"):
        assert pu.distance(with_random_tree(counts), metric).to_numpy()[0, 1] == 0
    assert pu.distance(study_of(counts)).to_numpy()[0, 2] == pytest.approx(0, abs=1e-15)
    assert pu.distance(study_of(counts), relative=False).to_numpy()[0, 2] == pytest.approx(9 / 11)
    assert pu.distance(study_of(counts / 7)).to_numpy() == pytest.approx(pu.distance(study_of(counts)).to_numpy())


def test_a_user_s_matrix_is_joined_by_id_and_checked():
    study = study_of(np.random.default_rng(0).poisson(5, (9, 6)), group=list("aaabbb"))
    ours = pu.distance(study)
    for given_ in (
        pu.Distances(ours.table.reverse(), samples=study.samples.reverse()),
        pu.Distances(ours.to_numpy(), samples=study.samples),
    ):
        assert pu.permanova(given_, "group").table.equals(pu.permanova(ours, "group").table)
    for matrix, message in [
        (1 - ours.to_numpy(), "similarities"),
        (np.triu(ours.to_numpy()), "symmetric"),
        (-ours.to_numpy(), "negative"),
    ]:
        with pytest.raises(pu.InputError, match=message):
            pu.Distances(matrix)


def test_distances_are_a_frozen_dataclass_whose_table_is_no_field():
    ours = pu.distance(pu.example())
    parts = {field.name: getattr(ours, field.name) for field in dataclasses.fields(ours)}
    assert "table" not in parts
    assert pu.Distances(**parts).table.equals(ours.table)
    renamed = dataclasses.replace(ours, settings={"metric": "mine"})
    assert renamed.headline() == ours.headline().replace("bray_curtis", "mine")
    with pytest.raises(dataclasses.FrozenInstanceError):
        ours.study = None
    with pytest.raises(TypeError, match="sample_ids and samples"):
        pu.Distances(ours.to_numpy(), sample=ours.samples)


def test_a_job_that_cannot_fit_is_refused(monkeypatch):
    monkeypatch.setattr("os.sysconf", lambda name: 30, raising=False)
    with pytest.raises(pu.InputError, match="memory"):
        pu.distance(pu.example())


def assert_equal_but_for_signs(ours, theirs):
    assert ours == pytest.approx(theirs * np.sign((ours * theirs).sum(axis=0)), abs=1e-6)


def feature_scores(result):
    return result.features.select(pl.selectors.starts_with("axis_")).to_numpy()


@pytest.fixture(scope="module")
def counts():
    random = np.random.default_rng(0)
    return random.poisson(random.gamma(0.8, 30, (14, 10))) + np.eye(14, 10, dtype=int)


def test_pca_and_correspondence_analysis_match_their_singular_value_decompositions(counts):
    values = pu.transform(study_of(counts), "log").to_numpy().T
    left, singular, right = np.linalg.svd(values - values.mean(axis=0), full_matrices=False)
    pca = pu.ordinate(study_of(counts), "pca", transform="log", axes=3)
    assert pca.eigenvalues == pytest.approx(singular[:9] ** 2 / 9)
    assert_equal_but_for_signs(
        np.vstack([pca.to_numpy(), feature_scores(pca)]), np.vstack([left * singular, right.T])[:, :3]
    )

    joint = counts.T / counts.sum()
    rows, columns = np.sqrt(joint.sum(axis=1))[:, None], np.sqrt(joint.sum(axis=0))[:, None]
    left, singular, right = np.linalg.svd(joint / rows / columns.T - rows * columns.T, full_matrices=False)
    ca = pu.ordinate(study_of(counts), "ca", axes=3)
    assert_equal_but_for_signs(
        np.vstack([ca.to_numpy(), feature_scores(ca)]), (np.vstack([left / rows, right.T / columns]) * singular)[:, :3]
    )


def test_dpcoa_matches_the_embedding_of_features_by_their_patristic_distances(counts):
    study = with_random_tree(counts)
    members, lengths = below(study)
    shares, weights = (counts / counts.sum(axis=0)).T, counts.sum(axis=0) / counts.sum()
    features = members.T * np.sqrt(lengths)
    features -= weights @ shares @ features
    axes = np.linalg.svd(np.sqrt(weights)[:, None] * shares @ features)[2][:3].T
    found = pu.ordinate(study, "dpcoa", axes=3)
    assert_equal_but_for_signs(
        np.vstack([found.to_numpy(), feature_scores(found)]), np.vstack([shares @ features, features]) @ axes
    )


def test_adaptive_gpca_matches_its_form_with_a_full_kernel(counts):
    members, lengths = below(with_random_tree(counts))
    kernel = members.T * lengths @ members
    smooth = np.random.default_rng(1).multivariate_normal(np.zeros(14), kernel / kernel.diagonal().mean(), 10).T
    study = with_random_tree(np.round((counts + 5) * np.exp(smooth)).astype(int))
    values = pu.transform(study, "log").to_numpy().T
    values -= values.mean(axis=0)
    spectrum, basis = np.linalg.eigh(kernel / kernel.diagonal().mean())

    def variance(share):
        return ((values @ basis) ** 2 / (share * spectrum + 1 - share)).mean()

    share = optimize.minimize_scalar(
        lambda r: 14 * np.log(variance(r)) + np.log(r * spectrum + 1 - r).sum(), bounds=(0, 1)
    ).x
    found = pu.ordinate(study, "adaptive_gpca", transform="log", axes=3)
    assert 0.1 < found.details["tree_share"] == pytest.approx(share, abs=1e-4)
    share = found.details["tree_share"]
    root = basis * np.sqrt(variance(share) * share * (1 - share) * spectrum / (share * spectrum + 1 - share))
    left, singular, right = np.linalg.svd(values @ root, full_matrices=False)
    assert_equal_but_for_signs(
        np.vstack([found.to_numpy(), feature_scores(found)]), np.vstack([left * singular, root @ right.T])[:, :3]
    )


@pytest.mark.parametrize("samples", [30, 400])
def test_pcoa_and_nmds_recover_a_plane(samples):
    points = np.random.default_rng(0).normal(size=(samples, 2)) * [3, 1]
    pcoa = pu.ordinate(pu.Distances(squareform(pdist(points))))
    assert pdist(pcoa.to_numpy()) == pytest.approx(pdist(points))
    assert pcoa.explained.sum() == pytest.approx(1)
    nmds = pu.ordinate(pu.Distances(squareform(1 - np.exp(-pdist(points)))), "nmds", starts=2)
    assert nmds.stress < 0.005
    assert np.corrcoef(pdist(nmds.to_numpy()), pdist(points))[0, 1] > 0.999


def test_the_stress_is_kruskal_s_with_weak_ties(counts):
    distances = pu.distance(study_of(counts // 20), "jaccard")
    found = pu.ordinate(distances, "nmds", threads=1)
    apart = pdist(found.to_numpy())
    apart = apart[np.lexsort((apart, squareform(distances.to_numpy())))]
    assert found.stress == pytest.approx(
        np.linalg.norm(apart - optimize.isotonic_regression(apart).x) / np.linalg.norm(apart), abs=1e-7
    )
    assert found.table.equals(pu.ordinate(distances, "nmds", threads=3).table)


def test_clusters_and_blocks_recover_a_chequerboard():
    random = np.random.default_rng(0)
    features, samples = random.integers(3, size=150), random.integers(2, size=60)
    chances = np.array([[0.9, 0.1], [0.1, 0.9], [0.5, 0.5]])
    study = study_of(5 * (random.random((150, 60)) < chances[features][:, samples]))
    found = pu.blocks(study)
    assert np.sort(found.probabilities.ravel()) == pytest.approx(np.sort(chances.ravel()), abs=0.04)
    assert len(set(zip(found.table["block"], features, strict=True))) == 3
    clustered = pu.cluster(study)
    assert len({(cluster, samples[int(name[1:])]) for name, cluster in clustered.table.rows()}) == 2
    assert pu.blocks(study_of(5 * (random.random((150, 60)) < 0.4))).probabilities.shape == (1, 1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda study: pu.ordinate(study, "pcoa", transform="clr"), "no effect on pcoa"),
        (lambda study: pu.ordinate(study, "pca", rarefy=500), "no effect on pca"),
        (lambda study: pu.network(study, "mst", neighbors=3), "knn"),
        (lambda study: pu.community_power(study, "group", fold_change=20), "come from the pilot"),
        (lambda study: pu.distance(study).subset(study.sample_ids * 2), "each named once"),
        (lambda study: pu.distance(study, rarefy=10**7), "the deepest sample has"),
        (lambda study: pu.graph_test(study, "sample"), "holds no groups"),
        (lambda study: pu.Distances([[0, 1], [1]]), "equally long"),
    ],
)
def test_options_that_cannot_work_are_refused(call, message):
    with pytest.raises(pu.InputError, match=message):
        call(pu.example())
