"""The result of `pu.decontaminate`."""

from __future__ import annotations

import enum
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from polyurn.base.arrays import Floats, Indices, cell_rows, sparse
from polyurn.base.errors import InputError, counted, listing
from polyurn.base.text import aligned
from polyurn.data.ids import ids_where, take_rows
from polyurn.data.labels import feature_columns, feature_labels
from polyurn.data.study import Study
from polyurn.design import Design
from polyurn.design.options import Formula
from polyurn.prepare.contamination.barbi import Contaminant
from polyurn.prepare.contamination.controls import SUSPECT_FROM
from polyurn.prepare.contamination.followers import (
    COVARIATE,
    FLOOR,
    follows_contamination,
    terms_that_contamination_follows,
    without_followers,
)
from polyurn.results.result import Result

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# The column of the cleaned study's taxonomy that marks features which lost reads, in every table of results.
REMOVED_SHARE = "removed_share"


class Reason(enum.IntEnum):
    KEPT = 0
    ONLY_IN_CONTROLS = enum.auto()
    EXPLAINED = enum.auto()
    NEW = enum.auto()
    WITHIN_INTERVAL = enum.auto()
    PREVALENCE = enum.auto()
    FREQUENCY = enum.auto()
    COMBINED = enum.auto()


_WORDS = {
    Reason.KEPT: None,
    Reason.ONLY_IN_CONTROLS: "only in controls",
    Reason.EXPLAINED: "explained by the controls",
    Reason.NEW: "only in contaminated specimens",
    Reason.WITHIN_INTERVAL: "within the contaminant's interval",
    Reason.PREVALENCE: "more prevalent in controls",
    Reason.FREQUENCY: "falls as DNA concentration rises",
    Reason.COMBINED: "prevalence in controls and DNA concentration",
}


@dataclass(frozen=True, eq=False)
class Findings:
    """What a method found. The first three have an entry for each stored cell of the study."""

    reasons: np.ndarray
    scores: Floats
    contaminant: Contaminant | None = None
    contaminant_reads: Floats | None = None
    feature_scores: Floats | None = None


