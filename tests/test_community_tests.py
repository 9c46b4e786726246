"""PERMANOVA, the dispersion test, graph tests and their power."""

import pickle

import numpy as np
import polars as pl
import polyurn as pu
import pytest
from builders import study_of
from community_calibration import subject_rejections
from polyurn.cli import main
from scipy import stats
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial.distance import pdist, squareform
from studies import pool, random_newick, resample, roots


def euclidean(points, **columns):
    points = np.asarray(points, dtype=float).reshape(len(points), -1)
    return pu.Distances(
        squareform(pdist(points)), samples=pl.DataFrame({"sample": [f"s{k}" for k in range(len(points))], **columns})
    )


def regression_f(points, smaller, larger, full):
    def residual(*columns):
        design = np.column_stack([np.ones(len(points)), *columns])
        return np.square(points - design @ np.linalg.lstsq(design, points)[0]).sum(), len(points) - design.shape[1]

    (small, small_df), (large, large_df), (least, df) = residual(*smaller), residual(*larger), residual(*full)
    return (small - large) / (small_df - large_df) / (least / df)


def test_f_is_that_of_a_multivariate_regression():
    random = np.random.default_rng(0)
    group, age, points = random.permutation(np.arange(21) % 3), random.normal(size=21), random.normal(size=(21, 4))
    dummies = np.eye(3)[group][:, 1:]
    full = [dummies, age, dummies * age[:, None]]
    distances = euclidean(points, group=[f"g{g}" for g in group], age=age)
    common = [regression_f(points, full[:1], full[:2], full), regression_f(points, full[:2], full, full)]
    for by, first in [
        ("terms", regression_f(points, [], full[:1], full)),
        ("margin", regression_f(points, [age], full[:2], full)),
    ]:
        assert pu.permanova(distances, "~ group * age", by=by).table["statistic"][:3].to_list() == pytest.approx(
            [first, *common]
        )


