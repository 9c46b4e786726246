"""How often enrichment finds a false term, an implanted one, and those of real contrasts.

Usage: python benches/enrichment.py [runs]
"""

import functools
import re
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl
import polyurn as pu
from polyurn.abundance.enrichment import Selection
from polyurn.io.annotation import annotation_from
from polyurn.stats.multiplicity import q_values
from reporting import best_time, print_table
from studies import DATA, load, pool

Terms = dict[str, list[str]]
ROUTES = ("discoveries", "up", "top 200, fit", "largest 200, fit", "top 200, ids", "largest 200, ids", "top 1,000, ids")
EXTREMES: tuple[Selection, ...] = ("least_variable", "most_variable")
COG_CLASSES = {"information": "JAKLB", "cell": "DYVTMNZWUOX", "metabolism": "CGEFHIPQ", "unknown": "RS"}


@dataclass(frozen=True)
class Trial:
    """A study whose `group` is random, and each feature's terms."""

    study: pu.Study
    terms: Terms
    formula: str = "group"
    unit: str | None = None


Design = Callable[[np.random.Generator], Trial]


@functools.cache
def terms_in(name: str) -> Terms:
    if name == "enzymes":
        names = load("marine_ko").taxonomy.select("feature", "name").rows()
        return {feature: re.findall(r"(\d+\.\d+\.\d+)\.", text or "") for feature, text in names}
    if name == "COG classes":
        classes = {letter: title for title, letters in COG_CLASSES.items() for letter in letters}
        letters_of = terms_in("cog_definition.tsv")
        return {gene: [classes[one] for one in letters if one in classes] for gene, letters in letters_of.items()}
    terms: Terms = {}
    for term, features in annotation_from(DATA / "annotations" / name).members.items():
        for feature in sorted(features):
            terms.setdefault(feature, []).append(term)
    return terms


def marine(*kinds: str) -> pu.Study:
    return load("marine_pfam").filter_samples(pl.col("sample_type").is_in(kinds))


def split(source: pu.Study, size: int, terms: str, random: np.random.Generator, formula: str = "group") -> Trial:
    ids = random.choice(source.sample_ids, 2 * size, replace=False).tolist()
    drawn = source.filter_samples(ids=ids)
    samples = drawn.samples.with_columns(group=random.permutation(["a", "b"] * size))
    return Trial(pu.Study(drawn.counts, samples), terms_in(terms), formula)


def events(random: np.random.Generator) -> Trial:
    """Labels dealt to sampling events, most of which have two replicates."""
    source = marine("sediment")
    names = random.permutation(source.samples["sampling_event"].unique().sort().to_list())
    group = np.where(np.isin(source.samples["sampling_event"].to_list(), names[::2]), "a", "b")
    study = pu.Study(source.counts, source.samples.with_columns(group=group))
    return Trial(study, terms_in("pfam2go"), unit="sampling_event")


def modules(random: np.random.Generator, count: int = 100, size: int = 30, common: float = 0.4) -> Trial:
    """Each term is a module. Its genes share about 40% of their variance, or 65% with `common=0.7`."""
    shape = (count * size, 12)
    own = random.normal(0, 0.5, shape) * np.exp(random.normal(0, 0.3, (shape[0], 1)))
    shared = np.repeat(random.normal(0, common, (count, 12)), size, axis=0)
    counts = random.poisson(np.exp(random.normal(4, 1, (shape[0], 1)) + shared + own))
    genes, samples = [f"g{row}" for row in range(shape[0])], [f"s{column}" for column in range(12)]
    frame = pl.DataFrame({"feature": genes, **dict(zip(samples, counts.T, strict=True))})
    study = pu.Study(frame, pl.DataFrame({"sample": samples, "group": ["a", "b"] * 6}))
    return Trial(study, {gene: [f"t{row // size}"] for row, gene in enumerate(genes)})


