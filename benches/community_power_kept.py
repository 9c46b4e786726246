"""Whether PERMANOVA and the diversity test pay for their validity with power.

Each design is tested as a user would, and by the plain permutation of F that is exact for it, on the same tables.

Usage: python benches/community_power_kept.py [RUNS]
"""

import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl
import polyurn as pu
from calibration.designs import DESIGNS, Random, Trial, series
from calibration.rows import LEVEL
from calibration.sources import Real, Source
from reporting import print_table
from studies import load

_PERMUTATIONS = 199
_QUIET = {"threads": 1, "progress": False}


def _means(values: np.ndarray, trial: Trial) -> np.ndarray:
    """Units × columns, for units that have equally many samples and follow one another."""
    units = len(set(trial.columns[trial.unit])) if trial.unit else len(values)
    return values.reshape(units, -1, values.shape[1]).mean(axis=1)


def _differences(values: np.ndarray, trial: Trial) -> np.ndarray:
    return values[1::2] - values[::2]


@dataclass(frozen=True)
class Comparison:
    """`reduced` turns the samples' rows into the independent ones that the plain test takes."""

    design: str
    plain: str
    make: Callable[[Source, Random], Trial]
    reduced: Callable[[np.ndarray, Trial], np.ndarray]

    def powers(self, source: Source, runs: int) -> dict[str, float]:
        with warnings.catch_warnings(action="ignore", category=pu.PolyurnWarning):
            found = [self._p_values(source, run) for run in range(runs)]
        names = ("PERMANOVA", "PERMANOVA, plain", "Shannon", "Shannon, plain")
        return dict(zip(names, (np.array(found) <= LEVEL).mean(axis=0).tolist(), strict=True))

    def _p_values(self, source: Source, run: int) -> list[float]:
        random = np.random.default_rng(run)
        trial = self.make(source, random)
        options = {"unit": trial.unit, "rarefy": False, "permutations": _PERMUTATIONS, "seed": run, **_QUIET}

        changed = trial.with_effect(random)
        distances = pu.distance(changed.study, **_QUIET)
        communities = pu.permanova(distances, trial.formula, **options)
        diversities = pu.diversity_test(_less_even(trial, random).study, trial.formula, metrics="shannon", **options)
        shannon = diversities.diversity.table["shannon"].to_numpy()
        return [
            _of_term(communities, trial),
            self._plain(-np.square(distances.to_numpy()) / 2, trial, random),
            _of_term(diversities, trial),
            self._plain(np.outer(shannon, shannon), trial, random),
        ]

    def _plain(self, products: np.ndarray, trial: Trial, random: Random) -> float:
        """With two groups, F rises with the sum of squares along their centred labels."""
        products = self.reduced(self.reduced(products, trial).T, trial)
        labels = _means(1.0 * (trial.columns["group"] == "g01")[:, None], trial)[:, 0]
        rows = np.array([labels, *(random.permutation(labels) for _ in range(_PERMUTATIONS))]) - labels.mean()
        squares = ((rows @ products) * rows).sum(axis=1)
        return float(np.mean(squares >= squares[0] - 1e-9 * abs(squares[0])))


def _less_even(trial: Trial, random: Random) -> Trial:
    """The usual effect hardly moves diversity. In this one, all but a sample's commonest feature fall threefold."""
    kept = np.where(trial.counts == trial.counts.max(axis=0), 1, 3.0**-trial.exposure)
    return replace(trial, counts=random.binomial(trial.counts, kept))


def _of_term(result: pu.Permanova | pu.DiversityTest, trial: Trial) -> float:
    return result.table["p_value"][result.table["term"].to_list().index(trial.term)]


COMPARISONS = [
    Comparison("two visits: group × time", "subjects' differences", DESIGNS["two visits: group × time"], _differences),
    Comparison("12 cages of 3", "cages' means", DESIGNS["12 cages of 3"], _means),
    Comparison(
        "16 series of 4: group, beside time", "subjects' means", partial(series, term="group", length=4), _means
    ),
    Comparison("two groups of 10", "samples", DESIGNS["two groups of 10"], _means),
    Comparison("6 against 24", "samples", DESIGNS["6 against 24"], _means),
]


def few_people() -> pl.DataFrame:
    """The p-values of two well-known effects, with and without their units."""
    course = load("antibiotics").filter_samples(pl.col("condition").is_in(["Pre Cp", "1st Cp"]))
    sites = load("formats/qiime2").filter_samples(pl.col("body-site").is_in(["gut", "tongue"]))
    rows = []
    for name, study, term, subjects in (
        ("first course of ciprofloxacin", course, "condition", "ind"),
        ("gut against tongue", sites, "body-site", "subject"),
    ):
        for unit in (subjects, None):
            tests = pu.diversity_test(study, term, unit=unit, **_QUIET).table.filter(pl.col("term") == term)
            communities = pu.permanova(study, term, unit=unit, **_QUIET).table["p_value"][0]
            diversities = dict(tests.select("metric", "p_value").rows())
            rows.append({"study": name, "unit": unit or "none", "PERMANOVA": communities, **diversities})
    return pl.DataFrame(rows)


def main(runs: str = "500") -> None:
    rows = [{"design": one.design, "plain F of": one.plain, **one.powers(Real(), int(runs))} for one in COMPARISONS]
    print_table(pl.DataFrame(rows))
    print_table(few_people())


if __name__ == "__main__":
    main(*sys.argv[1:])
