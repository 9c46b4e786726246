"""What the power analyses make of a pilot."""

import functools

import numpy as np
import polars as pl
import polyurn as pu
import pytest
from builders import simulate, study_of
from polyurn.cli import main
from polyurn.planning.abundance import _Pilot
from polyurn.planning.layout import Layout
from polyurn.planning.pilot_effect import Effect, EffectInterval
from polyurn.planning.resampling import Source
from scipy import stats

GROUPS = Layout(np.repeat([0, 1], 20), np.arange(40))
ALPHAS = np.array([[8, 12, 20, 6], [11, 11, 18, 6]])


def dirichlet_pilot(alphas, size, seed, depth=2000):
    random = np.random.default_rng(seed)
    counts = random.multinomial(depth, np.vstack([random.dirichlet(alpha, size) for alpha in alphas]))
    samples = pl.DataFrame({"sample": [f"s{k}" for k in range(len(counts))], "group": np.repeat(["a", "b"], size)})
    return pu.Study(counts.T, samples, orientation="features_in_rows")


def test_in_one_dimension_the_power_is_that_of_the_t_test():
    # Cohen (1988), table 2.4.1: a difference of half a standard deviation needs 64 samples a group.
    effect = Effect(1, 0.5**2 / 4)
    assert effect.power(GROUPS, 63, 0.05) < 0.8 < effect.power(GROUPS, 64, 0.05)
    assert effect.power(GROUPS, 3, 0.05) == 0
    # A paired t test needs 34 pairs for half a standard deviation of the differences.
    pairs, effect = Layout(GROUPS.labels, np.tile(np.arange(20), 2)), Effect(1, 0.5**2)
    assert effect.power(pairs, 33, 0.05) < 0.8 < effect.power(pairs, 34, 0.05)
    assert effect.power(pairs, 5, 0.05) == 0


def test_the_interval_inverts_the_noncentral_f():
    null = -np.log1p(-stats.beta(5 / 2, 5 * 38 / 2).ppf(np.linspace(0, 1, 20_001)[1:-1]))
    interval = EffectInterval.of_test(np.log1p(4 / 38), null, GROUPS)
    below = [stats.ncf(5, 5 * 38, 40 * effect.noncentrality).cdf(4) for effect in interval.effects]
    assert below == pytest.approx([0.5, 0.975, 0.025], abs=0.02)


def test_a_pilot_with_no_effect_gives_no_size():
    pilots = [dirichlet_pilot(ALPHAS[[0, 0]], 5, seed) for seed in range(20)]
    results = [pu.dirichlet_power(pilot, threads=1) for pilot in pilots]
    assert sum(result.size is not None for result in results) <= 3
    for pilot, result in zip(pilots, results, strict=True):
        assert ("cannot exclude no effect" in result.headline()) == (result.settings["pilot_p_value"] > 0.05)
        community = pu.community_power(pilot, "group", sizes=[10, 5000])
        if community.settings["pilot_p_values"]["bray_curtis"] > 0.05:
            without_size = community
            assert community.sizes == {"bray_curtis": None}
            assert "State the effect with r2=" in community.summary()
    for result in (max(results, key=lambda one: one.settings["pilot_p_value"]), without_size):
        assert "cannot exclude no effect" in result.plot().axes[0].get_title()


def test_pilots_cover_the_power_that_their_parameters_have():
    truth = pu.dirichlet_power(alphas=ALPHAS, depth=2000, sizes=[15], threads=1).table["power"][0]
    tables = [pu.dirichlet_power(dirichlet_pilot(ALPHAS, 30, seed), sizes=[15], threads=1).table for seed in range(30)]
    power, lower, upper = pl.concat(tables).select("power", "lower", "upper").to_numpy().T
    assert np.mean((lower <= truth) & (truth <= upper)) >= 0.85
    assert np.median(power) == pytest.approx(truth, abs=0.15)


@pytest.mark.parametrize("depth", [None, 40])
def test_a_large_pilot_gives_the_size_that_its_parameters_need(depth):
    result = pu.dirichlet_power(dirichlet_pilot(ALPHAS, 600, 0), depth=depth, threads=1)
    simulated = pu.dirichlet_power(alphas=result.alphas, depth=depth or 2000, sizes=[result.size], threads=1)
    assert simulated.table["power"][0] == pytest.approx(0.8, abs=0.08)
    assert "95% interval" in result.headline()


def test_a_stated_r2_has_the_power_that_permanova_has():
    r2 = pu.permanova(dirichlet_pilot(ALPHAS, 1000, 0), "group", permutations=1).table["r2"][0]
    tests = (pu.permanova(dirichlet_pilot(ALPHAS, 15, seed), "group", permutations=99) for seed in range(200))
    truth = np.mean([test.table["p_value"][0] <= 0.05 for test in tests])
    row = pu.community_power(dirichlet_pilot(ALPHAS[[0, 0]], 20, 0), r2=r2, sizes=[15]).table.row(0, named=True)
    assert row["lower"] < truth < row["upper"] < row["lower"] + 0.4


