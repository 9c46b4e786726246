"""Diversity within samples: `pu.diversity`, `pu.rarefaction_curves` and `pu.diversity_test`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, TypeAlias

import numpy as np
import polars as pl

from polyurn.base.arrays import Floats, cell_rows, sparse
from polyurn.base.errors import InputError, check_choice
from polyurn.base.options import Bounds, Option, ShellForm, as_words
from polyurn.base.running import Progress, Run, Seed, Threads, running
from polyurn.base.text import aligned
from polyurn.community.anova import COLUMNS, Partition, anova, design_of_formula, on_untested_terms, tested_rows
from polyurn.community.depths import depth_and_design, with_reads_if_needed
from polyurn.community.metrics import as_proportions
from polyurn.community.rarefying import REPEATS, Rarefy, Repeats, at_depth, how_rarefied, rarefactions
from polyurn.data.study import Study, require_study
from polyurn.design import Design, Variable
from polyurn.design.hypotheses import adjusted_for, nested_units
from polyurn.design.options import Formula, Unit
from polyurn.design.permutations import Permutations, how_tested
from polyurn.design.responses import Coordinates
from polyurn.design.variables import as_groups, complete_column
from polyurn.results.analysis import analysis
from polyurn.results.result import Result, settings_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from polyurn.base.arrays import Sparse

METRICS = ("richness", "shannon", "simpson", "faith_pd")
_EFFECTS_OF_SAMPLES = "The p-values allow for the units, but the effects count every sample alike."

DiversityMetrics: TypeAlias = Annotated[
    str | Sequence[str] | None,
    Option(
        "Any of richness, shannon (in nats), simpson (1 − Σp²) and faith_pd. By default all that the study allows.",
        shell=ShellForm(str | None, "--metrics shannon,richness", as_words),
    ),
]

# Each of these metrics is a sum over the features present, of a function of their relative abundances.
_SUMMANDS: dict[str, Callable[[Floats], Floats]] = {
    "richness": np.ones_like,
    "shannon": lambda p: -p * np.log(p),
    "simpson": lambda p: p * (1 - p),
}


@dataclass(frozen=True, eq=False, repr=False)
class Diversity(Result):
    """`table` has each `sample`, its `depth` before any rarefying, and a column for each metric."""

    _samples: pl.DataFrame

    def headline(self) -> str:
        medians = ", ".join(f"{name} {np.median(self.table[name].to_numpy()):.4g}" for name in self.settings["metrics"])
        return f"Diversity of {self.table.height:,} samples{how_rarefied(self.settings)}\n  medians: {medians}"

    def plot(self, *, by: str | None = None, ax: Axes | None = None) -> Figure:
        """Each metric by the groups in a column, or else against depth. With `ax`, only the first metric."""
        from polyurn.plot.community import by_variable

        depth = Variable("depth", self.table["depth"].to_numpy()[:, None])
        variable = as_groups(complete_column(self._samples, by)) if by else depth
        return by_variable({name: (self.table[name].to_numpy(), "") for name in self.settings["metrics"]}, variable, ax)


@dataclass(frozen=True, eq=False, repr=False)
class RarefactionCurves(Result):
    """`table` has each `sample`'s mean diversity at each `depth` up to its own."""

    def headline(self) -> str:
        depths = self.table["depth"].to_numpy()
        return f"Rarefaction curves of {self.settings['metric']} from {depths.min():,} to {depths.max():,} reads"

    def plot(self, *, ax: Axes | None = None) -> Figure:
        from polyurn.plot.community import curves

        return curves(self.table, self.settings["metric"], ax)


