import itertools

import numpy as np
import polyurn as pu
import pytest
from builders import study_of
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy import special, stats
from studies import random_newick

COUNTS = np.array([[10, 0, 4], [0, 6, 4], [3, 3, 0], [1, 20, 2]])


def test_size_factors_match_their_definition_when_every_feature_has_a_zero():
    counts = COUNTS[:3]
    logs = np.log(np.where(counts > 0, counts, np.nan))
    expected = np.nanmedian(logs - np.nansum(logs, axis=1, keepdims=True) / 3, axis=0)
    assert pu.size_factors(study_of(counts)).to_numpy() == pytest.approx(np.exp(expected - expected.mean()))


def test_simple_transforms_match_their_definitions():
    def transformed(method, **options):
        return pu.transform(study_of(COUNTS), method, **options).to_numpy()

    assert transformed("proportions") == pytest.approx(COUNTS / COUNTS.sum(axis=0))
    assert transformed("clr") == pytest.approx(np.log((COUNTS + 1) / stats.gmean(COUNTS + 1)))
    assert transformed("log") == pytest.approx(np.log1p(COUNTS / pu.size_factors(study_of(COUNTS)).to_numpy()))
    assert transformed("presence").tolist() == (COUNTS >= 2).tolist()
    assert transformed("ranks", top=3).T.tolist() == [[3, 1, 2, 1], [1, 2, 1, 3], [2, 2, 1, 1]]


@pytest.mark.parametrize(("method", "level"), [("anscombe", 0.5), ("vst", 1)])
def test_variance_is_stable_over_three_orders_of_magnitude(method, level):
    means = np.repeat([5, 50, 500, 5000], 50)[:, None]
    counts = np.random.default_rng(0).negative_binomial(20, 20 / (20 + means), (200, 200))
    spreads = pu.transform(study_of(counts), method).to_numpy().std(axis=1).reshape(4, 50).mean(axis=1)
    assert spreads == pytest.approx(level, rel=0.1)


@given(arrays(np.int64, array_shapes(min_dims=2, max_dims=2), elements=st.integers(0, 60)), st.integers(1, 40))
def test_rarefying_gives_exactly_the_depth_from_the_reads_there_are(counts, depth):
    counts = np.column_stack([counts, np.full(len(counts), 40)])
    deep = counts.sum(axis=0) >= depth
    rarefied = study_of(counts).rarefy(depth)
    assert (rarefied.depths == depth).all()
    assert (rarefied.to_numpy() <= counts[:, deep]).all()
    assert ("Rarefying left out" in repr(rarefied)) == (not deep.all())


@pytest.mark.parametrize(("reads", "depth"), [([3, 40, 7, 150], 50), ([10**9, 300, 5 * 10**9, 2], 10**8)])
def test_rarefying_is_hypergeometric_on_any_threads(reads, depth):
    study = study_of(np.tile(np.array(reads)[:, None], 3000))
    drawn, random = study.rarefy(depth, threads=1).to_numpy(), np.random.default_rng(0)
    assert (drawn == study.rarefy(depth, threads=3).to_numpy()).all()
    for row, marked in zip(drawn, reads, strict=True):
        law = stats.hypergeom(sum(reads), marked, depth)
        spread = (row + random.random(3000) - 0.5 - law.mean()) / law.std()
        values, places = np.unique(row, return_inverse=True)
        if law.std() > 100:
            uniform = stats.norm.cdf(spread)
        else:
            uniform = law.cdf(values)[places] - random.random(3000) * law.pmf(values)[places]
        assert stats.kstest(uniform, "uniform").pvalue > 1e-3


def test_diversity_matches_its_definitions_and_rarefied_richness_its_expectation():
    plain = study_of(COUNTS)
    study = pu.Study(plain.counts, plain.samples, tree="((f0:1,f1:2):3,(f2:4,f3:5):6);")
    table = pu.diversity(study).table
    assert table["richness"].to_list() == [3, 3, 3]
    assert table["shannon"].to_numpy() == pytest.approx(stats.entropy(COUNTS))
    assert table["simpson"].to_numpy() == pytest.approx(1 - ((COUNTS / COUNTS.sum(axis=0)) ** 2).sum(axis=0))
    assert table["faith_pd"].to_list() == [19, 20, 17]
    expected = (1 - special.comb(COUNTS.sum(axis=0) - COUNTS, 5) / special.comb(COUNTS.sum(axis=0), 5)).sum(axis=0)
    assert pu.diversity(study, "richness", rarefy=5, repeats=2000).table["richness"].to_numpy() == pytest.approx(
        expected, abs=0.05
    )
    ends = pu.rarefaction_curves(study).table.group_by("sample", maintain_order=True).last()
    assert ends.rows() == [("s0", 14, 3), ("s1", 29, 3), ("s2", 10, 3)]


def test_the_diversity_test_is_not_fooled_by_depth_and_finds_a_real_loss():
    random, group, found = np.random.default_rng(0), np.repeat(["a", "b"], 8), []
    for seed in range(100):
        study = study_of(
            random.multinomial(np.repeat([500, 5000], 8), random.dirichlet(np.full(150, 0.3), 16)).T, group=group
        )
        tests = [
            pu.diversity_test(study, "group", metrics="richness", rarefy=r, permutations=99, seed=seed)
            for r in (None, False)
        ]
        found.append([test.table["p_value"][0] <= 0.05 for test in tests])
    fair, naive = np.mean(found, axis=0)
    assert fair <= 0.11 < 0.9 < naive
    poorer = study.thin(0, features=study.feature_ids[:70], samples=study.sample_ids[8:])
    poorer = pu.Study(poorer.counts, poorer.samples, tree=random_newick(study.feature_ids))
    test = pu.diversity_test(poorer, "group")
    assert (test.table["p_value"].drop_nulls() < 0.01).to_list() == [True] * 4
    assert (test.effects["estimate"] < 0).all()


@pytest.mark.parametrize(
    "analysis",
    [
        pu.size_factors,
        pu.transform,
        pu.diversity,
        pu.distance,
        pu.ordinate,
        pu.rarefaction_curves,
        pu.Study.rarefy,
        pu.blocks,
    ],
)
def test_an_empty_sample_is_named(analysis):
    with pytest.raises(pu.InputError, match="no reads: 's1'"):
        analysis(study_of(COUNTS * [1, 0, 1]))


def test_richness_curves_are_the_mean_over_every_draw_of_reads():
    reads = [0, 0, 0, 0, 1, 1, 2, 3]
    table = pu.rarefaction_curves(study_of(np.bincount(reads)[:, None]), steps=9).table
    expected = [np.mean([len(set(one)) for one in itertools.combinations(reads, depth)]) for depth in table["depth"]]
    np.testing.assert_allclose(table["richness"], expected)
