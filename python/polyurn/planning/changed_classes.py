"""The effect that stated fold changes would have on the Dirichlet test, in samples like a pilot's.

Each of the pilot's samples is taken twice, as it is and with the changes, so no part of their difference is noise.
Near no effect, the test is an analysis of variance of the likelihood's scores, whose R² gives its power.
"""

from collections.abc import Mapping

import numpy as np
import polars as pl
from scipy import special
from scipy.spatial.distance import pdist, squareform

from polyurn.base.arrays import means_by, sparse
from polyurn.base.errors import InputError, check_number
from polyurn.base.running import Run
from polyurn.composition.classes import Classes
from polyurn.composition.flipping import weighted_scores
from polyurn.data.ids import positions
from polyurn.data.study import Study
from polyurn.planning.layout import Layout
from polyurn.planning.pilot_effect import EffectInterval, check_pilot_of_noise

# The scores stand for the likelihood ratio only roughly, which adds this much to the interval of the log of the
# effect. It is twice the standard deviation of that error in twelve tables drawn from real studies, rounded.
_SCORE_MARGIN = 0.7


def beside_changed_copy(study: Study, fold_changes: Mapping[str, float], seed: int) -> Study:
    """The study's samples, and then each again at the same depth with these classes multiplied."""
    if not isinstance(fold_changes, Mapping) or not fold_changes:
        raise InputError('fold_changes must name classes and their changes, as in {"Bacteroidetes": 0.5}.')
    for name, fold in fold_changes.items():
        check_number(f"The fold change of {name!r}", fold, 1e-6, 1e6)
    study.require_reads("A pilot study")
    table, folds = study.to_numpy(), np.ones((study.shape[0], 1))
    folds[positions(fold_changes, study.feature_ids, "class"), 0] = list(fold_changes.values())
    if np.ptp(folds[table.any(axis=1)]) == 0:
        raise InputError("These fold changes leave the proportions of the pilot's classes as they are.")
    changed = table * folds * (study.depths / (table * folds).sum(axis=0))
    if study.is_counts:
        # Rounding at random keeps the mean of a rare class.
        changed = np.floor(changed + np.random.default_rng(seed).random(changed.shape)).astype(table.dtype)
    samples = pl.DataFrame({"sample": [f"sample_{place + 1}" for place in range(2 * study.shape[1])]})
    return study.derive(sparse(np.hstack([table, changed])), samples=samples)


def stated_effect(both: Classes, layout: Layout, run: Run) -> EffectInterval:
    """From the classes of `beside_changed_copy`. One group of the planned study has them, against the pilot's first."""
    check_pilot_of_noise(layout)
    before, after = np.split(weighted_scores(both, run), 2)
    middles, labels = layout.observations((after + before).T / 2).T, layout.unit_labels
    # The same fold change shows less in a group where the class is already rarer.
    first = layout.labels == 0
    shifted, places = np.unique(layout.units[first], return_inverse=True)
    shifts, units = means_by(places, (after - before)[first] / 2), len(labels)

    def ln_signal_to_noise(kept: np.ndarray) -> float:
        _, groups = np.unique(labels[kept], return_inverse=True)
        within = np.square(middles[kept] - means_by(groups, middles[kept])[groups]).sum()
        # A change moves some units more than others, which is noise too.
        noise = within / (len(groups) - groups.max() - 1) + shifts[kept[shifted]].var(axis=0).sum()
        signal = np.square(shifts[kept[shifted]].mean(axis=0)).sum() * 4 * (layout.groups - 1) / layout.groups**2
        return float(np.log(max(signal, 1e-12) / max(noise, 1e-12)))

    left_out = np.array([ln_signal_to_noise(np.arange(units) != unit) for unit in range(units)])
    margin = special.stdtrit(layout.residual_df, 0.975) * np.sqrt((units - 1) * left_out.var())
    ratio, distances = np.exp(ln_signal_to_noise(np.ones(units, dtype=bool))), squareform(pdist((after + before) / 2))
    return EffectInterval.of_signal_to_noise(
        ratio, np.hypot(margin, _SCORE_MARGIN), distances, layout, np.random.default_rng(run.seed)
    )