@dataclass(frozen=True, eq=False, repr=False)
class DiversityTest(Result):
    """Whether diversity differs along each term.

    Attributes:
        table: For each `metric` and `term`, the columns of PERMANOVA's table, with its residual and total rows.
        effects: Each coefficient's `estimate`, on the metric's scale and adjusted for the same terms as its test;
            null if it needs a combination of levels that has no samples.
        diversity: The values that were tested.
    """

    effects: pl.DataFrame
    diversity: Diversity
    _variable: Variable
    _described: tuple[str, ...] = ()

    def headline(self) -> str:
        rows = [
            [f"{row['metric']}: {row['term']}", f"{row['statistic']:.4g}", f"{row['p_value']:.3g}", how_tested(row)]
            for row in tested_rows(self.table)
        ]
        title = f"Diversity of {self.diversity.table.height:,} samples{how_rarefied(self.settings)}"
        return "\n  ".join([title, *aligned([["", "F", "p", "tested by"], *rows]), *on_untested_terms(self.table)])

    def summary(self) -> str:
        rows = [
            [f"{metric}: {term}", "needs an empty cell" if estimate is None else f"{estimate:+.3g}"]
            for metric, term, estimate in self.effects.rows()
        ]
        title = "Effects" if len(rows) <= 20 else f"Effects (20 of {len(rows)})"
        effects = aligned([[title, "estimate"], *rows[-20:]])
        return "\n".join([self.headline(), "", *effects, "", *self._described]).rstrip()

    def tables(self) -> dict[str, pl.DataFrame]:
        return {"table": self.table, "effects": self.effects, "diversity": self.diversity.table}

    def plot(self, *, ax: Axes | None = None) -> Figure:
        """Each metric against the formula's last variable."""
        from polyurn.plot.community import by_variable

        rows = tested_rows(self.table)
        own = {row["metric"]: f"p = {row['p_value']:.3g}" for row in rows if row["term"] == self._variable.name}
        values = {name: (self.diversity.table[name].to_numpy(), own.get(name, "")) for name in self.settings["metrics"]}
        return by_variable(values, self._variable, ax)


@analysis
def diversity(
    study: Study,
    metrics: DiversityMetrics = None,
    *,
    rarefy: Rarefy = False,
    repeats: Repeats = REPEATS,
    seed: Seed = 0,
    threads: Threads = None,
) -> Diversity:
    """Measure the diversity within each sample.

    Args:
        study: Counts or proportions.
        rarefy: A depth to average rarefactions at, leaving out shallower samples, or True for the least depth.
    """
    study, depth, left_out = at_depth(require_study(study), rarefy, "Diversity")
    if metrics is None:
        tree = study.tree
        metrics = METRICS if tree and tree.has_lengths and len(tree.tips) == study.shape[0] else METRICS[:3]
    chosen = [metrics] if isinstance(metrics, str) else list(dict.fromkeys(metrics))
    for name in chosen or [""]:
        check_choice("metrics", name, METRICS)
    with running(seed, threads) as run:
        values = _mean_diversity(study, sparse(study.to_sparse().T), chosen, depth, repeats, run)
    table = pl.DataFrame({"sample": study.sample_ids, "depth": study.depths, **dict(zip(chosen, values, strict=True))})
    settings = settings_of("diversity", metrics=chosen, rarefy=depth or None, left_out=left_out)
    return Diversity(table, settings, study.samples)


@analysis
def rarefaction_curves(
    study: Study,
    metric: str = "richness",
    *,
    steps: Annotated[int, Option(bounds=Bounds(2, 1000, whole=True))] = 20,
    repeats: Repeats = 10,
    seed: Seed = 0,
    threads: Threads = None,
) -> RarefactionCurves:
    """Show how each sample's diversity grows with its reads.

    Args:
        study: The counts.
        metric: One of richness, shannon, simpson and faith_pd.
        steps: How many depths to measure at.
        repeats: How many rarefactions to average at each. Richness needs none: its mean is known exactly.
    """
    check_choice("metric", metric, METRICS)
    study = at_depth(require_study(study), True, "A rarefaction curve")[0]
    table, depths = sparse(study.to_sparse().T), study.depths.astype(np.int64)
    # The cube puts most depths near zero, where the curves bend.
    grid = np.unique(np.maximum(np.linspace(0, 1, steps) ** 3 * depths.max(), 1).astype(np.int64))
    with running(seed, threads) as run:
        values = np.column_stack(
            [
                _expected_richness(table, depths, depth)
                if metric == "richness"
                else _mean_diversity(study, table, [metric], int(depth), repeats, run)[0]
                for depth in grid
            ]
        )
    # Each curve ends at its sample's own depth, where rarefying keeps every read.
    samples, places = np.nonzero(np.append(0, grid[:-1]) < depths[:, None])
    columns = {"depth": np.minimum(grid[places], depths[samples]), metric: values[samples, places]}
    curves = pl.DataFrame({"sample": np.array(study.sample_ids)[samples], **columns})
    return RarefactionCurves(curves, settings_of("rarefaction_curves"))


