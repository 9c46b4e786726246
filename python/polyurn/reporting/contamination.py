"""Keeping what decontamination left behind, or took away, from passing for a finding."""

import numpy as np
import polars as pl

from polyurn.base.arrays import Floats
from polyurn.data.ids import rows_for
from polyurn.data.lineages import group_by_rank
from polyurn.data.study import Study
from polyurn.design import Design
from polyurn.design.options import Formula
from polyurn.prepare.contamination.result import COVARIATE, Decontamination

# A judgement. Contaminated fractions that differ by less leave too few reads behind to be worth a real effect.
_MATERIAL_DIFFERENCE = 0.02
# The covariate takes one residual degree of freedom, and the tests need the others.
_FEWEST_RESIDUAL_DF = 3


def contaminated_range(cleaned: Decontamination, study: Study, columns: Floats) -> tuple[float, float] | None:
    """The least and the greatest contaminated fraction that a design's columns predict, if they differ materially."""
    fractions = rows_for(study.sample_ids, cleaned.samples)["contaminated_share"].to_numpy()
    fitted = np.clip(columns @ np.linalg.lstsq(columns, fractions)[0], 0, 1)
    return (float(fitted.min()), float(fitted.max())) if np.ptp(fitted) >= _MATERIAL_DIFFERENCE else None


def needs_adjusting(cleaned: Decontamination, study: Study, design: Design) -> bool:
    """Whether contamination follows the design, and the design has room for one more term."""
    samples, columns = design.matrix.shape
    has_room = np.linalg.matrix_rank(np.column_stack([design.matrix, study.samples[COVARIATE].to_numpy()])) > columns
    if not has_room or samples - columns < _FEWEST_RESIDUAL_DF:
        return False
    return contaminated_range(cleaned, study, design.matrix) is not None


def with_covariate(formula: Formula, study: Study) -> Formula:
    if isinstance(formula, str) and formula not in study.samples.columns:
        return f"~ {COVARIATE} + {formula.strip().removeprefix('~')}"
    return [COVARIATE, *([formula] if isinstance(formula, str) else formula)]


def with_removed_shares(table: pl.DataFrame, cleaned: Decontamination, study: Study, rank: str | None) -> pl.DataFrame:
    """Adds the fraction of each feature's reads, in the specimens of `study`, that decontamination removed."""
    before = cleaned._source.filter_samples(ids=study.sample_ids)
    # A taxon's id can depend on the other taxa, so those before and after are matched by the features that stay.
    stays = np.isin(before.feature_ids, cleaned.study.feature_ids)
    groups, own = np.arange(before.shape[0]), np.arange(stays.sum())
    if rank:
        groups, own = (group_by_rank(one.taxonomy, rank)[0] for one in (before, cleaned.study))
    reads = np.zeros(study.shape[0])
    reads[own] = np.bincount(groups, before.to_sparse().sum(axis=1))[groups[stays]]
    shares = (reads - study.to_sparse().sum(axis=1)) / np.maximum(reads, 1e-300)
    by_feature = pl.DataFrame({"feature": study.feature_ids, "removed_share": shares.round(12)})
    return pl.DataFrame([*table.get_columns(), rows_for(table["feature"].to_list(), by_feature)["removed_share"]])
