import inspect
import json
import subprocess
import sys

import numpy as np
import polars as pl
import polyurn as pu
import pytest
from polars.testing import assert_frame_equal
from polyurn.cli import COMMANDS, all_commands, main
from polyurn.design import allowed
from polyurn.results.analysis import is_analysis


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    main(["example", "study"])
    return tmp_path


def fails(capsys, *arguments):
    with pytest.raises(SystemExit) as stop:
        main(arguments)
    assert stop.value.code == 1
    return capsys.readouterr().err


def test_the_command_gives_the_python_call_s_table_with_plots(folder):
    arguments = [
        "abundance",
        "study/counts.tsv",
        "--samples",
        "study/samples.tsv",
        "--taxonomy",
        "study/taxonomy.tsv",
    ]
    command = [
        sys.executable,
        "-m",
        "polyurn",
        *arguments,
        "--formula",
        "~ batch + group",
        "--out",
        "results",
    ]
    run = subprocess.run(command, capture_output=True, encoding="utf-8", check=True)
    expected = pu.differential_abundance(pu.example(), "~ batch + group")
    assert expected.summary() in run.stdout
    assert "group: a factor with reference control (8), against treated (8)" in run.stdout
    assert_frame_equal(pl.read_csv("results/table.tsv", separator="\t", schema=expected.table.schema), expected.table)
    assert all(
        (folder / "results" / f"{name}.png").read_bytes()[1:4] == b"PNG" for name in ("volcano", "ma", "top_features")
    )


def test_options_reach_the_analysis(folder, capsys):
    options = "--reference group=treated --prior gamma --no-center --seed 4 --where batch=early --no-plots --out out"
    main(
        [
            "abundance",
            "study",
            "--formula",
            "group",
            "--contrasts",
            "group",
            "treated",
            "control",
            *options.split(),
        ]
    )
    settings = json.loads((folder / "out" / "settings.json").read_text())
    assert [settings[name] for name in ("reference", "prior", "center", "seed")] == [
        {"group": "treated"},
        "gamma",
        False,
        4,
    ]
    output = capsys.readouterr()
    assert "in 8 samples" in output.out
    assert "Left out 8 of 16 samples" in output.err
    assert pl.read_csv("out/table.tsv", separator="\t")["term"].n_unique() == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--formula grup", "Did you mean 'group'?"),
        ("--formula group --where batch=erly", "No sample has 'erly'"),
        ("--formula group --where batch", "column=value"),
        ("--formula group --reference control", "--reference group=control"),
        ("--formula group --samples absent.tsv", "absent.tsv"),
    ],
)
def test_an_error_is_one_line_and_leaves_nothing_behind(folder, capsys, options, message):
    error = fails(capsys, "abundance", "study", "--out", "new/out", *options.split())
    assert error.startswith("error: ")
    assert message in error
    assert error.count("\n") == 1
    assert not (folder / "new").exists()


def test_an_unwritable_folder_is_reported_before_anything_is_read(folder, capsys):
    for out in ("study/counts.tsv", "study/counts.tsv/results"):
        assert "Cannot write to the folder" in fails(capsys, "abundance", "absent", "--formula", "group", "--out", out)


def test_inputs_are_never_overwritten(folder, capsys):
    table = (folder / "study/counts.tsv").rename(folder / "table.tsv")
    before = table.read_bytes()
    arguments = [
        "abundance",
        "table.tsv",
        "--samples",
        "study/samples.tsv",
        "--formula",
        "group",
        "--out",
        ".",
    ]
    assert "would replace the input" in fails(capsys, *arguments, "--no-plots")
    assert table.read_bytes() == before
    (folder / "study/samples.tsv").write_text("mine")
    assert "exists already" in fails(capsys, "example", "study")


def test_a_failed_write_leaves_older_results_whole(folder):
    fit = pu.differential_abundance(pu.example(), "group")
    (folder / "out" / "settings.json").mkdir(parents=True)
    (folder / "out" / "table.tsv").write_text("older")
    with pytest.raises(pu.OutputError, match=r"settings\.json is a folder"):
        fit.write("out")
    assert sorted(path.name for path in (folder / "out").iterdir()) == ["settings.json", "table.tsv"]
    assert (folder / "out" / "table.tsv").read_text() == "older"


def test_the_summary_says_what_was_read_and_which_ids_do_not_match(folder, capsys):
    (folder / "counts.csv").write_text("id,f1,f2,f3\nE.1,1,0,0\nb,2,3,0\nc,0,0,0\nd,0,9,0\n")
    (folder / "sheet.csv").write_text("id,group\nE-1,x\nb,x\nc,y\nd,y\n")
    capsys.readouterr()
    main(["summary", "counts.csv", "--samples", "sheet.csv", "--out", "out"])
    text = " ".join(capsys.readouterr().out.split())
    for fact in (
        "samples in rows, by the ids of the sample table",
        "3 features × 3 samples",
        "least 0, median 5, most 9",
        "empty samples 'c'",
        "66.7% of cells are zero; 1 feature in no sample",
        "'E.1' may be 'E-1'",
    ):
        assert fact in text
    unmatched = pl.read_csv("out/unmatched.tsv", separator="\t").rows()
    assert unmatched == [("E.1", "counts", "sample table"), ("E-1", "sample table", "counts")]


