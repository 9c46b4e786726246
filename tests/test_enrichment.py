import numpy as np
import polars as pl
import polyurn as pu
import pytest
from builders import study_of, two_groups
from enrichment import DESIGNS, ROUTES, false_terms, fit_of, found, modules, power
from polyurn.cli import main
from scipy import stats

IDS = [f"g{number}" for number in range(40)]
TERMS = (
    [(gene, "GO:1") for gene in IDS[:10]] + [(gene, "GO:2") for gene in IDS[5:30]] + [("other", "GO:1"), ("g0", "GO:3")]
)


def test_with_few_terms_it_is_fisher_s_test_among_the_annotated():
    frame = pl.DataFrame(TERMS * 2, schema=["gene", "term"], orient="row")
    result = pu.enrichment([*IDS[:8], IDS[-1]], frame, universe=IDS)
    table = result.table
    assert table.select("term", "count", "size").rows() == [("GO:1", 8, 10), ("GO:2", 3, 25)]
    expected = [stats.fisher_exact(cells, "greater").pvalue for cells in ([[8, 0], [2, 20]], [[3, 5], [22, 0]])]
    np.testing.assert_allclose(table["p_value"], expected)
    assert table["p_value"].equals(table["p_value_fisher"])
    assert "30 of the 40 tested, and 8 of the 9 in the set" in result.summary()
    assert "Correlation is not allowed for" in result.summary()


@pytest.mark.parametrize(
    "text",
    [
        "".join(f"{gene}\t{term}\n" for gene, term in TERMS),
        "\ufeffgene;term\r\n" + "".join(f"{gene} ; {term}\r\n" for gene, term in TERMS),
        "# from a tool\n" + "".join(f'{one},"{",".join(t for g, t in TERMS if g == one) or "-"}"\n' for one in IDS),
        "!version: 1\n" + "".join(f"Pfam:{gene} a_name > GO:one, two ; {term}\n" for gene, term in TERMS),
    ],
    ids=["plain", "spreadsheet", "lists", "go mapping"],
)
def test_annotation_files(text, tmp_path):
    (tmp_path / "terms").write_text(text, encoding="utf-8", newline="")
    table = pu.enrichment(IDS[:8], tmp_path / "terms", universe=IDS).table
    assert table.select("term", "count", "size").rows() == [("GO:1", 8, 10), ("GO:2", 3, 25)]


@pytest.mark.parametrize(
    ("features", "options", "message"),
    [
        (IDS[:3], {}, "Give universe="),
        (["x"], {"universe": IDS}, "universe lacks 1"),
        (["x"], {"universe": ["x"]}, "ids such as 'g0'"),
        (IDS[:3], {"universe": pl.DataFrame({"gene": IDS})}, "needs the column 'feature'"),
        (IDS[:3], {"universe": pl.DataFrame({"feature": IDS}), "select": "up"}, "given as ids"),
    ],
)
def test_enrichment_refuses_what_would_mislead(features, options, message):
    with pytest.raises(pu.InputError, match=message):
        pu.enrichment(features, dict(TERMS), **options)


def test_with_a_table_a_term_must_pass_simes_s_test_too():
    p_values = np.geomspace(1e-3, 1, 40)
    table = pl.DataFrame({"feature": IDS, "p_value": p_values, "q_value": stats.false_discovery_control(p_values)})
    terms = {gene: "first" if gene in IDS[:20] else "last" for gene in IDS}
    result = pu.enrichment(table, terms).table
    # Simes's p-value is the least of Benjamini and Hochberg's.
    simes = stats.false_discovery_control(p_values[:20]).min()
    assert result["p_value"].to_list() == pytest.approx([simes, 1])
    assert result["p_value_fisher"][0] < 1e-6
    assert pu.enrichment(table.drop("p_value"), terms).settings["test"] == "fisher"


def test_with_ids_alone_the_tail_is_beta_binomial_and_its_correlation_is_recovered():
    random, ids = np.random.default_rng(0), np.array([f"g{number}" for number in range(12_000)])
    terms = {gene: f"t{place // 30}" for place, gene in enumerate(ids)}
    # Chances from Beta(a, b) give the correlation 1 / (a + b + 1).
    chosen = random.random(12_000) < np.repeat(random.beta(0.9, 8.1, 400), 30)
    result = pu.enrichment(ids[chosen], terms, universe=ids)
    assert 0.09 < result.settings["correlation"] < 0.14
    precision = 1 / (2 * result.settings["correlation"] + 0.75 / 30) - 1
    shapes = chosen.mean() * precision, (1 - chosen.mean()) * precision
    tails = stats.betabinom.sf(result.table["count"] - 1, 30, *shapes)
    np.testing.assert_allclose(result.table["p_value"], np.maximum(tails, result.table["p_value_fisher"]), rtol=1e-6)
    assert "Fisher's test alone" in result.summary()


def test_a_few_enriched_terms_do_not_pass_for_overdispersion():
    ids = np.array([f"g{number}" for number in range(6000)])
    terms = {gene: f"t{place // 30}" for place, gene in enumerate(ids)}
    chosen = np.random.default_rng(0).random(6000) < np.where(np.arange(6000) < 120, 0.6, 0.03)
    table = pu.enrichment(ids[chosen], terms, universe=ids).table
    assert set(table.filter(pl.col("q_value") <= 0.1)["term"]) == {"t0", "t1", "t2", "t3"}


