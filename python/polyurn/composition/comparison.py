"""`pu.dirichlet_test`: whether whole compositions differ between groups."""

from dataclasses import replace
from itertools import compress
from typing import Annotated

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from polyurn import _core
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
from polyurn.composition.flipping import flipped_drivers, score_test
from polyurn.composition.log_ratios import LogRatios
from polyurn.data.ids import ids_where, take_rows
from polyurn.data.study import Study
from polyurn.design import Design, Variable
from polyurn.design.factors import design_of_groups, pairs_of_levels
from polyurn.design.hypotheses import depth_follows
from polyurn.design.options import Unit
from polyurn.design.permutations import Null, PermutationPlan, Permutations, checked_count, is_given
from polyurn.design.random_terms import random_terms
from polyurn.design.schemes import Scheme
from polyurn.results.analysis import analysis
from polyurn.results.result import settings_of
from polyurn.stats.multiplicity import holm

# The tests of fit look at this many classes; more would add cost and little else.
_CLASSES_CHECKED = 40
# A sample that thinning would leave with fewer reads than this keeps what it has.
_FEWEST_THINNED_READS = 20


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
    mean proportions or in the dispersion. Where the groups recur inside units, the p-value is that of flipping the
    signs of the likelihood's scores.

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
    design = design_of_groups(groups, random)
    scheme = Scheme.of_factor(design, study.samples)
    if equal_depth is None and not classes.zeros:
        equal_depth = depth_follows(study.depths, design, design.terms[0])
    thinned = _depth_ratios(study, groups) if equal_depth and not classes.zeros else {}
    tested = _thin_groups(study, groups, thinned, seed)
    if thinned:
        classes = Classes.of(tested, classes.model, None, min_proportion)
    count = len(np.asarray(permutations)) if is_given(permutations) else checked_count(permutations)

    with running(seed, threads, progress) as run:
        statistic, null = _test(classes, groups, scheme, permutations, run)
        drivers = _drivers(tested, classes, groups, scheme, permutations, run)
        pairs = dict(pairs_of_levels(groups)) if pairwise and len(groups.levels) > 2 else {}
        compared = _pairwise(classes, design, study.samples, pairs, count, run)
        checked, labels = classes.largest(_CLASSES_CHECKED).for_core(), groups.codes.tolist()
        fits = _core.dirichlet_goodness(checked, labels, simulations, run) if simulations else (None, None)

    df = (len(groups.levels) - 1) * len(classes.names)
    row = {
        "term": groups.name,
        "statistic": statistic,
        "df": df,
        "p_value": null.p_value,
        "p_chi2": float(chdtrc(df, statistic)),
        "p_fit": pl.Series(fits[:1], dtype=pl.Float64),
        "p_fit_paper": pl.Series(fits[1:], dtype=pl.Float64),
        "permutations": len(null.statistics),
        "exact": null.exact,
        "permuted": null.permuted,
        "test": null.test,
    }
    resolved = {"permutations": count, "equal_depth": bool(thinned), "described": design.describe()}
    return DirichletTest(
        pl.DataFrame({name: value if isinstance(value, pl.Series) else [value] for name, value in row.items()}),
        settings_of("dirichlet_test", group=groups.name, **classes.settings(), **resolved),
        drivers=drivers,
        pairwise=compared,
        pooled=classes.changes,
        null=null.scaled_to(statistic),
        thinned=thinned,
        _study=study,
        _classes=classes,
        _groups=groups,
    )


def _test(
    classes: Classes, groups: Variable, scheme: Scheme, permutations: Permutations, run: Run
) -> tuple[float, Null]:
    """D, and its test."""
    plan = scheme.plan(groups.codes, permutations)
    found = _core.dirichlet_test(classes.for_core(), plan or PermutationPlan.of(groups.codes, (), 1), run)
    if plan is None:
        return found["statistic"], score_test(classes, scheme, checked_count(permutations), run)
    return found["statistic"], Null(found["statistic"], found["null"], found["exact"], plan.describe())


def _depth_ratios(study: Study, groups: Variable) -> dict[str, float]:
    """The fraction of its reads that each deeper group must keep."""
    means = groups.values.T @ np.log(study.depths) / groups.values.sum(axis=0)
    ratios = zip(groups.levels, np.exp(means.min() - means).tolist(), strict=True)
    return {level: ratio for level, ratio in ratios if ratio < 1}


def _thin_groups(study: Study, groups: Variable, ratios: dict[str, float], seed: int) -> Study:
    for level, ratio in ratios.items():
        code = groups.level_index(level)
        chosen = ids_where(study.samples, (groups.codes == code) & (study.depths * ratio >= _FEWEST_THINNED_READS))
        study = study.thin(ratio, samples=chosen, seed=int(seed) ^ code << 32)
    return study


def _pairwise(
    classes: Classes,
    design: Design,
    samples: pl.DataFrame,
    pairs: dict[str, np.ndarray],
    count: int,
    run: Run,
) -> pl.DataFrame:
    groups, tests = design.variables[0], []
    for chosen in pairs.values():
        present = groups.values[chosen].any(axis=0)
        own = replace(groups, values=groups.values[chosen][:, present], levels=tuple(compress(groups.levels, present)))
        random = tuple(units.of_samples(chosen) for units in design.random)
        scheme = Scheme.of_factor(design_of_groups(own, random), take_rows(samples, chosen))
        tests.append(_test(classes.of_samples(chosen), own, scheme, count, run))
    p_values = np.array([null.p_value for _, null in tests])
    return pl.DataFrame(
        {
            "term": pl.Series(list(pairs), dtype=pl.String),
            "statistic": np.array([statistic for statistic, _ in tests]),
            "p_value": p_values,
            "p_adjusted": holm(p_values),
            "permutations": np.array([len(null.statistics) for _, null in tests], dtype=np.int64),
        }
    )


def _drivers(
    study: Study, classes: Classes, groups: Variable, scheme: Scheme, permutations: Permutations, run: Run
) -> pl.DataFrame:
    shares, weights = classes.observed_shares(study), (groups.values / groups.values.sum(axis=0)).T
    ratios = LogRatios.of(study, classes, shares, groups, scheme)
    tested, plan = ratios.evenly_detected(run.seed), scheme.plan(groups.codes, permutations)
    found = _core.dirichlet_drivers(tested, plan or PermutationPlan.of(groups.codes, (), 1), run)
    r2, p_values, adjusted = np.array(found).T
    if plan is None:
        p_values, adjusted = flipped_drivers(tested, scheme, checked_count(permutations), run)
    means, proportions, levels = weights @ ratios.values, weights @ shares, np.array(groups.levels)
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
