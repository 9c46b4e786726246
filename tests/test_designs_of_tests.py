"""How the tests of communities follow the design: sign flips, F₂, units, nesting and depth."""

import itertools

import numpy as np
import polars as pl
import polyurn as pu
import pytest
from builders import study_of
from polars.testing import assert_frame_equal
from scipy import stats
from scipy.spatial.distance import pdist, squareform

QUICK = {"permutations": 99, "threads": 1}


def euclidean(points, **columns):
    samples = pl.DataFrame({"sample": [f"s{k}" for k in range(len(points))], **columns})
    return pu.Distances(squareform(pdist(np.reshape(points, (len(points), -1)))), samples=samples)


def first_p(test):
    return test.table["p_value"][0]


def residuals(values, *columns):
    design = np.column_stack(columns).astype(float)
    return values - design @ np.linalg.lstsq(design, values)[0]


def test_one_factor_permutes_anderson_s_f2():
    random, labels = np.random.default_rng(0), np.repeat([0, 1, 2], [2, 2, 4])
    points = random.normal(size=(8, 3)) * (1 + labels)[:, None]

    def f2(labels):
        groups = [points[labels == one] for one in range(3)]
        between = sum(len(one) * np.square(one.mean(axis=0) - points.mean(axis=0)).sum() for one in groups)
        return between / sum((1 - len(one) / 8) * one.var(axis=0, ddof=1).sum() for one in groups)

    null = np.array([f2(np.array(one)) for one in set(itertools.permutations(labels))])
    test = pu.permanova(euclidean(points, group=[f"g{one}" for one in labels]), "group")
    assert first_p(test) == pytest.approx((null >= f2(labels) - 1e-9).mean())
    assert np.sort(test.null["group"]) == pytest.approx(np.sort(null) * test.table["statistic"][0] / f2(labels), 1e-4)


def test_a_factor_of_whole_units_is_tested_on_their_centroids():
    random, cage = np.random.default_rng(0), np.repeat(range(9), [2, 4, 3, 2, 6, 2, 1, 3, 2])
    points = random.normal(size=(9, 3))[cage] + random.normal(size=(len(cage), 3))
    means = np.array([points[cage == one].mean(axis=0) for one in range(9)])
    test = pu.permanova(euclidean(points, diet=cage < 4, cage=cage), "diet", unit="cage")
    assert first_p(test) == first_p(pu.permanova(euclidean(means, diet=np.arange(9) < 4), "diet"))


def test_the_flips_of_a_term_of_two_columns_match_their_definition():
    random, subject = np.random.default_rng(0), np.repeat(range(7), [3, 4, 5, 3, 4, 3, 6])
    phase = np.concatenate([np.arange(size) % 3 for size in np.bincount(subject)])
    x, points = random.normal(size=28), random.normal(size=(28, 4))
    others = [np.eye(7)[subject], x]
    tested = np.linalg.qr(residuals(np.eye(3)[phase][:, 1:], *others))[0]
    flipped = [
        residuals(np.array(one)[subject, None] * tested, *others) for one in itertools.product([1, -1], repeat=7)
    ]
    parts = [(subject == one)[:, None] * tested for one in range(7)]
    variances = np.array(
        [
            np.square(one.T @ residuals(points, *others)).sum() / np.square(residuals(one, *others)).sum()
            for one in parts
        ]
    )
    null = np.array([np.square(one.T @ points).sum() / (variances[subject] @ np.square(one)).sum() for one in flipped])
    test = pu.permanova(euclidean(points, phase=phase, x=x, subject=subject), "~ C(phase) + x", unit="subject")
    assert test.table.select("p_value", "permuted", "permutations", "test").row(0) == (
        (null >= null[0] - 1e-9).mean(),
        "within each subject",
        128,
        "sign flips",
    )
    assert np.sort(test.null["phase"]) == pytest.approx(np.sort(null) * test.table["statistic"][0] / null[0], 1e-4)