@pytest.mark.parametrize(
    ("size", "options", "message"),
    [(2, {"r2": 0.1}, "needs 6 samples"), (4, {}, "groups or r2="), (4, {"r2": 0.1, "switching": 0.5}, "either r2=")],
)
def test_a_stated_effect_that_cannot_be_used_is_refused(size, options, message):
    with pytest.raises(pu.InputError, match=message):
        pu.community_power(dirichlet_pilot(ALPHAS, size, 0), **options)


def with_subjects(study, columns, subjects):
    samples = {"sample": [f"s{k}" for k in range(len(columns))], "group": study.samples["group"].gather(columns)}
    return pu.Study(study.to_numpy()[:, columns], pl.DataFrame({**samples, "subject": [f"u{k}" for k in subjects]}))


@pytest.mark.parametrize(
    "plan", [pu.dirichlet_power, pu.community_power, functools.partial(pu.community_power, r2=0.05)]
)
def test_copies_of_each_subject_s_sample_add_no_power(plan):
    pilot, columns = dirichlet_pilot(ALPHAS, 25, 0), np.repeat(np.arange(50), 3)
    result = plan(with_subjects(pilot, columns, columns), "group", unit="subject", sizes=[15])
    assert result.table["power"][0] == pytest.approx(plan(pilot, "group", sizes=[15]).table["power"][0], abs=0.06)
    with pytest.raises(pu.InputError, match="must lie in one group"):
        plan(with_subjects(pilot, columns, columns % 7), "group", unit="subject")


def test_no_sample_of_a_small_pilot_is_used_twice():
    source = Source.of(simulate(np.zeros((100, 6))), None, 4, 0.1, 0.25, 3, 0, "total", None)
    counts = _Pilot.of(source, 20, 2).draw(20, 1, 0).study.to_numpy()
    assert np.unique(counts, axis=1).shape[1] == 40


def test_a_pilot_of_six_gives_the_power_of_the_study_that_it_came_from():
    study, options = simulate(np.zeros((200, 120))), {"sizes": [15], "fold_changes": [1.6], "method": "linear"}
    truth = pu.abundance_power(study, repeats=40, **options).table["power"][0]
    pilots = [study.filter_samples(ids=ids) for ids in np.reshape(study.sample_ids, (-1, 6))[:6].tolist()]
    table = pl.concat(pu.abundance_power(pilot, **options).table for pilot in pilots)
    assert table["power"].mean() == pytest.approx(truth, abs=0.08)
    assert ((table["lower"] <= truth) & (truth <= table["upper"])).sum() >= 5


def visited(subjects, visits, seed, effects=0.0):
    """Subjects differ twice as much as one's samples do. `effects` are each feature's at the odd visits."""
    own = np.repeat(np.random.default_rng(seed).normal(0, 1, (120, subjects)), visits, axis=1)
    odd = np.arange(subjects * visits) % 2
    subject = [f"u{k}" for k in np.repeat(range(subjects), visits)]
    return simulate(own + np.outer(effects, odd), seed, subject=subject, time=np.array(["a", "b"])[odd].tolist())


def power_of_units(pilot, group, fold_change, **options):
    options = {"sizes": [15], "fold_changes": [fold_change], "method": "linear", "repeats": 6, **options}
    return pu.abundance_power(pilot, group, unit="subject", threads=1, **options)


@pytest.mark.parametrize(("group", "fold_change"), [("time", 2.2), (None, 3.5)], ids=["pairs", "visits"])
def test_six_subjects_give_the_power_that_many_have(group, fold_change):
    truth, found = (
        np.mean([power_of_units(visited(subjects, 2, seed), group, fold_change).table["power"][0] for seed in range(5)])
        for subjects in (40, 6)
    )
    assert 0.3 < truth < 0.8
    assert found == pytest.approx(truth, abs=0.1)


def test_a_paired_pilot_s_own_effect_is_not_taken_for_noise():
    effects = np.tile([-1, 1], 60)
    without, beside = (power_of_units(visited(30, 2, 0, one), "time", 2.2, repeats=20) for one in (0.0, effects))
    assert beside.table["power"][0] == pytest.approx(without.table["power"][0], abs=0.1)
    assert beside.headline().startswith("Subject units (each sampled in both groups)")


