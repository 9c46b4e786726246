"""Each sample's log size, which its counts are measured against."""

import numpy as np
import polars as pl

from polyurn.arrays import Floats, cell_rows
from polyurn.design.variables import complete_column
from polyurn.errors import InputError, listing, not_among
from polyurn.ids import ids_where
from polyurn.study import Study

NORMALIZATIONS = ("median_ratio", "total")
# The ratios come from the features in half of the samples, and from at least this many of the most prevalent.
_FEWEST_FEATURES = 100


def log_offsets(study: Study, normalization: str) -> Floats:
    """By one of `NORMALIZATIONS`, or from the column of the sample table that holds known sizes."""
    if normalization not in NORMALIZATIONS:
        return _known(study, normalization)
    study.require_reads("Normalization")
    log_depths = np.log(study.depths)
    return log_depths if normalization == "total" else log_depths + _median_log_ratios(study, log_depths)


def _median_log_ratios(study: Study, log_depths: Floats) -> Floats:
    """How far each sample's typical feature lies above that feature's usual share. Zeros take no part."""
    matrix = study.to_sparse()
    present = np.diff(matrix.indptr)
    least = min(study.shape[1] / 2, np.sort(present)[-_FEWEST_FEATURES:][0])
    common = matrix[present >= max(least, 1)]
    log_shares = np.log(common.data) - log_depths[common.indices]
    rows = cell_rows(common)
    ratios = np.full(common.shape, np.inf, order="F")
    ratios[rows, common.indices] = log_shares - (np.bincount(rows, log_shares) / np.bincount(rows))[rows]
    ratios.sort(axis=0)
    cells, samples = np.bincount(common.indices, minlength=study.shape[1]), np.arange(study.shape[1])
    medians = np.where(cells > 0, (ratios[(cells - 1) // 2, samples] + ratios[cells // 2, samples]) / 2, 0)
    # The median of a few cells is mostly noise, so such a sample stays near its total.
    return np.asarray(medians * cells**2 / (cells**2 + 25))


def _known(study: Study, name: str) -> Floats:
    if name not in study.samples.columns[1:]:
        choices = [*NORMALIZATIONS, *study.samples.columns[1:]]
        raise InputError(not_among(name, choices, "a normalization or a column of the sample table"))
    sizes = complete_column(study.samples, name).cast(pl.Float64, strict=False).to_numpy()
    unusable = ~((sizes > 0) & np.isfinite(sizes))
    if unusable.any():
        raise InputError(
            f"The column {name!r} must hold each sample's size as a positive number (not its logarithm), "
            f"but it does not for {listing(ids_where(study.samples, unusable))}."
        )
    # Known sizes come in any unit; on the scale of the depths, the prior for the baseline suits them.
    log_sizes = np.log(sizes)
    return np.asarray(log_sizes - log_sizes.mean() + np.log1p(study.depths).mean())
