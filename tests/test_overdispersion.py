import numpy as np
import polars as pl
import polyurn as pu
import pytest
from builders import by_feature, study_of, two_groups
from polyurn.cli import main
from scipy import stats


def with_variances(variances, seed=0, samples=30, mean=5):
    random = np.random.default_rng(seed)
    logs = random.normal(mean, np.sqrt(variances)[:, None], (len(variances), samples))
    return study_of(random.poisson(np.exp(logs)), size=[1.0] * samples)


def test_with_large_counts_the_posterior_is_the_inverse_chi_square():
    study = with_variances(np.array([0.05, 0.3, 1]), samples=12, mean=13)
    table = by_feature(pu.overdispersion(study, normalization="size").table)
    # A uniform prior on σ costs one degree of freedom more.
    expected = 11 * np.log(study.to_numpy()).var(axis=1, ddof=1)[:, None] / stats.chi2.ppf([0.5, 0.975, 0.025], 10)
    np.testing.assert_allclose(np.log1p(table["overdispersion"]), expected[:, 0], rtol=0.07)
    np.testing.assert_allclose(np.log1p(table.select("lower", "upper")), expected[:, 1:], rtol=0.2)


@pytest.mark.parametrize(
    ("family", "draw"),
    [
        ("gamma", lambda random: random.gamma(1.5, 0.4, 800)),
        ("inverse_gamma", lambda random: 0.5 / random.gamma(2.5, 1, 800)),
    ],
)
def test_intervals_cover_and_the_true_family_fits_best(family, draw):
    variances = draw(np.random.default_rng(1))
    result = pu.overdispersion(with_variances(variances))
    table, truth = by_feature(result.table), np.expm1(variances)
    assert 0.925 < ((table["lower"] < truth) & (table["upper"] > truth)).mean() < 0.975
    assert result.families.filter(pl.col("prior") != "trend")["prior"][0] == family
    assert result.densities[family].sum() * result.densities["ln_variance"].diff()[1] == pytest.approx(1)
    assert result.table["overdispersion"].is_sorted()
    assert set(result.figures()) == {"abundance", "families"}


def test_a_formula_takes_groups_out_and_studies_can_be_compared():
    study = two_groups(effect=3)
    raw, fitted = (by_feature(pu.overdispersion(study, formula).table)["sigma"][:6] for formula in (None, "group"))
    assert raw.min() > 1.2 > fitted.max()
    variances = np.geomspace(0.02, 2, 80)
    first, second = (pu.overdispersion(with_variances(variances[:n], n)) for n in (80, 60))
    agreement = first.compare(second)
    assert agreement.table.height == 60
    assert agreement.correlation == pytest.approx(
        stats.spearmanr(agreement.table["first"], agreement.table["second"])[0]
    )
    assert agreement.correlation > 0.9
    assert agreement.plot().axes


IDS = [f"g{number}" for number in range(40)]
TERMS = (
    [(gene, "GO:1") for gene in IDS[:10]] + [(gene, "GO:2") for gene in IDS[5:30]] + [("other", "GO:1"), ("g0", "GO:3")]
)


def test_enrichment_is_fisher_s_test_in_the_universe():
    frame = pl.DataFrame(TERMS * 2, schema=["gene", "term"], orient="row")
    table = pu.enrichment(IDS[:8], frame, universe=IDS).table
    assert table.select("term", "count", "size").rows() == [("GO:1", 8, 10), ("GO:2", 3, 25)]
    expected = [stats.fisher_exact(cells, "greater").pvalue for cells in ([[8, 0], [2, 30]], [[3, 5], [22, 10]])]
    np.testing.assert_allclose(table["p_value"], expected)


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
    ],
)
def test_enrichment_refuses_what_would_mislead(features, options, message):
    with pytest.raises(pu.InputError, match=message):
        pu.enrichment(features, dict(TERMS), **options)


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
        "overdispersion-agreement spread/table.tsv spread/table.tsv",
    ):
        main(command.split())
    assert (
        pl.read_csv("terms/table.tsv", separator="\t")["p_value"][0]
        == pu.enrichment(fit, terms, select="up").table["p_value"][0]
        < 1e-6
    )
    assert "correlation 1.00" in capsys.readouterr().out


def test_the_steadiest_marine_gene_families_are_those_of_core_metabolism(real, data):
    water = real("marine_pfam").filter_samples(pl.col("size_frac") == "0.2-3").filter_features(min_mean=100)
    table = pu.enrichment(pu.overdispersion(water), data / "annotations" / "pfam2go", select="least_variable").table
    assert table.filter(name="oxidation-reduction process")["q_value"][0] < 0.001
