import json

import polars as pl
import polyurn as pu
import pytest
from every_result import CALLS, made, study
from polars.testing import assert_frame_equal
from polyurn.cli import main
from polyurn.cli.show import _plots
from polyurn.plot.style import rendered


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_a_command_s_result_is_shown_and_written_again(folder, capsys):
    study().write("study")
    main(["permanova", "study", "--formula", "group", "--permutations", "99", "--out", "first"])
    summary = capsys.readouterr().out.partition("\n\nWrote")[0]
    main(["show", "first"])
    assert capsys.readouterr().out == f"{summary}\n\nFor --plot: main (--term)\n"
    main(["show", "first/result.polyurn", "--out", "second"])
    assert contents(folder / "second") == contents(folder / "first")
    main(["show", "first", "--out", "third", "--plot-format", "svg"])
    assert (folder / "third/plot.svg").is_file()


def test_a_contrast_is_added_beside_the_files_that_are_there(folder, capsys):
    fit, stem = made("linear"), "contrast_site_gut_mouth"
    fit.write("fit")
    before = contents(folder / "fit")
    main(["show", "fit", "--contrast", "site", "gut", "mouth", "--out", "fit"])
    printed, after = capsys.readouterr().out, contents(folder / "fit")
    assert "Strongest evidence for site[gut vs mouth]" in printed
    assert "group[" not in printed
    assert after.keys() - before.keys() == {f"{stem}.tsv", f"{stem}.json", f"{stem}.png"}
    assert before.items() <= after.items()
    columns = ["feature", "term", "log2_fold_change", "q_value"]
    written = pl.read_csv(after[f"{stem}.tsv"], separator="\t")
    assert_frame_equal(written[columns], fit.contrast("site", "gut", "mouth")[columns], check_dtypes=False)
    record = json.loads(after[f"{stem}.json"])
    assert (record["contrast"], record["of"]["formula"]) == (["site", "gut", "mouth"], "~ site + group")


@pytest.mark.parametrize(
    ("name", "words", "file", "draw"),
    [
        ("linear", "--plot ma", "plot_ma", lambda fit: fit.plot("ma")),
        (
            "linear",
            "--feature sim_002 --by site",
            "plot_feature_sim_002_by_site",
            lambda fit: fit.plot_feature("sim_002", by="site"),
        ),
        (
            "ordinate",
            "--color day --axes 2,1",
            "plot_color_day_axes_2_1",
            lambda ordination: ordination.plot(color="day", axes=(2, 1)),
        ),
        ("bayesian_ordination", "--plot chains", "plot_chains", lambda ordination: ordination.plot_chains()),
    ],
)
def test_a_plot_takes_its_method_s_options(name, words, file, draw, folder):
    made(name).save("saved.polyurn")
    main(["show", "saved.polyurn", *words.split(), "--out", "more"])
    assert contents(folder / "more").keys() == {f"{file}.png", f"{file}.json"}
    assert (folder / f"more/{file}.png").read_bytes() == rendered(draw(made(name)))


def test_every_result_offers_a_plot():
    assert all(_plots(made(name)) for name in CALLS if isinstance(made(name), pu.Result))


def test_levels_that_cannot_name_a_file_stay_apart(folder):
    samples = study().samples.with_columns(site=pl.col("site").cast(pl.String).replace({"gut": "a/b", "skin": "a*b"}))
    pu.differential_abundance(pu.Study(study().counts, samples), "site", method="linear").save("fit.polyurn")
    for level in ("a/b", "a*b"):
        main(["show", "fit.polyurn", "--contrast", "site", level, "mouth", "--out", "more", "--no-plots"])
    assert len(list(folder.glob("more/contrast_site_a_b_mouth_*.tsv"))) == 2


@pytest.mark.parametrize(
    ("name", "words", "message"),
    [
        ("linear", "--contrast site gut moth --out more", "Did you mean 'mouth'"),
        ("linear", "--plot feature --out more", "volcano (--term), ma (--term), feature (--feature, --by)"),
        ("linear", "--color site --out more", "no such plot"),
        ("linear", "--feature sim_999 --out more", "'sim_999' is not a feature"),
        ("linear", "--plot ma", "name a folder as --out"),
        ("linear", "--out .", "would replace the input"),
        ("ordinate", "--axes first --out more", "Write it as 1,3"),
        ("ordinate", "--axes 1 --out more", "axes"),
        ("ordinate", "--contrast site gut mouth", "Only differential abundance has contrasts"),
        ("study", "--out more", "holds a Study, not the result"),
    ],
)
def test_a_bad_question_is_one_line_and_writes_nothing(name, words, message, folder, capsys):
    made(name).save("result.polyurn")
    with pytest.raises(SystemExit):
        main(["show", ".", *words.split()])
    assert message in capsys.readouterr().err
    assert contents(folder).keys() == {"result.polyurn"}
