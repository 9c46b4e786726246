"""Differential abundance, and the calls that are built on it."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl
import polyurn as pu

from calibration.designs import DEPENDENT, INDEPENDENT, Design, Random, Trial, groups, mice_in_cages, series
from calibration.rows import QUIET, PValues, Row
from calibration.sources import Source

# More would make the table take many hours.
_MOST_FEATURES = 60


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


def entered_state(source: Source, random: Random) -> Trial:
    """Six subjects are in a state throughout, and four for the first or the last half of their series."""
    trial = series(source, random, "I(day)")
    subject = np.repeat(np.arange(16), 8)
    state = (subject < 6) | (subject < 10) & (trial.columns["day"] > 3)
    columns = trial.columns | {"state": np.where(state, "in", "no")}
    return replace(trial, columns=columns, formula="~ state", term="state", exposure=state * 1.0)


def written_out(source: Source, random: Random) -> Trial:
    trial = mice_in_cages(source, random, "diet:I(day)")
    return replace(trial, formula="~ diet * I(day) + (1 + day | cage) + (1 + day | mouse)", unit=None)


def crossed(source: Source, random: Random, term: str = "group", by_group: bool = False) -> Trial:
    """Samples are dealt to eight plates, each with its own bias for each feature, and perhaps with one group only."""
    trial = series(source, random, term, length=4)
    plate = 4 * trial.exposure + random.integers(4, size=64) if by_group else random.integers(8, size=64)
    counts = random.binomial(trial.counts, random.uniform(0.2, 1, (len(trial.counts), 8))[:, plate])
    columns = trial.columns | {"plate": plate.astype(str)}
    return replace(trial, counts=counts, columns=columns, unit=["plate", "subject"])


def geometric_means(source: Source, random: Random) -> Trial:
    """Each sample of the large group is the geometric mean of two, which keeps the mean log and halves its variance.

    Only features without zeros have logs, so the depths are given.
    """
    trial = groups(source, random, (24, 6, 24))
    while (trial.counts > 0).all(axis=1).sum() < 10:
        trial = groups(source, random, (24, 6, 24))
    values = np.vstack([trial.counts[(trial.counts > 0).all(axis=1)], trial.counts.sum(axis=0)])
    values[:, :24] = np.rint(np.sqrt(values[:, :24] * values[:, 30:]))
    columns = {"group": trial.columns["group"][:30], "depth": values[-1, :30]}
    return Trial(values[:-1, :30][:_MOST_FEATURES], columns, "~ group", "group", trial.exposure[:30])


def _of_fewer_features(design: Design, source: Source, random: Random) -> Trial:
    """Some of the features that will be tested, at random, and the sum of all others, which keeps the depths."""
    trial = design(source, random)
    tested = np.flatnonzero((trial.counts > 0).mean(axis=1) >= 0.1)
    kept = trial.counts[random.permutation(tested)[:_MOST_FEATURES]]
    return replace(trial, counts=np.vstack([kept, trial.counts.sum(axis=0) - kept.sum(axis=0)]))


def _of_term(fit: pu.DifferentialAbundance, term: str) -> pl.DataFrame:
    rows = fit.overall.filter(term=term)
    return fit.table.filter(pl.col("term").str.replace_all(r"\[[^\]]*\]", "") == term) if rows.is_empty() else rows


def abundance(trial: Trial, seed: int, **options: Any) -> pl.DataFrame:
    normalization = "depth" if "depth" in trial.columns else "total"
    options |= {"unit": trial.unit, "normalization": normalization, "ess": 200, "seed": seed}
    return _of_term(pu.differential_abundance(trial.study, trial.formula, **options, **QUIET), trial.term)


def bootstrap(trial: Trial, seed: int) -> pl.DataFrame:
    options = {"unit": "subject", "time": "day", "resamples": 1999, "seed": seed}
    return _of_term(pu.block_bootstrap(trial.study, trial.formula, **options, **QUIET), trial.term)


def clades(trial: Trial, seed: int, method: str) -> pl.DataFrame:
    """Every three features are a genus, and every twelve a family."""
    plain = trial.study
    rows = np.array([int(feature[1:]) for feature in plain.feature_ids])
    ranks = {"Family": (rows // 12).astype(str), "Genus": (rows // 3).astype(str)}
    study = pu.Study(plain.counts, plain.samples, pl.DataFrame({"feature": plain.feature_ids, **ranks}))
    options = {"term": trial.term, "unit": trial.unit, "seed": seed}
    model = pu.PoissonLognormal(ess=200) if method == "poisson_lognormal" else method
    return pu.tree_test(study, trial.formula, method=model, **options, **QUIET).table.rename({"node": "feature"})


_DEPENDENT = DEPENDENT | {
    "mice in cages, with slopes written out: diet × time": written_out,
    "16 series of 2 to 14: group × time": uneven_series,
    "16 series of 8: group × curve": curves,
    "16 series of 8: a state that some enter": entered_state,
    "3 series of 18: a phase": few_series,
    "16 subjects across 8 plates: group": crossed,
    "16 subjects across 8 plates: group × time": partial(crossed, term="group:I(day)"),
    "16 subjects across 8 plates of one group each": partial(crossed, by_group=True),
}
DESIGNS = {name: partial(_of_fewer_features, design) for name, design in (INDEPENDENT | _DEPENDENT).items()}
# Mixing samples leaves the mean relative abundance alone, but neither its mean log nor presence.
_NULL_OF_MEANS, _NULL_OF_LOGS = "6 against 24 that vary less", "6 against 24 whose logs vary less"
_NULLS = [name for name in DESIGNS if name != _NULL_OF_MEANS]
DESIGNS[_NULL_OF_LOGS] = geometric_means


def _rows(
    call: str, variant: str, test: Callable[..., pl.DataFrame], names: Iterable[str], **options: Any
) -> list[Row]:
    return [PValues(call, variant, name, DESIGNS[name], partial(test, **options)) for name in names]


def _of_method(method: str, names: Iterable[str]) -> list[Row]:
    return _rows("differential_abundance", method, abundance, names, method=method)


_PLAIN = ["two groups of 10", "one group at a fifth of the depth"]
_SERIES = [name for name in _DEPENDENT if "series" in name or "visits" in name]
ROWS = [
    *_of_method("poisson_lognormal", [*_NULLS, _NULL_OF_LOGS]),
    *_of_method("linear", [*_NULLS, _NULL_OF_LOGS]),
    *_of_method("presence", _NULLS),
    *_of_method("negative_binomial", INDEPENDENT),
    *_rows("differential_abundance", "centred", abundance, _PLAIN, center=True),
    *_rows("differential_abundance", "linear, latent factors", abundance, _PLAIN, method="linear", factors="auto"),
    *_rows(
        "tree_test", "", clades, [*_PLAIN, "6 against 24", "proportions", "12 cages of 3"], method="poisson_lognormal"
    ),
    *_rows("tree_test", "linear", clades, ["ten groups of 3", *DEPENDENT], method="linear"),
    *_rows("block_bootstrap", "", bootstrap, _SERIES),
]
