"""`pu.community_power`: PERMANOVA's power, and what strain switching costs."""

from __future__ import annotations

import inspect
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, get_args

import numpy as np
import polars as pl

from polyurn import _core
from polyurn.base.arrays import Floats, sparse, sparse_parts
from polyurn.base.errors import InputError, check_choice, check_number
from polyurn.base.executors import Workers, spread
from polyurn.base.options import Option, ShellForm, as_whole_numbers, as_words
from polyurn.base.running import Progress, Run, Seed, running
from polyurn.base.text import aligned
from polyurn.community.anova import Dissimilarity
from polyurn.community.metrics import DEPTH_SENSITIVE, TREE_BASED, Metric, embed
from polyurn.community.rarefying import rarefactions
from polyurn.data.study import Study, require_study
from polyurn.data.table import Table
from polyurn.data.tree import Tree
from polyurn.design.permutations import Plan
from polyurn.design.variables import as_groups, complete_column
from polyurn.planning.curves import checked_sizes, power_table, smallest_enough
from polyurn.results.analysis import analysis
from polyurn.results.result import Result, settings_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Two strains of one feature are this share of the mean depth of the tree's tips apart.
_STRAIN_DISTANCE = 0.02
_SIMULATIONS_A_PIECE = 10
_PARAMETERS = ("features", "mean", "exponent", "changed", "fold_change")


@dataclass(frozen=True, eq=False, repr=False)
class CommunityPower(Result):
    """`table` has the `power` of each `analysis` at each `size`, and `sizes` the smallest that reaches the target."""

    sizes: dict[str, int | None]

    def headline(self) -> str:
        rows = [[name, str(size or "more than were tried")] for name, size in self.sizes.items()]
        return "\n  ".join([f"Samples a group for {self.settings['target']:.0%} power of PERMANOVA", *aligned(rows)])

    def summary(self) -> str:
        rows = [
            [name, str(size), f"{power:.3f}", f"{error:.3f}"] for name, size, power, error, _, _ in self.table.rows()
        ]
        return "\n".join([self.headline(), "", *aligned([["", "size", "power", "std. error"], *rows])])

    def plot(self, *, ax: Axes | None = None) -> Figure:
        from polyurn.plot.permutations import power_curve

        return power_curve(self.table, self.settings["target"], None, ax)


@dataclass(frozen=True, eq=False)
class _Truth:
    """Negative binomial means (groups × features) and exponents, and studies that carry the trees."""

    means: Floats
    exponents: Floats
    sizes: Floats
    switching: np.ndarray
    features: Study
    strains: Study


