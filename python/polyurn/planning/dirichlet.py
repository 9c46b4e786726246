"""`pu.dirichlet_power`: how many samples a comparison of compositions needs."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from polyurn import _core
from polyurn.base.arrays import Floats, Indices
from polyurn.base.errors import InputError
from polyurn.base.executors import Workers, spread
from polyurn.base.options import Bounds, Option, ShellForm, as_mapping, as_numbers
from polyurn.base.running import Progress, Run, Seed, Threads, running
from polyurn.composition.classes import (
    MIN_PROPORTION,
    Classes,
    Data,
    DirichletModel,
    OptionalMinProportion,
    Zeros,
    as_study,
    groups_of,
)
from polyurn.composition.comparison import dirichlet_test
from polyurn.data.study import Study
from polyurn.planning.changed_classes import beside_changed_copy, stated_effect
from polyurn.planning.curves import (
    IN_BOTH_GROUPS,
    PILOT_LEVEL,
    Level,
    PilotUnit,
    Simulations,
    Sizes,
    Target,
    checked_sizes,
    counted,
    enough_in,
    in_groups,
    no_effect_text,
    plan_notes,
    power_lines,
    power_table,
    size_range,
)
from polyurn.planning.layout import Layout, without_lone_samples
from polyurn.planning.pilot_effect import PILOT_PERMUTATIONS, Effect, EffectInterval
from polyurn.results.analysis import analysis
from polyurn.results.result import Result, settings_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Each is at most half as large again as the one before, so that few halvings find the size between two of them.
_SEARCHED_SIZES = (2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256)
_SIZES_AT_ONCE = 3


@dataclass(frozen=True, eq=False)
class Experiment:
    """The core's `Experiment`: one row of `alphas` for each group, and no `depths` for proportions."""

    alphas: Floats
    depths: list[float]
    min_proportion: float
    level: float


@dataclass(frozen=True, eq=False, repr=False)
class DirichletPower(Result):
    """The permutation test's power against the size of each group.

    Attributes:
        table: `size`, `power`, its `std_error`, and a 95% interval, which holds a pilot's uncertainty.
        size: The smallest size in the table from which on the power reaches the target, if there is one.
            A pilot that cannot exclude no effect gives none.
        alphas: The parameters as given or as fitted to the pilot, with one row for each group.
    """

    size: int | None
    alphas: Floats

    def headline(self) -> str:
        notes = plan_notes(self.settings, self.table, searched=self.settings.get("sizes") is None)
        return "\n  ".join([self._verdict(), *notes])

    def _verdict(self) -> str:
        aim = f"{self.settings['target']:.0%} power at the {self.settings['level'] * 100:g}% level"
        if (p_value := self.settings.get("pilot_p_value", 0)) > PILOT_LEVEL:
            return no_effect_text(p_value, "fold_changes= (--fold-changes)")
        if self.size is None:
            size, power = self.table.row(-1)[:2]
            return f"No size tried gives {aim}: {size} {in_groups(self.settings)} give {power:.0%}"
        interval = f" ({size_range(self.table, self.settings['target'])})" if self.settings["pilot"] else ""
        where = f" in each of {len(self.alphas)} groups"
        if self.settings.get("paired"):
            where = f", {IN_BOTH_GROUPS},"
        return f"{self.size} {counted(self.settings)}{interval}{where} give {aim}"

    def summary(self) -> str:
        return "\n".join([self.headline(), "", *power_lines(self.table)])

    def plot(self, *, ax: Axes | None = None) -> Figure:
        """The power curve with its intervals."""
        from polyurn.plot.power import power_curve

        settings = self.settings
        may_be_null = settings.get("pilot_p_value", 0) > PILOT_LEVEL
        return power_curve(self.table, settings["target"], self.size, ax, in_groups(settings), may_be_null=may_be_null)