DESIGNS: dict[str, Design] = {
    "Pfam, sediment, 8 + 8": lambda random: split(marine("sediment"), 8, "pfam2go", random),
    "Pfam, all habitats, 4 + 4": lambda random: split(load("marine_pfam"), 4, "pfam2go", random),
    "Pfam, all habitats, 10 + 10": lambda random: split(load("marine_pfam"), 10, "pfam2go", random),
    "Pfam, a covariate, 10 + 10": lambda random: split(
        marine("sediment", "filters"), 10, "pfam2go", random, "~ sample_type + group"
    ),
    "Pfam, sediment, `unit=`": events,
    "KEGG enzymes, water, 10 + 10": lambda random: split(pool("marine"), 10, "enzymes", random),
    "mouse COG, 4 + 4": lambda random: split(load("mouse_colitis"), 4, "cog_definition.tsv", random),
    "mouse COG in 4 classes, 4 + 4": lambda random: split(load("mouse_colitis"), 4, "COG classes", random),
    "100 modules of 30": modules,
    "20 modules of 120": functools.partial(modules, count=20, size=120),
    "6 modules of 400": functools.partial(modules, count=6, size=400),
    "12 tight modules of 200": functools.partial(modules, count=12, size=200, common=0.7),
}
WITH_CHANGES = ["Pfam, sediment, 8 + 8", *(name for name in DESIGNS if "mouse" in name or "modules" in name)]


def fit_of(study: pu.Study, formula: str = "group", **options: Any) -> pu.DifferentialAbundance:
    options = {"method": "linear", "normalization": "total", "center": False, **options}
    return pu.differential_abundance(study, formula, threads=1, progress=False, **options)


def found(result: pu.Enrichment, column: str = "p_value") -> set[str]:
    return set(result.table["term"].filter(q_values(result.table[column].to_numpy()) <= 0.1))


def found_by_route(fit: pu.DifferentialAbundance, terms: Terms) -> dict[str, set[str]]:
    """A fit's table gives the same answers as the fit. "Fisher alone" is of the top 200."""
    table = fit.of_term()
    ids, largest = table["feature"], table.sort("log2_fold_change", descending=True)["feature"]
    top = pu.enrichment(ids[:200], terms, universe=ids)
    results = [
        pu.enrichment(fit, terms),
        pu.enrichment(fit, terms, select="up"),
        pu.enrichment(ids[:200], terms, universe=fit),
        pu.enrichment(largest[:200], terms, universe=fit),
        top,
        pu.enrichment(largest[:200], terms, universe=ids),
        pu.enrichment(ids[:1000], terms, universe=ids),
    ]
    return {"Fisher alone": found(top, "p_value_fisher"), **dict(zip(ROUTES, map(found, results), strict=True))}


def shares(runs: Iterable[dict[str, bool]]) -> dict[str, float]:
    return pl.DataFrame(list(runs)).mean().row(0, named=True)


def any_found(trial: Trial) -> dict[str, bool]:
    fit = fit_of(trial.study, trial.formula, unit=trial.unit)
    return {route: bool(terms) for route, terms in found_by_route(fit, trial.terms).items()}


def thinned(study: pu.Study, features: list[str], group: str, random: np.random.Generator) -> pu.Study:
    samples = study.samples.filter(group=group).to_series().to_list()
    return study.thin(1 / 3, features=features, samples=samples, seed=int(random.integers(2**32)))


def false_terms(design: Design, runs: int) -> dict[str, float]:
    return shares(any_found(design(np.random.default_rng([0, run]))) for run in range(runs))


def implanted(trial: Trial, random: np.random.Generator) -> tuple[pu.Study, str]:
    """One term, with 15 to 120 common features if any has, is thinned to a third in the reference group."""
    members: Terms = {}
    for feature in trial.study.filter_features(min_prevalence=0.5).feature_ids:
        for term in set(trial.terms.get(feature, ())):
            members.setdefault(term, []).append(feature)
    term = random.choice(sorted([term for term, features in members.items() if 15 <= len(features) <= 120] or members))
    return thinned(trial.study, members[term], "a", random), str(term)


def implant_found(trial: Trial, random: np.random.Generator) -> dict[str, bool]:
    study, term = implanted(trial, random)
    fit = fit_of(study, trial.formula, unit=trial.unit)
    return {route: term in terms for route, terms in found_by_route(fit, trial.terms).items()}


def power(design: Design, runs: int) -> dict[str, float]:
    randoms = (np.random.default_rng([1, run]) for run in range(runs))
    return shares(implant_found(design(random), random) for random in randoms)


def shuffled(random: np.random.Generator) -> Trial:
    """A real contrast, with the annotations shuffled among the annotated features."""
    water, terms = marine("filters"), terms_in("pfam2go")
    return Trial(water, dict(zip(random.permutation(sorted(terms)).tolist(), terms.values(), strict=True)), "size_frac")


