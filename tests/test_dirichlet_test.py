import itertools
import pickle

import numpy as np
import polars as pl
import polyurn as pu
import pytest
from builders import study_of
from dirichlet_calibration import DESIGNS, composition, null_rejections
from polyurn.cli import main
from scipy import optimize, stats
from studies import pool, resample


def frame(shares, **labels):
    return pl.DataFrame(np.asarray(shares), schema=[f"c{k}" for k in range(len(shares[0]))], orient="row").with_columns(
        pl.Series(name, values) for name, values in labels.items()
    )


def draw(random, *groups, depth=None):
    """Each group is its parameters and its size."""
    shares = np.vstack([random.dirichlet(alpha, size) for alpha, size in groups])
    labels = np.repeat(list("abcdef")[: len(groups)], [size for _, size in groups])
    return frame(shares if depth is None else random.multinomial(depth, shares), group=labels)


def quick(data, **options):
    return pu.dirichlet_test(data, "group", **{"permutations": 199, "simulations": 0, "threads": 1, **options})


@pytest.mark.parametrize(
    ("name", "dropped", "floored", "paper_fit"),
    [
        ("soil_arg", (7, 650.6183, 0.0001), (8, 767.958, 1.03e-125, 0.0001), 0.55),
        ("soil_bac", (12, 258.1862, 0.028), (12, 258.1862, 1.32e-19, 0.0266), 0.479),
        ("sheep_arg", (9, 28.3443, 0.574), (9, 28.3443, 0.057, 0.586), 0.484),
        ("sheep_bac", (4, 4.3749, 0.777), (5, 8.3245, 0.597, 0.898), 0.511),
    ],
)
def test_the_paper_s_numbers(data, name, dropped, floored, paper_fit):
    def within_monte_carlo_error(published, draws):
        return pytest.approx(published, abs=3 * np.sqrt(published * (1 - published) * (1 / draws + 1 / 9999)))

    drop = pu.dirichlet_test(composition(name), zeros="drop", simulations=0)
    assert (len(drop.categories), drop.statistic) == (dropped[0], pytest.approx(dropped[1], abs=6e-5))
    assert drop.p_value == within_monte_carlo_error(dropped[2], 5000)
    floor = pu.dirichlet_test(composition(name), zeros="floor", simulations=9999)
    assert (len(floor.categories), floor.statistic) == (floored[0], pytest.approx(floored[1], abs=6e-4))
    assert floor.p_chi2 == pytest.approx(floored[2], rel=5e-3, abs=0)
    assert floor.p_value == within_monte_carlo_error(floored[3], 5000)
    assert floor.p_fit_paper == within_monte_carlo_error(paper_fit, 10_000)


def test_the_paper_s_rule_drops_a_fifth_of_one_table_and_says_so(data):
    test = pu.dirichlet_test(composition("sheep_bac"), "season", zeros="drop", simulations=0)
    assert "6 dropped (20.9% of the composition)" in repr(test)
    assert test.pooled.filter(feature="Tenericutes")["largest_share"].item() == pytest.approx(0.808, abs=1e-3)


@pytest.mark.parametrize("name", DESIGNS)
def test_the_default_test_holds_its_level_and_the_chi_square_does_not(data, name):
    """A quick version of benches/dirichlet_calibration.py."""
    runs = 1000
    permutation, chi2 = null_rejections(name, runs, permutations=99)
    assert stats.binomtest(round(permutation * runs), runs, 0.05, "greater").pvalue > 0.005
    assert chi2 > 0.09


@pytest.mark.parametrize("scenario", ["no effect", "one group shallow"])
def test_real_counts_hold_the_level_even_at_unequal_depths(data, scenario):
    common = pool("oral").filter_features(min_prevalence=0.6)
    tests = [quick(resample(common, (8, 8), scenario, seed).study, permutations=39) for seed in range(150)]
    assert stats.binomtest(sum(test.p_value <= 0.05 for test in tests), 150, 0.05, "greater").pvalue > 0.005
    assert (np.mean(["thinned" in repr(test) for test in tests]) > 0.9) == (scenario != "no effect")


