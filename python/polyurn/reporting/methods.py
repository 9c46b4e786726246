"""The methods paragraph. It describes only the steps that ran, with the settings that they ran with."""

import platform
from collections.abc import Iterator
from importlib import metadata
from typing import Any

from polyurn import _core
from polyurn.abundance.result import DifferentialAbundance
from polyurn.base.errors import counted
from polyurn.community.anova import tested_rows
from polyurn.design import Design
from polyurn.design.permutations import how_tested
from polyurn.reporting.steps import Outcome
from polyurn.stats.multiplicity import DISCOVERY

_LIBRARIES = ("numpy", "scipy", "polars", "matplotlib")
_DIVERSITY = {
    "richness": "richness",
    "shannon": "Shannon's index (in nats)",
    "simpson": "Simpson's index (1 − Σp²)",
    "faith_pd": "Faith's phylogenetic diversity",
}
_DISTANCES = {
    "bray_curtis": "Bray-Curtis distances between relative abundances",
    "euclidean": "Euclidean distances between relative abundances",
    "chi_square": "chi-square distances",
    "unifrac": "unweighted UniFrac distances",
    "weighted_unifrac": "normalized weighted UniFrac distances",
    "dpcoa": "DPCoA distances",
}


def versions() -> dict[str, str]:
    own = {"polyurn": _core.VERSION, "Python": platform.python_version()}
    return own | {name: metadata.version(name) for name in _LIBRARIES}


def paragraph(outcome: Outcome) -> str:
    software = [f"{name} {version}" for name, version in versions().items()]
    opening = (
        f"The data were analysed with {software[0]} ({', '.join(software[1:])}), "
        f"with random seed {outcome.options.seed}."
    )
    return " ".join([opening, *_preparation(outcome), *_communities(outcome), *_abundance(outcome)])


def _preparation(outcome: Outcome) -> Iterator[str]:
    options, (features, samples) = outcome.options, outcome.study.shape
    if cleaned := outcome.results.get("decontaminate"):
        used = cleaned.settings
        controls = counted(len(used["controls"]), "negative control")
        if used["batch"]:
            controls += f", within each {used['batch']}"
        yield (
            f"Contaminants were identified by a mixture model of the specimens and {controls}, and counts whose "
            f"probability of being genuine was below {used['threshold']} were removed."
            if used["method"] == "mixture"
            else f"Contaminants were identified by their prevalence in {controls}, and features with a decontam score "
            f"(Davis et al. 2018) below {used['threshold']} were removed."
        )
    if (aside := outcome.set_aside) is not None and outcome.results.keys() & {"permanova", "differential_abundance"}:
        yield (
            "As the specimens' estimated contamination followed the design, the features that rose most clearly with "
            f"it ({aside.sum():,}) were left out of the tests of composition and abundance. For diversity, the largest "
            "p-value was taken from the tests with those features, without them, and with the log of the contaminated "
            "fraction as a covariate."
        )
    reasons = [why for why in outcome.left_out["reason"].to_list() if why != "negative control"]
    if reasons:
        counts = [f"{reasons.count(why):,} ({why})" for why in dict.fromkeys(reasons)]
        yield f"Of the samples, {_joined(counts)} {'was' if len(reasons) == 1 else 'were'} left out."
    if options.rank:
        yield f"Features were added up by {options.rank}."
    references = [f"{one.levels[0]} for {one.name}" for one in outcome.design.variables if one.levels]
    yield (
        f"The analysis covered {counted(features, 'feature')} in {counted(samples, 'sample')}, with the design "
        f"{outcome.formula}" + (f" (reference: {_joined(references)})." if references else ".")
    )
    units = outcome.design.units_in_words
    yield f"The samples came from {units}." if units else "Samples were taken as independent."


