"""One small result of every kind from the example study, and all that a user can ask of each."""

import functools
import io
import warnings

import numpy as np
import polars as pl
import polyurn as pu


def newick(tips):
    half = len(tips) // 2
    return f"({newick(tips[:half])},{newick(tips[half:])}):0.1" if half else f"{tips[0]}:0.{tips[0][-1]}1"


@functools.cache
def study():
    example, place = pu.example(), np.arange(16)
    part = example.filter_features(ids=example.feature_ids[:24])
    samples = part.samples.with_columns(
        cage=pl.Series([f"C{one // 2}" for one in place]),
        subject=pl.Series([f"P{one // 4}" for one in place]),
        day=place % 4 * 7,
        site=pl.Series(["gut", "skin", "mouth"] * 6, dtype=pl.Enum(["skin", "gut", "mouth"]))[:16],
    )
    return pu.Study(part.counts, samples, part.taxonomy, tree=newick(part.feature_ids) + ";")


def proportions():
    return pu.Study(study().to_numpy() / study().depths, study().samples, study().taxonomy)


def with_a_switch():
    """The first two features are neighbours in the tree, and never meet."""
    counts = study().to_numpy() + 1
    counts[0, :8] = counts[1, 8:] = 0
    return pu.Study(counts, study().samples, study().taxonomy, tree=study().tree)


def annotation():
    return study().taxonomy.select("feature", term=pl.format("set {}", pl.int_range(pl.len()) % 3))


def abundance(formula="group", **options):
    return pu.differential_abundance(study(), formula, **options)


FEW = {"permutations": 99}
BLANKS = ["S01", "S02", "S03", "S04"]
CALLS = {
    "study": study,
    "selected": lambda: study().filter_samples(pl.col("day") > 0).agglomerate("Family"),
    "tree": lambda: study().tree,
    "distances": lambda: pu.distance(study(), "weighted_unifrac"),
    "own_distances": lambda: pu.Distances(made("distances").to_numpy(), samples=study().samples),
    "abundance": lambda: abundance("~ batch + group"),
    "draws": lambda: made("abundance").draws("sim_001", per_chain=4),
    "linear": lambda: abundance("~ site + group", method="linear", contrasts=[("site", "mouth", "gut")]),
    "uncentred": lambda: abundance(method="linear", normalization="total", center=False),
    "proportions": lambda: pu.differential_abundance(proportions(), "group", method="linear"),
    "presence": lambda: abundance(method="presence"),
    "negative_binomial": lambda: abundance("~ group + I(day)", method="negative_binomial"),
    "factors": lambda: abundance(method="linear", factors=1),
    "sampled_factors": lambda: abundance(factors=1),
    "units": lambda: abundance(unit="cage"),
    "linear_units": lambda: abundance(unit="cage", method="linear"),
    "block_bootstrap": lambda: pu.block_bootstrap(study(), "group", unit="subject", time="day", resamples=99),
    "interaction": lambda: abundance("~ group * I(day)", unit="subject", method="linear"),
    "tree_test": lambda: pu.tree_test(study(), "group", method="linear"),
    "meta_analysis": lambda: pu.meta_analysis(study(), "group", cohort="batch", method="linear"),
    "enrichment": lambda: pu.enrichment(made("abundance"), annotation(), term="group[treated vs control]"),
    "enrichment_of_ids": lambda: pu.enrichment(study().feature_ids[:6], annotation(), universe=study().feature_ids),
    "overdispersion": lambda: pu.overdispersion(study(), "group"),
    "agreement": lambda: made("overdispersion").compare(pu.overdispersion(study())),
    "summary": lambda: pu.summarize(study()),
    "size_factors": lambda: pu.size_factors(study()),
    "transform": lambda: pu.transform(study()),
    "goodness_of_fit": lambda: pu.goodness_of_fit(study(), "group", simulations=100, models=["poisson"]),
    "decontaminate": lambda: pu.decontaminate(study(), BLANKS),
    "barbi": lambda: pu.decontaminate(study(), BLANKS, method="barbi"),
    "diversity": lambda: pu.diversity(study()),
    "diversity_test": lambda: pu.diversity_test(study(), "group", **FEW),
    "rarefaction_curves": lambda: pu.rarefaction_curves(study(), steps=4, repeats=2),
    "ordinate": lambda: pu.ordinate(study(), color="group"),
    "pca": lambda: pu.ordinate(study(), "pca"),
    "permanova": lambda: pu.permanova(study(), "~ site + group", pairwise=True, **FEW),
    "dispersion_test": lambda: pu.dispersion_test(study(), "group", **FEW),
    "cluster": lambda: pu.cluster(study()),
    "network": lambda: pu.network(study(), color="group"),
    "graph_test": lambda: pu.graph_test(study(), "group", **FEW),
    "blocks": lambda: pu.blocks(study()),
    "strain_switches": lambda: pu.strain_switches(with_a_switch(), max_distance=0.5),
    "dirichlet_fit": lambda: pu.fit_dirichlet(study()),
    "dirichlet_test": lambda: pu.dirichlet_test(study(), "group", simulations=19, **FEW),
    "dirichlet_mixture": lambda: pu.dirichlet_mixture(study(), components=[1, 2], starts=2),
    "consensus_ordination": lambda: pu.consensus_ordination(study(), repeats=10, axes=2),
    "bayesian_ordination": lambda: pu.bayesian_ordination(study(), sweeps=100, draws=40, axes=2, factors=2),
    "topics": lambda: pu.topics(study(), 2, starts=2, ess=50, max_sweeps=2000, replicates=40, by="group"),
    "topic_check": lambda: made("topics").check,
    "topic_proportions": lambda: pu.topic_proportions(study(), made("topics"), ess=50),
    "choose_topics": lambda: pu.choose_topics(study(), [1, 2], starts=1),
    "differential_topics": lambda: pu.differential_topics(made("topics"), "group", draws=2, method="linear"),
    "abundance_power": lambda: pu.abundance_power(study(), sizes=[4], fold_changes=[4], method="linear", repeats=2),
    "benchmark": lambda: pu.benchmark(study(), methods=["linear"], group_size=4, repeats=2),
    "community_power": lambda: pu.community_power(sizes=[4, 6], simulations=10),
    "dirichlet_power": lambda: pu.dirichlet_power(study(), "group", sizes=[4, 6], simulations=20),
    "bar_plot": lambda: pu.bar_plot(study(), rank="Family", by="group"),
    "heatmap": lambda: pu.heatmap(study(), by="group", annotate=["day"]),
    "tree_plot": lambda: pu.tree_plot(made("abundance")),
    "report": lambda: pu.report(study(), "~ batch + group", reference={"group": "treated"}, method="linear", **FEW),
    "report_with_controls": lambda: pu.report(study(), "group", unit="cage", controls=BLANKS, rank="Genus", **FEW),
}


