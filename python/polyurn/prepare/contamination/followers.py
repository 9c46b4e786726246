"""Keeping contaminants that the controls missed from passing for a difference between specimens.

A covariate cannot do that. A specimen's contaminated fraction is estimated with an error that depends on which
contaminants it drew, so where the groups' fractions hardly overlap, an adjusted test still rejects. Instead, the
features that rise most clearly with contamination are set aside, until they rise by as much as contamination could
explain. An effect that is larger than that, or lies in other features, can still be found.

The constants were chosen on real blanks mixed into real specimens, by PERMANOVA's rejections and power.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from polyurn.base.arrays import Floats, cell_rows, sparse
from polyurn.base.errors import DesignError, DesignWarning, counted, listing, warn
from polyurn.data.study import Study
from polyurn.design import Design, Term
from polyurn.design.hypotheses import adjusted_for, depth_follows
from polyurn.stats.even_depths import depth_trend

if TYPE_CHECKING:
    from polyurn.base.arrays import Sparse

# The column of a cleaned study that holds ln(contaminated fraction + a floor).
COVARIATE, FLOOR = "log_contamination", 0.002
# Estimated fractions are noisy, so a difference this large counts even if chance could have made it.
_MUCH = 0.05
# Cleaning is taken to have missed this fraction of the contaminant reads, and so many times that may be set aside:
# one blank can show half of the true fractions, and genuine features that rise by chance use up much of the rest.
_MISSED, _MARGIN = 0.5, 6
# For its size, a feature must rise by this fraction of what contamination itself does.
_LEAST_RISE = 0.1
# Often is in this fraction of the specimens that have a feature, and in this many at least.
_OFTEN, _FEWEST_SPECIMENS = 0.25, 3
# A lone blank can show so many times too little contamination.
_UNDERESTIMATE = 3
# Relative abundances are correlated after this power, which lies between presence and abundance.
_POWER = 0.25
# Nothing is left to compare if over this fraction of the specimens have no other feature.
_MOST_EMPTIED = 0.25
# No specimens show what is genuine if even the lower quartile of the contaminated fractions is above this.
_NONE_CLEAN = 0.2


def terms_that_contamination_follows(study: Study, design: Design) -> list[str]:
    """Those along which it changes clearly, by the rule for depths, or else by much.

    `study` is any part of a cleaned one, without empty specimens.
    """
    fractions = np.exp(study.samples[COVARIATE].to_numpy())

    def changes_much(term: Term) -> bool:
        adjusted = design.matrix[:, adjusted_for(design, term, "margin")]
        return bool(np.ptp(depth_trend(fractions, design.matrix[:, term.columns], adjusted).fitted) >= _MUCH)

    return [term.name for term in design.terms if depth_follows(fractions / FLOOR, design, term) or changes_much(term)]


def follows_contamination(study: Study) -> np.ndarray:
    """Which features may be contaminants that the controls missed. The design is not looked at.

    They are taken in the order of their correlation with log contamination, until their covariances with it add up to
    the allowance.
    """
    logs = study.samples[COVARIATE].to_numpy()
    fractions, trend = np.clip(np.exp(logs) - FLOOR, 0, 1), logs - logs.mean()
    missed = _MISSED * fractions / (1 - (1 - _MISSED) * fractions)
    allowance = _MARGIN * missed @ trend
    abundances = sparse(study.to_sparse().multiply(1 / study.depths))
    roots = sparse((abundances.data**_POWER, abundances.indices, abundances.indptr), study.shape)
    spreads = roots.power(2).sum(axis=1) - roots.sum(axis=1) ** 2 / len(trend)
    clarity, excess = roots @ trend / np.sqrt(np.maximum(spreads, 1e-24)), abundances @ trend
    # A feature is no contaminant if it hardly rises for its size, or by more than the whole allowance.
    is_steep = excess * missed.sum() > _LEAST_RISE * abundances.sum(axis=1) * (missed @ trend)
    candidates = np.flatnonzero(is_steep & (excess <= allowance) & ~_exceeds_contamination(abundances, fractions))
    order = candidates[np.argsort(-clarity[candidates], kind="stable")]
    follows = np.zeros(len(excess), dtype=bool)
    follows[order] = np.cumsum(excess[order]) - excess[order] / 2 <= allowance
    return follows


def _exceeds_contamination(abundances: Sparse, fractions: Floats) -> np.ndarray:
    """Which features are often more of a specimen than all its contaminants together, and so are residents."""
    exceeds = abundances.data > _UNDERESTIMATE * fractions[abundances.indices]
    specimens = np.bincount(cell_rows(abundances), exceeds, abundances.shape[0])
    return np.asarray(specimens >= np.maximum(_OFTEN * np.diff(abundances.indptr), _FEWEST_SPECIMENS))


def without_followers(study: Study, design: Design, follows: np.ndarray) -> Study:
    """Specimens that have nothing else are left out too."""
    fractions = np.exp(study.samples[COVARIATE].to_numpy())
    is_clear = any(depth_follows(fractions / FLOOR, design, term) for term in design.terms)
    none_clean = is_clear and np.quantile(fractions, 0.25) > _NONE_CLEAN
    none_left = (~follows).sum() < 2 or np.mean(study.to_sparse()[~follows].sum(axis=0) == 0) > _MOST_EMPTIED
    if none_clean or none_left:
        why = "is heavy in most specimens" if none_clean else "could explain nearly every feature"
        raise DesignError(
            f"A difference along {listing(terms_that_contamination_follows(study, design))} cannot be told from "
            f"contamination, which follows it and {why}. Compare specimens that are about equally contaminated."
        )
    rest = study.filter_features(ids=np.array(study.feature_ids)[~follows].tolist())
    return as_it_is(rest.filter_samples(min_depth=np.finfo(np.float64).tiny), design)


def _has_covariate(design: Design) -> bool:
    return any(COVARIATE in term.name for term in design.terms)


def as_it_is(study: Study, design: Design) -> Study:
    """So that no test of this design sets any features aside."""
    if _has_covariate(design) or COVARIATE not in study.samples.columns:
        return study
    return study.derive(samples=pl.DataFrame([one for one in study.samples.get_columns() if one.name != COVARIATE]))


def unadjusted_terms(study: Study, design: Design) -> list[str]:
    """The terms that contamination follows, if the study is a cleaned one from which nothing has been set aside."""
    column = study.samples.get_column(COVARIATE, default=None)
    # A formula that has the covariate asks for that adjustment instead.
    if column is None or not column.dtype.is_float() or column.has_nulls() or _has_covariate(design):
        return []
    return terms_that_contamination_follows(study, design) if study.depths.all() else []


def comparable_if_cleaned(study: Study, design: Design) -> Study:
    """What a test takes in place of a cleaned study whose contamination follows the design; any other study itself."""
    if not (terms := unadjusted_terms(study, design)):
        return study
    follows = follows_contamination(study)
    rest = without_followers(study, design, follows)
    reads: Floats = study.to_sparse().sum(axis=1)
    emptied = study.shape[1] - rest.shape[1]
    largest = np.array(study.feature_ids)[follows][np.argsort(-reads[follows], kind="stable")].tolist()
    warn(
        f"Contamination follows {listing(terms)}, so {len(largest):,} of {counted(len(follows), 'feature')}, with "
        f"{reads[follows].sum() / reads.sum():.2%} of the reads, are set aside as what the controls may have missed: "
        f"{listing(largest) or 'none'}. {f'That empties {emptied:,} of the samples. ' if emptied else ''}"
        f"Decontamination.comparable gives the study that was tested. To test all, drop the column {COVARIATE}.",
        DesignWarning,
    )
    return rest
