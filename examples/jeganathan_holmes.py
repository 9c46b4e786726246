"""Jeganathan and Holmes (2021): do two ways of blocking host DNA, O and M, show the same root microbiome?"""

import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl
import polyurn as pu
from comparing import Comparison, run

SPECIMEN, PAIRED = pl.col("kind") == "specimen", pl.col("pair").is_not_null()
OUTLIER = "Centaurea solstitialis"


def compare(data: Path, quick: bool) -> Iterator[Comparison]:
    everything = pu.read(data / "roots")
    kept = (data / "roots" / "kept_by_barbi.txt").read_text(encoding="utf-8").split()
    # From the authors' own list, so that each later step is compared on their table.
    cleaned = everything.filter_samples(SPECIMEN).filter_features(ids=kept)
    study = cleaned.filter_features(min_count=26, min_samples=2)
    core = study.filter_features(min_count=101, min_samples=8)
    if quick:
        warnings.simplefilter("ignore", pu.ConvergenceWarning)

    yield contaminants(everything, set(kept))
    yield Comparison(
        "Filters (sections 5.2 and 10)",
        [
            ("features for most analyses", "1,418", f"{study.shape[0]:,}"),
            ("features for the Bayesian ordination", "152", f"{core.shape[0]:,}"),
        ],
        ["The text says at least 25 and at least 100 reads. Its counts come from more than 25 and 100, as here."],
    )
    yield count_model(study, quick)
    yield ordinations(study, core, quick)
    yield pair_tests(study.filter_samples(PAIRED))
    yield strain_switching(200 if quick else 1000)
    yield topics(core if quick else study, quick)


def contaminants(everything: pu.Study, kept: set[str]) -> Comparison:
    ours = set(pu.decontaminate(everything, ~SPECIMEN, method="barbi", screen_controls=False).study.feature_ids)
    in_controls = set(everything.filter_samples(~SPECIMEN).filter_features(min_samples=1).feature_ids)
    in_specimens = set(everything.filter_samples(SPECIMEN).filter_features(min_samples=1).feature_ids)
    kinds = {
        "only in controls": in_controls - in_specimens,
        "in controls and specimens": in_controls & in_specimens,
        "in no control": in_specimens - in_controls,
    }
    return Comparison(
        "Contaminants, by BARBI (section 4.2)",
        [("features kept", f"{len(kept):,}", f"{len(ours):,}")]
        + [
            (f"removed of the {len(ids):,} {kind}", f"{len(ids - kept):,}", f"{len(ids - ours):,}")
            for kind, ids in kinds.items()
        ],
        [
            "The published column is counted from the authors' list. Their program rounds the ends of its intervals, "
            "and so removes features of a few reads that no control has. We never remove a feature for being rare.",
            "For features in both, we compute the intervals that they sample, and scale by depth where they use "
            "medians of ratios.",
            "As in the paper, all 25 other samples serve as controls, though only two are blanks: the rest are mock "
            "communities and pure cultures.",
        ],
    )


def count_model(study: pu.Study, quick: bool) -> Comparison:
    # The supplement tests these features only.
    study = study.filter_features(min_count=26, min_samples=5)
    if quick:
        study = study.filter_features(ids=study.feature_ids[::5])
    fit = pu.goodness_of_fit(study, models="negative_binomial", simulations=99 if quick else 1000)
    fractions = fit.models.row(0, named=True)
    return Comparison(
        "Are the counts negative binomial? (section 4.1)",
        [
            ("features that reject it", "0%", f"{fractions['rejected']:.0%}"),
            ("features with too many zeros", "2.3%", f"{fractions['excess_zeros']:.1%}"),
        ],
        [
            "Denoised counts are either zero or well above it, where the fitted distribution expects small ones. The "
            "authors' χ² has 30 equal bins over the whole range, too wide to see that, and its simulations are not "
            "refitted, which raises its p-values. Our statistic looks at every count.",
            "The same gap leaves more zeros than the fit expects. We count any excess, however small, that a "
            "simulation test finds at q ≤ 0.1; the paper does not give its rule. We also allow for each size factor.",
        ],
    )


def furthest_plant(ordination: pu.Ordination, study: pu.Study) -> str:
    """The plant whose specimens lie furthest from the median specimen, on average over the first two axes."""
    scores = ordination.table.select("axis_1", "axis_2").to_numpy()
    away = ordination.table.select("sample", away=np.hypot(*(scores - np.median(scores, axis=0)).T))
    return away.join(study.samples, on="sample").group_by("plant").agg(pl.mean("away")).sort("away")["plant"][-1]