def test_convert_writes_what_was_selected_and_spares_its_input(folder, capsys):
    main(["convert", "study", "--where", "batch=early", "--out", "early.biom"])
    assert_frame_equal(pu.read("early.biom").counts, pu.example().filter_samples(pl.col("batch") == "early").counts)
    for counts, out in (("early.biom", "early.biom"), ("study", "study")):
        assert "would replace the input" in fails(capsys, "convert", counts, "--out", out)
    assert "Name a .biom" in fails(capsys, "convert", "study", "--out", "study.xlsx")


@pytest.fixture
def aged(folder):
    study = pu.example()
    samples = study.samples.with_columns(
        pl.Series("age-y", np.random.default_rng(0).uniform(20, 70, 16)),
        pl.Series("date", [f"2021-{month % 12 + 1:02}-{month + 13}" for month in range(16)]),
        pl.Series("illness", ["Crohn's", 'a "b" {c}', "none", "none"] * 4),
    )
    pu.Study(study.counts, samples).write("aged")
    return pu.read("aged")


@pytest.mark.parametrize(
    "formula",
    [
        "~ log(age-y) + C(group)",
        "~ bs(age-y, df=3)",
        "~ cr(`age-y`, df=3, constraints='center')",
        "~ bs(age-y, knots=[40, 50], degree=1)",
        "~ age-y + I(age-y^2)",
        "~ (batch + group + scale(age-y))^2",
        "~ poly(age-y, 2) + I(date > '2021-03-01')",
        "~ np.sqrt(abs(center(age-y))) + np.sin(2 * np.pi * date / 365)",
        "~ {age-y - np.mean(age-y)} + I((group == 'treated') & (age-y > 40))",
        """~ I(illness == "Crohn's") + I(illness == 'a "b" {c}')""",
    ],
)
def test_a_typed_formula_means_what_it_does_in_python(aged, formula):
    main(["permanova", "aged", "--formula", formula, "--permutations", "19", "--out", "out", "--no-plots"])
    expected = pu.permanova(aged, formula, permutations=19).table
    assert_frame_equal(pl.read_csv("out/table.tsv", separator="\t", schema=expected.schema), expected)


def test_every_listed_function_exists():
    import builtins

    from formulaic.transforms import TRANSFORMS

    assert [name for name in allowed.FUNCTIONS if name not in TRANSFORMS and not hasattr(builtins, name)] == []
    assert [name for name in allowed.NUMPY_FUNCTIONS + allowed.NUMPY_CONSTANTS if not hasattr(np, name)] == []


@pytest.mark.parametrize(
    "term",
    [
        "open('made', 'w')",
        "I(__import__('os').mkdir('made'))",
        "{np.save('made', age-y)}",
        "log(np.ctypeslib.os.mkdir('made'))",
        "I(age-y.to_csv('made'))",
        "I(group.__class__)",
        "I([open][0]('made', 'w'))",
        "I((lambda: age-y)())",
        "I([one for one in age-y])",
        "I(date.str[:4])",
        "I(f'{group}')",
        "I(np)",
        "I(__FORMULAIC_CONTEXT__)",
        "scale(age-y, _state=1)",
        "scale(*[age-y])",
        "log(age-y) - open('made', 'w')",
    ],
)
def test_a_typed_formula_may_call_only_listed_functions(aged, folder, capsys, term):
    error = fails(capsys, "permanova", "aged", "--formula", f"~ group + {term.replace('age-y', '`age-y`')}")
    assert "is not allowed" in error
    assert "log1p" in error
    assert list(folder.glob("made*")) == []


def test_quoted_text_in_a_typed_formula_stays_text(aged, folder):
    text = """'"+str(open(chr(109),chr(119)).close())+"'"""
    main(["permanova", "aged", "--formula", f"~ scale(`age-y` + (group == {text}))", "--permutations", "19"])
    assert not (folder / "m").exists()


def test_every_command_s_formula_is_held_to_the_list_and_python_s_is_not(aged, capsys):
    formula = "~ I(`age-y`.rank())"
    needed = {"block-bootstrap": ["--unit", "batch", "--time", "date"], "differential-topics": ["--topics", "2"]}
    needed["meta-analysis"] = ["--cohort", "batch"]
    names = [name for name, command in all_commands().items() if "formula" in inspect.signature(command).parameters]
    assert len(names) >= 10
    for name in names:
        counts = "study" if name.startswith("tree") else "aged"
        assert "is not allowed" in fails(capsys, name, counts, "--formula", formula, *needed.get(name, [])), name
    assert pu.permanova(aged, formula, permutations=19).table["df"][0] == 1


def test_every_analysis_is_a_command_with_help(capsys):
    analyses = [name for name in pu.__all__ if is_analysis(getattr(pu, name))]
    assert len(all_commands().keys() - COMMANDS.keys()) == len(analyses) - len(["summarize", "report"])
    for name in all_commands():
        main([name, "--help"])
        assert f"Usage: polyurn {name}" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("abundance study --formula group --unit cage subject", "--unit cage --unit subject"),
        ("abundance --unit=cage subject study --formula group", "--unit cage --unit subject"),
        ("meta-analysis study --formula group --where a=b c=d", "--where a=b --where c=d"),
        ("abundance study --formula ~ group", "'group' is no file or folder. If it belongs to --formula"),
        ("abundance study other --formula group", "'other' is no file or folder.\n"),
    ],
)
def test_a_stray_word_is_named_with_its_option(folder, capsys, words, message):
    assert message in fails(capsys, *words.split())