@dataclass(frozen=True, eq=False, repr=False)
class Decontamination(Result):
    """`study` holds the cleaned specimens, and `table` has a row for each removal, the largest first.

    `features` and `samples` sum these up, and `suspect_controls` are the controls that specimens leaked into. The
    sample table of `study` gains `log_contamination`, and its taxonomy each feature's `removed_share`.
    """

    study: Study
    features: pl.DataFrame
    samples: pl.DataFrame
    suspect_controls: list[str]
    _source: Study
    _findings: Findings

    def intervals(self) -> pl.DataFrame:
        """For each positive count of a specimen, 95% intervals of its true and its contaminant intensity, in reads."""
        if self._findings.contaminant is None:
            raise InputError('Only the methods "mixture" and "barbi" give intervals.')
        is_specimen = self.samples["role"].to_numpy() == "specimen"
        cells = np.flatnonzero(is_specimen[self._source.to_sparse().indices])
        return _cell_table(self._source, self._findings, cells)

    def comparable(self, formula: Formula) -> Study:
        """The study in which to test this design, so that contaminants which the controls missed make no difference.

        If contamination follows a term, it lacks the features that could be such contaminants. It never has empty
        specimens.
        """
        if COVARIATE not in self.study.samples.columns:
            raise InputError("This result is from a version that did not record contamination. Decontaminate again.")
        study = self.study.filter_samples(min_depth=np.finfo(np.float64).tiny)
        design = Design.of(formula, study, nested=True, empty_cells=True)
        if not terms_that_contamination_follows(study, design):
            return study
        return without_followers(study, design, follows_contamination(study))

    def headline(self) -> str:
        specimens = take_rows(self.samples, self.samples["role"].to_numpy() == "specimen")
        removed, reads = specimens["removed"].to_numpy(), specimens["reads"].to_numpy()
        fractions = specimens["contaminated_share"].drop_nulls().to_numpy()
        gone, touched = self._source.shape[0] - self.study.shape[0], (self.features["removed"].to_numpy() > 0).sum()
        lines = [
            f"Decontamination ({self.settings['method']}) of {counted(specimens.height, 'specimen')} by "
            f"{counted(len(self.settings['controls']), 'control')}: removed {removed.sum() / reads.sum():.2%} of their "
            f"reads, from {counted(touched, 'feature')}",
            f"{self.study.shape[0]:,} features stay and {gone:,} are gone, counting those only in controls",
            f"contaminated fraction: median {np.median(fractions):.2%}, at most {fractions.max():.1%}",
        ]
        if self.suspect_controls:
            lines.append(f"controls that specimens leaked into: {listing(self.suspect_controls)}")
        if emptied := ids_where(specimens, (removed > 0) & (self.study.depths == 0)):
            lines.append(f"specimens with no reads left: {listing(emptied)}")
        return "\n  ".join(lines)

    def summary(self) -> str:
        removed, reads = self.features["removed"].to_numpy(), self.features["reads"].to_numpy()
        largest = [row for row in np.argsort(-removed, kind="stable")[:10] if removed[row] > 0]
        if not largest:
            return self.headline()
        names = feature_labels(take_rows(self._source.taxonomy, largest))
        rows = [[name, f"{removed[at]:,.8g}", f"{reads[at]:,.8g}"] for name, at in zip(names, largest, strict=True)]
        return "\n".join([self.headline(), "", *aligned([["feature", "removed", "of"], *rows])])

    def tables(self) -> dict[str, pl.DataFrame]:
        cleaned = {"cleaned_counts": self.study.counts}
        # A result from format 1 has no covariate, and so nothing to add to the user's own sample table.
        if COVARIATE in self.study.samples.columns:
            cleaned["cleaned_samples"] = self.study.samples
        if REMOVED_SHARE in self.study.taxonomy.columns:
            cleaned["cleaned_taxonomy"] = self.study.taxonomy
        return {"table": self.table, **cleaned, "by_feature": self.features, "by_sample": self.samples}

    def plot(self, *, ax: Axes | None = None) -> Figure:
        """Each feature's relative abundance in the controls against that in the specimens, by what became of it."""
        from polyurn.plot.contamination import features_plot

        return features_plot(self.features, ax)

    def plot_samples(self, *, ax: Axes | None = None) -> Figure:
        """Each specimen's contaminated fraction, and each control's leaked fraction, against its depth."""
        from polyurn.plot.contamination import samples_plot

        return samples_plot(self.samples, ax)

    def figures(self) -> dict[str, Figure]:
        return {"plot": self.plot(), "by_sample": self.plot_samples()}


def result_of(
    study: Study, is_control: np.ndarray, leaked: Floats, findings: Findings, settings: dict[str, Any]
) -> Decontamination:
    matrix = study.to_sparse()
    rows, in_specimen = cell_rows(matrix), ~is_control[matrix.indices]
    removed = in_specimen & (findings.reasons != Reason.KEPT)
    if not (in_specimen & ~removed).any():
        raise InputError("Every read of every specimen would be removed. Check which samples are named as controls.")
    features = _by_feature(study, is_control, removed, findings)
    fates = features["fate"].to_numpy()

    only_in_controls = (fates == "only in controls")[rows[~in_specimen]]
    findings.reasons[~in_specimen] = np.where(only_in_controls, Reason.ONLY_IN_CONTROLS, Reason.KEPT)
    findings.scores[~in_specimen] = np.nan
    listed = np.flatnonzero(findings.reasons)
    listed = listed[np.lexsort((-matrix.data[listed], ~in_specimen[listed]))]

    stays = (fates == "kept") | (fates == "partly removed")
    kept = sparse((np.where(removed, 0, matrix.data), matrix.indices, matrix.indptr), study.shape)
    samples = _by_sample(study, is_control, removed, findings, leaked)
    covariate = _nullable(np.log(samples["contaminated_share"].to_numpy() + FLOOR)).alias(COVARIATE)
    lost = features["removed"].to_numpy() / np.maximum(features["reads"].to_numpy(), 1e-300)
    cleaned = study.derive(
        kept[stays][:, ~is_control],
        take_rows(with_last_column(study.samples, covariate), ~is_control),
        take_rows(with_last_column(study.taxonomy, pl.Series(REMOVED_SHARE, lost)), stays),
        step={"step": "decontaminate"},
    )
    return Decontamination(
        _cell_table(study, findings, listed),
        settings,
        study=cleaned,
        features=features,
        samples=samples,
        suspect_controls=ids_where(study.samples, leaked >= SUSPECT_FROM),
        _source=study,
        _findings=findings,
    )