@analysis
def community_power(
    study: Study | None = None,
    group: str | None = None,
    *,
    sizes: Annotated[
        Iterable[int] | None, Option(shell=ShellForm(str | None, "--sizes 4,8,12", as_whole_numbers))
    ] = None,
    metrics: Annotated[
        str | Sequence[str] | None, Option(shell=ShellForm(str | None, "--metrics shannon,richness", as_words))
    ] = None,
    switching: float = 0,
    features: int = 20,
    mean: float = 500,
    exponent: float = 0.2,
    changed: float = 0.25,
    fold_change: float = 3,
    level: float = 0.05,
    target: float = 0.8,
    simulations: int = 200,
    seed: Seed = 0,
    executor: Workers = None,
    progress: Progress = True,
) -> CommunityPower:
    """Simulate PERMANOVA's power against the number of independent samples a group.

    Counts are negative binomial and independent between features, with parameters from a pilot study or as given.

    Args:
        study: The pilot study. Without one, two groups are simulated from the parameters below.
        group: The pilot's column of groups.
        sizes: The samples a group to try; by default 5, 10, 20 and 50.
        metrics: The distances; by default bray_curtis, and with switching also weighted_unifrac where there is a tree.
        switching: The share of the features, from the most changed, that occur as one of two close strains at random.
            Each distance is then also run on the agglomerated strains.
        features: Without a pilot, the number of features, which are all but unrelated.
        mean: Without a pilot, their mean count.
        exponent: Without a pilot, their negative binomial exponent; smaller is noisier.
        changed: Without a pilot, the share of them that differ.
        fold_change: Without a pilot, by how much.
        level: The significance level.
        target: The power to reach.
        simulations: The experiments simulated at each size.
    """
    for name, value, low, high in [
        ("switching", switching, 0, 1),
        ("level", level, 0.001, 0.5),
        ("target", target, 0, 1),
    ]:
        check_number(name, value, low, high)
    check_number("simulations", simulations, 1, 1e6, whole=True)
    if (study is None) != (group is None):
        raise InputError("A pilot study needs its column of groups, and the other way round.")
    if study is None or group is None:
        truth = _truth(*_given(features, mean, exponent, changed, fold_change), switching)
    else:
        if (features, mean, exponent, changed, fold_change) != tuple(
            inspect.signature(community_power).parameters[name].default for name in _PARAMETERS
        ):
            raise InputError(f"With a pilot study, {', '.join(_PARAMETERS)} come from the pilot and cannot be given.")
        truth = _truth(*_fitted(require_study(study), group), switching)
    with_tree = ["weighted_unifrac"] * bool(switching and truth.features.tree)
    chosen = [metrics] if isinstance(metrics, str) else list(metrics or ["bray_curtis", *with_tree])
    for metric in chosen:
        check_choice("metrics", metric, get_args(Metric))
    analyses = {metric: (metric, bool(switching)) for metric in chosen}
    analyses |= {
        f"{metric}, agglomerated": (metric, False) for metric in chosen if switching and metric not in TREE_BASED
    }

    tried, numbers = checked_sizes((5, 10, 20, 50) if sizes is None else sizes), range(simulations)
    pieces = [(size, numbers[k : k + _SIMULATIONS_A_PIECE]) for size in tried for k in numbers[::_SIMULATIONS_A_PIECE]]
    with running(seed, 1, progress) as run:
        shared = (truth, list(analyses.values()), level, run.seed)
        rejections = spread(_rejections, shared, pieces, "simulating experiments", executor, run)
    powers = np.reshape(rejections, (len(tried), -1, len(analyses))).sum(axis=1) / simulations
    curves = {name: dict(zip(tried, powers[:, k].tolist(), strict=True)) for k, name in enumerate(analyses)}
    tables = {name: power_table(tried, curve, simulations) for name, curve in curves.items()}
    rows = [(name, *row) for name, table in tables.items() for row in table.rows()]
    given = {"features": features, "mean": mean, "exponent": exponent, "changed": changed, "fold_change": fold_change}
    options = {"switching": switching, "level": level, "target": target, "simulations": simulations, "seed": seed}
    return CommunityPower(
        pl.DataFrame(rows, schema=["analysis", *tables[chosen[0]].columns], orient="row"),
        settings_of("community_power", **({"group": group} if group else given), metrics=chosen, **options),
        {name: smallest_enough(curve, target) for name, curve in curves.items()},
    )


def _given(
    features: int, mean: float, exponent: float, changed: float, fold_change: float
) -> tuple[Floats, Floats, Floats, list[str], Tree | None]:
    check_number("features", features, 2, 100_000, whole=True)
    for name, value, low, high in [
        ("mean", mean, 1, 1e8),
        ("exponent", exponent, 0.01, 1e6),
        ("changed", changed, 0, 1),
    ]:
        check_number(name, value, low, high)
    check_number("fold_change", fold_change, 0.001, 1000)
    means, ids = np.full((2, features), float(mean)), [f"f{k}" for k in range(features)]
    means[1, np.linspace(0, features - 1, round(changed * features)).astype(int)] *= fold_change
    clades = [f"{name}:1" for name in ids]
    while len(clades) > 1:
        clades = [f"({','.join(clades[k : k + 2])}):0.01" for k in range(0, len(clades), 2)]
    return means, np.full(features, float(exponent)), np.ones(1), ids, Tree.from_newick(clades[0])


def _fitted(study: Study, group: str) -> tuple[Floats, Floats, Floats, list[str], Tree | None]:
    """By moments. The groups' means are shrunk together by the share of their differences that is noise."""
    study.require_counts("A pilot study")
    study.require_reads("A pilot study")
    study, groups = (
        study.filter_features(min_samples=1),
        as_groups(complete_column(study.samples, group), compared=True),
    )
    members, sizes = groups.values.sum(axis=0), study.depths / study.depths.mean()
    if len(members) < 2 or members.min() < 2:
        raise InputError(f"A pilot needs two or more groups in {group!r}, each of at least two samples.")
    values = study.to_numpy().T / sizes[:, None]
    means, overall = groups.values.T @ values / members[:, None], values.mean(axis=0)
    within = np.square(values - means[groups.codes]).sum(axis=0) / (len(values) - len(members))
    between = members @ np.square(means - overall) / (len(members) - 1)
    real = np.sqrt(max(1 - (within / overall).sum() / max((between / overall).sum(), 1e-300), 0))
    dispersions = (within - overall * np.mean(1 / sizes)) / overall**2
    tree = study.tree
    return overall + real * (means - overall), 1 / np.clip(dispersions, 1e-6, 100), sizes, study.feature_ids, tree


