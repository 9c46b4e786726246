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


def test_fisher_s_test_is_among_the_annotated():
    frame = pl.DataFrame(TERMS * 2, schema=["gene", "term"], orient="row")
    result = pu.enrichment([*IDS[:8], IDS[-1]], frame, universe=IDS)
    table = result.table
    assert table.select("term", "count", "size").rows() == [("GO:1", 8, 10), ("GO:2", 3, 25)]
    expected = [stats.fisher_exact(cells, "greater").pvalue for cells in ([[8, 0], [2, 20]], [[3, 5], [22, 0]])]
    np.testing.assert_allclose(table["p_value_fisher"], expected)
    assert (table["q_value"] <= 0.1).to_list() == [True, False]
    assert "30 of the 40 tested, and 8 of the 9 in the set" in result.summary()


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


def table_of(estimates, errors):
    p_values = 2 * stats.norm.sf(np.abs(estimates / errors))
    return pl.DataFrame(
        {
            "feature": [f"g{number}" for number in range(len(estimates))],
            "log2_fold_change": estimates,
            "std_error": errors,
            "p_value": p_values,
            "q_value": stats.false_discovery_control(p_values),
        }
    )


def terms_of_size(size, features):
    return {f"g{number}": f"t{number // size}" for number in range(features)}


def test_with_a_table_a_term_must_pass_simes_s_test_too():
    table = table_of(np.where(np.arange(400) < 20, np.linspace(2.9, 3.2, 400), 0), np.ones(400))
    result = pu.enrichment(table, terms_of_size(20, 400)).table
    # Simes's p-value is the least of Benjamini and Hochberg's.
    assert result["p_value"][0] == pytest.approx(stats.false_discovery_control(table["p_value"][:20]).min())
    assert result["p_value_fisher"][0] < 1e-6
    assert pu.enrichment(table.drop("std_error"), terms_of_size(20, 400)).settings["test"] == "beta_binomial"


def test_a_precise_term_is_found_only_if_its_features_change_more_often():
    random, terms = np.random.default_rng(0), terms_of_size(200, 4000)
    errors = np.where(np.arange(4000) < 800, 0.1, 1.0)
    effects = random.choice([-1, 1], 4000) * (random.random(4000) < np.where(np.arange(4000) < 200, 0.7, 0.2))
    result = pu.enrichment(table_of(random.normal(effects, errors), errors), terms)
    assert found(result, "p_value_fisher") == {"t0", "t1", "t2", "t3"}
    assert found(result) == {"t0"}
    expected = dict(result.table.select("term", "expected").rows())
    assert expected["t1"] > 10 * expected["t9"]
    assert sum(expected.values()) == pytest.approx(result.settings["features"])


def test_imprecise_terms_are_not_found_among_the_largest_effects():
    random, errors = np.random.default_rng(0), np.where(np.arange(4000) < 800, 1.0, 0.1)
    table = table_of(random.normal(np.where(np.arange(4000) % 100 == 0, 8, 0), errors), errors)
    largest = table.sort("log2_fold_change")["feature"][-200:]
    result = pu.enrichment(largest, terms_of_size(200, 4000), universe=table)
    assert found(result, "p_value_fisher") == {"t0", "t1", "t2", "t3"}
    assert found(result) == set()


