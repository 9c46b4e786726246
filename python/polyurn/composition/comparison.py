"""`pu.dirichlet_test`: whether whole compositions differ between groups."""

import itertools
from typing import Annotated

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from polyurn import _core
from polyurn.base.arrays import Floats
from polyurn.base.options import Bounds, Option
from polyurn.base.running import Progress, Run, Seed, Threads, running
from polyurn.composition.classes import (
    Classes,
    Data,
    DirichletModel,
    OptionalMinProportion,
    Zeros,
    as_study,
    groups_of,
)
from polyurn.composition.comparison_result import DirichletTest
from polyurn.data.ids import ids_where, take_rows
from polyurn.data.study import Study
from polyurn.design import Variable
from polyurn.design.options import Unit
from polyurn.design.permutations import PermutationPlan, Permutations
from polyurn.design.random_terms import random_terms
from polyurn.results.analysis import analysis
from polyurn.results.result import settings_of
from polyurn.stats.multiplicity import holm

# The tests of fit look at this many classes; more would add cost and little else.
_CLASSES_CHECKED = 40
# Judgements. Groups differ in depth if their geometric means differ by this factor, with an F test at this level.
_NOTABLE_DEPTH_RATIO, _DEPTH_LEVEL = 1.3, 0.05
# A sample that thinning would leave with fewer reads than this keeps what it has.
_FEWEST_THINNED_READS = 20
# The reference of the log ratios is made of the classes in this fraction of the samples, and of at least so many.
_REFERENCE_PREVALENCE, _FEWEST_IN_REFERENCE = 0.5, 5


@analysis
def dirichlet_test(
    data: Data,
    group: Annotated[str | None, Option(names_labels=True)] = None,
    *,
    unit: Unit = None,
    model: DirichletModel = "auto",
    zeros: Zeros = None,
    min_proportion: OptionalMinProportion = None,
    equal_depth: bool | None = None,
    permutations: Permutations = 9999,
    simulations: Annotated[int, Option(bounds=Bounds(0, 1e6, whole=True))] = 999,
    pairwise: bool = True,
    seed: Seed = 0,
    threads: Threads = None,
    progress: Progress = True,
) -> DirichletTest:
    """Test whether the whole composition differs between two or more groups.

    This is the likelihood-ratio test of Shaw et al. (DirtyGenes), with a permutation p-value:
    D = 2 (Σ each group's maximum log likelihood − that of all samples together). It responds to a change in the
    mean proportions or in the dispersion.

    Args:
        data: A study, or a frame with one row for each sample and one numeric column for each class.
        group: The column that holds the groups. It can be left out if only one column holds labels.
        equal_depth: Whether to thin the counts of deeper groups to the depth of the shallowest. By default this is
            done if the groups clearly differ in depth, which would otherwise pass for a difference in composition.
        simulations: How many data sets the tests of fit simulate; 0 skips them.
        pairwise: Whether to compare each pair of three or more groups too.

    >>> frame = pl.DataFrame({"site": list("aaaabbbb"), "x": [0.1, 0.2, 0.15, 0.12, 0.7, 0.8, 0.6, 0.75]})
    >>> round(dirichlet_test(frame.with_columns(y=1 - pl.col("x")), "site").p_value * 70)
    2
    """
    from scipy.special import chdtrc

    study = as_study(data, group, unit)
    groups, random = groups_of(study, group), random_terms(study.samples, unit)
    classes = Classes.of(study, model, zeros, min_proportion)
    for code, level in enumerate(groups.levels):
        classes.of_samples(groups.codes == code).require_variation(f"group {level!r}")
    thinned = {} if classes.zeros or equal_depth is False else _depth_ratios(study, groups, equal_depth)
    if thinned:
        classes = Classes.of(_thin_groups(study, groups, thinned, seed), classes.model, None, min_proportion)
    plan = PermutationPlan.of(groups.codes, random, permutations)

    with running(seed, threads, progress) as run:
        test = _core.dirichlet_test(classes.for_core(), plan, run)
        drivers = _drivers(study, classes, groups, plan, run)
        pairs = list(itertools.combinations(range(len(groups.levels)), 2))
        compared = _pairwise(classes, groups, pairs if pairwise and len(pairs) > 1 else [], plan, run)
        checked = classes.largest(_CLASSES_CHECKED).for_core()
        fits = _core.dirichlet_goodness(checked, plan.labels, simulations, run) if simulations else (None, None)

    df = (len(groups.levels) - 1) * len(classes.names)
    row = {
        "term": groups.name,
        "statistic": test["statistic"],
        "df": df,
        "p_value": test["p_value"],
        "p_chi2": float(chdtrc(df, test["statistic"])),
        "p_fit": pl.Series(fits[:1], dtype=pl.Float64),
        "p_fit_paper": pl.Series(fits[1:], dtype=pl.Float64),
        "permutations": len(test["null"]),
        "exact": test["exact"],
        "permuted": plan.describe(),
    }
    resolved = {"permutations": plan.count, "equal_depth": bool(thinned)}
    return DirichletTest(
        pl.DataFrame({name: value if isinstance(value, pl.Series) else [value] for name, value in row.items()}),
        settings_of("dirichlet_test", group=groups.name, **classes.settings(), **resolved),
        drivers=drivers,
        pairwise=compared,
        pooled=classes.changes,
        null=test["null"],
        thinned=thinned,
        _study=study,
        _classes=classes,
        _groups=groups,
    )