def with_last_column(table: pl.DataFrame, last: pl.Series) -> pl.DataFrame:
    return pl.DataFrame([*(column for column in table.get_columns() if column.name != last.name), last])


def _by_feature(study: Study, is_control: np.ndarray, removed: np.ndarray, findings: Findings) -> pl.DataFrame:
    """`removed` marks stored cells."""
    matrix, depths = study.to_sparse(), study.depths
    rows, in_specimen = cell_rows(matrix), ~is_control[matrix.indices]

    def total(cells: np.ndarray, values: Floats | None = None) -> np.ndarray:
        return np.bincount(rows[cells], None if values is None else values[cells], study.shape[0])

    specimens, controls, lost = total(in_specimen), total(~in_specimen), total(removed)
    fates = np.select([(specimens == 0) & (controls > 0), lost == 0, lost == specimens], [0, 1, 2], 3)
    abundances = matrix.data / depths[matrix.indices]
    columns = {
        "fate": pl.Series(["only in controls", "kept", "removed", "partly removed"]).gather(fates),
        "reads": _reads(total(in_specimen, matrix.data), study.is_counts),
        "removed": _reads(total(removed, matrix.data), study.is_counts),
        "specimens": specimens,
        "controls": controls,
        "specimen_share": total(in_specimen, abundances) / (~is_control & (depths > 0)).sum(),
        "control_share": total(~in_specimen, abundances) / max((is_control & (depths > 0)).sum(), 1),
    }
    if findings.feature_scores is not None:
        columns["score"] = _nullable(findings.feature_scores)
    return _beside(study.taxonomy, columns)


def _by_sample(
    study: Study, is_control: np.ndarray, removed: np.ndarray, findings: Findings, leaked: Floats
) -> pl.DataFrame:
    matrix, depths = study.to_sparse(), study.depths
    lost = np.bincount(matrix.indices[removed], matrix.data[removed], len(depths))
    contaminant = lost if findings.contaminant_reads is None else np.maximum(findings.contaminant_reads, lost)
    roles = np.select([leaked >= SUSPECT_FROM, is_control], ["suspect control", "control"], "specimen")
    return pl.DataFrame(
        {
            "sample": study.sample_ids,
            "role": roles,
            "reads": _reads(depths, study.is_counts),
            "removed": _reads(lost, study.is_counts),
            "contaminated_share": _nullable(contaminant / np.where(~is_control & (depths > 0), depths, np.nan)),
            "leaked_share": _nullable(np.where(is_control & (depths > 0), leaked, np.nan)),
        }
    )


def _cell_table(study: Study, findings: Findings, cells: Indices) -> pl.DataFrame:
    matrix = study.to_sparse()
    counts, reasons = matrix.data[cells], findings.reasons[cells]
    columns = {
        "sample": pl.Series(study.sample_ids, dtype=pl.String).gather(matrix.indices[cells]),
        "reads": _reads(counts, study.is_counts),
        "reason": pl.Series([_WORDS[reason] for reason in Reason]).gather(reasons),
        "score": _nullable(findings.scores[cells]),
    }
    if findings.contaminant is not None:
        own = Contaminant(findings.contaminant.mean[cells], findings.contaminant.shape[cells])
        names = ("lower", "upper", "contaminant", "contaminant_lower", "contaminant_upper")
        # What no control holds has no estimate of its own.
        unknown = np.isin(reasons, [Reason.ONLY_IN_CONTROLS, Reason.NEW])
        is_barbi = findings.contaminant_reads is None
        true = own.true_interval(counts) if is_barbi else own.wide_true_interval(counts, findings.scores[cells])
        for name, values in zip(names, (*true, own.mean, *own.interval()), strict=True):
            columns[name] = _nullable(np.where(unknown, np.nan, values))
    return _beside(take_rows(study.taxonomy, cell_rows(matrix)[cells]), columns)


def _beside(taxonomy: pl.DataFrame, columns: dict[str, Any]) -> pl.DataFrame:
    ids, *ranks = feature_columns(taxonomy, columns).get_columns()
    return pl.DataFrame([ids, *pl.DataFrame(columns).get_columns(), *ranks])


def _reads(values: np.ndarray, whole: bool) -> pl.Series:
    return pl.Series(values.astype(np.int64) if whole else values)


def _nullable(values: Floats) -> pl.Series:
    return pl.Series(values, nan_to_null=True)
