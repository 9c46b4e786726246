"""Strain switches in dependent samples, and blocks at unequal depths."""

import numpy as np
import polars as pl
import polyurn as pu
import pytest
from builders import study_of
from polyurn.community.cooccurrence import rao_scott_p_values
from scipy import stats


def switches(present, unit=None, **columns):
    """Rows 0 and 1 are close relatives, as are 2 and 3, and so on."""
    plain = study_of(5 * present.astype(int), **columns)
    cherries = ",".join(f"(f{row}:0.01,f{row + 1}:0.01):1" for row in range(0, len(present), 2))
    return pu.strain_switches(pu.Study(plain.counts, plain.samples, tree=f"({cherries});"), unit=unit).table


def mid_p_value(both, first, second, samples):
    null = stats.hypergeom(samples, first, second)
    return null.cdf(both) - null.pmf(both) / 2


def found(table):
    return table.filter(pl.col("q_value") <= 0.1)["feature"].to_list()


def test_three_drifting_subjects_give_only_the_real_switch_in_any_order():
    random, subject = np.random.default_rng(0), np.repeat(list("abc"), 40)
    levels = random.normal(0, 2, (400, 3, 1)) + np.cumsum(random.normal(0, 0.5, (400, 3, 40)), axis=2)
    present = levels.reshape(400, 120) + random.normal(size=(400, 120)) > 0
    present[0] = random.random(120) < 0.5
    present[1] = ~present[0]
    assert len(found(switches(present))) > 20
    table, order = switches(present, "subject", subject=subject), random.permutation(120)
    assert found(table) == ["f0"]
    shuffled = switches(present[:, order], "subject", subject=subject[order])
    assert shuffled["p_value"].to_numpy() == pytest.approx(table["p_value"].to_numpy())


def test_copies_of_a_sample_count_as_about_one():
    present = np.random.default_rng(0).random((60, 40)) < 0.5
    present[1] = ~present[0]
    table = switches(np.repeat(present, 5, axis=1), "subject", subject=np.repeat(np.arange(40), 5))
    assert found(table)[0] == "f0"
    for name, p_value in table.select("feature", "p_value").rows()[1:]:
        first, second = present[int(name[1:]) :][:2]
        exact = mid_p_value((first & second).sum(), first.sum(), second.sum(), 40)
        assert p_value == pytest.approx(exact, rel=0.15)


@pytest.mark.parametrize(("both", "first", "second"), [(0, 20, 20), (10, 50, 50), (5, 95, 10), (3, 30, 30), (0, 9, 12)])
def test_without_a_design_effect_the_test_is_close_to_fisher_s_mid_p_value(both, first, second):
    p_value = rao_scott_p_values(*np.array([[both], [first * second / 100], [first], [second]]), 100, np.ones(1))
    assert np.log(p_value) == pytest.approx(np.log(mid_p_value(both, first, second, 100)), rel=0.1, abs=0.01)


def test_unequal_depths_neither_hide_a_switch_nor_make_one():
    random, side = np.random.default_rng(0), np.arange(200) % 2
    means = np.geomspace(0.05, 20, 200) * np.ones((600, 1))
    means[:2] *= np.where([side, 1 - side], 1, 0.15)
    plain = study_of(random.poisson(means))
    cherries = ",".join(f"(f{row}:0.01,f{row + 1}:0.01):1" for row in range(0, 600, 2))
    table = pu.strain_switches(pu.Study(plain.counts, plain.samples, tree=f"({cherries});")).table
    switch = table.row(0, named=True)
    assert switch["feature"] == "f0"
    assert switch["samples"] * switch["other_samples"] / 200 < switch["both"] < switch["expected"]
    assert found(table[1:]) == []


def test_units_may_be_nested_but_not_crossed():
    present = np.random.default_rng(0).random((20, 48)) < 0.5
    columns = {"cage": np.arange(48) // 8, "mouse": np.arange(48) // 4, "day": np.arange(48) % 4}
    assert switches(present, ["mouse", "cage"], **columns).equals(switches(present, "cage", **columns))
    with pytest.raises(pu.DesignError, match="crossed"):
        switches(present, ["mouse", "day"], **columns)
    present[1::2] = False
    assert switches(present, "cage", **columns).is_empty()


def communities(kinds):
    """Forty samples of one or two compositions, at depths from 1,000 to 30,000, but for two of 60 reads."""
    random = np.random.default_rng(0)
    compositions = random.lognormal(0, 2, (kinds, 300))
    depths = np.r_[60, 60, np.geomspace(1000, 30_000, 38)].astype(int)
    return random.multinomial(depths, (compositions / compositions.sum(axis=1, keepdims=True))[np.arange(40) % kinds]).T


@pytest.mark.parametrize("as_proportions", [False, True])
def test_blocks_follow_composition_and_not_depth(as_proportions):
    one, two = (
        study_of(counts / counts.sum(axis=0) if as_proportions else counts) for counts in map(communities, (1, 2))
    )
    assert pu.blocks(one, rarefy=False).samples["block"].max() > 1
    assert pu.blocks(one).samples["block"].to_list() == [1] * 40
    result = pu.blocks(two)
    assert result.samples["block"].to_list() in ([1, 2] * 20, [2, 1] * 20)
    assert "at 1,000 reads a sample" in repr(result)


def test_a_table_of_presences_keeps_its_rich_and_poor_samples():
    present = np.random.default_rng(0).random((100, 40)) < np.tile([0.8, 0.2], 20)
    assert pu.blocks(study_of(present.astype(int)), threshold=1).samples["block"].to_list() == [1, 2] * 20


def test_a_rich_community_is_one_block_of_samples(real):
    table = real("antibiotics").to_numpy()
    for seed in range(3):
        random = np.random.default_rng(seed)
        counts = random.multinomial(random.choice(table.sum(axis=0), 40), table.sum(axis=1) / table.sum()).T
        assert pu.blocks(study_of(counts[counts.any(axis=1)])).samples["block"].max() == 1