def _depth_ratios(study: Study, groups: Variable, always: bool | None) -> dict[str, float]:
    """The fraction of its reads that each deeper group must keep; nothing if the depths are alike."""
    from scipy.special import fdtrc

    logs = np.log(study.depths)
    means = groups.values.T @ logs / groups.values.sum(axis=0)
    between, within = np.var(means[groups.codes]), np.var(logs - means[groups.codes])
    df = (len(means) - 1, len(logs) - len(means))
    statistic = between / (within + 1e-12) * df[1] / df[0]
    clear = np.ptp(means) > np.log(_NOTABLE_DEPTH_RATIO) and fdtrc(*df, statistic) < _DEPTH_LEVEL
    ratios = zip(groups.levels, np.exp(means.min() - means).tolist(), strict=True)
    return {level: ratio for level, ratio in ratios if ratio < 1 and (clear or always)}


def _thin_groups(study: Study, groups: Variable, ratios: dict[str, float], seed: int) -> Study:
    for level, ratio in ratios.items():
        code = groups.level_index(level)
        chosen = ids_where(study.samples, (groups.codes == code) & (study.depths * ratio >= _FEWEST_THINNED_READS))
        study = study.thin(ratio, samples=chosen, seed=int(seed) ^ code << 32)
    return study


def _pairwise(
    classes: Classes, groups: Variable, pairs: list[tuple[int, int]], plan: PermutationPlan, run: Run
) -> pl.DataFrame:
    tests = []
    for first, second in pairs:
        chosen = np.isin(groups.codes, (first, second))
        own = plan.among(chosen, (groups.codes[chosen] == second).astype(np.intp))
        tests.append(_core.dirichlet_test(classes.of_samples(chosen).for_core(), own, run))
    p_values = np.array([test["p_value"] for test in tests])
    names = [f"{groups.name}[{groups.levels[second]} vs {groups.levels[first]}]" for first, second in pairs]
    return pl.DataFrame(
        {
            "term": pl.Series(names, dtype=pl.String),
            "statistic": np.array([test["statistic"] for test in tests]),
            "p_value": p_values,
            "p_adjusted": holm(p_values),
            "permutations": np.array([len(test["null"]) for test in tests], dtype=np.int64),
        }
    )


def _drivers(study: Study, classes: Classes, groups: Variable, plan: PermutationPlan, run: Run) -> pl.DataFrame:
    ratios = _log_ratios(classes)
    r2, p_values, adjusted = np.array(_core.dirichlet_drivers(ratios, plan, run)).T
    weights = (groups.values / groups.values.sum(axis=0)).T
    means, proportions, levels = weights @ ratios, weights @ classes.proportions, np.array(groups.levels)
    columns: dict[str, ArrayLike] = {
        "highest": levels[means.argmax(axis=0)],
        "lowest": levels[means.argmin(axis=0)],
        "log2_fold_change": np.ptp(means, axis=0) / np.log(2),
        "r2": r2,
        "p_value": p_values,
        "p_adjusted": adjusted,
        **{f"share[{level}]": own for level, own in zip(groups.levels, proportions, strict=True)},
    }
    return take_rows(classes.described(study, columns), np.argsort(-r2, kind="stable"))


def _log_ratios(classes: Classes) -> Floats:
    """Each class against its sample's typical class, so that one class's rise is not every other's fall.

    A sample's reference is the mean of its centred log proportions, with the weights 1 / max(v, median v)², where v is
    a class's variance about the samples' medians. Counts first get half a read of the median sample.
    """
    if classes.zeros:
        logs, typical = classes.values, np.ones(len(classes.names), dtype=bool)
    else:
        logs = np.log(classes.proportions + 0.5 / np.median(classes.values.sum(axis=1)))
        prevalence = (classes.values > 0).mean(axis=0)
        typical = prevalence >= min(_REFERENCE_PREVALENCE, np.sort(prevalence)[-_FEWEST_IN_REFERENCE:][0])
    deviations = logs - logs.mean(axis=0)
    # Even a median moves when one class rises. That class varies widely too, so a mean of the steadiest moves less.
    variances = np.var(deviations[:, typical] - np.median(deviations[:, typical], axis=1, keepdims=True), axis=0)
    weights = (np.maximum(variances, np.median(variances)) + 1e-12) ** -2
    return np.asarray(deviations - (deviations[:, typical] @ weights / weights.sum())[:, None])