def test_the_rotations_of_a_phase_match_their_definition_in_any_order_of_the_table():
    random, (subject, day) = np.random.default_rng(0), np.indices((2, 12)).reshape(2, -1)
    points, late = random.normal(size=(24, 3)), day >= 8
    slopes = 0.1 * np.outer(day - 5.5, day - 5.5) / 6**2
    covariances = (subject == subject[:, None]) * ((1 - 3 / 12) ** np.abs(day - day[:, None]) + slopes)
    shifts = itertools.product(range(12), repeat=2)
    rotated = [residuals(1.0 * ((day + np.array(one)[subject]) % 12 >= 8), np.eye(2)[subject]) for one in shifts]
    null = np.array([np.square(one @ points).sum() / (one @ covariances @ one) for one in rotated])
    for order in (np.arange(24), random.permutation(24)):
        distances = euclidean(points[order], late=late[order], day=day[order], subject=subject[order])
        test = pu.permanova(distances, "late", unit="subject")
        assert test.table.select("p_value", "permuted", "test").row(0) == (
            (null >= null[0] - 1e-9).mean(),
            "as series within each subject in the order of 'day', for these 2 subject units only",
            "rotations",
        )
        assert np.sort(test.null["late"]) == pytest.approx(np.sort(null) * test.table["statistic"][0] / null[0])


def test_the_dirichlet_test_names_a_class_that_changes_late_in_a_phase_of_three_series():
    random, (subject, day) = np.random.default_rng(0), np.indices((3, 20)).reshape(2, -1)
    logs = random.normal(0, 0.2, (8, 60)) + np.outer([2] + [0] * 7, (day >= 9) & (day < 14))
    study = study_of(np.exp(logs) / np.exp(logs).sum(axis=0), drug=(day >= 8) & (day < 14), subject=subject, day=day)
    test = pu.dirichlet_test(study, "drug", unit="subject", simulations=0)
    assert test.table["test"][0] == "rotations"
    assert test.p_value < 0.02
    assert test.drivers.filter(pl.col("p_adjusted") <= 0.05)["feature"].to_list() == ["f0"]


def test_diversity_in_unequal_groups_permutes_welch_s_test():
    study = study_of(np.random.default_rng(0).integers(1, 200, (12, 10)), group=np.arange(10) < 3)
    test = pu.diversity_test(study, "group", metrics="shannon", rarefy=False)
    expected = stats.permutation_test(
        np.split(test.diversity.table["shannon"].to_numpy(), [3]),
        lambda *groups: stats.ttest_ind(*groups, equal_var=False).pvalue,
        alternative="less",
    )
    assert first_p(test) == pytest.approx(expected.pvalue)


@pytest.mark.parametrize("test", [pu.graph_test, pu.dispersion_test, pu.dirichlet_test])
@pytest.mark.parametrize(("mice", "expected"), [((3, 3), "permutations"), ((6, 2), "sign flips")])
def test_cages_trade_places_only_if_the_groups_have_them_equally_large(test, mice, expected):
    cage = np.repeat(range(12), np.repeat(mice, 6))
    study = study_of(np.random.default_rng(0).integers(50, 200, (8, len(cage))), diet=cage < 6, cage=cage)
    assert test(study, "diet", unit="cage", **QUICK).table["test"][0] == expected


def test_the_graph_test_breaks_ties_by_the_length_of_the_pure_edges():
    test = pu.graph_test(euclidean([0, 1, 3, 7, 15, 31], group=list("aaabbb")), "group")
    assert test.p_value == 0.1
    # Each has three pure edges, and they are shorter in the first.
    close, far = (pu.graph_test(euclidean([0, 1, 3, 7, 15, 31], g=list(one)), "g") for one in ("aaabba", "abbaaa"))
    assert close.statistic == far.statistic == 3
    assert close.p_value < far.p_value


