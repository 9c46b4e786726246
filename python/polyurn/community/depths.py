"""Keeping a difference in depth from passing for a difference between communities."""

import contextlib
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from polyurn.base.arrays import Floats
from polyurn.base.errors import DesignError, DesignWarning, listing, warn
from polyurn.base.running import Run
from polyurn.community.distances import Distances, as_distances
from polyurn.community.metrics import DEPTH_SENSITIVE
from polyurn.community.options import MetricOrMatrix
from polyurn.data.study import Study, holds_distances
from polyurn.design import Design
from polyurn.design.hypotheses import depth_follows
from polyurn.design.permutations import Permutations, is_given
from polyurn.prepare.contamination.followers import COVARIATE, comparable_if_cleaned, unadjusted_terms
from polyurn.prepare.detection import as_counts, detection_limits

DesignOf: TypeAlias = Callable[[Study | Distances], Design]

# A sample below this fraction of the median depth has likely failed, and rarefying to it would cost all others their
# reads. The fraction is a judgement.
_SHALLOW = 0.1
# Proportions were made from counts if this fraction of them lie this close to a whole number of reads.
_MOSTLY, _NEARLY_WHOLE = 0.9, 0.05


def usual_depth(depths: Floats, design: Design) -> int:
    """The least depth that is a tenth of the median or more; or less, if most of a group would not reach that."""
    groups = [depths[members] for one in design.variables if one.levels for members in one.values.T.astype(bool)]
    middles = [np.quantile(group, 0.5, method="higher") for group in groups if len(group) > 1]
    return int(depths[depths >= min([_SHALLOW * np.median(depths), *middles])].min())


def terms_that_depth_follows(depths: Floats, design: Design) -> list[str]:
    return [term.name for term in design.terms if depth_follows(depths, design, term)]


def with_reads_if_needed(study: Study, design: Design) -> Study:
    """Proportions that were plainly made from counts are turned back into those, if their depths follow a term."""
    if (limits := detection_limits(study)) is None:
        return study
    table, depths = study.to_sparse(), np.rint(study.depths / limits)
    reads = table.data / limits[table.indices]
    are_whole = np.mean(np.abs(reads - np.rint(reads)) < _NEARLY_WHOLE) >= _MOSTLY
    # Rounded percentages are whole multiples too, but of a unit that most samples share.
    if are_whole and 2 * len(np.unique(depths)) > len(depths) and terms_that_depth_follows(depths, design):
        return as_counts(study, limits)
    return study


def depth_and_design(
    study: Study, design: Design, design_of: DesignOf, permutations: Permutations
) -> tuple[int, Design]:
    """The depth for a test, and the design of the samples that reach it."""
    study.require_reads("A test at equal depth")
    least, usual = int(study.depths.min()), usual_depth(study.depths, design)
    # A given matrix of permutations cannot spare a sample, and nor can some small designs.
    if usual > least and not is_given(permutations):
        with contextlib.suppress(DesignError):
            return usual, design_of(study.filter_samples(min_depth=usual))
    return least, design


def needs_rarefying(study: Study, metric: MetricOrMatrix, design: Design) -> bool:
    return study.is_counts and (metric in DEPTH_SENSITIVE or bool(terms_that_depth_follows(study.depths, design)))


def distances_and_design(
    data: Study | Distances,
    design_of: DesignOf,
    metric: MetricOrMatrix,
    rarefy: int | bool | None,
    permutations: Permutations,
    run: Run,
) -> tuple[Distances, Design]:
    """What a test works on. By default counts are rarefied if the distance or the design calls for it."""
    if isinstance(data, Study) and COVARIATE in data.samples.columns:
        data = comparable_if_cleaned(data, design_of(data))
    if rarefy is None and isinstance(data, Study) and metric != "precomputed" and not holds_distances(data):
        design = design_of(data)
        data = with_reads_if_needed(data, design)
        if not needs_rarefying(data, metric, design):
            return as_distances(data, metric, False, run), design
        depth, design = depth_and_design(data, design, design_of, permutations)
        return as_distances(data, metric, depth, run), design
    distances = as_distances(data, metric, rarefy, run)
    design = design_of(distances)
    if rarefy is None:
        _warn_of_depth(distances, design)
        _warn_of_contamination(distances, design)
    return distances, design


def _warn_of_depth(distances: Distances, design: Design) -> None:
    study = distances.study
    if study is None or not study.is_counts or distances.settings.get("rarefy"):
        return
    if terms := terms_that_depth_follows(study.depths, design):
        warn(
            f"The samples' depths follow {listing(terms)}, and these distances were not rarefied, so depth may pass "
            "for a difference. Test the study itself, which rarefies it, or give rarefy=False to accept that.",
            DesignWarning,
        )


def _warn_of_contamination(distances: Distances, design: Design) -> None:
    if distances.study is not None and (terms := unadjusted_terms(distances.study, design)):
        warn(
            f"Contamination follows {listing(terms)}, and these distances hold what the controls missed, so that may "
            "pass for a difference. Test the cleaned study itself, which sets it aside.",
            DesignWarning,
        )
