"""Jonsson et al. (2017): how much do gene counts vary, and what must a model know of that to rank genes well?

The paper's three tables were not available to us. So its figures stand beside ours for other metagenomes, and what can
be reproduced is their order and relations, not their values.
"""

import itertools
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl
import polyurn as pu
from comparing import Comparison, run

# The paper's model: offsets from depth, no centring and a wide normal prior. A ranking needs few draws.
PAPER = {"normalization": "total", "center": False, "effect_sd": 10, "ess": 200}
# Published scores are for Human gut I, Human gut II and Marine.
MODELS = {"poisson": (0.356, 0.540, 0.295), "common": (0.560, 0.733, 0.631), "flat": (0.699, 0.729, 0.751)}
PRIORS = {
    "all": {
        "flat": (0.440, 0.388, 0.539),
        "gamma": (0.457, 0.440, 0.563),
        "lognormal": (0.476, 0.450, 0.575),
        "inverse_gamma": (0.484, 0.452, 0.576),
    },
    "low": {
        "flat": (0.707, 0.603, 0.856),
        "gamma": (0.768, 0.688, 0.883),
        "lognormal": (0.795, 0.714, 0.905),
        "inverse_gamma": (0.815, 0.728, 0.913),
    },
    "high": {
        "flat": (0.399, 0.378, 0.468),
        "inverse_gamma": (0.428, 0.461, 0.479),
        "lognormal": (0.444, 0.470, 0.503),
        "gamma": (0.469, 0.494, 0.533),
    },
}
FRACTION = pl.col("size_frac")


def compare(data: Path, quick: bool) -> Iterator[Comparison]:
    def pool(study: pu.Study, condition: pl.Expr) -> pu.Study:
        """One sample of each sampling event, with the paper's filter."""
        alike = study.filter_samples(condition).filter_samples(pl.col("sampling_event").is_first_distinct())
        return alike.filter_features(min_prevalence=0.25, min_mean=3)

    orthologs, families = (pu.read(data / name, unmatched="drop") for name in ("marine_ko", "marine_pfam"))
    if quick:
        warnings.simplefilter("ignore", pu.ConvergenceWarning)
        orthologs, families = (one.filter_features(ids=one.feature_ids[::4]) for one in (orthologs, families))
    sediment = pl.col("sample_type") == "sediment"
    pools = [pool(orthologs, condition) for condition in (FRACTION == "0.2-3", FRACTION == "3-200", sediment)]

    yield variation([pu.overdispersion(one, normalization="total") for one in pools])
    by_family = pu.overdispersion(pool(families, sediment), normalization="total")
    yield functions(by_family, data / "annotations" / "pfam2go")
    repeats = 3 if quick else 50
    yield models(pools[0], repeats)
    yield from priors(pools[0], repeats)


def variation(fits: list[pu.Overdispersion]) -> Comparison:
    def quantiles(level: float) -> str:
        return ", ".join(f"{fit.measured['overdispersion'].quantile(level):.3g}" for fit in fits)

    agreement = ", ".join(f"{one.compare(other).correlation:.2f}" for one, other in itertools.combinations(fits, 2))
    return Comparison(
        "Overdispersion φ differs between genes, and alike in different habitats (section 2.1)",
        [
            ("lower decile", "0.039, 0.035, 0.012", quantiles(0.1)),
            ("median", "0.73, 0.60, 0.58", quantiles(0.5)),
            ("upper decile", "33, 4.8, 28", quantiles(0.9)),
            ("Spearman's correlation between tables", "0.62, 0.56, 0.50", agreement),
        ],
        [
            "The paper has COGs in two sets of human guts and in sea water. We have KEGG orthologs in the 0.2-3 µm "
            "and 3-200 µm fractions of sea water and in sediment. These share a project and a pipeline, which can "
            "raise their agreement.",
            "We give each φ's posterior median. The paper's posterior mean is larger, most of all for variable genes.",
        ],
    )