def ordinations(study: pu.Study, core: pu.Study, quick: bool) -> Comparison:
    fits = {
        "PCA of ranks": pu.ordinate(study, "pca", transform="ranks"),
        "PCoA of weighted UniFrac": pu.ordinate(study, "pcoa", metric="weighted_unifrac"),
        "adaptive gPCA": pu.ordinate(study, "adaptive_gpca"),
        "correspondence analysis": pu.ordinate(study, "ca"),
        "Bayesian ordination": pu.bayesian_ordination(core, factors=20 if quick else 86, sweeps=500 if quick else None),
    }
    first, second = fits["Bayesian ordination"].explained[:2]
    return Comparison(
        "Ordinations (sections 5.2, 7 and 10)",
        [
            ("inertia on two axes of CA", "21.7%", f"{sum(fits['correspondence analysis'].explained[:2]):.1%}"),
            ("Bayesian ordination, first axis", "12.4%", f"{first:.1%}"),
            ("Bayesian ordination, second axis", "7.5%", f"{second:.1%}"),
            *((f"outlying plant: {name}", OUTLIER, furthest_plant(one, study)) for name, one in fits.items()),
        ],
        [
            "The Bayesian percentages are from the authors' supplement, and vary a little with the chains.",
            "The paper names its outliers by eye. We name the plant that lies furthest out on the first two axes, "
            "with our own default transforms.",
        ],
    )


def pair_tests(paired: pu.Study) -> Comparison:
    as_published = pu.distance(paired, "bray_curtis", relative=False)
    return Comparison(
        "Do O and M differ in the 18 pairs? (sections 7.4 and 8.1)",
        [
            ("spanning-tree test, p", "0.872", f"{pu.graph_test(as_published, 'pna').p_value:.3f}"),
            ("the same within pairs", "-", f"{pu.graph_test(as_published, 'pna', unit='pair').p_value:.3f}"),
            ("PERMANOVA, p", "no difference", f"{pu.permanova(paired, 'pna').table['p_value'][0]:.3f}"),
            ("PERMANOVA within pairs", "-", f"{pu.permanova(paired, 'pna', unit='pair').table['p_value'][0]:.3f}"),
        ],
        [
            "R's Jaccard distance weights by abundance, and then has the spanning tree of Bray-Curtis, which we use. "
            "What is left is the chance of the permutations.",
            "The paper quotes the PERMANOVA of Fitzpatrick et al., and advises permuting within pairs, as unit= does. "
            "In most pairs O and M were sequenced in different runs, so a difference may be the run's.",
        ],
    )


def strain_switching(simulations: int) -> Comparison:
    table = pu.community_power(sizes=[50], changed=0.05, fold_change=5, switching=0.05, simulations=simulations).table
    power = dict(table.select("analysis", "power").rows())
    return Comparison(
        "PERMANOVA's power when strains switch (section 8.1)",
        [
            ("without switching", "0.51", f"{power['bray_curtis, agglomerated']:.2f}"),
            ("with switching", "0.25", f"{power['bray_curtis']:.2f}"),
            ("with switching, by weighted UniFrac", "-", f"{power['weighted_unifrac']:.2f}"),
        ],
        [
            "The figures and the design are from the authors' supplement: in 100 samples, one of 20 features rises "
            "fivefold, and then switches. They take distances between raw counts and we between proportions; their "
            "second strain replaces another feature, and ours is added. From 1,000 simulations, each figure has a "
            "standard error near 0.015."
        ],
    )


def topics(study: pu.Study, quick: bool) -> Comparison:
    effort = {"starts": 2, "chains": 2, "ess": 50, "max_sweeps": 2000, "replicates": 0} if quick else {}
    model = pu.topics(study, 11, alpha=0.8, gamma=0.5, **effort)
    differences = pu.differential_topics(model, "pna", draws=3 if quick else 20).table
    reads = np.rint(np.median(model.theta_draws, axis=0).T * study.depths)
    medians = pu.Study(reads, study.samples, feature_ids=list(map(str, range(11))), sample_ids=study.sample_ids)
    recipe = pu.differential_abundance(medians, "pna", method="negative_binomial").table
    return Comparison(
        f"Eleven topics, on {study.shape[0]:,} features (section 9)",
        [
            ("proportions with R-hat ≤ 1.05", "good mixing", f"{(model.table['r_hat'] <= 1.05).mean():.0%}"),
            ("starts that found the best mode", "-", f"{model.found} of {model.settings['starts']}"),
            ("topics that differ between O and M", "3", str((differences["q_value"] <= 0.1).sum())),
            ("the same, by the paper's recipe", "3", str((recipe["q_value"] <= 0.1).sum())),
        ],
        [
            "The posterior has modes far apart. The paper starts four chains at random and aligns their labels; we "
            "search for the best mode first. So the topics, and their numbers, are not the paper's.",
            "The paper gives DESeq2 each topic's median proportion times the depth. We carry their uncertainty, "
            "even out depth, and count q ≤ 0.1. The last row follows the paper, with our negative binomial test in "
            "place of DESeq2. Both rows take the 86 specimens as independent.",
            "DESeq2 itself finds differences in our topics too, but about as many once the labels are permuted "
            "(docs/papers.md).",
        ],
    )


if __name__ == "__main__":
    run(compare, __doc__, ["roots/kept_by_barbi.txt", "roots/tree.nwk"])
