"""Each sample's log size, which its counts are measured against."""

import numpy as np
import polars as pl

from polyurn.arrays import Floats, cell_rows, group_medians
from polyurn.design.variables import complete_column
from polyurn.errors import InputError, listing, not_among
from polyurn.ids import ids_where
from polyurn.study import Study

NORMALIZATIONS = ("median_ratio", "total")
# The ratios come from the features in half of the samples, and from at least this many of the most prevalent.
_FEWEST_FEATURES = 100
_FEWEST_EXPECTED_READS = 5


def log_offsets(study: Study, normalization: str) -> Floats:
    """By one of `NORMALIZATIONS`, or from the column of the sample table that holds known sizes."""
    if normalization not in NORMALIZATIONS:
        return _known(study, normalization)
    study.require_reads("Normalization")
    log_depths = np.log(study.depths)
    return log_depths if normalization == "total" else log_depths + _median_log_ratios(study, log_depths)


def _median_log_ratios(study: Study, log_depths: Floats) -> Floats:
    """How far each sample's typical feature lies above that feature's usual share. Zeros take no part."""
    matrix, samples = study.to_sparse(), study.shape[1]
    present = np.diff(matrix.indptr)
    common = matrix[present >= max(min(samples / 2, np.sort(present)[-_FEWEST_FEATURES:][0]), 1)]
    rows, log_shares = cell_rows(common), np.log(common.data) - log_depths[common.indices]
    usual = (np.bincount(rows, log_shares) / np.bincount(rows))[rows]
    # Where few reads are expected, only the lucky cells are non-zero, and a shallow sample would look large.
    clear = (usual + log_depths[common.indices] >= np.log(_FEWEST_EXPECTED_READS)) | (not study.is_counts)
    ratios, columns = (log_shares - usual)[clear], common.indices[clear]
    cells = np.bincount(columns, minlength=samples)
    if cells.max() < 2:
        return np.zeros(samples)
    medians = group_medians(ratios, columns, samples)

    # The median of a few cells is mostly noise, so each is shrunk by the share of its variance that is noise.
    noise = (1.86 * np.median(np.abs(ratios - medians[columns]))) ** 2 + 1e-12
    medians -= np.average(medians, weights=cells)
    signal = max(np.average(medians**2, weights=cells) - noise * (cells > 0).sum() / cells.sum(), 0)
    return np.asarray(medians * signal * cells / (signal * cells + noise))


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