@analysis
def diversity_test(
    study: Study,
    formula: Formula,
    *,
    metrics: DiversityMetrics = None,
    unit: Unit = None,
    rarefy: Rarefy = None,
    repeats: Repeats = REPEATS,
    permutations: Permutations = 9999,
    seed: Seed = 0,
    threads: Threads = None,
    progress: Progress = True,
) -> DiversityTest:
    """Test whether diversity differs between groups or along a covariate, at equal depth.

    Args:
        study: Counts or proportions.
        formula: The design. Each term is adjusted for all that do not contain it.
        rarefy: The depth to compare at, leaving out shallower samples. By default, for counts, the least depth that
            is at least a tenth of the median.
    """
    design_of = design_of_formula(formula, unit)
    if rarefy is None:
        design = design_of(require_study(study))
        study, rarefy = with_reads_if_needed(study, design), False
        if study.is_counts:
            rarefy, design = depth_and_design(study, design, design_of, permutations)
    else:
        design = design_of(at_depth(require_study(study), rarefy, "Diversity")[0])
    measured = diversity(study, metrics, rarefy=rarefy, repeats=repeats, seed=seed, threads=threads)
    rows, effects = [], []
    with running(seed, threads, progress) as run:
        for name in measured.settings["metrics"]:
            values = measured.table[name].to_numpy()
            if np.ptp(values) >= 1e-12:
                response = Coordinates(values[:, None])
                tests = anova(response, design, measured._samples, "margin", permutations, run).table.rows()
                effects += [(name, *pair) for pair in _effects(values, design)]
            elif metrics is None:
                untested = (0, 0, 0, 1, "not needed: all equal", 0, None)
                tests = [
                    (term.name, df, *untested)
                    for term, df in zip(design.terms, Partition(design, "margin").df, strict=True)
                ]
            else:
                raise InputError(f"Every sample has the {name} {values[0]:g}, so there is nothing to test.")
            rows += [(name, *test) for test in tests]
    return DiversityTest(
        pl.DataFrame(rows, schema={"metric": pl.String, **COLUMNS}, orient="row"),
        {**measured.settings, "analysis": "diversity_test"},
        pl.DataFrame(effects, schema={"metric": pl.String, "term": pl.String, "estimate": pl.Float64}, orient="row"),
        measured,
        design.variables[-1],
        (*design.describe(overall=True), *([_EFFECTS_OF_SAMPLES] if design.innermost else [])),
    )


def _effects(values: Floats, design: Design) -> list[tuple[str, float | None]]:
    """Each term's coefficients, adjusted for what its test is. Those of a nested factor are left out."""
    effects = []
    for term in design.terms:
        if any(nested_units(design, term, outer) for outer in design.terms):
            continue
        columns = [*adjusted_for(design, term, "margin"), *term.columns]
        own = Design(design.matrix[:, columns], tuple(design.names[column] for column in columns), ())
        found = list(zip(own.names, np.linalg.lstsq(own.matrix, values)[0], np.eye(len(columns)), strict=True))
        for name, estimate, weights in found[-len(term.columns) :]:
            effects.append((name, float(estimate) if own.can_estimate(weights) else None))
    return effects


def _expected_richness(table: Sparse, depths: np.ndarray, depth: int) -> Floats:
    """Hurlbert (1971): among n of a sample's N reads, the mean richness is Σⱼ 1 − C(N − Nⱼ, n) / C(N, n)."""
    from scipy.special import gammaln

    rows, spare = cell_rows(table), np.maximum(depths - depth, 0)
    # A feature can be missed only if all its reads fit among the spare ones.
    rare = table.data <= spare[rows]
    rows, counts = rows[rare], table.data[rare]
    whole = gammaln(spare + 1) - gammaln(depths + 1)
    missed = np.exp(gammaln(depths[rows] - counts + 1) - gammaln(spare[rows] - counts + 1) + whole[rows])
    return np.asarray(np.diff(table.indptr) - np.bincount(rows, missed, len(depths)))


def _mean_diversity(study: Study, table: Sparse, metrics: Sequence[str], depth: int, repeats: int, run: Run) -> Floats:
    """Metrics × samples, of `table` itself if `depth` is 0."""
    tree = study.require_tree("Faith's PD") if "faith_pd" in metrics else None
    nodes = tree.nodes_of(study.feature_ids) if tree else None

    def measure(drawn: Sparse, name: str) -> Floats:
        if tree and nodes is not None and name == "faith_pd":
            edges = tree.totals_below(drawn, nodes, run)
            return np.bincount(cell_rows(edges), tree.lengths[edges.indices], drawn.shape[0]).astype(np.float64)
        summands = _SUMMANDS[name](as_proportions(drawn).data)
        return np.bincount(cell_rows(drawn), summands, drawn.shape[0]).astype(np.float64)

    draws = rarefactions(table, depth, repeats, run)
    return np.asarray(np.mean([[measure(one, name) for name in metrics] for one in draws], axis=0))
