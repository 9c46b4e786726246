import numpy as np
import polars as pl
import polyurn as pu
import pytest
import studies
from builders import CENTRED, simulate
from hypothesis import given
from hypothesis import strategies as st
from polyurn.abundance.hierarchy import Hierarchy
from polyurn.cli import main
from polyurn.stats.multiplicity import focused_q_values


def with_taxa(effects, seed=0, size=10):
    """Genera of ten features in families of four genera."""
    plain = simulate(np.outer(effects, np.repeat([0, 1], size)), seed, sigma=0.8, group=["a"] * size + ["b"] * size)
    rows = np.arange(len(effects))
    taxonomy = {
        "feature": plain.feature_ids,
        "Family": [f"F{n}" for n in rows // 40],
        "Genus": [f"G{n}" for n in rows // 10],
    }
    return pu.Study(plain.counts, plain.samples, pl.DataFrame(taxonomy), tree=studies.random_newick(plain.feature_ids))


@given(
    st.lists(
        st.tuples(st.integers(0, 99), st.sampled_from([1e-6, 1e-4, 0.002, 0.01, 0.3, np.nan])), min_size=2, max_size=14
    )
)
def test_q_values_are_those_of_trying_every_threshold(nodes):
    parents = np.array([0, *(choice % place for place, (choice, _) in enumerate(nodes[1:], 1))])
    p_values = np.array([*(p for _, p in nodes[:-1]), 0.02])
    paths = [{0}]
    for node, parent in enumerate(parents[1:], 1):
        paths.append(paths[parent] | {node})
    expected = np.full(len(nodes), np.nan)
    for threshold in p_values[~np.isnan(p_values)]:
        reached = set().union(*(paths[node] for node in np.flatnonzero(p_values <= threshold)))
        finest = reached - {parents[node] for node in reached - {0}}
        rate = min(2.88 * threshold * (~np.isnan(p_values)).sum() / len(finest), 1)
        expected[list(reached)] = np.fmin(expected[list(reached)], rate)
    least_below = Hierarchy(parents, [], [], parents[:0]).least_below(p_values)
    np.testing.assert_allclose(focused_q_values(p_values, least_below), expected)


def test_a_small_change_of_a_whole_genus_is_found_there_and_opposite_changes_are_not_lost():
    effects = np.zeros(400)
    effects[50:60], effects[100], effects[101] = 0.7, 3, -3
    result = pu.tree_test(with_taxa(effects, size=20), "group")
    rows = {row["node"]: row for row in result.table.iter_rows(named=True)}
    assert rows["Genus G5"]["q_value"] <= 0.1
    assert rows["Genus G5"]["log2_fold_change"] == pytest.approx(0.7 / np.log(2), abs=0.5)
    assert (rows["Genus G5"]["features"], rows["Genus G5"]["parent"]) == (10, "Family F1")
    assert {"f100", "f101"} <= set(result.findings["node"])
    assert all(
        row["q_value"] >= rows[row["parent"]]["q_value"] for row in rows.values() if row["parent"] and row["q_value"]
    )
    assert result.plot().axes[0].get_yticklabels()


@pytest.mark.parametrize("over", ["taxonomy", "tree"])
@pytest.mark.parametrize("changed", [0, 25])
def test_the_false_discovery_rate_holds_among_the_finest(over, changed):
    shares = []
    for seed in range(25):
        effects = np.where(np.random.default_rng(seed).permutation(200) < changed, 1.6, 0)
        result = pu.tree_test(with_taxa(effects, seed), "group", over=over, method="linear", **CENTRED)
        parents, true = dict(result.table.select("node", "parent").rows()), set()
        for node in (f"f{row}" for row in np.flatnonzero(effects)):
            while node:
                true.add(node)
                node = parents[node]
        shares.append(np.mean([node not in true for node in result.findings["node"]] or [0]))
    assert np.mean(shares) <= 0.1 + 2 * np.std(shares) / 5


def test_bad_input_and_the_command(tmp_path, capsys):
    bare = simulate(np.zeros((20, 6)), group=list("aaabbb"))
    for options, message in [
        ({}, "taxonomy with ranks or a tree"),
        ({"over": "tree"}, "no tree"),
        ({"term": "grp"}, "Did you mean"),
    ]:
        with pytest.raises(pu.InputError, match=message):
            pu.tree_test(bare, "group", **options)
    main(["example", str(tmp_path)])
    main(["tree-test", str(tmp_path), "--formula", "~ batch + group", "--out", str(tmp_path / "out")])
    assert pu.tree_test(pu.example(), "~ batch + group").summary() in capsys.readouterr().out
    assert (tmp_path / "out" / "plot.png").is_file()


def test_without_centring_the_features_are_those_of_differential_abundance():
    study, options = with_taxa(np.repeat([4, -4], 40)), {"method": "linear", "normalization": "total", "center": False}
    result, plain = pu.tree_test(study, "group", **options), pu.differential_abundance(study, "group", **options)
    both = result.table.join(plain.of_term(), left_on="node", right_on="feature")
    np.testing.assert_allclose(both["log2_fold_change"], both["log2_fold_change_right"])
    assert result.findings.height >= 35


def test_the_summary_says_of_units_what_that_of_differential_abundance_says():
    plain = with_taxa(np.zeros(40), size=12)
    study = pu.Study(plain.counts, plain.samples.with_columns(cage=np.tile(list("ABCDEF"), 4)), plain.taxonomy)
    result, fit = (
        call(study, "group", unit="cage", method="linear") for call in (pu.tree_test, pu.differential_abundance)
    )
    assert result.dependence_notes == fit.dependence_notes != []
    for words in ("come from 6 units of 'cage'", *fit.dependence_notes, "Each id of 'cage' stands under every level"):
        assert words in result.summary() and words in fit.summary()
