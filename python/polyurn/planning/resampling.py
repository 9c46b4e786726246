"""Tables with known changes, resampled from a real one as by Jonsson et al. (2017), and how a method does on them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, Self, TypeAlias

import numpy as np
import polars as pl

from polyurn.abundance.differential import differential_abundance
from polyurn.base.arrays import Floats, Indices, sparse
from polyurn.base.errors import InputError
from polyurn.base.options import Bounds, Option
from polyurn.data.ids import positions, take_rows
from polyurn.data.study import Study, require_study
from polyurn.design.variables import as_groups, complete_column
from polyurn.planning.layout import Layout
from polyurn.prepare.detection import detection_limits, in_reads
from polyurn.prepare.normalization import NORMALIZATIONS, check_scale, log_offsets
from polyurn.stats.multiplicity import DISCOVERY, q_values

if TYPE_CHECKING:
    from polyurn.base.arrays import Sparse

# Options of `differential_abundance`, or a function that gives a study's p-values.
Contestant: TypeAlias = Mapping[str, Any] | Callable[[Study], Any]

Pool: TypeAlias = Annotated[
    str | None,
    Option("A column of real groups. Each repeat then draws from one of them, so that they do not count as noise."),
]
Repeats: TypeAlias = Annotated[int, Option(bounds=Bounds(2, 100_000, whole=True))]
ChangedFraction: TypeAlias = Annotated[
    float, Option("The fraction of the features that are changed.", Bounds(0.001, 0.5))
]
LeastPrevalence: TypeAlias = Annotated[
    float, Option("The least fraction of the drawn samples in which a feature that takes part occurs.", Bounds(0, 1))
]
LeastMean: TypeAlias = Annotated[float, Option("The least mean count of such a feature.", Bounds(0))]

_FEWEST_FEATURES = 10
# The ranking score is the mean true positive rate up to this false positive rate, as in the paper.
_EARLY = 0.1
FALSE_POSITIVE_RATES = np.append(np.linspace(0, _EARLY, 50, endpoint=False), np.linspace(_EARLY, 1, 46))


@dataclass(frozen=True, eq=False)
class Experiment:
    """Two random groups, `a` and `b`, and for each feature whether it was changed."""

    study: Study
    changed: np.ndarray


@dataclass(frozen=True, eq=False)
class Source:
    """What experiments are drawn from. Each of `pools` lists like units, and the repeats take them in turn.

    Without `unit=`, each sample is a unit. `options` are those that every fit of differential abundance gets.
    """

    study: Study
    layout: Layout
    pools: list[Indices]
    changed_share: float
    min_prevalence: float
    min_mean: float
    seed: int
    options: Mapping[str, Any]

    @classmethod
    def of(
        cls,
        study: Study,
        group: str | None,
        fewest: int,
        changed_share: float,
        min_prevalence: float,
        min_mean: float,
        seed: int,
        normalization: str,
        center: bool | None,
        unit: str | None = None,
    ) -> Self:
        """The pools are the whole study, or those of its groups that have the `fewest` units or more."""
        require_study(study).require_reads("Resampling")
        check_scale(study, normalization, center)
        limits = detection_limits(study)
        codes = np.zeros(study.shape[1], dtype=np.intp)
        if group is not None:
            codes = as_groups(complete_column(study.samples, group), compared=True).codes
        layout = Layout.of(study, codes, unit)
        pools = [np.flatnonzero(layout.unit_labels == code) for code in np.unique(layout.unit_labels)]
        if (largest := max(map(len, pools))) < fewest:
            where = "the study" if group is None or layout.is_paired else f"the largest group of {group!r}"
            like = "samples" if unit is None else f"{unit} units"
            raise InputError(f"This resampling needs {fewest} like {like}, and {where} has {largest}.")
        samples = pl.DataFrame({"sample": study.sample_ids})
        if normalization not in NORMALIZATIONS:
            samples = samples.hstack([pl.Series("size", np.exp(log_offsets(study, normalization, limits)))])
            normalization = "size"
        reads = study.derive(in_reads(study.to_sparse(), limits), samples=samples)
        options = {
            "normalization": normalization,
            "center": center,
            **({"unit": "unit"} if layout.has_replicates else {}),
        }
        pools = [pool for pool in pools if len(pool) >= fewest]
        return cls(reads, layout, pools, changed_share, min_prevalence, min_mean, seed, options)

    @property
    def sample_sizes(self) -> Floats:
        """The depths, or the user's own size factors on their scale."""
        depths, samples = self.study.depths, self.study.samples
        sizes = samples["size"].to_numpy() if "size" in samples.columns else depths
        return np.asarray(sizes * depths.mean() / sizes.mean())

    def pool_study(self, pool: Indices) -> Study:
        columns, _ = self.layout.samples_of(pool)
        return self.study.filter_samples(ids=np.array(self.study.sample_ids, dtype=object)[columns])

    def units_for(self, size: int) -> int:
        """The units of an experiment with this many in each of its two groups."""
        return size if self.layout.is_paired else 2 * size

    def draw(self, size: int, fold_change: float, repeat: int) -> Experiment:
        """From a pool that has enough units."""
        random, pool = np.random.default_rng([self.seed, size, repeat]), self.pools[repeat % len(self.pools)]
        columns, units = self.layout.samples_of(random.choice(pool, self.units_for(size), replace=False))
        return self.experiment(self.study.to_sparse()[:, columns], columns, units, fold_change, random)

    def experiment(
        self, counts: Sparse, columns: Indices, units: Indices, fold_change: float, random: np.random.Generator
    ) -> Experiment:
        """Changes features in either half of the units, or in either sample of the pairs.

        The samples come unit by unit, and take their sizes from the study's `columns`.
        """
        if self.layout.is_paired:
            in_b = (np.arange(len(units)) + random.integers(2, size=len(units) // 2)[units]) % 2 == 1
        else:
            in_b = units > units.max() / 2
        ids = np.array([f"sample_{place + 1}" for place in range(len(units))])
        samples = pl.DataFrame({"sample": ids, "group": np.where(in_b, "b", "a")})
        if self.layout.has_replicates:
            samples = samples.hstack([pl.Series("unit", [f"unit_{unit + 1}" for unit in units])])
        samples = samples.hstack(take_rows(self.study.samples, columns).get_columns()[1:])
        study = self.study.derive(counts, samples=samples).filter_features(
            min_samples=1, min_prevalence=self.min_prevalence, min_mean=self.min_mean
        )
        features = np.array(study.feature_ids, dtype=object)
        if len(features) < _FEWEST_FEATURES:
            raise InputError(f"Only {len(features)} features pass the filter. Lower min_prevalence or min_mean.")
        changed = random.permutation(len(features)) < max(round(self.changed_share * len(features)), 1)
        in_first = random.random(len(features)) < 0.5
        for rows, group in ((changed & in_first, ids[~in_b]), (changed & ~in_first, ids[in_b])):
            study = study.thin(
                1 / fold_change, features=features[rows], samples=group.tolist(), seed=int(random.integers(2**63))
            )
        return Experiment(with_no_empty_sample(study), changed)


def with_no_empty_sample(study: Study) -> Study:
    """A sample with no reads left would be sequenced again. One read of the commonest feature stands for that."""
    if study.depths.all():
        return study
    counts = study.to_numpy().copy()
    counts[counts.sum(axis=1).argmax(), study.depths == 0] = 1
    return study.derive(sparse(counts))


def p_values_by(method: Contestant, options: Mapping[str, Any], study: Study, seed: int, threads: int) -> Floats:
    """In the order of the study's features, with NaN where the method tested none. Its own options win."""
    if isinstance(method, Mapping):
        answer = differential_abundance(
            study, "group", **{**options, **method}, seed=seed, threads=threads or None, progress=False
        )
    else:
        answer = method(study)
    table, values = getattr(answer, "table", answer), np.full(study.shape[0], np.nan)
    try:
        if isinstance(table, pl.DataFrame):
            table = dict(zip(table["feature"].to_list(), table["p_value"].to_list(), strict=True))
        if hasattr(table, "items"):
            named = dict(table.items())
            values[positions(named, study.feature_ids, "feature")] = np.array(list(named.values()), dtype=np.float64)
        else:
            values = np.array(table, dtype=np.float64).reshape(values.shape)
    except (TypeError, ValueError, pl.exceptions.PolarsError) as error:
        raise InputError(
            "A method must return one p-value for each feature, in order or by id, or a table with the columns "
            f"feature and p_value. {str(error).splitlines()[0]}"
        ) from error
    if ((values < 0) | (values > 1)).any():
        raise InputError(f"A method must return p-values, but one gave {np.nanmin(values):g} to {np.nanmax(values):g}.")
    return values


def discoveries(p_values: Floats) -> np.ndarray:
    return q_values(p_values) <= DISCOVERY


def scores(p_values: Floats, found: np.ndarray, changed: np.ndarray) -> tuple[dict[str, float], Floats]:
    """A ranking's figures of merit and its ROC curve. Tied features count as if in random order."""
    _, places = np.unique(np.nan_to_num(p_values, nan=2), return_inverse=True)
    true, false = (np.append(0, np.cumsum(np.bincount(places, kind))) for kind in (changed, ~changed))
    true_rates, false_rates, top = true / true[-1], false / false[-1], max(_EARLY * len(changed), 1)
    early = false_rates <= _EARLY
    last = np.interp(_EARLY, false_rates, true_rates)
    figures = {
        "score": np.trapezoid([*true_rates[early], last], [*false_rates[early], _EARLY]) / _EARLY,
        "false_in_top": np.interp(top, true + false, false) / top,
        "false_discovery_proportion": (found & ~changed).sum() / max(found.sum(), 1),
        "power": found[changed].mean(),
    }
    curve = np.interp(FALSE_POSITIVE_RATES, false_rates, true_rates)
    return {name: float(value) for name, value in figures.items()}, curve
