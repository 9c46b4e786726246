"""Results record how they were made, and `polyurn rerun` makes them again."""

import hashlib
import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import polyurn as pu
import pytest
from polyurn.base.options import declarations
from polyurn.cli import COMMANDS, all_commands, main
from polyurn.results.analysis import is_analysis

pytestmark = pytest.mark.filterwarnings("ignore::polyurn.PolyurnWarning")

TOPICS = "--topics 2 --starts 2 --ess 50"
RUNS = {
    "abundance": "study --formula '~ batch + group' --reference group=treated --contrasts group treated control "
    "--where 'kind!=blank' --min-depth 100 --rank Genus --seed 3 --threads 2",
    "abundance-power": "study --group group --where kind=specimen --sizes 3,4 --fold-changes 2.5 --repeats 2",
    "bar-plot": "study --by group",
    "bayesian-ordination": "study --rank Family --sweeps 40",
    "benchmark": "study --group group --where kind=specimen --group-size 3 --repeats 2 --methods linear,presence",
    "block-bootstrap": "study --formula group --unit subject --time day --resamples 199 --where kind=specimen",
    "blocks": "study",
    "choose-topics": "study --candidates 1-2 --starts 1 --rank Family",
    "cluster": "study --clusters 2",
    "community-power": "study --group group --sizes 3 --simulations 10 --switching 0.1",
    "consensus-ordination": "study --rarefy least --repeats 5",
    "decontaminate": "study --controls kind=blank --min-depth 2000",
    "differential-topics": "study --formula group --topics 2 --draws 2 --rank Family",
    "dirichlet-fit": "labelled.csv",
    "dirichlet-mixture": "study --rank Family --components 1-2",
    "dirichlet-power": "--alphas 20,20,20 --alphas 30,15,15 --sizes 4,8 --simulations 20",
    "dirichlet-test": "rows.csv --group season --unit plot --permutations 99",
    "dispersion-test": "study --group group --permutations 99",
    "distance": "study --metric unifrac --rarefy least --repeats 3",
    "diversity": "study --metrics shannon,richness",
    "diversity-test": "study --formula '~ log(day + 1)' --permutations 99",
    "enrichment": "picked.txt --universe fit/table.tsv --annotation terms.tsv --names names.tsv",
    "goodness-of-fit": "study --rank Family --models poisson,negative_binomial",
    "graph-test": "study --group group --permutations 99",
    "heatmap": "study --annotate group --annotate batch",
    "meta-analysis": "study --cohort batch --formula group --rank Genus --where kind=specimen",
    "network": "study --threshold 0.5",
    "ordinate": "study --color group",
    "overdispersion": "study --formula group",
    "overdispersion-agreement": "variation/table.tsv variation/table.tsv",
    "permanova": "bray/table.tsv --samples study/samples.tsv --metric precomputed --formula group --permutations 99",
    "rarefaction-curves": "study --repeats 2",
    "size-factors": "study",
    "strain-switches": "study --max-distance 0.2",
    "summary": "study --where batch=early",
    "topic-proportions": "study --model model --where batch=early --ess 50",
    "topics": f"study {TOPICS}",
    "transform": "study/counts.tsv",
    "tree-plot": "study --formula group",
    "tree-test": "study --formula group",
}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """A small study with a tree and two blanks, other inputs, and results that some commands start from."""
    folder, example = tmp_path_factory.mktemp("original"), pu.example()
    example = example.filter_features(ids=example.feature_ids[:60])
    ids, place, random = example.feature_ids, np.arange(18), np.random.default_rng(0)
    counts = example.counts.with_columns(B1=random.poisson(2, 60), B2=random.poisson(2, 60))
    blanks = pl.DataFrame({"sample": ["B1", "B2"], "group": ["control", "treated"], "batch": ["early", "late"]})
    samples = pl.concat([example.samples, blanks]).with_columns(
        kind=np.repeat(["specimen", "blank"], [16, 2]),
        subject=np.char.add("P", (place // 4).astype(str)),
        day=place % 4 * 7.5,
    )
    tree = ids[0]
    for name in ids[1:]:
        tree = f"({tree}:0.1,{name}:0.05)"
    study = pu.Study(counts, samples, example.taxonomy, tree=tree + ";")
    study.write(folder / "study")
    rows = pl.DataFrame({"season": np.tile([1, 2], 6), "plot": np.arange(12) // 2})
    classes = pl.DataFrame(random.dirichlet([9, 5, 3], 12), list("abc"))
    rows.hstack(classes).write_csv(folder / "rows.csv")
    classes.insert_column(0, pl.Series("site", ["x", "y"] * 6)).write_csv(folder / "labelled.csv")
    (folder / "terms.tsv").write_text("".join(f"{name}\tterm{row // 10}\n" for row, name in enumerate(ids)))
    (folder / "names.tsv").write_text("term0\tfirst\nterm1\tsecond\n")
    fit = pu.differential_abundance(study, "group", method="linear")
    fit.write(folder / "fit")
    (folder / "picked.txt").write_text("\n".join(fit.table.drop_nulls("p_value")["feature"][:8]))
    pu.overdispersion(study).write(folder / "variation")
    pu.distance(study).write(folder / "bray")
    pu.topics(study, 2, starts=2, ess=50).write(folder / "model")
    return folder


@pytest.fixture
def project(original, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(original, tmp_path / "project"))
    return tmp_path / "project"


def run(command, out="first"):
    main([*shlex.split(command), "--out", str(out), "--no-plots"])


def fails(capsys, command, out="again"):
    capsys.readouterr()
    with pytest.raises(SystemExit) as stop:
        run(command, out)
    error = capsys.readouterr().err
    assert (stop.value.code, error.count("\n")) == (1, 1)
    return error


def tables(folder):
    return {path.name: path.read_bytes() for path in Path(folder).glob("*.tsv")}


def settings(folder="first"):
    return json.loads(Path(folder, "settings.json").read_text(encoding="utf-8"))


def edit(change, folder="first"):
    change((edited := settings(folder))["provenance"])
    Path(folder, "settings.json").write_text(json.dumps(edited))


def assert_reruns(folder="first"):
    run(f"rerun {shlex.quote(str(folder))} --threads 1", "again")
    assert tables("again") == tables(folder) != {}


def test_every_command_that_writes_a_folder_is_tried():
    assert set(all_commands()) - set(RUNS) <= set(COMMANDS) - {"summary", "overdispersion-agreement"}


@pytest.mark.parametrize("name", RUNS)
def test_a_command_s_folder_reruns(project, name, capsys):
    run(f"{name} {RUNS[name]}")
    assert_reruns()
    assert "byte for byte: table.tsv" in capsys.readouterr().out
    first, again = settings("first"), settings("again")
    assert first["provenance"].pop("command").startswith(f"polyurn {name} {shlex.join(shlex.split(RUNS[name]))} --out")
    assert again["provenance"].pop("command").startswith("polyurn rerun first")
    assert first == again
    assert str(project.parent) not in Path("first/settings.json").read_text(encoding="utf-8")


def test_the_shell_s_settings_hold_the_inputs_selections_and_versions(project):
    run("decontaminate study --controls kind=blank --where batch=early --min-depth 500 --rank Genus")
    provenance = settings()["provenance"]
    read, select, call = provenance["steps"]
    assert read["samples"] == {
        "$type": "file",
        "path": "study/samples.tsv",
        "sha256": hashlib.sha256(Path("study/samples.tsv").read_bytes()).hexdigest(),
        "from_results": "../study/samples.tsv",
    }
    asked = {"where": ["batch=early"], "min_depth": 500, "rank": "Genus", "picked": {"controls": "kind=blank"}}
    assert select == {"step": "select", **asked}
    assert (call["step"], call["method"], call["controls"]["first"]) == ("decontaminate", "mixture", ["B1"])
    assert provenance["versions"].items() >= {"numpy": np.__version__, "polars": pl.__version__}.items()


def changed(study):
    early = study.filter_samples(pl.col("batch").map_batches(lambda batches: batches == "early", pl.Boolean))
    late = study.filter_samples(ids=(name for name in study.sample_ids if name not in early.sample_ids))
    joined = pu.concat([early, late.thin(0.5, features=study.feature_ids[:9], samples=late.sample_ids[:2], seed=2)])
    kept = joined.filter_features(pl.col("Family") != "Simulated family 1", min_count=2, min_samples=np.int64(3))
    return kept.rarefy(500, seed=4).merge_samples("subject").agglomerate("Genus")


def cleaned(study):
    return pu.decontaminate(study, pl.col("kind") == "blank", method="prevalence", threshold=0.4).study


def fitted(study):
    return pu.differential_abundance(study, ["group"], method="linear", contrasts=[("group", "control", "treated")])


def model(study):
    return pu.topics(study.agglomerate("Family"), 2, starts=2, ess=50, replicates=40)


FROM_PYTHON = {
    "every change": lambda study: pu.summarize(changed(study)),
    "cleaned": lambda study: pu.diversity(pu.concat([cleaned(study), study.filter_samples(ids="B1")])),
    "cleaned and joined last": lambda study: pu.diversity(
        pu.concat([study.filter_samples(ids="B1").thin(0.9), cleaned(study)])
    ),
    "distances": lambda study: pu.ordinate(pu.distance(study.filter_samples(min_depth=500), "unifrac")),
    "a subset": lambda study: pu.cluster(pu.distance(study).subset(study.sample_ids[::-2])),
    "agreement": lambda study: pu.overdispersion(study).compare(pu.overdispersion(study.thin(0.5))),
    "several distances": lambda study: pu.consensus_ordination([pu.distance(study.thin(0.5, seed=k)) for k in (1, 2)]),
    "given permutations": lambda study: pu.permanova(
        study, "group", permutations=np.random.default_rng(0).permuted(np.tile(np.arange(18), (19, 1)), axis=1)
    ),
    "a method": lambda study: pu.tree_test(study, "group", method=pu.PoissonLognormal(prior="gamma", ess=200)),
    "methods": lambda study: pu.benchmark(
        cleaned(study), methods={"a": pu.Linear(), "b": {"method": pu.Presence()}}, group_size=3, repeats=2
    ),
    "a fit": lambda study: pu.tree_plot(fitted(study)),
    "enrichment": lambda study: pu.enrichment(pu.overdispersion(study), "terms.tsv", names={"term0": "first"}),
    "new samples": lambda study: model(study).predict(study.agglomerate("Family").thin(0.5)),
    "a topic model": lambda study: pu.differential_topics(model(study), "group", draws=2),
    "a part": lambda study: model(study).check,
    "report": lambda study: pu.report(study, "group", controls=["B1", "B2"], method="linear", permutations=19),
    "a report's step": lambda study: pu.report(study, "group", method="linear", rank="Genus").results["permanova"],
    "no data": lambda _: pu.dirichlet_power(alphas={1: [9, 9], 2: np.array([9, 3])}, sizes=range(4, 6), simulations=20),
    "the example": lambda _: pu.size_factors(pu.example()),
    "a saved study": lambda study: pu.size_factors(pu.load(study.thin(0.5).save("thinned.polyurn"))),
}


@pytest.mark.parametrize("name", FROM_PYTHON)
def test_a_folder_from_python_reruns(project, name):
    FROM_PYTHON[name](pu.read(project / "study")).write("first")
    text = Path("first/settings.json").read_text(encoding="utf-8")
    assert text.count('"provenance"') == 1
    assert str(project.parent) not in text
    assert_reruns()


def test_a_report_s_page_has_the_provenance_and_no_path_of_its_own(project):
    report = pu.report(pu.read("study"), "group", project / "page.html", method="linear", permutations=19)
    page = Path("page.html").read_text(encoding="utf-8")
    assert report.settings["provenance"]["steps"][0]["tree"]["sha256"] in page
    assert "page.html" not in page


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        (lambda study: pu.diversity(pu.Study(study.counts).rarefy()), "a study that was built in memory"),
        (lambda study: pu.cluster(pu.Distances(pu.distance(study).to_numpy())), "a Distances that was built in memory"),
        (lambda study: pu.Distances(pu.distance(study).to_numpy()), "the result was built in memory"),
        (lambda study: pu.fit_dirichlet(pl.read_csv("rows.csv").select("a", "b", "c")), "a DataFrame that was built"),
        (
            lambda study: pu.benchmark(
                study,
                methods={"mine": lambda one: pu.differential_abundance(one, "group").table},
                group_size=3,
                repeats=2,
            ),
            "the function <lambda>, which is your own code",
        ),
    ],
)
def test_what_cannot_be_rerun_says_why(project, capsys, call, reason):
    call(pu.read("study")).write("first")
    assert reason in fails(capsys, "rerun first")
    assert not Path("again").exists()


def test_an_older_folder_or_none_says_so(project, capsys):
    Path("fit/settings.json").write_text('{"analysis": "differential_abundance", "version": "0.1.0"}')
    assert "older version" in fails(capsys, "rerun fit")
    assert "no settings.json" in fails(capsys, "rerun study")
    Path("fit/settings.json").write_text("{")
    assert "as JSON" in fails(capsys, "rerun fit")


def test_inputs_that_changed_or_are_missing_are_named(project, capsys):
    run("diversity study")
    Path("study/samples.tsv").write_text(Path("study/samples.tsv").read_text().replace("early", "first"))
    Path("study/tree.nwk").unlink()
    error = fails(capsys, "rerun first")
    assert "study/samples.tsv has changed; study/tree.nwk is missing." in error
    assert not Path("again").exists()


def test_a_changed_model_or_table_is_named(project, capsys):
    run(f"topic-proportions {RUNS['topic-proportions']}")
    run(f"enrichment {RUNS['enrichment']}", "terms")
    run(f"topics study {TOPICS} --seed 1", "model")
    run("abundance study --formula batch --method linear", "fit")
    assert "model/" in fails(capsys, "rerun first")
    assert "fit/table.tsv has changed" in fails(capsys, "rerun terms")


def test_a_file_that_would_now_be_read_too_is_named(project, capsys):
    run("diversity study/counts.tsv")
    shutil.copy("study/samples.tsv", "study/counts.samples.tsv")
    assert "study/counts.samples.tsv would now be read" in fails(capsys, "rerun first")


def test_a_project_can_move_and_a_rerun_can_be_rerun(project, monkeypatch):
    pu.diversity(pu.read("study")).write("results/python")
    monkeypatch.chdir("study")
    pu.diversity(pu.read("counts.tsv")).write("../results/beside")
    run("diversity counts.tsv", "../results/shell")
    monkeypatch.chdir(project.parent)
    run(f"diversity {shlex.quote(str(project / 'study'))}", project / "results/absolute")
    project.rename("moved")
    for name in ("python", "beside", "shell", "absolute"):
        assert_reruns(f"moved/results/{name}")
    Path("again").rename("second")
    assert_reruns("second")


@pytest.mark.skipif(os.name != "posix", reason="needs links")
def test_where_a_link_leads_is_not_recorded(project):
    Path("data").symlink_to(Path("study").rename(project.parent / "private"))
    run("diversity data")
    assert "private" not in Path("first/settings.json").read_text(encoding="utf-8")
    assert_reruns()


def test_the_home_directory_is_not_recorded(project, monkeypatch):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(project))
    (project.parent / "elsewhere").mkdir()
    monkeypatch.chdir(project.parent / "elsewhere")
    main(["topic-proportions", str(project / "study"), f"--model={project / 'model'}", "--no-plots", "--out", "first"])
    assert project.name not in Path("first/settings.json").read_text(encoding="utf-8")
    assert settings()["provenance"]["command"].startswith("polyurn topic-proportions ~/study --model=~/model")
    assert_reruns()


def test_a_folder_of_many_files_reruns_without_those_added_since(project):
    Path("many").mkdir()
    for number in range(30):
        Path(f"many/s{number}.tsv").write_text(f"feature\treads\na\t{number + 1}\nb\t7\n")
    run("diversity many")
    shutil.copy("many/s0.tsv", "many/later.tsv")
    assert len(settings()["provenance"]["steps"][0]["counts"]) == 30
    assert_reruns()


@pytest.mark.skipif(os.name != "posix", reason="needs /dev/fd")
def test_a_pipe_is_read_but_cannot_be_read_again(project, capsys):
    reader, writer = os.pipe()
    os.write(writer, b"feature\ta\tb\nf1\t3\t4\nf2\t5\t1\n")
    os.close(writer)
    run(f"diversity /dev/fd/{reader}")
    os.close(reader)
    assert "a pipe" in fails(capsys, "rerun first")


def test_other_versions_and_other_tables_are_noted(project, capsys):
    run("diversity study")
    edit(lambda provenance: provenance["versions"].update(numpy="1.0"))
    Path("first/table.tsv").write_text("other")
    with pytest.raises(SystemExit):
        run("rerun first", "again")
    error = capsys.readouterr().err
    assert f"numpy 1.0 (now {np.__version__})" in error
    assert "These tables in again differ from those in first: 'table.tsv'" in error


def test_a_rerun_spares_its_source_and_its_inputs(project, capsys):
    run(f"permanova {RUNS['permanova']}")
    before = tables("first"), tables("bray")
    for out in ("first", "study/../first", "absent/../first", project / "first"):
        assert "never replaces the results that it repeats" in fails(capsys, "rerun first", out)
    assert "would replace the input" in fails(capsys, "rerun first", "bray")
    assert (tables("first"), tables("bray")) == before


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ({"step": "write", "path": "made"}, "'write' is no analysis or step"),
        ({"step": "load", "file": "made"}, "'load' is no analysis or step"),
        ({"step": "__getattribute__"}, "is no analysis or step"),
        ({"step": "report", "formula": "group", "out": "made.html"}, "may not set 'out'"),
        ({"step": "diversity", "metrics": {"$type": "pickle"}}, "no kind of value"),
        ({"step": "diversity", "metrics": {"$type": "method", "name": "Study", "options": {}}}, "not one of polyurn's"),
        ({"step": "permanova", "formula": "~ I(open('made', 'w').write('') + day)"}, "is not allowed"),
        ({"step": "filter_samples", "condition": "pl.col('a')"}, "must be a Polars expression"),
        ({"step": "filter_samples", "ids": {"$type": "samples", "of": 3}}, "among 3 samples"),
        ({"step": "filter_samples", "ids": {"$type": "samples", "of": 18, "mask": "AAAA"}}, "Was it edited?"),
        ({"step": "part", "name": "__class__"}, "Was it edited?"),
        ({"step": "thin", "probability": 0.5}, "end in no analysis"),
        ({}, "Was it edited?"),
    ],
)
def test_a_record_can_name_only_polyurn_s_own_steps(project, capsys, step, message):
    run("diversity study")
    edit(lambda provenance: provenance["steps"].__setitem__(-1, step))
    before = set(project.rglob("*"))
    assert message in fails(capsys, "rerun first")
    assert set(project.rglob("*")) == before