def _communities(outcome: Outcome) -> Iterator[str]:
    results = outcome.results
    if test := results.get("diversity_test"):
        metrics = _joined([_DIVERSITY.get(name, name) for name in test.settings["metrics"]])
        yield (
            f"Diversity was measured as {metrics}{_rarefied(test.settings)}, and compared by permutation F tests "
            f"({_permutations(tested_rows(test.table))})."
        )
    if either := results.get("permanova") or results.get("ordinate"):
        used = either.settings["distance"]
        name = _DISTANCES.get(used["metric"], f"{used['metric'].capitalize()} distances")
        ordinated = ", and ordinated by principal coordinates analysis" if "ordinate" in results else ""
        yield f"Samples were compared by {name}{_rarefied(used)}{ordinated}."
    if test := results.get("permanova"):
        yield (
            "Each term was tested by PERMANOVA (Anderson 2001), adjusted for all terms that do not contain it "
            f"({_permutations(tested_rows(test.table))})."
        )
    if test := results.get("dispersion_test"):
        yield (
            f"The dispersion of the groups of {test.settings['group']} was compared by a permutation test of the "
            "samples' distances from their group's centroid, corrected for group size "
            f"({_permutations(tested_rows(test.table))})."
        )


def _abundance(outcome: Outcome) -> Iterator[str]:
    fit = outcome.result("differential_abundance", DifferentialAbundance)
    if fit is None:
        return
    used, tested = fit.settings, int((fit.table["p_value"].to_numpy() > 0).sum()) // len(fit.terms)
    yield (
        f"Differential abundance was tested in {counted(tested, 'feature')}, each present in at least "
        f"{used['min_prevalence']:.0%} of the samples and in at least {used['min_samples']}, by "
        f"{fit.method.description}."
    )
    yield from _dependence(fit, outcome.design)
    # A report from format 1 has no column `effect`. It took zeros as they were, and its effects are the coefficients.
    allows_for_limits = "effect" in fit.table.columns
    if allows_for_limits and not outcome.study.is_counts:
        yield "Zeros were taken as values below each sample's detection limit, which its least values gave."
    yield f"Effects are {fit.measure}."
    if allows_for_limits and fit.method.models_abundance:
        yield "They count anything below half a read as half a read, and the tests allow for unequal variances."
    if len(ess := fit.table["ess"].drop_nulls().to_numpy()):
        r_hat = fit.table["r_hat"].drop_nulls().to_numpy().max()
        yield (
            f"The posterior was sampled by {_core.CHAINS} Hamiltonian chains for each feature (effective sample size "
            f"at least {ess.min():,.0f}, R-hat at most {r_hat:.3f}), and a p-value is twice the posterior probability "
            "of the less likely sign."
        )
    yield (
        "P-values were adjusted within each term by the Benjamini-Hochberg method, and features with "
        f"q ≤ {DISCOVERY} were taken as differing."
    )


def _dependence(fit: DifferentialAbundance, design: Design) -> Iterator[str]:
    if any(term.is_written_out for term in design.random):
        yield "The tests allow for the formula's random terms, with Satterthwaite's degrees of freedom."
    elif design.innermost:
        yield f"The tests allow for a random intercept for each {design.innermost.name}."
    yield from (f"The term {note}." for note in fit.dependence_notes)


def _rarefied(settings: dict[str, Any]) -> str:
    if not settings["rarefy"]:
        return ""
    left_out = len(settings["left_out"])
    without = f" (without {counted(left_out, 'shallower sample')})" if left_out else ""
    return f", averaged over {settings['repeats']} rarefactions to {settings['rarefy']:,} reads{without}"


def _permutations(rows: list[dict[str, Any]]) -> str:
    """Such as `group: 9,999 sign flips, within each pair`."""
    terms: dict[str, list[str]] = {}
    for term, how in dict.fromkeys((row["term"], how_tested(row)) for row in rows if row["permutations"]):
        terms.setdefault(how, []).append(term)
    return "; ".join(f"{_joined(names)}: {how}" for how, names in terms.items()) or "all samples were equal"


def _joined(parts: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))
