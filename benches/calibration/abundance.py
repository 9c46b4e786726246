"""Differential abundance, and the calls that are built on it."""

from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl
import polyurn as pu

from calibration.designs import DEPENDENT, INDEPENDENT, Design, Random, Trial, mice_in_cages, series
from calibration.rows import PValues
from calibration.sources import Source

# More would make the table take many hours.
_MOST_FEATURES = 60
# Mixing samples leaves the mean relative abundance alone, but neither its mean log nor presence.
_NULLS = {name: design for name, design in INDEPENDENT.items() if "vary less" not in name}


def uneven_series(source: Source, random: Random) -> Trial:
    """Subjects leave the study after 2 to 14 visits."""
    trial = series(source, random, "group:I(day)", length=14)
    kept = trial.columns["day"] < np.repeat(random.integers(2, 15, 16), 14)
    columns = {name: values[kept] for name, values in trial.columns.items()}
    return replace(trial, counts=trial.counts[:, kept], columns=columns, exposure=trial.exposure[kept])


def curves(source: Source, random: Random) -> Trial:
    trial = series(source, random, "group:I(day)")
    return replace(trial, formula="~ group * bs(day, df=3)", term="group:bs(day, df=3)")


def few_series(source: Source, random: Random) -> Trial:
    """Each of three subjects has a phase of six visits, at a random place in its series of eighteen."""
    subject, day = np.indices((3, 18))
    during = ((day - random.integers(18, size=(3, 1))) % 18 < 6).ravel()
    columns = {"subject": subject.ravel().astype(str), "day": day.ravel(), "phase": np.where(during, "during", "no")}
    return Trial(source.series(3, 18, random).reshape(-1, 54), columns, "~ phase", "phase", during * 1.0, "subject")


def written_out(source: Source, random: Random) -> Trial:
    trial = mice_in_cages(source, random, "diet:I(day)")
    return replace(trial, formula="~ diet * I(day) + (1 + day | cage) + (1 + day | mouse)", unit=None)


_DEPENDENT = DEPENDENT | {
    "mice in cages, with slopes written out: diet × time": written_out,
    "16 series of 2 to 14: group × time": uneven_series,
    "16 series of 8: group × curve": curves,
    "3 series of 18: a phase": few_series,
}


def _of_fewer_features(design: Design, source: Source, random: Random) -> Trial:
    """Some of the features that will be tested, at random, and the sum of all others, which keeps the depths."""
    trial = design(source, random)
    tested = np.flatnonzero((trial.counts > 0).mean(axis=1) >= 0.1)
    kept = trial.counts[random.permutation(tested)[:_MOST_FEATURES]]
    return replace(trial, counts=np.vstack([kept, trial.counts.sum(axis=0) - kept.sum(axis=0)]))


def _p_values(fit: pu.DifferentialAbundance, term: str) -> dict[str, float]:
    rows = fit.overall.filter(term=term)
    if rows.is_empty():
        rows = fit.table.filter(pl.col("term").str.replace_all(r"\[[^\]]*\]", "") == term)
    return dict(rows.drop_nulls("p_value").select("feature", "p_value").iter_rows())


def abundance(trial: Trial, seed: int, method: str) -> dict[str, float]:
    options = {"unit": trial.unit, "method": method, "seed": seed, "threads": 1, "progress": False}
    return _p_values(pu.differential_abundance(trial.study, trial.formula, ess=200, **options), trial.term)


ROWS = [
    PValues(
        "differential_abundance", method, name, partial(_of_fewer_features, design), partial(abundance, method=method)
    )
    for method in ("poisson_lognormal", "linear", "presence", "negative_binomial")
    for name, design in (_NULLS if method == "negative_binomial" else _DEPENDENT | _NULLS).items()
]