@pytest.mark.parametrize("depth", [None, 400])
def test_the_exact_p_value_matches_enumeration_with_scipy(depth):
    data = draw(np.random.default_rng(3), ([3, 5, 8], 3), ([6, 5, 4], 4), depth=depth)
    values = data.drop("group").to_numpy()

    def height(rows):
        def density(x):
            if depth:
                return -stats.dirichlet_multinomial.logpmf(values[rows], np.exp(x), depth).sum()
            return -stats.dirichlet.logpdf(values[rows].T, np.exp(x)).sum()

        return -optimize.minimize(density, np.ones(3), method="BFGS").fun

    splits = [np.isin(range(7), chosen) for chosen in itertools.combinations(range(7), 3)]
    null = 2 * (np.array([height(split) + height(~split) for split in splits]) - height(slice(None)))
    test = quick(data)
    assert np.sort(test.null) == pytest.approx(np.sort(null), abs=1e-4)
    assert (test.statistic, test.df) == (pytest.approx(null[0], abs=1e-5), 3)
    assert (test.p_value, test.table["exact"][0]) == ((null >= null[0]).mean(), True)


def test_small_designs_have_their_known_least_p_values():
    random, low, high, other = np.random.default_rng(0), [90, 10, 10], [10, 90, 10], [10, 10, 90]
    assert quick(draw(random, (low, 4), (high, 4))).p_value == pytest.approx(2 / 70)
    pairs = quick(draw(random, (low, 2), (high, 2), (other, 2)))
    assert pairs.p_value == pytest.approx(1 / 15)
    assert "no p-value below 0.0667" in repr(pairs)


def test_an_explicit_matrix_is_used_as_given():
    data = draw(np.random.default_rng(0), ([3, 5, 8], 4), ([6, 5, 4], 4))
    order = np.array([0, 5, 2, 7, 4, 1, 6, 3])
    test = quick(data, permutations=[np.arange(8), order])
    assert test.null == pytest.approx(
        [test.statistic, quick(data.with_columns(pl.col("group").gather(order))).statistic]
    )
    with pytest.raises(pu.InputError, match="Subtract 1"):
        quick(data, permutations=[order + 1])


def test_units_choose_the_valid_permutations():
    random = np.random.default_rng(0)
    subjects = random.dirichlet([2, 2, 2, 2], 8)
    before, after = ([random.dirichlet(800 * one * shift) for one in subjects] for shift in ([1] * 4, [1.5, 1, 1, 1]))
    paired = frame(before + after, group=["a"] * 8 + ["b"] * 8, subject=list(range(8)) * 2)
    within = quick(paired, unit="subject", permutations=999)
    assert (within.p_value, within.table["permuted"][0]) == (2 / 256, "within each subject")
    assert quick(paired.drop("subject")).p_value > 0.3

    rejections, subject = [], np.repeat(range(10), [2, 3, 4, 5, 6] * 2)
    for _ in range(200):
        means = random.dirichlet([3, 3, 3], 10)[subject]
        repeated = frame(
            [random.dirichlet(100 * mean) for mean in means], group=random.permutation(10)[subject] < 5, subject=subject
        )
        rejections.append(
            [quick(repeated, unit="subject").p_value <= 0.05, quick(repeated.drop("subject")).p_value <= 0.05]
        )
    whole, naive = np.mean(rejections, axis=0)
    assert whole < 0.09 < 0.4 < naive


@pytest.mark.parametrize("depth", [None, 2000])
def test_a_class_that_one_group_lacks_is_detected_and_named(depth):
    data = draw(np.random.default_rng(0), ([20, 30, 10, 25, 8], 6), ([20, 30, 10, 25, 8], 6), depth=depth)
    data = data.with_columns(c4=pl.when(pl.col("group") == "a").then("c4"))
    test = quick(data, permutations=999)
    assert test.p_value == pytest.approx(2 / 924)
    assert test.drivers.filter(pl.col("p_adjusted") <= 0.05).select("feature", "highest").rows() == [("c4", "a")]
    assert quick(data, zeros="drop").p_value > 0.05