@pytest.mark.parametrize("count", [2, 5, 15])
def test_a_few_large_modules_in_which_a_random_tenth_change(count):
    terms, runs = terms_of_size(1500 // count, 1500), []
    for random in map(np.random.default_rng, range(20)):
        noise = 0.6 * np.repeat(random.normal(size=count), 1500 // count) + 0.8 * random.normal(size=1500)
        table = table_of(noise + 3 * (random.random(1500) < 0.1), np.ones(1500))
        largest = table.sort("log2_fold_change")["feature"][-200:]
        by_table, by_ids = (pu.enrichment(largest, terms, universe=one) for one in (table, table["feature"]))
        runs.append([bool(found(by_ids, "p_value_fisher")), bool(found(by_table)), bool(found(by_ids))])
    by_fisher, *allowed_for = np.sum(runs, axis=0)
    assert by_fisher > 10
    assert max(allowed_for) <= stats.binom.ppf(0.99, 20, 0.12)


@pytest.mark.parametrize(("shared", "changed"), [(0.65, 0.1), (0.85, 0)])
def test_tight_modules_show_their_correlation(shared, changed):
    terms, runs = terms_of_size(30, 1200), []
    for random in map(np.random.default_rng, range(50)):
        noise = shared**0.5 * np.repeat(random.normal(size=40), 30) + (1 - shared) ** 0.5 * random.normal(size=1200)
        table = table_of(noise + 3 * random.choice([-1, 1], 1200) * (random.random(1200) < changed), np.ones(1200))
        largest = table.sort("log2_fold_change")["feature"][-100:]
        by_table, by_ids = (pu.enrichment(largest, terms, universe=one) for one in (table, table["feature"]))
        runs.append([by_table.settings["correlation"], bool(found(by_table)), bool(found(by_ids))])
    correlation, *false_lists = np.mean(runs, axis=0)
    assert correlation == pytest.approx(shared, abs=0.05)
    assert max(false_lists) <= stats.binom.ppf(0.99, 50, 0.12) / 50


def test_ids_allow_for_one_large_module_among_independent_features():
    terms = terms_of_size(40, 8000)
    chosen = [*list(terms)[:12], *list(terms)[40::100]]
    result = pu.enrichment(chosen, terms, universe=terms)
    assert found(result, "p_value_fisher") == {"t0"}
    assert found(result) == set()


def test_a_strongly_enriched_term_among_a_few_is_found_from_ids():
    terms = terms_of_size(50, 250)
    chosen = [*list(terms)[:40], *list(terms)[50::20]]
    assert found(pu.enrichment(chosen, terms, universe=terms)) == {"t0"}


def test_features_without_a_standard_error_count_but_give_no_evidence():
    table = table_of(np.where(np.arange(400) < 20, 6.0, 0), np.ones(400))
    errors = pl.Series("std_error", [None, 0.0, np.inf, *[1.0] * 397])
    result = pu.enrichment(table.with_columns(errors), terms_of_size(20, 400))
    assert found(result) == {"t0"}
    assert result.table["count"][0] == 20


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
    counts = result.table["count"].to_numpy()
    sizes = np.array([[30], [11_970]]) + 1
    shares = (np.array([counts, chosen.sum() - counts]) + 0.5) / sizes
    probits = stats.norm.ppf(shares)
    variances = (shares * (1 - shares) / sizes / stats.norm.pdf(probits) ** 2).sum(axis=0) + 0.4 / 0.6 * 400 / 399
    strong = stats.norm.sf((probits[0] - probits[1]) / np.sqrt(variances))
    expected = np.maximum(np.minimum(tails, strong), result.table["p_value_fisher"])
    np.testing.assert_allclose(result.table["p_value"], expected, rtol=1e-6)
    assert "Fisher's test alone" in result.summary()


def test_a_few_enriched_terms_do_not_pass_for_overdispersion():
    ids = np.array([f"g{number}" for number in range(6000)])
    terms = {gene: f"t{place // 30}" for place, gene in enumerate(ids)}
    chosen = np.random.default_rng(0).random(6000) < np.where(np.arange(6000) < 120, 0.6, 0.03)
    result = pu.enrichment(ids[chosen], terms, universe=ids)
    assert result.settings["correlation"] < 0.01
    # The other two have 13 of 30 features in the set, which a lone module can give.
    assert found(result) == {"t1", "t2"}
    assert set(result.table["term"][:4]) == {"t0", "t1", "t2", "t3"}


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


def test_random_labels_and_an_implanted_term_on_real_genes(data):
    design = "mouse COG, 4 + 4"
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
    assert " of 300 features" in capsys.readouterr().out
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


def test_python_takes_the_files_that_the_shell_takes(tmp_path):
    fit = pu.differential_abundance(two_groups(), "group", method="linear")
    terms = {f"f{row}": f"term{row // 6}" for row in range(60)}
    fit.write(tmp_path)
    table, picked = tmp_path / "table.tsv", tmp_path / "picked.txt"
    picked.write_text("f0\nf1\nf2\n")
    for from_files, in_memory in [
        (pu.enrichment(str(table), terms, select="up"), pu.enrichment(fit, terms, select="up")),
        (pu.enrichment(picked, terms, universe=table), pu.enrichment(["f0", "f1", "f2"], terms, universe=fit)),
    ]:
        np.testing.assert_allclose(from_files.table["p_value"], in_memory.table["p_value"], rtol=1e-3)
    with pytest.raises(pu.InputError, match=r"list of feature ids.*no file f0"):
        pu.enrichment("f0", terms, universe=fit)
    for source in (fit, table):
        with pytest.raises(pu.InputError, match="needs a result of overdispersion"):
            pu.enrichment(source, terms, select="least_variable")
    with pytest.raises(pu.InputError, match="universe is empty"):
        pu.enrichment([], terms, universe=[])
