import numpy as np
import polars as pl
import polyurn as pu
import pytest
from builders import simulate
from polyurn.cli import main
from polyurn.planning.resampling import Source, scores
from scipy import stats


@pytest.fixture(scope="module")
def pool():
    return simulate(np.zeros((200, 24)), site=["x"] * 16 + ["y"] * 8)


def t_test(study):
    return stats.ttest_ind(*np.hsplit(np.log((study.to_numpy() + 1) / study.depths), 2), axis=1).pvalue


def test_scores_of_a_ranking_worked_by_hand():
    changed = np.isin(np.arange(44), [0, 1, 4, 20])
    figures, _ = scores(np.arange(44) / 44, np.arange(44) < 3, changed)
    # Half are found before the first false one, and a third one after two of the four that are allowed.
    assert figures == pytest.approx(
        {"score": 0.625, "false_in_top": 2 / 4.4, "false_discovery_proportion": 1 / 3, "power": 0.5}
    )
    assert scores(np.full(44, np.nan), changed & False, changed)[0]["score"] == pytest.approx(0.05)


def test_an_experiment_thins_a_tenth_of_the_features_in_one_group_each(pool):
    source = Source.of(pool, "site", 10, 0.1, 0.25, 3, 0, "total", None)
    assert [len(one) for one in source.pools] == [16]
    before, after = source.draw(5, 1, 7), source.draw(5, 4, 7)
    assert after.changed.sum() == round(after.study.shape[0] / 10)
    kept = np.divide(*(one.study.to_numpy().reshape(-1, 2, 5).sum(axis=2) for one in (after, before)))
    assert (kept[~after.changed] == 1).all()
    assert (kept[after.changed].max(axis=1) == 1).all()
    assert kept[after.changed].min(axis=1).mean() == pytest.approx(0.25, abs=0.03)
    assert set(kept[after.changed].argmin(axis=1)) == {0, 1}


def test_any_callable_and_any_method_can_compete(pool, tmp_path):
    methods = {
        "array": t_test,
        "by id": lambda study: dict(zip(study.feature_ids[::-1], t_test(study)[::-1], strict=True)),
        "chance": lambda study: np.random.default_rng(0).random(study.shape[0]),
        "fit": lambda study: pu.differential_abundance(study, "group", method="linear"),
        "name": "linear",
        "poisson": {"prior": "poisson", "ess": 100},
    }
    result = pu.benchmark(pool, methods=methods, group_size=4, repeats=20)
    rows = {row.pop("method"): row for row in result.table.filter(overdispersion="all").iter_rows(named=True)}
    assert rows["array"] == rows["by id"]
    assert rows["fit"] == rows["name"]
    assert rows["chance"]["score"] < 0.12 < 0.5 < rows["name"]["score"]
    assert rows["poisson"]["false_discovery_proportion"] > 0.6 > 0.25 > rows["name"]["false_discovery_proportion"]
    halves = result.table.filter(method="name")["score"]
    assert halves[1] > halves[0] > halves[2]
    curve = result.curves.filter(pl.col("false_positive_rate") <= 0.1, method="name", overdispersion="all")
    assert curve["true_positive_rate"].mean() == pytest.approx(rows["name"]["score"], abs=0.02)
    assert result.repeats.filter(method="name", overdispersion="all")["power"].mean() == pytest.approx(
        rows["name"]["power"]
    )
    assert len(result.write(tmp_path, plots=True)) == 6


def test_power_matches_fresh_studies_and_grows_with_size_and_change(pool):
    result = pu.abundance_power(pool, sizes=[4, 8, 30], fold_changes=[1.6, 4], method="linear")
    powers = result.table["power"].to_numpy().reshape(2, 3)
    assert (np.diff(powers, axis=0) >= 0).all()
    assert (np.diff(powers, axis=1) >= 0).all()
    assert result.sizes[4] == 8
    large = pu.abundance_power(simulate(np.zeros((200, 400))), sizes=[30], fold_changes=[1.6], method="linear")
    assert powers[0, 2] == pytest.approx(large.table["power"][0], abs=0.1)
    assert result.plot().axes[0].get_legend()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"group_size": 13}, "needs 26 like samples, and the study has 24"),
        ({"group": "site"}, "largest group of 'site' has 16"),
        ({"methods": lambda study: [0.5]}, "one p-value for each feature"),
        ({"methods": lambda study: -t_test(study)}, "must return p-values"),
        ({"methods": [3]}, "a name, options or a function"),
        ({"min_mean": 700}, "pass"),
    ],
)
def test_bad_input_is_refused(pool, options, message):
    with pytest.raises(pu.InputError, match=message):
        pu.benchmark(pool, repeats=2, **options)


def test_the_commands(tmp_path, capsys):
    main(["example", str(tmp_path)])
    main(
        [
            "benchmark",
            str(tmp_path),
            *["--group", "group", "--group-size", "3", "--repeats", "2", "--methods", "linear,presence"],
        ]
    )
    main(
        [
            "abundance-power",
            str(tmp_path),
            *["--group", "group", "--sizes", "3,6", "--fold-changes", "2.5", "--repeats", "2"],
        ]
    )
    printed = capsys.readouterr().out
    assert (
        pu.benchmark(pu.example(), group="group", group_size=3, repeats=2, methods=["linear", "presence"]).summary()
        in printed
    )
    assert "2.5-fold" in printed