@functools.cache
def made(name):
    # So small a study earns warnings, which are not the subject here.
    with warnings.catch_warnings(action="ignore", category=pu.PolyurnWarning):
        return CALLS[name]()


def tables_of(one):
    """The tables that it holds."""
    if isinstance(one, pu.Study):
        return {"counts": one.counts, "samples": one.samples, "taxonomy": one.taxonomy} | tables_of(one.tree)
    if isinstance(one, pu.Tree):
        return {"tree": pl.DataFrame({"parent": one.parents, "length": one.lengths, "label": one.labels})}
    if isinstance(one, pu.Draws):
        return {"draws": pl.DataFrame({"change": one.log2_fold_change.ravel(), "sigma": one.sigma.repeat(2)})}
    return {} if one is None else one.tables()


def answers_of(one):
    """The tables that it works out when asked."""
    answers = {}
    with warnings.catch_warnings(action="ignore", category=pu.PolyurnWarning):
        if isinstance(one, pu.Report):
            return answers_of(one.results["differential_abundance"])
        if isinstance(one, pu.DifferentialAbundance):
            answers["contrast"] = one.contrast("group", "control", "treated")
            if one.settings.get("method") == "poisson_lognormal" and not one.settings["factors"]:
                answers["draws"] = pl.DataFrame(one.draws(one.study.feature_ids[0], per_chain=4).sigma.ravel())
        if isinstance(one, pu.Distances):
            answers["permanova"] = pu.permanova(one, "group", **FEW).table
        if isinstance(one, pu.ConsensusOrdination):
            answers["regions"] = one.regions()
        if isinstance(one, pu.TopicModel):
            answers |= {"distinctive": one.distinctive(), "predict": one.predict(study()).table}
        if isinstance(one, pu.Decontamination) and one.settings["method"] == "barbi":
            answers["intervals"] = one.intervals()
    return answers


def picture(figure):
    buffer = io.BytesIO()
    figure.savefig(buffer, format="raw", dpi=40)
    return buffer.getvalue()
