"""Keeping what decontamination left behind, or took away, from passing for a finding."""

from dataclasses import replace

import numpy as np
import polars as pl

from polyurn.community.diversity import DiversityTest
from polyurn.data.ids import rows_for
from polyurn.data.lineages import group_by_rank
from polyurn.data.study import Study
from polyurn.design import Design
from polyurn.design.options import Formula
from polyurn.prepare.contamination.followers import COVARIATE
from polyurn.prepare.contamination.result import REMOVED_SHARE, Decontamination

# The column of the analysed study's taxonomy that marks the features which the tests set aside.
SET_ASIDE = "follows_contamination"


def contaminated_range(cleaned: Decontamination, study: Study, design: Design) -> tuple[float, float]:
    """The least and the greatest contaminated fraction that a design predicts."""
    fractions = rows_for(study.sample_ids, cleaned.samples)["contaminated_share"].to_numpy()
    columns = design.matrix[:, [name != COVARIATE for name in design.names]]
    fitted = np.clip(columns @ np.linalg.lstsq(columns, fractions)[0], 0, 1)
    return float(fitted.min()), float(fitted.max())


def with_taxonomy(study: Study, taxonomy: pl.DataFrame) -> Study:
    """For marks, which change no number and so are no step."""
    return study.derive(taxonomy=taxonomy, steps=study.steps)


def with_largest_p_values(test: DiversityTest, others: list[DiversityTest]) -> DiversityTest:
    """Each metric's and term's p-value is raised to the largest that the other tests give it."""
    p_values = test.table["p_value"].to_numpy()
    for other in others:
        found = {(metric, term): p for metric, term, p in other.table[["metric", "term", "p_value"]].rows()}
        # A term that the other test could not judge has shown nothing there.
        p_values = np.maximum(p_values, [found.get(key) or 1 for key in test.table[["metric", "term"]].rows()])
    raised = pl.Series("p_value", p_values, nan_to_null=True)
    return replace(test, table=test.table.clone().replace_column(test.table.columns.index("p_value"), raised))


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
    by_feature = pl.DataFrame({"feature": study.feature_ids, REMOVED_SHARE: shares.round(12)})
    return pl.DataFrame([*table.get_columns(), rows_for(table["feature"].to_list(), by_feature)[REMOVED_SHARE]])