@pytest.mark.parametrize("depth", [None, 3000])
def test_drivers_hold_the_family_wise_rate_beside_a_class_that_really_rises(depth):
    random, alpha = np.random.default_rng(0), np.array([30, 25, 20, 15, 12, 10, 8, 6, 5, 4])
    found = [
        set(
            quick(draw(random, (alpha, 8), (alpha * np.r_[3, [1] * 9], 8), depth=depth)).drivers.filter(
                pl.col("p_adjusted") <= 0.05
            )["feature"]
        )
        for _ in range(300)
    ]
    assert np.mean(["c0" in names for names in found]) > 0.95
    assert stats.binomtest(sum(bool(names - {"c0"}) for names in found), 300, 0.05, "greater").pvalue > 0.005


@pytest.mark.parametrize("as_proportions", [False, True])
@pytest.mark.parametrize(("rise", "thinning"), [(1, 5), (8, 1)], ids=["one group shallow", "a dominant class rises"])
def test_rare_classes_are_drivers_only_by_their_own_reads(rise, thinning, as_proportions):
    means = np.r_[3000, np.geomspace(300, 30, 12), np.geomspace(10, 0.005, 30)]
    second, wrong = np.arange(30) >= 15, 0
    for seed in range(200):
        random = np.random.default_rng(seed)
        amounts = means * random.lognormal(0, 0.7, (30, len(means)))
        amounts[second, 0] *= rise
        depths = random.integers(3000, 6000, 30) // np.where(second, thinning, 1)
        counts = random.multinomial(depths, amounts / amounts.sum(axis=1, keepdims=True))
        table = frame(counts / depths[:, None] if as_proportions else counts, group=np.where(second, "b", "a"))
        drivers = quick(table, min_proportion=0, permutations=99).drivers
        named = set(drivers.filter(pl.col("p_adjusted") <= 0.05)["feature"])
        assert rise == 1 or "c0" in named
        assert all(row[f"share[{row['highest']}]"] > 0 for row in drivers.rows(named=True))
        wrong += bool(named - {"c0"})
    assert wrong <= stats.binom.ppf(0.995, 200, 0.05)


def test_pairs_are_the_two_group_tests_with_holm_s_adjustment():
    data = draw(np.random.default_rng(0), ([9, 9, 9], 5), ([9, 9, 9], 5), ([40, 5, 5], 5))
    pairs = quick(data).pairwise
    assert pairs["term"].to_list() == ["group[b vs a]", "group[c vs a]", "group[c vs b]"]
    alone = quick(data.filter(pl.col("group") != "c"))
    assert pairs.row(0)[1:3] == pytest.approx((alone.statistic, alone.p_value))
    assert pairs["p_adjusted"].to_list() == pytest.approx([alone.p_value, 3 / 126, 3 / 126])


@pytest.mark.parametrize(
    ("groups", "depth"),
    [
        ([([2, 5, 9, 20, 0.5], 12)] * 2, None),
        ([([40, 9, 200, 20], 3)] * 6, None),
        ([([0.05, 0.3], 10)] * 2, None),
        ([([2, 5, 9, 0.3], 12)] * 2, 200),
    ],
)
def test_the_test_of_fit_is_uniform_on_data_from_the_model(groups, depth):
    random = np.random.default_rng(0)
    options = {"permutations": 1, "simulations": 49, "pairwise": False}
    p_values = np.array([quick(draw(random, *groups, depth=depth), seed=seed, **options).p_fit for seed in range(400)])
    assert stats.kstest(p_values - random.random(400) / 50, "uniform").pvalue > 1e-3


