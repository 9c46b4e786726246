"""Each sample's detection limit in a table of proportions, which turns them into reads.

A proportion over its sample's limit stands for that many reads. So a zero is a value below the limit, and a value just
above it is as uncertain as a read or two.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from polyurn.base.arrays import Floats, cell_rows, group_medians, sparse
from polyurn.data.study import Study
from polyurn.stats.even_depths import kept_fractions

if TYPE_CHECKING:
    from polyurn.base.arrays import Sparse

# The constants are judgements, except where a comment says how one was chosen.
# This many of a sample's least distinct values are searched for a common unit, of which the least may be a multiple.
_LEAST_VALUES, _LARGEST_MULTIPLE = 12, 10
# A unit counts if arbitrary values would lie as close to its multiples with at most this probability.
_COINCIDENCE = 1e-5
# Without a unit, the gaps between this many least values show how far below them the limit lies.
_GAP_VALUES = 5
# Features in this fraction of the samples show whether values are steadier than so few reads could be. If so, one read
# is made smaller, until counting noise is this fraction of the variance in three quarters of them.
_DENSE, _NOISE_FRACTION = 0.9, 0.25
# Reads are random and a profiler's limit is sharp. This multiple of that limit, as one read, matched the two best on
# simulated profiles and on marine genes divided by lengths.
_READ_OVER_LIMIT = 3
_MOST_READS = 1e10
# Of the samples' log limits: depths that differ by less than this are rare.
_LEAST_VARIANCE = 0.25


def detection_limits(study: Study, matrix: Floats | None = None) -> Floats | None:
    """The value of one read in each sample; none for counts.

    Limits that had to be estimated are raised until they no longer follow the design's `matrix`. Otherwise the model
    would have to say what lies below the coarser ones, and in real profiles that is often nothing at all.
    """
    if study.is_counts:
        return None
    study.require_reads("An analysis of proportions")
    table, totals = study.to_sparse().tocsc(), study.depths
    ln_limits, errors = _ln_limits([np.unique(one)[:_LEAST_VALUES] for one in np.split(table.data, table.indptr[1:-1])])
    ln_limits -= np.log(totals)

    # A sample of few features says little about its limit, which is then drawn towards that of the others.
    known = np.isfinite(errors)
    if known.any():
        usual = np.median(ln_limits[known])
        variance = max(float(np.mean((ln_limits[known] - usual) ** 2 - errors[known] ** 2)), _LEAST_VARIANCE)
        ln_limits = usual + (ln_limits - usual) * variance / (variance + errors**2)
    least = np.minimum.reduceat(table.data, table.indptr[:-1])
    finest = totals / _MOST_READS
    limits = np.maximum(np.minimum(np.exp(ln_limits) * totals, _READ_OVER_LIMIT * least), finest)
    if np.median(errors) > 0:
        if matrix is not None:
            limits /= kept_fractions(matrix, np.log(totals) - np.log(limits))
        limits /= _refinement(study, limits)
    return np.asarray(np.maximum(limits, finest))


def in_reads(table: Sparse, limits: Floats | None) -> Sparse:
    if limits is None:
        return table
    reads = table.data / limits[table.indices]
    detected = reads * _READ_OVER_LIMIT > 1 - 1e-9
    return sparse((np.maximum(np.rint(reads), 1) * detected, table.indices, table.indptr), table.shape)


def as_counts(study: Study, limits: Floats | None) -> Study:
    return study if limits is None else study.derive(in_reads(study.to_sparse(), limits))


def _ln_limits(least_values: list[Floats]) -> tuple[Floats, Floats]:
    """From each sample's least distinct values above zero: the log of one read, and the standard error of that."""
    counts = np.array([len(values) for values in least_values])
    ln_limits, errors = np.log([values[0] for values in least_values]), np.full(len(counts), np.inf)
    for count in np.unique(counts[counts > 1]):
        samples = np.flatnonzero(counts == count)
        least = np.array([least_values[sample] for sample in samples])
        multiples, gaps = _multiples_of_a_unit(least), np.diff(np.log(least[:, :_GAP_VALUES])).mean(axis=1)
        has_unit = multiples > 0
        ln_limits[samples] -= np.where(has_unit, np.log(np.maximum(multiples, 1)), gaps - np.log(_READ_OVER_LIMIT))
        errors[samples] = np.where(has_unit, 0, gaps)
    return ln_limits, errors


def _refinement(study: Study, limits: Floats) -> float:
    """In a table of a few abundant classes or pathways, the least value lies far above any limit."""
    table = study.to_sparse()
    dense = table[np.diff(table.indptr) >= _DENSE * study.shape[1]]
    if not dense.shape[0]:
        return 1
    rows, ln_depths = cell_rows(dense), np.log(study.depths)
    logs, cells = np.log(dense.data) - ln_depths[dense.indices], np.bincount(rows)
    # Medians, as one nearly empty sample would rule a mean. The median of a squared normal is 0.455 of its variance.
    deviations = logs - group_medians(logs, rows, len(cells))[rows]
    variances = group_medians(deviations**2, rows, len(cells)) / 0.455
    noise = np.exp(group_medians(np.log(limits[dense.indices]) - np.log(dense.data), rows, len(cells)).clip(max=0))
    return max(float(np.quantile(noise / (_NOISE_FRACTION * variances + 1e-6), 0.75)), 1)


def _multiples_of_a_unit(least: Floats) -> np.ndarray:
    """For each row of values, how many reads the first is; 0 if they have no common unit.

    Counts that were divided by a total, and perhaps rounded, are still whole multiples of one read.
    """
    multiples = np.arange(1, _LARGEST_MULTIPLE + 1)
    reads = multiples[:, None] * (np.minimum(least, least[:, :1] * _MOST_READS) / least[:, :1])[:, None]
    whole = np.rint(reads)
    coincidences = (2 * np.abs(reads - whole).max(axis=2)) ** (least.shape[1] - 1)
    fits = (coincidences <= _COINCIDENCE) & (np.diff(whole) > 0).all(axis=2)
    return np.where(fits.any(axis=1), multiples[fits.argmax(axis=1)], 0)
