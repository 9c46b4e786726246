"""A paired pilot without the differences between its own two groups, which would otherwise count as noise."""

from dataclasses import replace

import numpy as np
import polars as pl
from scipy import special

from polyurn.abundance.differential import differential_abundance
from polyurn.base.arrays import Floats, cell_rows, ranks, sparse
from polyurn.base.running import Run
from polyurn.data.ids import positions
from polyurn.planning.resampling import Source, with_no_empty_sample


def without_pilot_effect(source: Source, run: Run) -> Source:
    """Thins each feature in the group that has more of it, until the groups differ only as they would by chance."""
    counts = source.study.to_sparse()
    excess = _changes_beyond_chance(source, run)[cell_rows(counts)] * (2 * source.layout.labels[counts.indices] - 1)
    kept = np.random.default_rng(run.seed).binomial(counts.data.astype(np.int64), 2 ** -np.maximum(excess, 0))
    thinned = source.study.derive(sparse((kept, counts.indices, counts.indptr), counts.shape))
    return replace(source, study=with_no_empty_sample(thinned))


def _changes_beyond_chance(source: Source, run: Run) -> Floats:
    """Each feature's log2 fold change, less what a feature of its rank would have if none differed.

    Taking out only the significant changes would leave a small pilot's many weak ones as noise, and taking out every
    change whole would take noise with it.
    """
    study, layout = source.study, source.layout
    columns = [pl.Series("second", layout.labels), pl.Series("unit", layout.units.astype(str))]
    pilot = study.derive(samples=study.samples.hstack(columns))
    table = differential_abundance(
        pilot, "~ I(second)", **source.options, method="linear", threads=run.threads or None, progress=False
    ).table
    change, error = (np.nan_to_num(table[name].to_numpy()) for name in ("log2_fold_change", "std_error"))
    tested = np.flatnonzero(error > 0)
    by_chance = special.ndtri(0.5 + (ranks(np.abs(change[tested]) / error[tested]) + 0.5) / len(tested) / 2)
    changes, rows = np.zeros(study.shape[0]), positions(table["feature"].to_list(), study.feature_ids, "feature")
    changes[rows[tested]] = np.sign(change[tested]) * np.maximum(np.abs(change[tested]) - by_chance * error[tested], 0)
    return changes