def test_the_diversity_of_pairs_gets_scipy_s_test_of_their_differences():
    counts = np.random.default_rng(0).integers(1, 200, (12, 16))
    study = study_of(counts, visit=["a"] * 8 + ["b"] * 8, subject=list("ABCDEFGH") * 2)
    test = pu.diversity_test(study, "visit", unit="subject", metrics="shannon", rarefy=False)
    differences = np.subtract(*test.diversity.table["shannon"].to_numpy().reshape(2, 8))
    assert first_p(test) == pytest.approx(
        stats.permutation_test([differences], np.mean, permutation_type="samples").pvalue
    )


def test_group_by_time_with_two_visits_is_the_test_of_the_subjects_differences():
    random, (subject, visit) = np.random.default_rng(0), np.indices((12, 2)).reshape(2, -1)
    points = (
        9 * random.normal(size=(12, 3))[subject] + random.normal(size=(24, 3)) + 2 * (visit * (subject < 6))[:, None]
    )
    distances = euclidean(points, group=subject < 6, visit=visit > 0, subject=subject)
    found = pu.permanova(distances, "~ group * visit", unit="subject").table["p_value"][2]
    expected = first_p(pu.permanova(euclidean(points[1::2] - points[::2], group=np.arange(12) < 6), "group"))
    assert found == pytest.approx(expected, rel=0.25)


@pytest.mark.parametrize(
    ("cages", "expected"),
    [
        (6, ["by whole cage", "within each cage", "within each cage"]),
        (
            4,
            [
                "by whole cage",
                "by whole mouse, for these 4 cage units only",
                "within each mouse, for these 4 cage units only",
            ],
        ),
    ],
)
def test_each_term_is_judged_against_the_outermost_units_that_it_allows(cages, expected):
    cage, mouse, day = np.indices((cages, 2, 3)).reshape(3, -1)
    columns = {"cage": cage, "mouse": 2 * cage + mouse, "day": day, "diet": cage % 2 > 0, "drug": mouse > 0}
    distances = euclidean(np.random.default_rng(0).normal(size=(len(cage), 3)), **columns)
    for unit in (["cage", "mouse"], ["mouse", "cage"]):
        table = pu.permanova(distances, "~ diet + drug + I(day)", unit=unit, **QUICK).table
        assert table["permuted"][:3].to_list() == expected


def test_a_term_must_stand_out_against_each_of_two_crossed_units():
    random, (subject, site, visit) = np.random.default_rng(0), np.indices((8, 6, 2)).reshape(3, -1)
    points = visit * np.array([9, -1, -1, -1, -1, 0])[site] + random.normal(size=96) / 9
    distances = euclidean(points, subject=subject, site=site, visit=visit > 0)
    assert first_p(pu.permanova(distances, "visit", unit="subject")) < 0.01
    assert first_p(pu.permanova(distances, "visit", unit=["subject", "site"])) > 0.5


@pytest.mark.parametrize("test", [pu.permanova, pu.graph_test, pu.dispersion_test, pu.dirichlet_test])
@pytest.mark.parametrize(("subjects", "length", "memory"), [(10, 8, 1), (3, 30, 0.7)])
def test_series_that_wander_do_not_differ_by_phase(test, subjects, length, memory):
    random, (subject, day) = np.random.default_rng(0), np.indices((subjects, length)).reshape(2, -1)
    weights, rejections = np.tril(memory ** np.abs(np.subtract.outer(range(length), range(length)))), 0
    for _ in range(40):
        logs = (random.normal(0, 0.4, (8, subjects, length)) @ weights.T).reshape(8, -1)
        late = (day < length / 2) == (random.random(subjects) < 0.5)[subject]
        study = study_of(np.exp(logs) / np.exp(logs).sum(axis=0), late=late, subject=subject)
        options = {"simulations": 0} if test is pu.dirichlet_test else {}
        rejections += first_p(test(study, "late", unit="subject", **options, **QUICK)) <= 0.05
    assert rejections <= stats.binom.ppf(0.995, 40, 0.05)


