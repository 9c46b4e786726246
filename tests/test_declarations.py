"""What a sample table declares about its columns reaches every analysis, and so does what is meant by a name."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import polyurn as pu
import pytest
from builders import study_of
from polyurn.cli import main
from polyurn.design import Design

COUNTS = np.random.default_rng(0).poisson(30, (4, 12))
QUICK = {"permutations": 19}


@pytest.fixture
def folder(tmp_path):
    """A study whose `dose-mg`, `year`, `week` and `run` are declared numeric, and whose `visit` is not."""
    study_of(COUNTS).write(tmp_path)
    (tmp_path / "taxonomy.tsv").write_text("feature\tGenus\nf0\tA\nf1\tA\nf2\tB\nf3\tC\n")
    rows = [f"s{k}\t{k % 3 * 5}\t{2008 + k % 2}\t0{k % 4}\t{k % 3}\t{k % 3}" for k in range(12)]
    header = ["sample-id\tdose-mg\tyear\tweek\trun\tvisit", "#q2:types\tnumeric\tNumeric\tnumeric\tnumeric\t"]
    (tmp_path / "samples.tsv").write_text("\n".join(header + rows))
    return tmp_path


def test_declared_numbers_are_a_slope_unless_they_are_labels(folder):
    study = pu.read(folder)
    assert Design.of("~ dose-mg + year + week", study).names[1:] == ("dose-mg", "year", "week")
    assert Design.of("year", study, {"year": 2009}).names[1] == "year[2008 vs 2009]"
    for name, unit in (("run", None), ("visit", None), ("week", "week")):
        for test in (pu.permanova, pu.diversity_test):
            with pytest.raises(pu.DesignError, match=rf"C\({name}\).*I\({name}\)"):
                test(study, name, unit=unit)


def test_the_declaration_survives_every_change(folder):
    study = pu.read(folder)
    halves = [study.filter_samples(ids=study.sample_ids[start::2]) for start in (0, 1)]
    changed = [
        halves[0],
        pu.concat(halves),
        study.agglomerate("Genus"),
        study.rarefy(),
        study.merge_samples("sample-id"),
    ]
    for one in (*changed, pickle.loads(pickle.dumps(study)), pu.distance(study).subset(study.sample_ids[1:])):
        assert pu.permanova(one, "~ dose-mg", **QUICK).table["df"][0] == 1
    assert "dose-mg: a number" in pu.diversity_test(study, "~ dose-mg", **QUICK).summary()


@pytest.mark.parametrize("name", ["again", "again.tsv", "again.biom", "again.parquet"])
def test_the_declaration_is_written(folder, name):
    study = pu.read(folder)
    study.write(folder / "out" / name)
    again = pu.read(folder / "out" / name)
    assert again.samples.equals(study.samples)
    assert Design.of("~ dose-mg + week", again).names[1:] == ("dose-mg", "week")


def test_another_sample_table_declares_nothing(folder):
    study = pu.read(folder)
    study.write(folder / "study.biom")
    study.samples.write_csv(folder / "plain.csv")
    with pytest.raises(pu.DesignError, match="a few repeated"):
        Design.of("dose-mg", pu.read(folder / "study.biom", samples=folder / "plain.csv"))


def test_the_command_line_reads_declarations_and_names(folder, capsys):
    main(["permanova", str(folder), "--formula", "~ dose-mg", "--where", "year=2008", "--rank", "Genus"])
    assert "dose-mg: a number" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("categories", "ordered", "reference"),
    [
        (["case", "control"], False, "control"),
        (["Drug", "control"], False, "control"),
        (["case", "control"], True, "case"),
        (["treated", "control"], False, "treated"),
        ([2, 10], False, "2"),
    ],
)
def test_categories_declare_an_order_unless_they_are_merely_sorted(categories, ordered, reference):
    sheet = pd.DataFrame({"arm": pd.Categorical(categories * 6, categories, ordered)}, [f"s{k}" for k in range(12)])
    study = pu.Study(COUNTS, sheet)
    for one in (study, pu.Study(study.to_anndata())):
        assert Design.of("arm", one).variables[0].levels[0] == reference


def test_r_s_factors_and_times(tmp_path):
    study_of(COUNTS).write(tmp_path / "counts.tsv")
    study = pu.read(tmp_path / "counts.tsv", samples=Path(__file__).parent / "references" / "factors.rds")
    first = {name: Design.of(name, study).variables[0].levels[0] for name in ("plain", "ordered", "releveled")}
    assert first == {"plain": "control", "ordered": "case", "releveled": "treated"}
    assert Design.of("~ I(taken)", study).variables[0].values[:, 0] == pytest.approx(np.arange(12) / 2)


@pytest.mark.parametrize("test", [pu.dispersion_test, pu.graph_test, pu.dirichlet_test])
def test_a_group_column_may_not_hold_unclear_dates(test):
    with pytest.raises(pu.DesignError, match="day-first or month-first"):
        test(study_of(COUNTS, visit=["01/02/2021", "02/01/2021"] * 6), "visit")


def test_a_group_column_has_the_usual_reference():
    pairs = pu.dispersion_test(study_of(COUNTS, arm=["Drug", "placebo", "diet"] * 4), "arm", pairwise=True, **QUICK)
    assert pairs.pairwise["term"].to_list() == ["arm[diet vs placebo]", "arm[Drug vs placebo]", "arm[Drug vs diet]"]


def test_unweighted_unifrac_is_unifrac():
    plain = study_of(np.random.default_rng(1).poisson(2, (4, 12)) + np.eye(4, 12, dtype=int), arm=["a", "b"] * 6)
    study = pu.Study(plain.counts, plain.samples, tree="((f0:1,f1:2):1,(f2:3,f3:1):2);")
    calls = [pu.distance, pu.ordinate, pu.consensus_ordination, lambda *a, **k: pu.permanova(*a, "arm", **k, **QUICK)]
    for call in calls:
        ours, usual = (call(study, metric=metric) for metric in ("unweighted_unifrac", "unifrac"))
        assert ours.table.equals(usual.table)
        assert ours.settings | {"provenance": None} == usual.settings | {"provenance": None}