def _truth(
    means: Floats, exponents: Floats, sizes: Floats, ids: list[str], tree: Tree | None, switching: float
) -> _Truth:
    switches = np.sort(np.argsort(-np.ptp(means, axis=0), kind="stable")[: round(switching * len(ids))])
    names = [*ids, *(f"{ids[k]}\0second strain" for k in switches)]

    def carrier(rows: list[str], tree: Tree | None) -> Study:
        return Study(Table(sparse(np.ones((len(rows), 1))), rows, ["s"], ""), tree=tree, orientation="features_in_rows")

    usable = tree if tree and tree.has_lengths and len(tree.tips) == len(ids) else None
    forked = None
    if usable:
        # Each switching tip becomes a fork of two short branches.
        forks, labels = usable.nodes_of(names[: len(ids)])[switches], list(usable.labels)
        length = _STRAIN_DISTANCE / 2 * usable.path_sums(usable.lengths)[usable.nodes_of(ids)].mean()
        labels += [*(ids[k] for k in switches), *names[len(ids) :]]
        lengths = np.append(usable.lengths, np.full(2 * len(forks), length))
        forked = Tree(np.concatenate([usable.parents, forks, forks]), lengths, labels)
    return _Truth(means, exponents, sizes, switches, carrier(ids, usable), carrier(names, forked))


def _rejections(
    shared: tuple[_Truth, list[tuple[str, bool]], float, int], piece: tuple[int, range], threads: int
) -> np.ndarray:
    """In how many of the piece's experiments each analysis rejects."""
    (truth, analyses, level, seed), (size, numbers) = shared, piece
    counts = np.zeros(len(analyses), dtype=np.int64)
    for number in numbers:
        random = np.random.default_rng([seed, size, number])
        counts += _experiment(truth, size, analyses, level, random, Run(int(random.integers(2**63)), threads))
    return counts


def _experiment(
    truth: _Truth, size: int, analyses: list[tuple[str, bool]], level: float, random: np.random.Generator, run: Run
) -> list[bool]:
    """Whether each analysis, a metric on strains or on features, rejects in one simulated experiment."""
    labels = np.repeat(np.arange(len(truth.means)), size)
    expected = truth.means[labels] * random.choice(truth.sizes, (len(labels), 1))
    counts = random.poisson(random.gamma(truth.exponents, expected / truth.exponents)).astype(np.float64)
    # A sample with no reads would be sequenced again; one read stands for that.
    counts[~counts.any(axis=1), truth.means[0].argmax()] = 1
    second = counts[:, truth.switching] * random.integers(2, size=(len(labels), len(truth.switching)))
    strains = np.hstack([counts, second])
    strains[:, truth.switching] -= second

    shuffles = Plan.of(labels, None, round(10 / level) - 1).rearrangements(run)
    vectors = np.linalg.qr(np.column_stack([np.ones(len(labels)), np.eye(len(truth.means))[labels][:, 1:]]))[0].T[1:]
    sources = np.vstack([np.arange(len(labels), dtype=np.uint32), shuffles.sources])
    rejections = []
    for metric, switched in analyses:
        study, table = (truth.strains, sparse(strains)) if switched else (truth.features, sparse(counts))
        if metric in DEPTH_SENSITIVE:
            (table,) = rarefactions(table, int(counts.sum(axis=1).min()), 1, run)
        rows, formula = embed(study, table, metric, True, True, 1, run)  # type: ignore[arg-type]
        matrix = np.zeros((len(labels),) * 2)
        _core.add_distances(sparse_parts(rows), formula, 1, matrix, run)
        # With one factor, F rises with the sum of squares between groups. Rounding lets ties count.
        between = Dissimilarity.of(matrix, run).rearranged(vectors, sources).sum(axis=1)
        rejections.append(shuffles.p_value(between[0] * (1 - 1e-5), between[1:]) <= level)
    return rejections