def test_the_dirichlet_test_of_series_finds_a_shared_change_and_names_its_class():
    random, (subject, day) = np.random.default_rng(0), np.indices((9, 6)).reshape(2, -1)
    logs = random.normal(size=(9, 8))[subject] + random.normal(0, 0.2, (54, 8)) + np.outer(day > 3, [2] + [0] * 7)
    frame = pl.DataFrame(np.exp(logs), list("abcdefgh")).with_columns(phase=day // 2, subject=subject, run=day % 2)
    test = pu.dirichlet_test(frame, "phase", unit=["subject", "run"], simulations=0)
    assert (test.p_value, test.table["test"][0]) == (2 / 512, "sign flips")
    assert test.drivers.filter(pl.col("p_adjusted") <= 0.05)["feature"].to_list() == ["a"]
    assert (test.pairwise["p_adjusted"] <= 0.05).to_list() == [False, True, True]


def test_the_dispersion_test_finds_the_centroids_again():
    points = np.random.default_rng(3).normal(size=(9, 2))
    group = np.arange(9) < 4
    points[group] += points[~group].mean(axis=0) - points[group].mean(axis=0)

    def f(members):
        sides = points[members], points[~members]
        return stats.f_oneway(
            *(np.square(one - one.mean(axis=0)).sum(axis=1) * len(one) / (len(one) - 1) for one in sides)
        ).statistic

    null = np.array([f(np.isin(range(9), chosen)) for chosen in itertools.combinations(range(9), 4)])
    test = pu.dispersion_test(euclidean(points, group=group), "group")
    assert np.sort(test.null["group"]) == pytest.approx(np.sort(null) * test.table["statistic"][0] / null[0])
    assert first_p(test) == (null >= null[0] - 1e-9).mean()


def test_single_precision_changes_no_p_value_of_the_dispersion_test():
    random, group = np.random.default_rng(0), np.arange(9) < 4
    distances = euclidean(random.normal(size=(9, 2)) + 1e3 * group[:, None], group=group)
    splits = [np.argsort(~np.isin(range(9), chosen), kind="stable") for chosen in itertools.combinations(range(9), 4)]
    given = pu.dispersion_test(distances, "group", permutations=splits[1:])
    assert first_p(given) == first_p(pu.dispersion_test(distances, "group"))


def test_the_dispersion_test_holds_its_level_in_many_small_groups():
    random, group = np.random.default_rng(0), [f"g{k // 3}" for k in range(60)]
    tests = (
        pu.dispersion_test(euclidean(random.normal(size=(60, 9)), group=group), "group", **QUICK) for _ in range(40)
    )
    assert sum(first_p(test) <= 0.05 for test in tests) <= stats.binom.ppf(0.995, 40, 0.05)


@pytest.mark.parametrize("by", ["margin", "terms"])
def test_a_nested_term_gets_its_sum_of_squares_and_the_rows_add_up(by):
    points, cage = np.random.default_rng(0).normal(size=(24, 3)), np.arange(24) // 3
    distances = euclidean(points, donor=cage < 4, cage=[f"c{one}" for one in cage])
    table = pu.permanova(distances, "~ donor + cage", by=by).table
    total, in_donors, in_cages = (
        np.square(residuals(points, np.eye(8)[one])).sum() for one in (0 * cage, cage // 4, cage)
    )
    assert table.select("term", "df").rows() == [("donor", 1), ("cage", 6), ("Residual", 16), ("Total", 23)]
    assert table["sum_of_squares"].to_list() == pytest.approx(
        [total - in_donors, in_donors - in_cages, in_cages, total]
    )
    assert table["permuted"].to_list() == ["by whole cage", "freely", None, None]
    with pytest.raises(pu.DesignError, match="cannot be told apart"):
        pu.permanova(euclidean(points, a=cage < 4, b=cage >= 4), "~ a + b")


def test_a_slash_nests_as_a_sum_does():
    points, cage = np.random.default_rng(0).normal(size=(24, 3)), np.arange(24) // 3
    distances = euclidean(points, donor=cage < 4, cage=[f"c{one}" for one in cage])
    slash, plus = (pu.permanova(distances, f"~ donor {sign} cage").table for sign in "/+")
    assert_frame_equal(slash.drop("term")[:1], plus.drop("term")[:1])
    assert_frame_equal(slash.select("df", "statistic"), plus.select("df", "statistic"))


@pytest.mark.parametrize("formula", ["~ donor / {}", "~ donor + donor:{}", "~ x + donor / {}"])
@pytest.mark.parametrize("cages", [7, 8])
def test_a_slash_nests_ids_that_start_again_in_each_group(formula, cages):
    random, cage = np.random.default_rng(0), np.arange(3 * cages) // 3
    ids = {"cage": [f"c{one}" for one in cage], "pen": [f"p{one % 4}" for one in cage]}
    distances = euclidean(random.normal(size=(len(cage), 3)), donor=cage < 4, x=random.random(len(cage)), **ids)
    unique, shared = (pu.permanova(distances, formula.format(one)).table.filter(term="donor") for one in ids)
    assert shared["permuted"][0] == "by whole donor:pen"
    assert_frame_equal(unique.drop("permuted"), shared.drop("permuted"))
    assert pu.permanova(distances, "~ donor * pen", **QUICK).table["permuted"][0] == "freely"


@pytest.mark.parametrize("by", ["margin", "terms"])
@pytest.mark.parametrize("permutations", [99, [np.arange(20)[::-1]]])
def test_an_interaction_with_an_empty_cell_is_tested_on_what_remains(by, permutations):
    points, (a, b) = np.random.default_rng(0).normal(size=(20, 3)), np.divmod(np.arange(20) // 4, 2)
    distances = euclidean(points, a=[f"a{one}" for one in a], b=b > 0)
    table = pu.permanova(distances, "~ a * b", by=by, permutations=permutations).table
    additive, cells = (
        np.square(residuals(points, *columns)).sum() for columns in ([np.eye(3)[a], b], [np.eye(5)[2 * a + b]])
    )
    assert table["df"].to_list() == [2, 1, 1, 15, 19]
    assert table["statistic"][2] == pytest.approx((additive - cells) / (cells / 15))
    assert table["p_value"][:3].null_count() == 0


def test_a_term_under_an_interaction_and_its_effect_do_not_depend_on_the_reference():
    counts, (rinse, group) = np.random.default_rng(0).integers(1, 200, (12, 17)), np.divmod(np.arange(17) // 3, 2)
    for names in ("abc", "cba"):
        study = study_of(counts, rinse=[names[one] for one in rinse], group=group > 0)
        test = pu.diversity_test(study, "~ rinse * group", metrics="shannon", rarefy=False, **QUICK)
        # The effect accounts for exactly the sum of squares that is tested.
        explained = np.square(test.effects["estimate"][2] * residuals(1.0 * group, np.eye(3)[rinse])).sum()
        assert explained == pytest.approx(test.table["sum_of_squares"][1])
        for one in (test, pu.permanova(study, "~ rinse * group", **QUICK)):
            assert "is taken over all samples, without that interaction" in one.summary()


def test_an_interaction_with_nothing_left_gets_nulls_and_a_note_and_the_others_finish():
    a, b = np.divmod(np.arange(12) // 4, 2)
    study = study_of(np.random.default_rng(0).integers(1, 200, (12, 12)), a=a > 0, b=b > 0, x=np.arange(12) % 4 / 3)
    diversity = pu.diversity_test(study, "~ a * b + x", metrics="shannon", **QUICK)
    for test in (pu.permanova(study, "~ a * b + x", **QUICK), diversity):
        assert test.table["p_value"][:4].is_null().to_list() == [False, False, False, True]
        assert "a:b cannot be tested" in repr(test)
    assert diversity.effects["estimate"].is_null().to_list() == [False, False, False, True]
    assert "needs an empty cell" in diversity.summary()


@pytest.mark.parametrize("by", ["margin", "terms"])
def test_an_interaction_that_another_term_repeats_is_an_error_that_names_both(by):
    a, b = np.divmod(np.arange(16) // 4, 2)
    distances = euclidean(np.random.default_rng(0).normal(size=16), a=a > 0, b=b > 0, plate=a == b)
    with pytest.raises(pu.DesignError, match=r"(?=.*'a:b')(?=.*'plate').*cannot be told apart"):
        pu.permanova(distances, "~ a * b + plate", by=by)


@pytest.mark.parametrize(
    "test", [pu.permanova, pu.diversity_test, pu.graph_test, pu.dispersion_test, pu.dirichlet_test]
)
def test_a_result_says_how_ids_that_repeat_under_every_level_were_read(test):
    counts = np.random.default_rng(0).integers(50, 200, (8, 12))
    study = study_of(counts, diet=np.arange(12) < 6, mouse=list("ABCDEF") * 2)
    assert "Each id of 'mouse' stands under every level of diet" in test(study, "diet", unit="mouse", **QUICK).summary()


@pytest.fixture
def uneven():
    depths = np.array([30, *range(1000, 1007), *range(5000, 5008)])
    counts = np.random.default_rng(0).multinomial(depths, np.full(20, 0.05)).T
    return study_of(counts, group=["a"] * 8 + ["b"] * 8, other=["a", "b"] * 8)


@pytest.mark.parametrize("test", [pu.permanova, pu.dispersion_test, pu.graph_test])
def test_a_test_rarefies_when_depth_follows_its_term(uneven, test):
    assert f"to 1,000 reads (left out, with fewer: '{uneven.sample_ids[0]}')" in repr(test(uneven, "group", **QUICK))
    assert "rarefactions" not in repr(test(uneven, "other", **QUICK))
    assert "rarefactions" not in repr(test(uneven, "group", rarefy=False, **QUICK))
    with pytest.warns(pu.DesignWarning, match="depths follow 'group'"):
        test(pu.distance(uneven), "group", **QUICK)
    test(pu.distance(uneven), "group", rarefy=False, **QUICK)
    test(pu.distance(uneven, rarefy=1000), "group", **QUICK)


@pytest.mark.parametrize("test", [pu.permanova, pu.diversity_test])
def test_proportions_that_were_made_from_counts_are_rarefied_as_those_are(test):
    random = np.random.default_rng(0)
    counts = random.multinomial([*range(1000, 1008), *range(5000, 5008)], random.dirichlet(np.full(300, 0.3))).T
    columns = {"group": ["a"] * 8 + ["b"] * 8, "other": ["a", "b"] * 8}
    proportions = study_of(counts / counts.sum(axis=0), **columns)
    expected = test(study_of(counts, **columns), "group", **QUICK)
    assert_frame_equal(test(proportions, "group", **QUICK).table, expected.table)
    assert "rarefactions" not in repr(test(proportions, "other", **QUICK))
    assert "rarefactions" not in repr(test(proportions, "group", rarefy=False, **QUICK))


def test_the_depth_spares_the_samples_that_a_design_needs(uneven):
    assert pu.diversity_test(uneven, "other", **QUICK).settings["rarefy"] == 1000
    given = pu.permanova(uneven, "group", permutations=[np.arange(16)[::-1]])
    assert given.settings["distance"]["rarefy"] == 30
    three = uneven.filter_samples(ids=uneven.sample_ids[:3] + uneven.sample_ids[8:])
    assert pu.dispersion_test(three, "group", **QUICK).settings["distance"]["rarefy"] == 30


def test_the_report_rarefies_its_distances_when_depth_follows_a_term(uneven):
    report = pu.report(uneven, "group", method="linear", **QUICK)
    assert report.results["permanova"].settings["distance"]["rarefy"] == 1000