def test_no_analysis_lets_a_record_say_where_to_write():
    calls = [call for name in pu.__all__ if is_analysis(call := getattr(pu, name))]
    options = [(name, one) for call in calls for name, one in declarations(call).items()]
    paths = {name for name, one in options if one.takes(os.PathLike) and one.option.recorded}
    assert paths == {"annotation", "names", "model", "features", "universe"}


def test_settings_are_the_same_at_any_threads_and_share_nothing_with_the_study(project):
    study = pu.read("study")
    one, two = (pu.distance(study, threads=threads) for threads in (1, 2))
    assert one.settings == two.settings
    one.settings["provenance"]["steps"][0]["counts"].clear()
    assert study.steps == two.settings["provenance"]["steps"][:1]


def test_a_command_imports_no_other_analysis(project):
    code = "import sys, polyurn.cli; polyurn.cli.main(['size-factors', 'study']); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "polyurn.prepare.size_factors" in modules
    assert {"polyurn.abundance", "polyurn.community", "polyurn.latent", "polyurn.reporting"}.isdisjoint(modules)


def test_a_table_that_differs_is_an_error_whichever_it_is(project, capsys):
    run("differential-topics " + RUNS["differential-topics"])
    (project / "first/profiles.tsv").write_text("changed")
    with pytest.raises(SystemExit) as stop:
        run("rerun first", "again")
    assert stop.value.code == 1
    assert "differ from those in first: 'profiles.tsv'" in capsys.readouterr().err


