"""`pu.permanova` and `pu.dispersion_test`: whether communities differ in place, and in spread."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from polyurn.base.arrays import Floats
from polyurn.base.errors import DesignError, DesignWarning, check_choice, not_among, warn
from polyurn.base.running import Progress, Seed, Threads, running
from polyurn.base.text import aligned
from polyurn.community.anova import Anova, By, Dissimilarity, Measurement, anova
from polyurn.community.distances import Distances, MetricOrMatrix, as_distances
from polyurn.community.rarefying import Rarefy
from polyurn.data.ids import ids_where, take_rows
from polyurn.data.study import Study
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
            f"{term}: so few shuffles can never give p below 0.05"
            for term, null in self.null.items()
            if (null >= null.max() * (1 - 1e-9)).mean() > 0.05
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
    data: Study | Distances,
    formula: Formula,
    *,
    by: By = "margin",
    unit: Unit = None,
    pairwise: bool = False,
    permutations: Permutations = 9999,
    metric: MetricOrMatrix | None = None,
    rarefy: Rarefy = None,
    seed: Seed = 0,
    threads: Threads = None,
    progress: Progress = True,
) -> Permanova:
    """Test whether communities differ along each term of a formula (PERMANOVA, Anderson 2001).

    A difference in spread can also give a small p-value, which the dispersion test tells apart.

    Args:
        data: Distances, or a study to measure them in.
        formula: The design, such as "~ batch + group".
        by: "margin" adjusts each term for all that do not contain it; "terms" only for those before it.
        unit: The column of subjects, pairs or cages. A term that varies inside them is shuffled within them, and
            for any other whole units are shuffled.
        pairwise: Whether to compare each pair of levels of the factors too.
        metric: The distance for a study; by default "bray_curtis". "precomputed" says that the table holds distances.

    >>> import polyurn as pu
    >>> pu.permanova(pu.example(), "~ batch + group").table["term"].to_list()
    ['batch', 'group']
    """
    check_choice("by", by, ["margin", "terms"])
    with running(seed, threads, progress) as run:
        distances = as_distances(data, metric, rarefy, run)
        design = Design.of(formula, distances, unit=unit)
        found = anova(
            Dissimilarity.of(distances.to_numpy(), run), design, distances.samples, by, unit, permutations, run
        )

        def among(chosen: np.ndarray, count: Permutations) -> Anova:
            few = distances.subset(ids_where(distances.samples, chosen))
            return anova(
                Dissimilarity.of(few.to_numpy(), run), design.of_samples(chosen), few.samples, by, unit, count, run
            )

        factors = [term.variables[0] for term in design.terms if len(term.variables) == 1 and pairwise]
        pairs = _pairwise(factors, among, permutations)
    options = {"by": by, "unit": unit, "permutations": int(found.table["permutations"].to_numpy().max()), "seed": seed}
    settings = settings_of("permanova", formula=formula, **options, distance=distances.settings)
    title = f"PERMANOVA of {distances.describe()}"
    residual = found.residual_df, found.residual_sum_of_squares
    return Permanova(found.table, settings, pairs, found.null, *residual, title, _described=tuple(design.describe()))


@analysis
def dispersion_test(
    data: Study | Distances,
    group: str,
    *,
    unit: Unit = None,
    pairwise: bool = False,
    bias_adjust: bool = True,
    permutations: Permutations = 9999,
    metric: MetricOrMatrix | None = None,
    rarefy: Rarefy = None,
    seed: Seed = 0,
    threads: Threads = None,
    progress: Progress = True,
) -> DispersionTest:
    """Test whether groups differ in how far their samples lie from the group's centroid (Anderson 2006).

    Args:
        data: Distances, or a study to measure them in.
        group: The column that holds the groups.
        pairwise: Whether to compare each pair of groups too.
        bias_adjust: Whether to allow for a small group's samples lying closer to their own centroid.
        metric: The distance for a study; by default "bray_curtis". "precomputed" says that the table holds distances.
    """
    with running(seed, threads, progress) as run:
        distances = as_distances(data, metric, rarefy, run)
        samples = distances.samples
        groups = as_groups(complete_column(samples, group), compared=True)
        sizes = groups.values.sum(axis=0)
        if sizes.min() < 3:
            raise DesignError(
                f"Group {groups.levels[sizes.argmin()]!r} has fewer than three samples, so it has no spread to test."
            )
        design = Design.of([group], samples, {group: groups.levels[0]})
        spreads = _from_centroids(distances.to_numpy(), groups, bias_adjust)
        found = anova(Measurement(spreads), design, samples, "terms", unit, permutations, run)

        def among(chosen: np.ndarray, count: Permutations) -> Anova:
            few = design.of_samples(chosen)
            return anova(Measurement(spreads[chosen]), few, take_rows(samples, chosen), "terms", unit, count, run)

        pairs = _pairwise([groups] * pairwise, among, permutations)
    options = {"unit": unit, "bias_adjust": bias_adjust, "permutations": found.table["permutations"][0], "seed": seed}
    return DispersionTest(
        found.table,
        settings_of("dispersion_test", group=group, **options, distance=distances.settings),
        pairs,
        found.null,
        found.residual_df,
        found.residual_sum_of_squares,
        f"Dispersion test of {distances.describe()}",
        pl.DataFrame(
            {"sample": distances.sample_ids, "group": np.array(groups.levels)[groups.codes], "distance": spreads}
        ),
        groups,
    )


def _from_centroids(distances: Floats, groups: Variable, bias_adjust: bool) -> Floats:
    spreads = np.empty(len(distances))
    for members in groups.values.T.astype(bool):
        squares, size = np.square(distances[np.ix_(members, members)]), members.sum()
        # A distance that is not Euclidean can put a sample at an imaginary distance; that counts as none.
        spreads[members] = np.maximum(squares.mean(axis=1) - squares.mean() / 2, 0) * size / (size - bool(bias_adjust))
    return np.sqrt(spreads)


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