@pytest.mark.parametrize("chosen", [[], IDS, IDS[:1], IDS[:4]], ids=["none", "all", "one", "one term"])
@pytest.mark.parametrize("size", [1, 4])
def test_extreme_sets(chosen, size):
    terms = {gene: f"t{place // size}" for place, gene in enumerate(IDS)}
    result = pu.enrichment(chosen, terms, universe=IDS, min_size=1)
    assert result.table["p_value"].is_between(result.table["p_value_fisher"], 1).all()
    assert result.summary()
    assert result.plot().axes


def test_a_fit_gives_the_universe_of_ids_picked_from_it():
    fit = fit_of(two_groups(changed=10))
    terms = {f"f{number}": f"t{number // 10}" for number in range(60)}
    picked = fit.table.filter(pl.col("q_value") <= 0.1)["feature"]
    for universe in (fit, fit.table):
        assert pu.enrichment(picked, terms, universe=universe).table.equals(pu.enrichment(fit, terms).table)


def assert_level(shares, runs):
    """Fails on evidence that a share is above the 12% that benches/enrichment.py holds it to."""
    limit = stats.binom.ppf(0.99, runs, 0.12) / runs
    assert {route: shares[route] for route in ROUTES if shares[route] > limit} == {}


def test_random_labels_on_correlated_modules():
    shares = false_terms(modules, 60)
    assert shares["Fisher alone"] > 0.8
    assert_level(shares, 60)


def test_correlated_modules_that_vary_alike():
    terms, runs = {f"f{row}": f"t{row // 20}" for row in range(600)}, []
    for random in map(np.random.default_rng, range(12)):
        own = random.normal(0, 0.4, (600, 12)) * np.exp(random.normal(0, 0.3, (600, 1)))
        logs = 5 + own + np.repeat(random.normal(0, 0.4, (30, 12)), 20, axis=0)
        spread = pu.overdispersion(study_of(random.poisson(np.exp(logs))))
        for select in ("least_variable", "most_variable"):
            result = pu.enrichment(spread, terms, select=select)
            runs.append([bool(found(result, column)) for column in ("p_value_fisher", "p_value")])
    by_fisher, allowed_for = np.mean(runs, axis=0)
    assert by_fisher > 0.5
    assert allowed_for <= 0.12


@pytest.mark.parametrize("design", ["Pfam, all habitats, 10 + 10", "mouse COG, 4 + 4"])
def test_random_labels_and_an_implanted_term_on_real_genes(design, data):
    assert_level(false_terms(DESIGNS[design], 40), 40)
    shares = power(DESIGNS[design], 12)
    assert min(shares[route] for route in ("discoveries", "top 200, fit", "top 200, ids")) >= 0.5


def test_a_term_of_variable_features_is_found():
    sigmas = np.where(np.arange(300) < 20, 1.2, 0.4)[:, None]
    study = study_of(np.random.default_rng(0).poisson(np.exp(np.random.default_rng(1).normal(5, sigmas, (300, 16)))))
    table = pu.enrichment(pu.overdispersion(study), {f"f{row}": f"t{row // 20}" for row in range(300)}).table
    assert table.filter(pl.col("q_value") <= 0.1)["term"].to_list() == ["t0"]


def test_the_commands_chain(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    main(["example", "study"])
    fit = pu.differential_abundance(pu.example(), "group", method="linear")
    up = fit.table.filter(pl.col("q_value") <= 0.1, pl.col("log2_fold_change") > 0)["feature"]
    terms = {feature: "rises" if feature in up else "rest" for feature in fit.table["feature"]}
    (tmp_path / "terms.tsv").write_text("".join(f"{feature}\t{term}\n" for feature, term in terms.items()))
    for command in (
        "abundance study --formula group --method linear --factors auto --out fit --no-plots",
        "enrichment fit/table.tsv --annotation terms.tsv --select up --out terms",
        "overdispersion study --formula group --out spread --no-plots",
        "enrichment spread/table.tsv --annotation terms.tsv",
    ):
        main(command.split())
    assert (
        pl.read_csv("terms/table.tsv", separator="\t")["p_value"][0]
        == pu.enrichment(fit, terms, select="up").table["p_value"][0]
        < 1e-6
    )
    assert "annotated features count: " in capsys.readouterr().out
    (tmp_path / "ids.txt").write_text("\n".join(up))
    command = "enrichment ids.txt --universe fit/table.tsv --annotation terms.tsv --out picked --no-plots"
    main(command.split())
    assert (tmp_path / "picked/table.tsv").read_text() == (tmp_path / "terms/table.tsv").read_text()


@pytest.mark.parametrize(
    ("samples", "select", "name"),
    [
        (pl.col("sample_type") == "sediment", "least_variable", "translation"),
        (pl.col("size_frac") == "0.2-3", "most_variable", "photosynthesis"),
    ],
)
def test_core_functions_are_steady_in_the_sea_and_photosynthesis_is_not(samples, select, name, real, data):
    study = real("marine_pfam").filter_samples(samples).filter_features(min_mean=100)
    table = pu.enrichment(pu.overdispersion(study), data / "annotations" / "pfam2go", select=select).table
    assert table.filter(name=name)["q_value"][0] < 0.001


def test_colitis_raises_the_genes_of_energy_production(real, data):
    fit = fit_of(real("mouse_colitis"), reference={"group": "WT"})
    result = pu.enrichment(fit, data / "annotations/cog_definition.tsv", select="up", term="group[HhaIL10R vs WT]")
    assert result.table.filter(pl.col("q_value") <= 0.1)["term"].to_list() == ["C"]
