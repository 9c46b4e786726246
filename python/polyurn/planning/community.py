"""`pu.community_power`: PERMANOVA's power, and what strain switching costs."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, NamedTuple, cast, get_args

import numpy as np
import polars as pl

from polyurn import _core
from polyurn.base.arrays import sparse, sparse_parts
from polyurn.base.errors import InputError, check_choice
from polyurn.base.executors import Workers, spread
from polyurn.base.options import Bounds, Option, ShellForm, as_words
from polyurn.base.running import Progress, Run, Seed, running
from polyurn.base.text import aligned
from polyurn.community.anova import Dissimilarity
from polyurn.community.metrics import DEPTH_SENSITIVE, TREE_BASED, Metric, embed
from polyurn.community.rarefying import rarefactions
from polyurn.data.study import Study, require_study
from polyurn.design.permutations import PermutationPlan
from polyurn.planning.community_pilot import Analysis, CommunityPilot
from polyurn.planning.curves import (
    PILOT_LEVEL,
    Level,
    PilotUnit,
    Simulations,
    Sizes,
    Target,
    checked_sizes,
    enough_in,
    in_groups,
    no_effect_text,
    plan_notes,
    power_lines,
    power_table,
    size_text,
)
from polyurn.planning.layout import without_lone_samples
from polyurn.planning.strain_model import CountModel, StrainModel
from polyurn.results.analysis import analysis
from polyurn.results.result import Result, settings_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_SIMULATIONS_A_PIECE = 10
# Each test draws enough permutations for this many of them to lie beyond the level. It is a judgement.
_PERMUTATIONS_IN_TAIL = 10
# Sums of squares come in single precision, so those within this fraction of the observed one count as ties.
_TIE = 1e-5
_PARAMETERS = ("features", "mean", "exponent", "changed", "fold_change")


@dataclass(frozen=True, eq=False, repr=False)
class CommunityPower(Result):
    """`table` has the `power` of each `analysis` at each `size`, and `sizes` the smallest that reaches the target.

    The 95% interval from `lower` to `upper` holds a pilot's uncertainty. A pilot that cannot exclude no effect
    gives no size.
    """

    sizes: dict[str, int | None]

    def headline(self) -> str:
        title = f"{in_groups(self.settings).capitalize()} for {self.settings['target']:.0%} power of PERMANOVA"
        verdicts = aligned([[name, self._verdict(name)] for name in self.sizes])
        return "\n  ".join([title, *verdicts, *plan_notes(self.settings, self.table)])

    def _verdict(self, name: str) -> str:
        if (p_value := self.settings.get("pilot_p_values", {}).get(name, 0)) > PILOT_LEVEL:
            return no_effect_text(p_value, "r2= (--r2)")
        return size_text(self.table.filter(analysis=name), self.settings["target"])

    def summary(self) -> str:
        return "\n".join([self.headline(), "", *power_lines(self.table)])

    def plot(self, *, ax: Axes | None = None) -> Figure:
        from polyurn.plot.power import power_curve

        settings = self.settings
        may_be_null = min(settings.get("pilot_p_values", {}).values(), default=0) > PILOT_LEVEL
        return power_curve(self.table, settings["target"], None, ax, in_groups(settings), may_be_null=may_be_null)


@analysis
def community_power(
    study: Study | None = None,
    group: str | None = None,
    *,
    unit: PilotUnit = None,
    r2: Annotated[float | None, Option(bounds=Bounds(0, 0.99))] = None,
    sizes: Sizes = None,
    metrics: Annotated[
        str | Sequence[str] | None, Option(shell=ShellForm(str | None, "--metrics bray_curtis,jaccard", as_words))
    ] = None,
    switching: Annotated[float, Option(bounds=Bounds(0, 1))] = 0,
    features: Annotated[int, Option(bounds=Bounds(2, 100_000, whole=True))] = 20,
    mean: Annotated[float, Option(bounds=Bounds(1, 1e8))] = 500,
    exponent: Annotated[float, Option(bounds=Bounds(0.01, 1e6))] = 0.2,
    changed: Annotated[float, Option(bounds=Bounds(0, 1))] = 0.25,
    fold_change: Annotated[float, Option(bounds=Bounds(0.001, 1000))] = 3,
    level: Level = 0.05,
    target: Target = 0.8,
    simulations: Simulations = 200,
    seed: Seed = 0,
    executor: Workers = None,
    progress: Progress = True,
) -> CommunityPower:
    """Estimate PERMANOVA's power against the number of samples or units a group.

    A pilot study gives an interval for the effect, and so for the power. Without one, counts are simulated as negative
    binomial, with the variance μ + μ²/k, and independent between features.

    Args:
        study: The pilot study. Without one, two groups are simulated from the parameters below.
        group: The pilot's column of groups.
        r2: The effect to plan for, in place of the pilot's: the R² that a very large study would find. The pilot then
            gives only the noise, and needs no groups.
        sizes: The samples a group to try; by default 5, 10, 20 and 50.
        metrics: The distances; by default bray_curtis, and with switching also weighted_unifrac where there is a tree.
        switching: The fraction of the features, from the most changed, that occur as one of two close strains at
            random. Each distance is then also run on the agglomerated strains.
        features: Without a pilot, the number of features, which are all but unrelated.
        mean: Without a pilot, their mean count.
        exponent: Without a pilot, their negative binomial size parameter k; smaller is noisier.
        changed: Without a pilot, the fraction of them that differ.
        fold_change: Without a pilot, by how much.
    """
    parameters = (features, mean, exponent, changed, fold_change)
    defaults = tuple(inspect.signature(community_power).parameters[name].default for name in _PARAMETERS)
    if (study is None and (group, r2) != (None, None)) or (study is not None and (group, r2) == (None, None)):
        raise InputError("A pilot study needs its column of groups or r2=, and each of those needs a pilot study.")
    if study is not None and parameters != defaults:
        raise InputError(f"With a pilot study, {', '.join(_PARAMETERS)} come from the pilot and cannot be given.")
    if study is None and unit is not None:
        raise InputError("unit= names a column of a pilot study.")
    if r2 is not None and switching:
        raise InputError("Switching lowers the R², so give either r2= or switching=.")
    study, lone = (None, []) if study is None else without_lone_samples(require_study(study), group, unit)
    source = CountModel.given(*parameters) if study is None else CommunityPilot.of(study, group, unit)
    model = StrainModel.of(source.means, source.ids, source.tree, switching)

    chosen = _checked_metrics(metrics, with_unifrac=bool(switching and source.tree))
    analyses: dict[str, Analysis] = {metric: Analysis(metric, bool(switching)) for metric in chosen}
    if switching:
        analyses |= {f"{name}, agglomerated": Analysis(name, False) for name in chosen if name not in TREE_BASED}

    tried, p_values = checked_sizes((5, 10, 20, 50) if sizes is None else sizes), {}
    with running(seed, 1, progress) as run:
        if isinstance(source, CountModel):
            shared = _Simulation(source, model, list(analyses.values()), level, run.seed)
            curves = dict(zip(analyses, _simulated(shared, tried, simulations, executor, run), strict=True))
        elif r2 is not None:
            curves = {name: source.stated(r2, one.metric, run).table(tried, level) for name, one in analyses.items()}
        else:
            curves = {}
            for name, one in analyses.items():
                effect, p_values[name] = source.estimated(one, model, run)
                curves[name] = effect.table(tried, level)
    table = pl.concat(curve.select(pl.lit(name).alias("analysis"), pl.all()) for name, curve in curves.items())
    enough = {
        name: enough_in(curve, target) if p_values.get(name, 0) <= PILOT_LEVEL else None
        for name, curve in curves.items()
    }
    pairs = {} if isinstance(source, CountModel) else source.layout.settings(lone)
    settings = settings_of("community_power", metrics=chosen, pilot_p_values=p_values, **pairs)
    return CommunityPower(table, settings, enough)


def _checked_metrics(metrics: str | Sequence[str] | None, *, with_unifrac: bool) -> list[Metric]:
    default = ["bray_curtis", "weighted_unifrac"] if with_unifrac else ["bray_curtis"]
    chosen = [metrics] if isinstance(metrics, str) else list(metrics or default)
    for metric in chosen:
        check_choice("metrics", metric, get_args(Metric))
    return cast(list[Metric], chosen)


class _Simulation(NamedTuple):
    counts: CountModel
    model: StrainModel
    analyses: list[Analysis]
    level: float
    seed: int


def _simulated(
    simulation: _Simulation, sizes: list[int], simulations: int, executor: Workers, run: Run
) -> list[pl.DataFrame]:
    """The curve of each analysis."""
    numbers = range(simulations)
    pieces = [(size, numbers[k : k + _SIMULATIONS_A_PIECE]) for size in sizes for k in numbers[::_SIMULATIONS_A_PIECE]]
    rejections = spread(_rejections, simulation, pieces, "simulating experiments", executor, run)
    powers = np.reshape(rejections, (len(sizes), -1, len(simulation.analyses))).sum(axis=1) / simulations
    return [power_table(dict(zip(sizes, own, strict=True)), simulations) for own in powers.T]


def _rejections(simulation: _Simulation, piece: tuple[int, range], threads: int) -> np.ndarray:
    """In how many of the piece's experiments each analysis rejects."""
    (size, numbers), counts = piece, np.zeros(len(simulation.analyses), dtype=np.int64)
    for number in numbers:
        random = np.random.default_rng([simulation.seed, size, number])
        counts += _experiment(simulation, size, random, Run(int(random.integers(2**63)), threads))
    return counts