def test_inputs_are_found_after_a_result_was_written_from_elsewhere(project, monkeypatch, capsys):
    (project / "scripts").mkdir()
    monkeypatch.chdir(project / "scripts")
    run("size-factors ../study", "../first")
    study = pu.read("../study")
    monkeypatch.chdir(project)
    pu.size_factors(study).write("python")
    subprocess.run([sys.executable, "-m", "polyurn", "show", "first", "--out", "shown", "--no-plots"], check=True)
    for folder in ("python", "shown"):
        run(f"rerun {folder}", f"{folder}_again")
        assert "byte for byte: table.tsv" in capsys.readouterr().out


def test_our_own_distances_are_never_taken_for_counts(project, capsys):
    inputs = "bray/table.tsv --samples study/samples.tsv --where kind=specimen"
    run(f"permanova {inputs} --formula group --permutations 99", "told_nothing")
    run(f"permanova {inputs} --formula group --permutations 99 --metric precomputed", "told")
    assert (project / "told_nothing/table.tsv").read_text() == (project / "told/table.tsv").read_text()
    for command in ("abundance --formula group", "permanova --formula group --metric jaccard"):
        with pytest.raises(SystemExit):
            run(f"{command} {inputs}")
        assert "holds distances between samples" in capsys.readouterr().err


def test_a_contrast_takes_a_level_that_starts_with_a_dash(tmp_path):
    example = pu.example()
    study = pu.Study(example.counts, example.samples.with_columns(kept=pl.Series(["-80C", "fresh"] * 8)))
    pu.differential_abundance(study, "kept", method="linear").write(tmp_path)
    main(["show", str(tmp_path), "--contrast", "kept", "-80C", "fresh", "--out", str(tmp_path), "--no-plots"])
    assert "kept[-80C vs fresh]" in (tmp_path / "contrast_kept_-80C_fresh.tsv").read_text()