def test_ties_count():
    apart = euclidean([0, 0.1, 0.3, 0.4, 9, 9.2, 9.3, 9.7], group=list("aaaabbbb"))
    assert pu.permanova(apart, "group").table["p_value"][0] == 2 / 70
    assert pu.graph_test(apart, "group").p_value == 2 / 70
    for size in (8, 60):
        assert pu.permanova(euclidean(np.eye(size), group=["a", "b"] * (size // 2)), "group").table["p_value"][0] == 1


def test_pairs_are_the_tests_of_their_own_samples():
    random = np.random.default_rng(0)
    distances = euclidean(
        random.normal(size=(15, 2)) + 3 * (np.arange(15) >= 10)[:, None],
        group=np.repeat(list("abc"), 5),
        x=random.normal(size=15),
    )
    pairs = pu.permanova(distances, "~ x + group", pairwise=True).pairwise
    alone = pu.permanova(distances.subset(distances.sample_ids[5:]), "~ x + group").table
    assert pairs["term"].to_list() == ["group[b vs a]", "group[c vs a]", "group[c vs b]"]
    assert pairs["statistic"][2] == pytest.approx(alone["statistic"][1])
    assert pairs["p_value"][2] == alone["p_value"][1]
    assert pairs["p_adjusted"].min() == pytest.approx(3 * pairs["p_value"].min())


def test_a_unit_without_replicates_is_warned_of_once():
    distances = euclidean(np.random.default_rng(0).normal(size=(12, 2)), group=list("abc") * 4, id=list("ABCDEFGHIJKL"))
    for test in (pu.permanova, pu.dispersion_test):
        with pytest.warns(pu.DesignWarning, match="No two samples share") as caught:
            test(distances, "group", unit="id", pairwise=True, permutations=19)
        assert len(caught) == 1


def test_the_roots_graph_test_is_that_of_the_paper(data):
    paired = roots().filter_samples(pl.col("pair").is_not_null())
    # The paper's "Jaccard" weights by abundance, which gives the tree of Bray-Curtis.
    test = pu.graph_test(pu.distance(paired, relative=False), "pna")
    # The paper counts every tie against significance.
    assert (test.null >= test.statistic).mean() == pytest.approx(0.872, abs=0.045)
    assert (test.null > test.statistic).mean() < test.p_value < (test.null >= test.statistic).mean()


def test_labels_dealt_to_whole_subjects_are_rejected_at_the_level(data):
    """A quick version of benches/community_calibration.py."""
    aware, naive = subject_rejections(150, 39)
    assert stats.binomtest(round(aware * 150), 150, 0.05, "greater").pvalue > 0.005
    assert naive > 0.8


def test_presence_distances_of_a_study_are_rarefied_so_that_depth_is_no_difference(data):
    found = []
    for seed in range(60):
        study = resample(pool("oral"), (8, 8), "one group shallow", seed).study
        tests = [
            pu.permanova(study, "group", metric="jaccard", rarefy=r, permutations=99, seed=seed) for r in (None, False)
        ]
        found.append([test.table["p_value"][0] <= 0.05 for test in tests])
    fair, naive = np.sum(found, axis=0)
    assert stats.binomtest(int(fair), 60, 0.05, "greater").pvalue > 0.005
    assert naive > 40


def test_the_dispersion_test_sees_dispersion_and_not_location():
    random, group = np.random.default_rng(0), np.repeat(["a", "b"], [6, 18])

    def rejections(change):
        drawn = (euclidean(change(random.normal(size=(24, 3))), group=group) for _ in range(200))
        return np.mean([pu.dispersion_test(one, "group", permutations=99).table["p_value"][0] <= 0.05 for one in drawn])

    assert rejections(lambda points: points + 5 * (group == "a")[:, None]) < 0.1
    assert rejections(lambda points: points * (1 + 2 * (group == "a"))[:, None]) > 0.9


def test_graphs_match_their_definitions_and_keep_zero_distances():
    distances = euclidean(np.random.default_rng(0).normal(size=(30, 2)), group=["a", "b", "c"] * 10)
    matrix = distances.to_numpy()
    assert pu.network(distances).table["distance"].sum() == pytest.approx(minimum_spanning_tree(matrix).sum())
    assert pu.network(distances, threshold=0.8).table.height == (squareform(matrix) <= 0.8).sum()
    assert pu.network(distances, "threshold").table.height == 30
    nearest = {frozenset((k, other)) for k, row in enumerate(np.argsort(matrix)) for other in row[1:3]}
    assert pu.network(distances, "knn", neighbors=2).table.height == len(nearest)
    assert pu.graph_test(distances, "group").table["expected"][0] == pytest.approx(29 * 9 / 29, abs=0.1)
    assert pu.network(euclidean([0, 0, 1, 1])).table["distance"].sort().to_list() == [0, 0, 1]


def test_ties_in_a_sorted_table_do_not_look_like_groups():
    tied = euclidean(np.eye(40), group=["a"] * 20 + ["b"] * 20)
    for graph in ("mst", "knn"):
        assert (
            np.mean(
                [pu.graph_test(tied, "group", graph, seed=seed, permutations=99).p_value <= 0.05 for seed in range(60)]
            )
            < 0.15
        )


def test_strain_switching_costs_power_and_the_tree_wins_it_back():
    table = pu.community_power(sizes=[50], switching=0.25, simulations=300).table
    power = dict(table.select("analysis", "power").rows())
    assert power["bray_curtis"] + 0.1 < min(power["weighted_unifrac"], power["bray_curtis, agglomerated"])
    assert pu.community_power(sizes=[10], fold_change=1, simulations=600).table["power"][0] == pytest.approx(
        0.05, abs=0.027
    )


def test_the_simulated_power_is_that_of_permanova():
    random, means = np.random.default_rng(0), np.full((20, 20), 500.0)
    means[[0, 4, 9, 14, 19], 10:] *= 3
    studies = (
        study_of(random.negative_binomial(1, 1 / (1 + means)), group=["a"] * 10 + ["b"] * 10) for _ in range(300)
    )
    expected = np.mean(
        [pu.permanova(study, "group", permutations=199).table["p_value"][0] <= 0.05 for study in studies]
    )
    assert pu.community_power(sizes=[10], exponent=1, simulations=600).table["power"][0] == pytest.approx(
        expected, abs=0.09
    )


@pytest.mark.parametrize(
    ("arguments", "call"),
    [
        ("size-factors", pu.size_factors),
        ("transform --method vst", lambda study: pu.transform(study, "vst")),
        ("diversity --rarefy 5000 --rank Genus", lambda study: pu.diversity(study.agglomerate("Genus"), rarefy=5000)),
        ("rarefaction-curves --metric faith_pd", lambda study: pu.rarefaction_curves(study, "faith_pd")),
        (
            "diversity-test --formula group --metrics shannon,faith_pd",
            lambda study: pu.diversity_test(study, "group", metrics=["shannon", "faith_pd"]),
        ),
        ("distance --metric unifrac --rarefy least", lambda study: pu.distance(study, "unifrac", rarefy=True)),
        ("ordinate --method dpcoa --color group", lambda study: pu.ordinate(study, "dpcoa")),
        ("ordinate --method nmds", lambda study: pu.ordinate(study, "nmds")),
        ("cluster", pu.cluster),
        (
            "permanova --formula ~batch+group --pairwise",
            lambda study: pu.permanova(study, "~batch+group", pairwise=True),
        ),
        ("dispersion-test --group group", lambda study: pu.dispersion_test(study, "group")),
        (
            "graph-test --group group --unit batch --metric jaccard",
            lambda study: pu.graph_test(study, "group", unit="batch", metric="jaccard"),
        ),
        ("network --threshold 0.3", lambda study: pu.network(study, threshold=0.3)),
        ("blocks", pu.blocks),
        ("strain-switches --max-distance 0.2", lambda study: pu.strain_switches(study, max_distance=0.2)),
        (
            "community-power --group group --sizes 3 --simulations 10 --switching 0.1",
            lambda study: pu.community_power(study, "group", sizes=[3], simulations=10, switching=0.1),
        ),
    ],
)
def test_each_subcommand_gives_its_call_s_result_with_a_plot(tmp_path, capsys, arguments, call):
    main(["example", str(tmp_path)])
    (tmp_path / "tree.nwk").write_text(random_newick(pu.example().feature_ids))
    command, *options = arguments.split()
    main([command, str(tmp_path), *options, "--out", str(tmp_path / "out")])
    assert pickle.loads(pickle.dumps(call(pu.read(tmp_path)))).summary() in capsys.readouterr().out
    assert list((tmp_path / "out").glob("*.png"))


def test_the_command_line_takes_a_distance_matrix(tmp_path, capsys):
    main(["example", str(tmp_path)])
    pu.distance(pu.example()).write(tmp_path / "bray")
    main(
        [
            "permanova",
            str(tmp_path / "bray/table.tsv"),
            "--samples",
            str(tmp_path / "samples.tsv"),
            "--metric",
            "precomputed",
            "--formula",
            "group",
        ]
    )
    assert pu.permanova(pu.example(), "group").summary().splitlines()[-1] in capsys.readouterr().out


@pytest.mark.filterwarnings("ignore::polyurn.ControlWarning")
@pytest.mark.parametrize("test", [pu.permanova, pu.diversity_test, pu.dirichlet_test])
def test_a_result_in_the_place_of_its_study_points_to_that(test):
    counts = np.random.default_rng(0).integers(1, 200, (12, 12))
    study = study_of(counts, group=np.arange(12) % 2 > 0, blank=np.arange(12) < 4)
    with pytest.raises(pu.InputError, match=r"not Decontamination\. Pass .* its \.study"):
        test(pu.decontaminate(study, controls=pl.col("blank")), "group")