@analysis
def dirichlet_power(
    data: Data | None = None,
    group: Annotated[str | None, Option(names_labels=True)] = None,
    *,
    unit: PilotUnit = None,
    fold_changes: Annotated[
        Mapping[str, float] | None,
        Option(
            shell=ShellForm(
                Sequence[str] | None,
                "--fold-changes Bacteroidetes=0.5",
                lambda texts: {name: float(fold) for name, fold in as_mapping(texts).items()},
            )
        ),
    ] = None,
    alphas: Annotated[
        Mapping[str, ArrayLike] | ArrayLike | None,
        Option(
            shell=ShellForm(
                Sequence[str] | None,
                "--alphas 20,20,20 --alphas 30,15,15",
                lambda rows: [as_numbers(row) for row in rows],
            )
        ),
    ] = None,
    depth: Annotated[int | None, Option(bounds=Bounds(2, _core.MAX_COUNT, whole=True))] = None,
    sizes: Sizes = None,
    level: Level = 0.05,
    target: Target = 0.8,
    model: DirichletModel = "auto",
    zeros: Zeros = None,
    min_proportion: OptionalMinProportion = None,
    simulations: Simulations = 500,
    seed: Seed = 0,
    threads: Threads = None,
    executor: Workers = None,
    progress: Progress = True,
) -> DirichletPower:
    """Find how many samples or units a group the Dirichlet test needs, from a pilot study or from parameters.

    This is the power of the permutation test. A pilot gives an interval for the effect, and so for the power. From
    parameters, whole experiments are simulated.

    Args:
        data: The pilot study, as for the test.
        group: The pilot's column of groups.
        fold_changes: The effect to plan for, in place of the pilot's: classes, and by how much each is multiplied in
            one group. The pilot then gives only the noise, and needs no groups.
        alphas: In place of a pilot, the Dirichlet parameters of each group.
        depth: The reads in each sample. By default a pilot's own depths; without either, proportions are simulated.
        sizes: The samples a group to try. By default a search up to 256 finds the smallest that reaches the target.

    >>> dirichlet_power(alphas=[[20, 20, 20], [40, 10, 10]])
    4 samples in each of 2 groups give 80% power at the 5% level
    """
    if (data is None) == (alphas is None):
        raise InputError(
            "Give either a pilot study, with its column of groups or fold_changes= (--fold-changes), "
            "or alphas= (--alphas)."
        )
    if data is None and unit is not None:
        raise InputError("unit= names a column of a pilot study. With one, state the effect with fold_changes=.")
    if data is None and fold_changes is not None:
        raise InputError("fold_changes= names classes of a pilot study.")
    if unit is not None and depth is not None:
        raise InputError("With unit=, the plan is for the pilot's own depths, so leave out depth=.")
    given = None if sizes is None else checked_sizes(sizes)
    if data is not None:
        study = as_study(data, group, unit)
        group = _group_if_any(study, group, unit)
        study, lone = without_lone_samples(study, group, unit)
        if fold_changes is None:
            groups, classes = groups_of(study, group), Classes.of(study, model, zeros, min_proportion)
            layout, fits = Layout.of(study, groups.codes, unit), _fits(classes, groups.codes, groups.levels)
            test = dirichlet_test(
                study,
                groups.name,
                unit=unit,
                model=model,
                zeros=zeros,
                min_proportion=min_proportion,
                permutations=PILOT_PERMUTATIONS,
                simulations=0,
                pairwise=False,
                seed=seed,
                threads=threads,
                progress=progress,
            )
            effect, tested = EffectInterval.of_test(test.statistic, test.null, layout), {"pilot_p_value": test.p_value}
        else:
            labels = np.zeros(study.shape[1], dtype=np.intp) if group is None else groups_of(study, group).codes
            layout = Layout.of(study, labels, unit)
            classes = Classes.of(beside_changed_copy(study, fold_changes, seed), model, zeros, min_proportion)
            fits = _fits(classes, np.repeat([0, 1], study.shape[1]), ("unchanged", "changed"))
            fits = np.repeat(fits, [layout.groups - 1, 1], axis=0)
            effect, tested = stated_effect(classes, layout, Run(seed, 1)), {}
        if depth is not None:
            effect = effect.scaled(_gain_at(depth, None if classes.zeros else study.depths, fits))
        table = effect.table(given or _telling_sizes(effect, level, target), level)
        resolved = {"sizes": given, "min_proportion": classes.min_proportion, **layout.settings(lone)}
        settings = settings_of("dirichlet_power", pilot=True, **tested, **resolved)
        size = enough_in(table, target) if tested.get("pilot_p_value", 0) <= PILOT_LEVEL else None
        return DirichletPower(table, settings, size, fits)

    parameters, depths = _checked_parameters(alphas), [] if depth is None else [float(depth)]
    if not depths and not parameters.all():
        raise InputError("Proportions need parameters above zero. To simulate counts, give depth=.")
    if min_proportion is None:
        min_proportion = 0 if depths else MIN_PROPORTION
    experiment = Experiment(parameters, depths, float(min_proportion), float(level))
    with running(seed, threads, progress) as run:
        table = _simulated(experiment, given, target, simulations, executor, run)
    settings = settings_of("dirichlet_power", pilot=False, sizes=given, min_proportion=min_proportion)
    return DirichletPower(table, settings, enough_in(table, target), parameters)


