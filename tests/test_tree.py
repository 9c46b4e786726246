import pickle

import numpy as np
import polars as pl
import polyurn as pu
import pytest
from builders import study_of
from hypothesis import given
from hypothesis import strategies as st
from studies import random_newick

COUNTS = np.array([[5, 0, 1], [0, 3, 1], [2, 2, 0], [0, 1, 7], [1, 0, 0]])
TREE_METRICS = ["unifrac", "weighted_unifrac", "wasserstein", "dpcoa"]


def with_tree(newick, counts=COUNTS):
    plain = study_of(counts)
    return pu.Study(plain.counts, plain.samples, tree=newick)


def patristic(tree):
    paths = {}
    for tip, node in zip(tree.tips, tree.nodes_of(tree.tips).tolist(), strict=True):
        paths[tip] = set()
        while node:
            paths[tip].add(node)
            node = int(tree.parents[node])
    return {(a, b): sum(tree.lengths[list(paths[a] ^ paths[b])]) for a in paths for b in paths}


@given(st.integers(3, 12), st.integers(0, 1000))
def test_pruning_and_rooting_keep_the_distances_between_tips(size, seed):
    tree = pu.Tree.from_newick(random_newick([f"t{k}" for k in range(size)], seed))
    distances, rooted = patristic(tree), tree.root_at_midpoint()
    assert patristic(rooted) == pytest.approx(distances)
    assert rooted.path_sums(rooted.lengths).max() == pytest.approx(max(distances.values()) / 2)
    pruned = patristic(tree.prune(tree.tips[::2]))
    assert pruned == pytest.approx({pair: distances[pair] for pair in pruned})


@pytest.mark.parametrize("metric", TREE_METRICS)
def test_a_polytomy_is_its_resolution_and_an_unrooted_tree_is_one_however_written(metric):
    def distances(newick):
        return pu.distance(with_tree(newick), metric).to_numpy()

    resolved = distances("(((f0:1,f1:2):0,f2:3):1,(f3:1,f4:2):2):9;")
    assert distances("((f0:1,f1:2,f2:3):1,(f3:1,f4:2):2);") == pytest.approx(resolved, abs=1e-12)
    unrooted = distances("(f0:1,f1:2,(f2:3,(f3:1,f4:9):2):1);")
    assert distances("(f3:1,f4:9,(f2:3,(f0:1,f1:2):1):2);") == pytest.approx(unrooted, abs=1e-12)


def test_rooting_comes_before_pruning():
    whole = with_tree("(f0:1,f1:2,(f2:3,(f3:1,f4:9):2):1);", COUNTS * [[1], [1], [1], [1], [0]])
    assert "rooted at its midpoint" in repr(whole)
    pruned = pickle.loads(pickle.dumps(whole.filter_features(min_samples=1)))
    assert pruned.tree.tips == [tip for tip in whole.tree.tips if tip != "f4"]
    assert pu.distance(pruned, "unifrac").to_numpy() == pytest.approx(pu.distance(whole, "unifrac").to_numpy())


def test_a_ladder_of_300_000_tips():
    size = 300_000
    newick = "(" * (size - 1) + "f0:1" + "".join(f",f{k}:1):1" for k in range(1, size)) + ";"
    counts = np.zeros((size, 2), dtype=int)
    counts[[0, size - 1], 0] = counts[0, 1] = 1
    study = pickle.loads(pickle.dumps(with_tree(newick, counts)))
    assert pu.diversity(study, "faith_pd").table["faith_pd"].to_list() == [size, size - 1]
    assert pu.distance(study, "unifrac").to_numpy()[0, 1] == pytest.approx(1 / size)
    assert len(study.tree.root_at_midpoint().prune(["f0", "f7"]).tips) == 2


def test_labels_are_kept_as_written():
    tree = pu.Tree.from_newick("((otu_3:1,'a (b);c':1)'100.0:g__Blautia_A':1,01:2);")
    assert tree.tips == ["otu_3", "a (b);c", "01"]
    assert "100.0:g__Blautia_A" in tree.labels


@pytest.mark.parametrize(
    ("newick", "message"),
    [
        ("((f0,f1),(f2,(f3,f4)));", "needs branch lengths"),
        ("((f0:1,f1:1):1,(f2:1,f3:1):1);", "lacks 1 feature: 'f4'"),
        ("(a:1,b:1);", "shares no id"),
        ("(f0:1,f0:1);", "repeated: 'f0'"),
        ("(f0:1,(f1:1,f2", "cut short"),
        ("(f0:1,f1:1);\n(f0:2,f1:1);", "more than one tree"),
        (None, "needs a tree"),
    ],
)
def test_an_unusable_tree_is_explained(newick, message):
    with pytest.raises(pu.InputError, match=message):
        pu.distance(with_tree(newick), "unifrac")


def test_real_newick_files_match_a_count_of_their_commas(data):
    from polyurn.io.text import load

    for path in sorted((data / "formats" / "newick").iterdir()):
        text = load(path)
        if "bootstrap" in path.name:
            with pytest.raises(pu.InputError, match="more than one tree"):
                pu.Tree.from_newick(text)
        else:
            assert len(pu.Tree.from_newick(text).tips) == "".join(text.split("'")[::2]).count(",") + 1


def test_agglomeration_follows_whole_lineages_and_keeps_totals():
    taxonomy = pl.DataFrame(
        {
            "id": [f"f{k}" for k in range(5)],
            "sequence": ["AC", "CG", "GT", "TA", "AA"],
            "Family": ["f__A", "f__B", "f__A", "f__A", None],
            "Genus": ["g__X", "g__X", "g__", None, ""],
            "Species": list("vwxyz"),
        }
    )
    genera = pu.Study(study_of(COUNTS).counts, taxonomy=taxonomy).agglomerate("Genus")
    assert genera.feature_ids == ["g__X (f__A)", "g__X (f__B)", "unclassified f__A", "unclassified"]
    assert genera.to_numpy().tolist() == [[5, 0, 1], [0, 3, 1], [2, 3, 7], [1, 0, 0]]
    assert genera.taxonomy.columns[1:] == ["Family", "Genus"]
    with pytest.raises(pu.InputError, match="Did you mean 'Genus'"):
        genera.agglomerate("genus")


def test_strain_switches_are_close_pairs_that_avoid_each_other():
    random, side = np.random.default_rng(0), np.arange(40) % 2
    counts = random.poisson(2, (12, 40))
    counts[3], counts[7] = 9 * side, 9 * (1 - side)
    study = with_tree(
        f"({random_newick([f'f{k}' for k in range(12) if k not in (3, 7)])[:-1]}:1,(f3:0.01,f7:0.01):1);", counts
    )
    table, distances = pu.strain_switches(study, max_distance=0.5).table, patristic(study.tree)
    assert {frozenset(pair) for pair in table.select("feature", "other").rows()} == {
        frozenset(pair) for pair, length in distances.items() if 0 < length <= 0.5
    }
    assert table.filter(pl.col("q_value") < 0.1).select("feature", "other", "both").rows() == [("f3", "f7", 0)]
