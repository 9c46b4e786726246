"""Each sample's size factor, which its counts are measured against."""

import re
from typing import Annotated, TypeAlias

import numpy as np
import polars as pl

from polyurn.base.arrays import Floats, cell_rows, group_medians
from polyurn.base.errors import InputError, listing, not_among
from polyurn.base.options import Option
from polyurn.data.ids import ids_where
from polyurn.data.study import Study
from polyurn.design.variables import complete_column
from polyurn.prepare.detection import as_counts

Normalization: TypeAlias = Annotated[
    str,
    Option(
        '"total" for changes in relative abundance, "median_ratio", or the column of the sample table that holds known '
        "sizes or microbial loads, for absolute changes."
    ),
]
Center: TypeAlias = Annotated[
    bool | None,
    Option('Whether the main answer is measured against the typical feature. By default only with "median_ratio".'),
]

NORMALIZATIONS = ("total", "median_ratio")
_LOAD = re.compile(
    r"((total|microbial|bacterial|16s) ?)*(load|cells|cell ?counts?|copies|cfu)( (per )?(g|gram|mg|ml|ul))?"
)
# The ratios come from the features in half of the samples, and from at least this many of the most prevalent.
# Both numbers are judgements.
_FEWEST_FEATURES = 100
_FEWEST_EXPECTED_READS = 5
# A median of n normal values has the standard error 1.253 σ / √n, and σ is 1.483 median absolute deviations.
_MEDIAN_ERROR_PER_MAD = 1.86


def check_scale(study: Study, normalization: str, center: bool | None) -> None:
    """Checks the two options that say what a change is measured against."""
    if not isinstance(normalization, str):
        raise InputError(
            f"A {type(normalization).__name__} is not a normalization, which must be a name. To use known sizes, add "
            "them to the sample table as a column."
        )
    if normalization not in (choices := [*NORMALIZATIONS, *study.samples.columns[1:]]):
        raise InputError(not_among(normalization, choices, "a normalization or a column of the sample table"))
    if center not in (None, True, False):
        raise InputError(f"center must be True, False or None, not {center!r}.")


def log_offsets(study: Study, normalization: str, limits: Floats | None = None) -> Floats:
    """By one of `NORMALIZATIONS`, or from a column of known sizes or loads. With detection `limits`, in reads."""
    check_scale(study, normalization, None)
    reads = as_counts(study, limits)
    if normalization in NORMALIZATIONS:
        study.require_reads("Normalization")
        log_depths = np.log(study.depths if limits is None else study.depths / limits)
        return log_depths if normalization == "total" else log_depths + _median_log_ratios(reads, log_depths)
    log_sizes = _known_logs(study, normalization)
    if is_load(normalization):
        study.require_reads("Normalization by load")
        log_sizes = np.log(study.depths) - log_sizes
    if limits is not None:
        log_sizes -= np.log(limits)
    # Known sizes come in any unit; on the scale of the depths, the prior for the baseline suits them.
    return np.asarray(log_sizes - log_sizes.mean() + np.log1p(reads.depths).mean())


def log_positive_count_ratios(study: Study) -> Floats:
    """As DESeq2's "poscounts".

    The median over a sample's non-zero cells of ln yᵢⱼ − (1 / n) Σ ln yᵢₖ, summed over the
    feature's non-zero cells k.
    """
    matrix = study.to_sparse()
    rows, logs = cell_rows(matrix), np.log(matrix.data)
    ratios = logs - (np.bincount(rows, logs) / study.shape[1])[rows]
    return group_medians(ratios, matrix.indices, study.shape[1])


def measure_of(normalization: str) -> str:
    """What a change is one of, under this normalization."""
    if normalization in NORMALIZATIONS:
        return "relative abundance" if normalization == "total" else "abundance normalized by median ratios"
    return f"absolute abundance, by the {'loads' if is_load(normalization) else 'known sizes'} in {normalization!r}"


def is_load(column: str) -> bool:
    """Whether a column's name says that it holds microbial loads, so that a sample's size is its depth over that."""
    return bool(_LOAD.fullmatch(re.sub(r"[\W_]+", " ", column.casefold()).strip()))


def _median_log_ratios(study: Study, log_depths: Floats) -> Floats:
    """How far each sample's typical feature lies above that feature's usual relative abundance. Zeros take no part."""
    matrix, samples = study.to_sparse(), study.shape[1]
    present = np.diff(matrix.indptr)
    common = matrix[present >= max(min(samples / 2, np.sort(present)[-_FEWEST_FEATURES:][0]), 1)]
    rows, log_proportions = cell_rows(common), np.log(common.data) - log_depths[common.indices]
    usual = (np.bincount(rows, log_proportions) / np.bincount(rows))[rows]
    # Where few reads are expected, only the lucky cells are non-zero, and a shallow sample would look large.
    clear = (usual + log_depths[common.indices] >= np.log(_FEWEST_EXPECTED_READS)) | (not study.is_counts)
    ratios, columns = (log_proportions - usual)[clear], common.indices[clear]
    cells = np.bincount(columns, minlength=samples)
    if cells.max() < 2:
        return np.zeros(samples)
    medians = group_medians(ratios, columns, samples)

    # The median of a few cells is mostly noise, so each is shrunk by the fraction of its variance that is noise.
    noise = (_MEDIAN_ERROR_PER_MAD * np.median(np.abs(ratios - medians[columns]))) ** 2 + 1e-12
    medians -= np.average(medians, weights=cells)
    signal = max(np.average(medians**2, weights=cells) - noise * (cells > 0).sum() / cells.sum(), 0)
    return np.asarray(medians * signal * cells / (signal * cells + noise))


def _known_logs(study: Study, name: str) -> Floats:
    sizes = complete_column(study.samples, name).cast(pl.Float64, strict=False).to_numpy()
    unusable = ~((sizes > 0) & np.isfinite(sizes))
    if unusable.any():
        raise InputError(
            f"The column {name!r} must hold each sample's size or load as a positive number (not its logarithm), "
            f"but it does not for {listing(ids_where(study.samples, unusable))}."
        )
    return np.asarray(np.log(sizes))