def _experiment(simulation: _Simulation, size: int, random: np.random.Generator, run: Run) -> list[bool]:
    """Whether each analysis rejects in one simulated experiment."""
    source, model, analyses, level, _ = simulation
    groups = len(source.means)
    labels = np.repeat(np.arange(groups), size)
    counts = source.draw(labels, random)
    strains = model.split(counts, random)

    rearrangements = PermutationPlan.of(labels, (), round(_PERMUTATIONS_IN_TAIL / level) - 1).rearrangements(run)
    vectors = np.linalg.qr(np.column_stack([np.ones(len(labels)), np.eye(groups)[labels][:, 1:]]))[0].T[1:]
    sources = np.vstack([np.arange(len(labels), dtype=np.uint32), rearrangements.sources])
    rejections = []
    for metric, of_strains in analyses:
        study, table = (model.strains, sparse(strains)) if of_strains else (model.features, sparse(counts))
        if metric in DEPTH_SENSITIVE:
            (table,) = rarefactions(table, int(counts.sum(axis=1).min()), 1, run)
        rows, formula = embed(study, table, metric, relative=True, normalized=True, pseudocount=1, run=run)
        matrix = np.zeros((len(labels),) * 2)
        _core.add_distances(sparse_parts(rows), formula, 1, matrix, run)
        # With one factor, F rises with the sum of squares between groups.
        between = Dissimilarity.of(matrix, run).rearranged(vectors, sources).sum(axis=1)
        rejections.append(rearrangements.p_value(between[0] * (1 - _TIE), between[1:]) <= level)
    return rejections
