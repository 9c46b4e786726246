"""Each sample's detection limit in a table of proportions, which turns them into reads.

A proportion over its sample's limit stands for that many reads. So a zero is a value below the limit, and a value just
above it is as uncertain as a read or two.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from polyurn.arrays import Floats, sparse
from polyurn.study import Study

if TYPE_CHECKING:
    from polyurn.arrays import Sparse

# This many of a sample's least distinct values are searched for a common unit, of which the least may be a multiple.
_LEAST_VALUES, _LARGEST_MULTIPLE = 12, 10
# A unit counts if arbitrary values would lie as close to its multiples with at most this probability.
_COINCIDENCE = 1e-5
# Without a unit, the gaps between this many least values show how far below them the limit lies.
_GAP_VALUES = 5
# A sample with no zeros never met its limit. Its least value gets this many reads, whose noise is 1%.
_READS_WITHOUT_ZEROS = 10_000
# Reads are random and a profiler's limit is sharp. With one read at this multiple of that limit, a tenfold higher
# limit in one group biased no method, on simulated profiles and on marine genes divided by lengths.
_READ_OVER_LIMIT = 3
_MOST_READS = 1e10
# Of the samples' log limits: depths that differ by less than this are rare.
_LEAST_VARIANCE = 0.25


def detection_limits(study: Study) -> Floats | None:
    """The value of one read in each sample; none for counts."""
    if study.is_counts:
        return None
    study.require_reads("An analysis of proportions")
    table, totals = study.to_sparse().tocsc(), study.depths
    features = int((np.diff(study.to_sparse().indptr) > 0).sum())
    samples = np.split(table.data, table.indptr[1:-1])
    ln_limits, errors = np.array([_ln_limit(values, len(values) < features) for values in samples]).T
    ln_limits -= np.log(totals)

    # A sample of few features says little about its limit, which is then drawn towards that of the others.
    known = np.isfinite(errors)
    if known.any():
        usual = np.median(ln_limits[known])
        variance = max(np.mean((ln_limits[known] - usual) ** 2 - errors[known] ** 2), _LEAST_VARIANCE)
        ln_limits = usual + (ln_limits - usual) * variance / (variance + errors**2)
    least = np.minimum.reduceat(table.data, table.indptr[:-1])
    return np.asarray(
        np.maximum(np.minimum(np.exp(ln_limits) * totals, _READ_OVER_LIMIT * least), totals / _MOST_READS)
    )


def in_reads(table: Sparse, limits: Floats | None) -> Sparse:
    if limits is None:
        return table
    reads = np.maximum(np.rint(table.data / limits[table.indices]), 1)
    return sparse((reads, table.indices, table.indptr), table.shape)


def as_counts(study: Study, limits: Floats | None) -> Study:
    return study if limits is None else study._with(in_reads(study.to_sparse(), limits))


def _ln_limit(values: Floats, has_zeros: bool) -> tuple[float, float]:
    """From one sample's values above zero: the log of its limit, and the standard error of that."""
    least = np.unique(values)[:_LEAST_VALUES]
    if len(least) > 1 and (unit := _common_unit(least)):
        return np.log(unit), 0
    if not has_zeros:
        return np.log(least[0] / _READS_WITHOUT_ZEROS), 0
    if len(least) == 1:
        return np.log(least[0] / _READS_WITHOUT_ZEROS), np.inf
    gap = np.diff(np.log(least[:_GAP_VALUES])).mean()
    return np.log(least[0] * _READ_OVER_LIMIT) - gap, gap


def _common_unit(least: Floats) -> float | None:
    """Counts that were divided by a total, and perhaps rounded, are still whole multiples of one read."""
    multiples = np.arange(1, _LARGEST_MULTIPLE + 1)
    reads = np.outer(multiples, np.minimum(least[1:], least[0] * _MOST_READS) / least[0])
    whole = np.rint(reads)
    chances = (2 * np.abs(reads - whole).max(axis=1)) ** (len(least) - 1)
    distinct = (np.diff(whole, prepend=multiples[:, None]) > 0).all(axis=1)
    fitting = multiples[(chances <= _COINCIDENCE) & distinct]
    return float(least[0] / fitting[0]) if len(fitting) else None
