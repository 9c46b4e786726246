"""Error rates where samples or features depend on each other: random intercepts, the block bootstrap, the tree test.

Usage: python benches/dependent_samples.py [REPEATS]
"""

import functools
import sys
import warnings

import numpy as np
import polars as pl
import polyurn as pu
from reporting import print_table
from studies import load, pool

METHODS = {
    "no unit": functools.partial(pu.differential_abundance, ess=200),
    "unit=": functools.partial(pu.differential_abundance, unit="SubjectID", ess=200),
    'unit=, method="linear"': functools.partial(pu.differential_abundance, unit="SubjectID", method="linear"),
    "block bootstrap": functools.partial(pu.block_bootstrap, unit="SubjectID", time="GDColl"),
}


def dealt(seed: int, treated: int, fold_change: float) -> tuple[pu.Study, list[str]]:
    """`vaginal_preterm` with some subjects labelled at random, in whom a tenth of the tested features fall."""
    study, random = load("vaginal_preterm"), np.random.default_rng([seed, treated])
    subjects = random.permutation(study.samples["SubjectID"].unique().sort())[:treated].tolist()
    samples = study.samples.with_columns(group=pl.col("SubjectID").is_in(subjects))
    tested = random.permutation(study.filter_features(min_prevalence=0.1).feature_ids).tolist()
    changed = tested[: len(tested) // 10] if fold_change > 1 else []
    chosen = samples.filter("group").to_series()
    return pu.Study(study.counts, samples).thin(1 / fold_change, features=changed, samples=chosen, seed=seed), changed


def subjects(repeats: int) -> None:
    rows = []
    for treated, fold_change, runs in ((7, 1, repeats), (17, 1, repeats), (17, 30, repeats // 4)):
        outcomes: dict[str, list[tuple[float, float]]] = {name: [] for name in METHODS}
        for seed in range(runs):
            study, changed = dealt(seed, treated, fold_change)
            for name, method in METHODS.items():
                # The fall of a dominant feature raises all the others' relative abundance.
                column = "q_value_centered" if fold_change > 1 else "q_value"
                found = method(study, "group", seed=seed, progress=False).table.filter(pl.col(column) <= 0.1)
                true = found["feature"].is_in(changed).sum()
                outcomes[name].append(((found.height - true) / max(found.height, 1), true / max(len(changed), 1)))
        form = "{:.2f} ({:.2f})" if fold_change > 1 else "{:.2f}"
        cells = {name: form.format(*np.mean(values, axis=0)) for name, values in outcomes.items()}
        rows.append({"subjects": f"{treated} of 35", "fold change": fold_change, **cells})
        print(rows[-1], file=sys.stderr, flush=True)
    print_table(pl.DataFrame(rows))


def clades(repeats: int) -> None:
    """Two random halves of the oral pool, in one of which three genera and twenty other features fall sixfold."""
    source, rows = pool("oral").filter_features(min_prevalence=0.25), []
    for over, scenario in ((over, scenario) for over in ("taxonomy", "tree") for scenario in ("no effect", "changes")):
        outcomes = []
        for seed in range(repeats):
            random = np.random.default_rng(seed)
            samples = source.samples.with_columns(group=random.permutation(source.shape[1]) % 2 == 0)
            genera = random.choice(source.taxonomy["GENUS"].drop_nulls().unique().sort(), 3, replace=False).tolist()
            changed = {
                *source.taxonomy.filter(pl.col("GENUS").is_in(genera)).to_series(),
                *random.choice(source.feature_ids, 20),
            }
            changed = changed if scenario == "changes" else set()
            study = pu.Study(source.counts, samples, source.taxonomy, tree=source.tree)
            study = study.thin(1 / 6, features=changed, samples=samples.filter("group").to_series(), seed=seed)
            result = pu.tree_test(study, "group", over=over, seed=seed, progress=False)
            parents, true = dict(result.table.select("node", "parent").rows()), set()
            while changed:
                true, changed = true | changed, {parents[node] for node in changed} - {None}
            right = result.findings["node"].is_in(list(true)).to_numpy()
            outcomes.append(((~right).sum() / max(len(right), 1), right.sum()))
        false_share, true_findings = np.mean(outcomes, axis=0)
        rows.append({"over": over, "scenario": scenario, "FDP": false_share, "true findings": true_findings})
    print_table(pl.DataFrame(rows))


if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else 100
    with warnings.catch_warnings(action="ignore", category=pu.ConvergenceWarning):
        subjects(count)
        clades(count // 2)