def _simulated(
    experiment: Experiment, sizes: list[int] | None, target: float, simulations: int, executor: Workers, run: Run
) -> pl.DataFrame:
    known: dict[int, float] = {}

    def reaches(size: int, upcoming: Sequence[int]) -> bool:
        """An executor also works on the sizes that may be asked for next."""
        if executor is None:
            known[size] = _core.dirichlet_power(experiment, size, simulations, run)
        elif size not in known:
            batch, shared = sorted({size, *upcoming} - set(known), reverse=True), (experiment, simulations, run.seed)
            found = spread(_power, shared, batch, "simulating sizes", executor, run)
            known.update(zip(batch, found, strict=True))
        return known[size] >= target

    if sizes is None:
        sizes = _search(reaches)
    else:
        for size in sizes:
            reaches(size, sizes)
    return power_table({size: known[size] for size in sizes}, simulations)


def _power(shared: tuple[Experiment, int, int], size: int, threads: int) -> float:
    experiment, simulations, seed = shared
    return _core.dirichlet_power(experiment, size, simulations, Run(seed, threads))


def _search(reaches: Callable[[int, Sequence[int]], bool]) -> list[int]:
    """Tries growing sizes until one is enough, and then halves the gap below it. Returns the sizes tried."""
    short, tried = 1, []
    for place, enough in enumerate(_SEARCHED_SIZES):
        tried.append(enough)
        if reaches(enough, _SEARCHED_SIZES[place : place + _SIZES_AT_ONCE]):
            while enough - short > 1:
                tried.append(middle := (short + enough) // 2)
                upcoming = [(short + middle) // 2, (middle + enough) // 2]
                short, enough = (short, middle) if reaches(middle, upcoming) else (middle, enough)
            break
        short = enough
    return sorted(tried)


def _telling_sizes(effect: EffectInterval, level: float, target: float) -> list[int]:
    """The sizes that the searches try, for the estimate and for each limit."""

    def searched(one: Effect) -> list[int]:
        return _search(lambda size, _: one.power(effect.layout, size, level) >= target)

    return sorted({size for one in effect.effects for size in searched(one)})


def _gain_at(depth: int, pilot_depths: Floats | None, alphas: Floats) -> float:
    """The variance of the pilot's proportions over that at another depth. Counting multiplies it by 1 + Σα / depth."""
    precision = np.median(alphas.sum(axis=1))
    in_pilot = 1 if pilot_depths is None else np.mean(1 + precision / pilot_depths)
    return float(in_pilot / (1 + precision / depth))


def _group_if_any(study: Study, group: str | None, unit: str | None) -> str | None:
    """The only column of labels holds the groups, as for the test, unless it holds the units."""
    columns = study.samples.columns[1:]
    return columns[0] if group is None and len(columns) == 1 and columns != [unit] else group


def _fits(classes: Classes, codes: Indices, levels: Sequence[str]) -> Floats:
    fits = []
    for code, level in enumerate(levels):
        own = classes.of_samples(codes == code)
        own.require_variation(f"group {level!r}")
        fits.append(_core.dirichlet_fit(own.for_core(), Run(threads=1))["alpha"])
    return np.array(fits)


def _checked_parameters(alphas: Mapping[str, ArrayLike] | ArrayLike | None) -> Floats:
    problem = "alphas must hold a row of two or more positive numbers for each of two or more groups, all equally long."
    try:
        rows = np.array(list(alphas.values()) if isinstance(alphas, Mapping) else alphas, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(problem) from error
    if rows.ndim != 2 or min(rows.shape) < 2 or not (np.isfinite(rows) & (rows >= 0)).all():
        raise InputError(problem)
    return rows
