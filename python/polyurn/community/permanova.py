"""`pu.permanova` and `pu.dispersion_test`: whether communities differ in location, and in dispersion."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from polyurn.base.arrays import Floats
from polyurn.base.errors import DesignError, DesignWarning, not_among, warn
from polyurn.base.running import Progress, Seed, Threads, running
from polyurn.base.text import aligned
from polyurn.community.anova import Anova, By, Dissimilarity, Measurement, anova
from polyurn.community.distances import Distances, StudyOrDistances, as_distances
from polyurn.community.options import Group, MetricOrMatrix
from polyurn.community.rarefying import Rarefy
from polyurn.design import Design, Variable
from polyurn.design.options import Formula, Unit
from polyurn.design.permutations import Permutations
from polyurn.design.variables import as_groups, complete_column
from polyurn.results.analysis import analysis
from polyurn.results.result import Result, settings_of
from polyurn.stats.multiplicity import holm

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_LEVEL = 0.05


@dataclass(frozen=True, eq=False, repr=False)
class Permanova(Result):
    """Permutation F tests.

    Attributes:
        table: For each `term`: `df`, `sum_of_squares`, `r2`, `statistic`, `p_value`, and how it was `permuted`.
        pairwise: On request, the test of each pair of a factor's levels, with Holm's adjustment within the factor.
        null: Each term's permuted statistics.
    """

    pairwise: pl.DataFrame
    null: dict[str, Floats]
    residual_df: int
    residual_sum_of_squares: float
    _title: str
    _described: tuple[str, ...] = field(default=(), kw_only=True)

    def headline(self) -> str:
        rows = [
            [term, str(df), f"{r2:.3f}", f"{f:.4g}", f"{p:.3g}", f"{count:,} {permuted}"]
            for term, df, _, r2, f, p, permuted, count in self.table.rows()
        ]
        stuck = [
            f"{term}: so few permutations can never give p below {_LEVEL}"
            for term, null in self.null.items()
            if (null >= null.max() * (1 - 1e-9)).mean() > _LEVEL
        ]
        return "\n  ".join([self._title, *aligned([["", "df", "R²", "F", "p", "permuted"], *rows]), *stuck])

    def summary(self) -> str:
        rows = [
            [row["term"], *(f"{row[name]:.3g}" for name in ("statistic", "p_value", "p_adjusted"))]
            for row in self.pairwise.rows(named=True)
        ]
        pairs = ["", *aligned([["Pairs", "F", "p", "adjusted p"], *rows])] if rows else []
        return "\n".join([self.headline(), *pairs, *(["", *self._described] if self._described else [])])

    def tables(self) -> dict[str, pl.DataFrame]:
        return {"table": self.table, "pairwise": self.pairwise}

    def plot(self, *, term: str | None = None, ax: Axes | None = None) -> Figure:
        """A term's permuted statistics with the observed one; by default the last term's."""
        from polyurn.plot.permutations import null_distribution

        terms = list(self.null)
        if (term := term or terms[-1]) not in terms:
            raise DesignError(not_among(term, terms, "a term of the test"))
        row = self.table.row(terms.index(term), named=True)
        return null_distribution(self.null[term], row["statistic"], row["p_value"], f"F of {term}", ax)


@dataclass(frozen=True, eq=False, repr=False)
class DispersionTest(Permanova):
    """`distances` has each `sample`'s `group` and its `distance` from that group's centroid."""

    distances: pl.DataFrame
    _groups: Variable

    def tables(self) -> dict[str, pl.DataFrame]:
        return {**super().tables(), "distances": self.distances}

    def plot(self, *, term: str | None = None, ax: Axes | None = None) -> Figure:
        """The distances from the centroids, by group."""
        from polyurn.plot.community import by_variable

        title = f"p = {self.table['p_value'][0]:.3g}"
        return by_variable(
            {"distance from the centroid": (self.distances["distance"].to_numpy(), title)}, self._groups, ax
        )


@analysis
def permanova(
    data: StudyOrDistances,
    formula: Formula,
    *,
    by: By = "margin",
    unit: Unit = None,
    pairwise: bool = False,
    permutations: Permutations = 9999,
    metric: MetricOrMatrix = None,
    rarefy: Rarefy = None,
    seed: Seed = 0,
    threads: Threads = None,
    progress: Progress = True,
) -> Permanova:
    """Test whether communities differ along each term of a formula (PERMANOVA, Anderson 2001).

    F is a term's mean square over the residual one, where the sums of squares are those of a multivariate regression
    on the principal coordinates. A difference in dispersion can also give a small p-value, which the dispersion test
    tells apart.

    Args:
        formula: The design, such as "~ batch + group".
        by: "margin" adjusts each term for all that do not contain it; "terms" only for those before it.
        unit: The column of subjects, pairs or cages. A term that varies inside them is permuted within them, and
            for any other whole units are permuted.
        pairwise: Whether to compare each pair of levels of the factors too.

    >>> import polyurn as pu
    >>> pu.permanova(pu.example(), "~ batch + group").table["term"].to_list()
    ['batch', 'group']
    """
    with running(seed, threads, progress) as run:
        distances = as_distances(data, metric, rarefy, run)
        design = Design.of(formula, distances, unit=unit)
        found = anova(Dissimilarity.of(distances.to_numpy(), run), design, by, permutations, run)

        def among(chosen: np.ndarray, count: Permutations) -> Anova:
            matrix = distances.to_numpy()[np.ix_(chosen, chosen)]
            return anova(Dissimilarity.of(matrix, run), design.of_samples(chosen), by, count, run)

        factors = [term.variables[0] for term in design.terms if len(term.variables) == 1]
        pairs = _pairwise(factors if pairwise else [], among, permutations)
    title = f"PERMANOVA of {distances.describe()}"
    fields = _fields("permanova", found, distances)
    return Permanova(**fields, pairwise=pairs, _title=title, _described=tuple(design.describe()))


@analysis
def dispersion_test(
    data: StudyOrDistances,
    group: Group,
    *,
    unit: Unit = None,
    pairwise: bool = False,
    bias_adjust: bool = True,
    permutations: Permutations = 9999,
    metric: MetricOrMatrix = None,
    rarefy: Rarefy = None,
    seed: Seed = 0,
    threads: Threads = None,
    progress: Progress = True,
) -> DispersionTest:
    """Test whether groups differ in how far their samples lie from the group's centroid (Anderson 2006).

    It is a permutation F test of those distances. In a group of n, sample i has
    √(Σⱼ dᵢⱼ² / n − Σⱼₖ dⱼₖ² / 2n²), times √(n / (n − 1)) with the adjustment for bias.

    Args:
        pairwise: Whether to compare each pair of groups too.
        bias_adjust: Whether to allow for a small group's samples lying closer to their own centroid.
    """
    with running(seed, threads, progress) as run:
        distances = as_distances(data, metric, rarefy, run)
        samples = distances.samples
        groups = as_groups(complete_column(samples, group), compared=True)
        sizes = groups.values.sum(axis=0)
        if sizes.min() < 3:
            smallest = groups.levels[sizes.argmin()]
            raise DesignError(f"Group {smallest!r} has fewer than three samples, so it has no dispersion to test.")
        design = Design.of([group], samples, {group: groups.levels[0]}, unit=unit)
        deviations = _from_centroids(distances.to_numpy(), groups, bias_adjust)
        found = anova(Measurement(deviations), design, "terms", permutations, run)

        def among(chosen: np.ndarray, count: Permutations) -> Anova:
            return anova(Measurement(deviations[chosen]), design.of_samples(chosen), "terms", count, run)

        pairs = _pairwise([groups] if pairwise else [], among, permutations)
    by_sample = {"sample": distances.sample_ids, "group": np.array(groups.levels)[groups.codes], "distance": deviations}
    return DispersionTest(
        **_fields("dispersion_test", found, distances),
        pairwise=pairs,
        distances=pl.DataFrame(by_sample),
        _title=f"Dispersion test of {distances.describe()}",
        _groups=groups,
    )


def _fields(name: str, found: Anova, distances: Distances) -> dict[str, Any]:
    """What both results take from the test."""
    return {
        "table": found.table,
        "settings": settings_of(name, permutations=max(map(len, found.null.values())), **distances._as_settings()),
        "null": found.null,
        "residual_df": found.residual_df,
        "residual_sum_of_squares": found.residual_sum_of_squares,
    }


def _from_centroids(distances: Floats, groups: Variable, bias_adjust: bool) -> Floats:
    squared = np.empty(len(distances))
    for members in groups.values.T.astype(bool):
        squares, size = np.square(distances[np.ix_(members, members)]), members.sum()
        divisor = size - 1 if bias_adjust else size
        # A distance that is not Euclidean can put a sample at an imaginary distance; that counts as none.
        squared[members] = np.maximum(squares.mean(axis=1) - squares.mean() / 2, 0) * size / divisor
    return np.sqrt(squared)


def _pairwise(
    factors: list[Variable], among: Callable[[np.ndarray, Permutations], Anova], permutations: Permutations
) -> pl.DataFrame:
    """Each pair of levels is tested on its own samples, under the same formula."""
    # A given matrix of permutations does not fit a pair's samples.
    count = permutations if np.ndim(permutations) == 0 else 9999
    rows = []
    for factor in factors:
        tests = {}
        for first, second in itertools.combinations(range(len(factor.levels)), 2):
            name = f"{factor.name}[{factor.levels[second]} vs {factor.levels[first]}]"
            table = among(np.isin(factor.codes, (first, second)), count).table
            if factor.name in (terms := table["term"].to_list()):
                tests[name] = table.row(terms.index(factor.name), named=True)
            else:
                warn(f"{name} is left out: other terms already tell its samples apart.", DesignWarning)
        for (name, row), adjusted in zip(tests.items(), holm([row["p_value"] for row in tests.values()]), strict=True):
            rows.append((name, row["r2"], row["statistic"], row["p_value"], adjusted, row["permuted"]))
    numbers = dict.fromkeys(["r2", "statistic", "p_value", "p_adjusted"], pl.Float64)
    return pl.DataFrame(rows, schema={"term": pl.String, **numbers, "permuted": pl.String}, orient="row")