@pytest.mark.parametrize("size", [2, 10], ids=["resampled", "simulated"])
@pytest.mark.parametrize("group", ["time", None], ids=["pairs", "visits"])
def test_an_experiment_keeps_each_unit_whole(group, size):
    pilot = visited(6, 2 if group else 3, 0)
    pilot = pilot if group else pilot.filter_samples(ids=pilot.sample_ids[2:])
    source = Source.of(pilot, group, 4, 0.1, 0.25, 3, 0, "total", None, "subject")
    samples = _Pilot.of(source, size, 2).draw(size, 1, 0).study.samples
    assert samples.group_by("group").agg(pl.col("unit").n_unique())["unit"].to_list() == [size, size]
    assert samples["unit"].n_unique() == (size if group else 2 * size)
    assert set(samples["unit"].value_counts()["count"]) <= ({2} if group else {1, 3})


def test_units_that_cannot_be_planned_for_are_refused():
    with pytest.raises(pu.InputError, match="needs 4 like subject units, and the study has 3"):
        power_of_units(visited(3, 2, 0), "time", 2)
    with pytest.raises(pu.InputError, match="must lie in one group"):
        power_of_units(visited(6, 3, 0), "time", 2)
    with pytest.raises(pu.InputError, match="no random intercepts"):
        power_of_units(visited(6, 2, 0), "time", 2, method="negative_binomial")


@pytest.mark.parametrize(
    "plan",
    [
        functools.partial(pu.dirichlet_power, fold_changes={"f0": 3}),
        functools.partial(pu.community_power, r2=0.2),
        functools.partial(pu.abundance_power, fold_changes=[4], repeats=2, method="linear", threads=1),
    ],
)
def test_a_plan_for_pairs_counts_subjects_once_and_names_those_that_lack_a_visit(plan):
    pilot = visited(10, 2, 0)
    ids, options = pilot.sample_ids, {"unit": "subject", "sizes": [6, 40]}
    result = plan(pilot.filter_samples(ids=[ids[0], *ids[3:]]), "time", **options)
    assert result.table.equals(plan(pilot.filter_samples(ids=ids[4:]), "time", **options).table)
    for words in ("each sampled in both groups", "only one group: subject 'u0', 'u1'", "sizes were tried: 6, 40."):
        assert words in result.headline()
    assert "both groups" not in plan(pilot, "time", sizes=[6, 40]).headline()


def test_the_shell_plans_for_pairs(tmp_path, capsys):
    visited(6, 2, 0).write(tmp_path / "pilot")
    options = "--group time --unit subject --sizes 2,8 --fold-changes 4 --repeats 2 --threads 1"
    main(["abundance-power", str(tmp_path / "pilot"), *options.split()])
    assert "Subject units (each sampled in both groups)" in capsys.readouterr().out


def test_a_sample_that_holds_only_rare_features_does_not_stop_the_plan():
    counts = simulate(np.zeros((40, 8))).to_numpy().copy()
    counts[0], counts[:, 0] = 0, 0
    counts[0, 0] = 5
    assert pu.abundance_power(study_of(counts), sizes=[4], fold_changes=[4], method="linear", repeats=2).table.height


def test_stated_fold_changes_have_the_power_that_their_parameters_have():
    folds = np.array([1.4, 1, 1, 1])
    alphas = [ALPHAS[0], ALPHAS[0] * folds * ALPHAS[0].sum() / (ALPHAS[0] @ folds)]
    truth = pu.dirichlet_power(alphas=alphas, depth=2000, sizes=[25], simulations=1000, threads=1).table["power"][0]
    pilot = dirichlet_pilot(ALPHAS[[0, 0]], 100, 0)
    result = pu.dirichlet_power(pilot, fold_changes={pilot.feature_ids[0]: 1.4}, sizes=[25, 100])
    assert result.table["power"][0] == pytest.approx(truth, abs=0.12)
    assert result.size == 100


def test_stated_fold_changes_gain_by_pairs_and_little_by_visits():
    pilot, options = visited(30, 2, 0), {"fold_changes": dict.fromkeys(["f0", "f1", "f2", "f3"], 3), "sizes": [12]}
    pairs, visits = (pu.dirichlet_power(pilot, group, unit="subject", **options) for group in ("time", None))
    single = pu.dirichlet_power(pilot.filter_samples(pl.col("time") == "a"), **options)
    assert pairs.table["power"][0] > visits.table["power"][0] + 0.3
    assert visits.table["power"][0] == pytest.approx(single.table["power"][0], abs=0.15)


@pytest.mark.parametrize(
    ("fold_changes", "message"),
    [({"f999": 2}, "not a class"), ({"f0": 0}, "fold change of 'f0'"), ({"f0": 1}, "as they are"), ([2], "must name")],
)
def test_fold_changes_that_cannot_be_used_are_refused(fold_changes, message):
    with pytest.raises(pu.InputError, match=message):
        pu.dirichlet_power(visited(6, 2, 0), fold_changes=fold_changes)