def with_changes(design: Design, random: np.random.Generator) -> Trial:
    """A tenth of the features change, whatever their terms."""
    trial = design(random)
    changed = random.permutation(trial.study.feature_ids)[: trial.study.shape[0] // 10].tolist()
    return replace(trial, study=thinned(thinned(trial.study, changed[::2], "a", random), changed[1::2], "b", random))


def unequal_depths(random: np.random.Generator) -> Trial:
    """Eight modules that vary alike, thinned by up to a hundredfold so that some are poorly measured."""
    trial = modules(random, 8, 60, common=0)
    study = trial.study
    for genes in np.array_split(list(trial.terms), 8):
        study = study.thin(10 ** random.uniform(-2, 0), features=genes.tolist(), seed=int(random.integers(2**32)))
    return replace(trial, study=study)


VARIATION: dict[str, Design] = {
    "30 modules of 20": functools.partial(modules, count=30, size=20),
    "8 terms of unequal depth": unequal_depths,
}


def variation_false_terms(design: Design, runs: int) -> dict[str, float]:
    def one_run(trial: Trial) -> dict[str, bool]:
        spread = pu.overdispersion(trial.study, threads=1, progress=False)
        results = {one: pu.enrichment(spread, trial.terms, select=one) for one in EXTREMES}
        by_fisher = found(results["most_variable"], "p_value_fisher")
        return {"Fisher alone": bool(by_fisher), **{one: bool(found(result)) for one, result in results.items()}}

    return shares(one_run(design(np.random.default_rng([2, run]))) for run in range(runs))


def real_contrasts() -> pl.DataFrame:
    mouse = functools.partial(fit_of, load("mouse_colitis"), reference={"group": "WT"})
    sizes, colitis = fit_of(marine("filters"), "size_frac"), "group[HhaIL10R vs WT]"
    cases: list[tuple[str, Any, str, str | None, Selection]] = [
        ("Pfam, up in 3-200 µm", sizes, "pfam2go", None, "up"),
        ("Pfam, up in 0.2-3 µm", sizes, "pfam2go", None, "down"),
        ("mouse COG, up in colitis", mouse(), "cog_definition.tsv", colitis, "up"),
        ("the same, default method", mouse(method="poisson_lognormal"), "cog_definition.tsv", colitis, "up"),
    ]
    for select in EXTREMES:
        spread = pu.overdispersion(marine("sediment").filter_features(min_mean=100), threads=1, progress=False)
        cases.append((f"Pfam, sediment, {select}", spread, "pfam2go", None, select))
    rows = []
    for name, source, terms, term, select in cases:
        result = pu.enrichment(source, terms_in(terms), select=select, term=term)
        tested = source.of_term(term) if isinstance(source, pu.DifferentialAbundance) else source.measured
        every = pu.enrichment(source, terms_in(terms), select=select, term=term, min_size=1)
        by_ids = pu.enrichment(" ".join(every.table["features"]).split(), terms_in(terms), universe=tested["feature"])
        rows.append((name, len(found(result, "p_value_fisher")), len(found(result)), len(found(by_ids))))
    return pl.DataFrame(rows, schema=["terms found", "Fisher alone", "result", "ids"], orient="row")


def print_shares(title: str, rows: dict[str, dict[str, float]]) -> None:
    cells = [{title: name, **{route: f"{share:.1%}" for route, share in row.items()}} for name, row in rows.items()]
    print_table(pl.DataFrame(cells))


def main(runs: int = 200) -> None:
    nulls = DESIGNS | {"Pfam, shuffled annotations": shuffled}
    print_shares(f"a false term, {runs} runs", {name: false_terms(one, runs) for name, one in nulls.items()})
    few = runs // 4
    print_shares(f"the implanted term, {few} runs", {name: power(one, few) for name, one in DESIGNS.items()})
    changed = {name: false_terms(functools.partial(with_changes, DESIGNS[name]), runs) for name in WITH_CHANGES}
    print_shares(f"any term when a random tenth change, {runs} runs", changed)
    varying = {name: variation_false_terms(one, few) for name, one in VARIATION.items()}
    print_shares(f"a false term in overdispersion, {few} runs", varying)
    print_table(real_contrasts())
    fit = fit_of(marine("filters"), "size_frac")
    ids, random = fit.of_term()["feature"], np.random.default_rng(0)
    terms = {feature: [f"t{term}" for term in random.integers(5000, size=8)] for feature in ids}
    seconds = {
        "features": len(ids),
        "terms": 5000,
        "seconds, fit": best_time(lambda: pu.enrichment(fit, terms)),
        "seconds, ids": best_time(lambda: pu.enrichment(ids[:200], terms, universe=ids)),
    }
    print_table(pl.DataFrame([seconds]))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