def functions(fit: pu.Overdispersion, annotation: Path) -> Comparison:
    steady, variable = (pu.enrichment(fit, annotation, select=one) for one in ("least_variable", "most_variable"))
    return Comparison(
        "The functions of steady genes and of variable ones (section 2.1)",
        [
            ("GO terms at p < 0.001, steadiest quarter", "246, 69, 276", str((steady.table["p_value"] < 0.001).sum())),
            ("the same, most variable quarter", "4, 0, 48", str((variable.table["p_value"] < 0.001).sum())),
            ("steady genes' first terms", "translation, biosynthesis", ", ".join(steady.table["name"][:3])),
            ("variable genes' first terms", "gene transfer, eukaryotes", ", ".join(variable.table["name"][:3])),
        ],
        [
            "Ours are Pfam families in sediment. pfam2go gives a family few terms, and we do not add their "
            "ancestors, so there are fewer terms to find. Only annotated families count: they are the steadier ones, "
            "so against all families the steady quarter would look enriched in every term."
        ],
    )


def contest(study: pu.Study, names: list[str], size: int, fold_change: float, repeats: int) -> pu.Benchmark:
    methods = {name: {"prior": name, **PAPER} for name in names} | {"our default": {"ess": PAPER["ess"]}}
    return pu.benchmark(study, methods=methods, group_size=size, fold_change=fold_change, repeats=repeats)


def score_rows(
    result: pu.Benchmark, published: dict[str, tuple[float, ...]], half: str = "all"
) -> list[tuple[str, str, str]]:
    """Each method's score, then each gain from one to the next, which is paired by repeat and so more precise."""
    repeats = result.repeats.filter(overdispersion=half).pivot("method", index="repeat", values="score")

    def row(label: str, theirs: np.ndarray, ours: pl.Series, form: str) -> tuple[str, str, str]:
        error = ours.std() / np.sqrt(ours.count())
        return label, ", ".join(format(one, form) for one in theirs) or "-", f"{ours.mean():{form}} ± {error:.3f}"

    return [row(name, np.array(published.get(name, ())), repeats[name], ".3f") for name in repeats.columns[1:]] + [
        row(f"{one} over {last}", np.subtract(published[one], published[last]), repeats[one] - repeats[last], "+.3f")
        for last, one in itertools.pairwise(published)
    ]


def models(study: pu.Study, repeats: int) -> Comparison:
    result = contest(study, list(MODELS), 10, 3, repeats)
    false = dict(result.table.filter(overdispersion="all").select("method", "false_in_top").rows())
    published = {"poisson": "0.53, 0.42, 0.61", "common": "0.33, 0.25, 0.28", "flat": "0.30, 0.29, 0.25"}
    return Comparison(
        "Ranking score with no, one common, or each gene's own overdispersion: 10 + 10 samples (table 2)",
        score_rows(result, MODELS)
        + [(f"false in the top tenth: {name}", theirs, f"{false[name]:.2f}") for name, theirs in published.items()],
        [
            "The score is the mean true positive rate at false positive rates up to 0.1, for threefold changes. "
            f"Here and below we resample the 0.2-3 µm fraction {repeats} times, and ± is a standard error.",
            "A score depends on the table's depth and variability, so compare the signs of the gains. The paper's "
            "fractions of false positives are medians, and ours are means.",
        ],
    )


def priors(study: pu.Study, repeats: int) -> Iterator[Comparison]:
    threefold, tenfold = (contest(study, list(PRIORS["all"]), 3, fold, repeats) for fold in (3, 10))
    yield Comparison(
        "Ranking score under each prior for the variances: 3 + 3 samples (table 3)",
        score_rows(threefold, PRIORS["all"]),
        [
            "The paper ranks by a normal approximation to each posterior, and we by its exact tail. That matters "
            "most for the flat prior, whose tails are heaviest."
        ],
    )
    yield Comparison(
        "The same for the steadier half of the genes (table 4)",
        score_rows(threefold, PRIORS["low"], "low"),
        ["We fit all genes together and score each half apart. The paper does not say which genes its fit sees."],
    )
    yield Comparison(
        "The same for the more variable half, with tenfold changes (table 5)",
        score_rows(tenfold, PRIORS["high"], "high"),
        ["The paper's figure says tenfold and its table sevenfold. We follow the figure."],
    )


if __name__ == "__main__":
    run(compare, __doc__.strip(), ["marine_ko", "marine_pfam", "annotations/pfam2go"])