@pytest.mark.parametrize(
    "modes", [([40, 10], [10, 40]), ([40, 10, 20], [10, 40, 20]), ([30, 5, 20, 5, 9], [5, 30, 5, 20, 9])]
)
def test_the_test_of_fit_rejects_a_mixture_and_the_paper_s_cannot(modes):
    random = np.random.default_rng(0)
    mixed = [
        frame([random.dirichlet(modes[k]) for k in random.integers(2, size=24)], group=["a", "b"] * 12)
        for _ in range(60)
    ]
    tests = [quick(data, permutations=1, simulations=199) for data in mixed]
    assert np.mean([test.p_fit <= 0.05 for test in tests]) > 0.8
    assert min(test.p_fit_paper for test in tests) > 0.3


def test_simulated_shares_that_underflow_spoil_nothing():
    logs = np.random.default_rng(0).uniform(-700, 0, (12, 3)) * (1 - np.eye(3)[np.arange(12) % 3])
    test = quick(frame(np.exp(logs), group=["a", "b"] * 6), simulations=500)
    assert np.isfinite([test.statistic, *test.null]).all()
    assert 0.2 < test.p_fit_paper < 0.8


def test_a_study_gives_the_frame_s_result_on_any_threads_and_pickles(tmp_path):
    data = draw(
        np.random.default_rng(0),
        ([3, 5, 8, 0.01, 0.01], 9),
        ([6, 5, 4, 0.01, 0.01], 9),
        ([6, 5, 4, 0.01, 0.01], 9),
        depth=900,
    )
    study = study_of(data.drop("group").to_numpy().T, group=data["group"])
    first, second = (
        pu.dirichlet_test(data, threads=1),
        pickle.loads(pickle.dumps(pu.dirichlet_test(study, "group", threads=3))),
    )
    assert first.table.equals(second.table)
    assert first.settings["model"] == "dirichlet_multinomial"
    assert len(second.write(tmp_path, plots=True)) == 8


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"group": pl.Series(list("aaabbbbc"))}, {}, "only one sample: 'c'"),
        ({"group": pl.lit("a")}, {}, "nothing to compare"),
        ({"group": pl.Series([None, *"aaabbbb"])}, {}, "missing.*'row 1'"),
        ({f"c{k}": pl.col(f"c{k}").first().over("group") for k in range(3)}, {}, "rows of group 'a' are identical"),
        ({"c1": -pl.col("c1")}, {}, "'c1' in sample 'row 1'.*negative"),
        ({"animal": pl.int_range(8)}, {}, "add up to 1 without 'animal'"),
        ({}, {"min_proportion": 0.99}, "Fewer than two classes"),
        ({}, {"model": "dirichlet_multinomial"}, "needs counts"),
        ({}, {"zeros": "flor"}, "Did you mean 'floor'"),
        ({}, {"unit": "grup"}, "Did you mean 'group'"),
        ({}, {"permutations": 0}, "permutations must be"),
    ],
)
def test_bad_input_is_explained(change, options, message):
    data = draw(np.random.default_rng(0), ([3, 5, 8], 4), ([6, 5, 4], 4))
    with pytest.raises(pu.InputError, match=message):
        quick(data.with_columns(**change), **options)


def test_the_subcommands_read_a_table_with_one_row_for_each_sample(tmp_path, capsys):
    data = draw(np.random.default_rng(0), ([3, 5, 8], 4), ([9, 5, 2], 4)).select("group", pl.exclude("group"))
    data[2, "c1"] = None
    path = str(tmp_path / "shares.csv")
    data.write_csv(path, null_value="NA", quote_style="non_numeric")
    for arguments, expected in [
        (["dirichlet-test", path], pu.dirichlet_test(data)),
        (["dirichlet-test", path, "--group", "group", "--zeros", "floor"], pu.dirichlet_test(data, zeros="floor")),
        (["dirichlet-fit", path], pu.fit_dirichlet(data)),
        (["dirichlet-power", path, "--sizes", "4-5,9"], pu.dirichlet_power(data, sizes=[4, 5, 9])),
        (["dirichlet-power", "--alphas", "9,3", "--alphas", "3,9"], pu.dirichlet_power(alphas=[[9, 3], [3, 9]])),
    ]:
        main([*arguments, "--out", str(tmp_path / "out")])
        assert expected.summary() in capsys.readouterr().out
