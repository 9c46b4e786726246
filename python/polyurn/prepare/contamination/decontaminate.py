"""`pu.decontaminate`: a study without the reads that its negative controls explain."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Annotated, Literal, TypeAlias

import numpy as np
import polars as pl

from polyurn.base.arrays import Floats, Indices, cell_rows, sparse
from polyurn.base.errors import ControlWarning, InputError, listing, warn
from polyurn.base.options import Bounds, Option, ShellForm
from polyurn.data.ids import ids_where, positions, sample_column, take_rows
from polyurn.data.study import Study, require_study
from polyurn.design.variables import as_groups, complete_column
from polyurn.prepare.contamination import scores
from polyurn.prepare.contamination.barbi import Contaminant
from polyurn.prepare.contamination.controls import SUSPECT_FROM, Controls, free_of_specimens
from polyurn.prepare.contamination.mixture import fit_mixture
from polyurn.prepare.contamination.result import Decontamination, Findings, Reason, result_of
from polyurn.results.analysis import analysis
from polyurn.results.result import settings_of

if TYPE_CHECKING:
    from polyurn.base.arrays import Sparse

DecontaminationMethod: TypeAlias = Literal["mixture", "barbi", "prevalence", "frequency", "combined"]
_BY_CELL = ("mixture", "barbi")
# The default of decontam, which the mixture takes over.
_THRESHOLD = 0.1
# A specimen is mostly contaminant above the first fraction. A leak below the second is not worth a second fit.
_MOSTLY, _SLIGHT_LEAK = 0.5, 0.05
# A lone control matches one specimen by over this fraction only rarely by chance.
_LARGE_MATCH = 0.1
# The user hears of a fit that finds the median specimen this much more contaminated.
_DISAGREEMENT = 0.2


@analysis
def decontaminate(
    study: Study,
    controls: Annotated[
        pl.Expr | str | Iterable[str] | None,
        Option(shell=ShellForm(str | None, "--controls kind=control or --controls sample=B1,B2"), picks_samples=True),
    ] = None,
    *,
    method: DecontaminationMethod = "mixture",
    batch: str | None = None,
    concentration: str | None = None,
    threshold: Annotated[float | None, Option(bounds=Bounds(0, 1))] = None,
    screen_controls: bool | None = None,
) -> Decontamination:
    """Remove the reads that came from reagents and the laboratory, as negative controls reveal them.

    Returns the specimens without those reads, and a table of every removal with its reason. Give the whole table,
    before any filter of rare features. A feature is never removed just for being rare.

    Args:
        study: The counts of the specimens and of the controls.
        controls: Which samples are negative controls.
        method: "mixture" estimates how contaminated each specimen is, and judges each of its counts by that.
            "barbi" judges each count as if the whole specimen could be contaminant (Jeganathan and Holmes 2021).
            "prevalence", "frequency" and "combined" are the scores of decontam, and remove whole features.
        batch: The column of extraction batches, if each is to be cleaned by its own controls.
        concentration: The column of DNA concentrations, for "frequency" and "combined".
        threshold: What has a score below this is removed; by default 0.1. For "mixture" the score is the
            probability that a count is genuine. "barbi" has none.
        screen_controls: Whether to set aside controls that specimens have leaked into. By default "mixture" and
            "barbi" do, and the scores of decontam use every control.

    >>> counts = pl.DataFrame({"feature": ["gut", "kit"], "a": [900, 40], "b": [700, 9], "blank": [1, 300]})
    >>> decontaminate(Study(counts), ["blank"], method="barbi").study.feature_ids
    ['gut']
    """
    require_study(study)
    if method in _BY_CELL:
        study.require_counts(f'The method "{method}", unlike "prevalence" and "frequency",')
    if threshold is not None and method == "barbi":
        raise InputError('The method "barbi" compares 95% intervals, and has no threshold.')
    if screen_controls not in (None, True, False):
        raise InputError(f"screen_controls must be True, False or None, not {screen_controls!r}.")
    screen = method in _BY_CELL if screen_controls is None else bool(screen_controls)
    cutoff = _THRESHOLD if threshold is None else float(threshold)

    is_control = _controls(study, controls, method)
    amounts = _concentrations(study, concentration, method, is_control)
    batches, leaked = _batches(study, batch, is_control, screen, needs_controls=method != "frequency")
    if method in _BY_CELL:
        findings = _judge_cells(study, batches, cutoff if method == "mixture" else None)
    else:
        findings = _judge_features(study, batches, amounts, method, cutoff)

    settings = settings_of(
        "decontaminate",
        controls=ids_where(study.samples, is_control),
        threshold=None if method == "barbi" else cutoff,
        screen_controls=screen,
    )
    result = result_of(study, is_control, leaked, findings, settings)
    _check_fractions(result, study, is_control, leaked)
    return result


@dataclass(frozen=True, eq=False)
class _Batch:
    """The places of some specimens and of the controls that judge them. None of them is empty."""

    specimens: Indices
    controls: Indices
    # The fraction of each of those controls that is to be taken as leaked.
    leaked: Floats


def _warn(message: str) -> None:
    warn(message, ControlWarning)


def _controls(study: Study, controls: pl.Expr | str | Iterable[str] | None, method: str) -> np.ndarray:
    if controls is None and method != "frequency":
        raise InputError(
            'Say which samples are negative controls, as controls=pl.col("kind") == "control" (--controls '
            'kind=control). Without any, only method="frequency" can work, from DNA concentrations.'
        )
    is_control = np.zeros(study.shape[1], dtype=bool)
    if controls is not None:
        try:
            chosen = (
                study.filter_samples(controls) if isinstance(controls, pl.Expr) else study.filter_samples(ids=controls)
            )
        except InputError as error:
            raise InputError(f"Cannot find the controls. {error}") from error
        is_control[positions(chosen.sample_ids, study.sample_ids, "sample")] = True
    if not study.depths[~is_control].any():
        raise InputError("There is no specimen to clean: every sample with reads is among the controls.")
    return is_control


def _concentrations(study: Study, name: str | None, method: str, is_control: np.ndarray) -> Floats:
    needed = method in ("frequency", "combined")
    if needed and name is None:
        raise InputError(f'The method "{method}" needs the column of DNA concentrations, as concentration=.')
    if name is None:
        return np.ones(study.shape[1])
    if not needed:
        raise InputError(f'The method "{method}" does not use concentrations. Choose "frequency" or "combined".')
    amounts = sample_column(study.samples, name).cast(pl.Float64, strict=False).to_numpy()
    unusable = ~((amounts > 0) & np.isfinite(amounts)) & ~is_control & (study.depths > 0)
    if unusable.any():
        raise InputError(
            f"The column {name!r} must hold each specimen's DNA concentration as a positive number, "
            f"but it does not for {listing(ids_where(study.samples, unusable))}."
        )
    return amounts


def _batches(
    study: Study, name: str | None, is_control: np.ndarray, screen: bool, *, needs_controls: bool
) -> tuple[list[_Batch], Floats]:
    """The batches, and the fraction of each control that leaked in from specimens."""
    has_reads = study.depths > 0
    specimens, controls = has_reads & ~is_control, has_reads & is_control
    members = _members(study, name, has_reads)
    leaked = _leaked(study, members.values(), specimens, controls)
    usable = controls & (leaked < SUSPECT_FROM) if screen else controls
    if needs_controls and not controls.any():
        _warn("The controls have no reads, so they reveal no contaminant.")
    elif needs_controls and not usable.any():
        _warn(
            "Specimens seem to have leaked into every control, so only what is far commoner in the controls is "
            "removed. If instead the specimens are mostly contaminant, give screen_controls=False."
        )
        usable = controls
    lacking = [level for level, own in members.items() if (own & specimens).any() and not (own & usable).any()]
    if needs_controls and lacking and usable.any():
        _warn(f"These batches have no usable control, and are cleaned by those of the others: {listing(lacking)}.")

    def batch_of(level: str, own: np.ndarray) -> _Batch:
        near = controls if level in lacking else own & controls
        used = np.flatnonzero(near & usable)
        leaks = leaked[used] if screen else np.zeros(len(used))
        # Where most controls are suspect, the rest may only have escaped notice.
        if screen and (leaked[near] >= SUSPECT_FROM).sum() > near.sum() / 2:
            leaks = np.maximum(leaks, SUSPECT_FROM)
        return _Batch(np.flatnonzero(own & specimens), used, leaks)

    return [batch_of(level, own) for level, own in members.items() if (own & specimens).any()], leaked


def _members(study: Study, name: str | None, has_reads: np.ndarray) -> dict[str, np.ndarray]:
    """Which samples are in each batch. An empty sample is in none, and needs no value in the column."""
    if name is None:
        return {"": has_reads}
    groups = as_groups(complete_column(take_rows(study.samples, has_reads), name))
    codes = np.full(study.shape[1], -1)
    codes[has_reads] = groups.codes
    return {level: codes == code for code, level in enumerate(groups.levels)}


def _leaked(study: Study, batches: Iterable[np.ndarray], specimens: np.ndarray, controls: np.ndarray) -> Floats:
    """The fraction of each control that came from its batch's specimens, or from any if the batch has none."""
    matrix, leaked = study.to_sparse(), np.zeros(study.shape[1])
    for own in batches:
        if (own & controls).any():
            donors = own & specimens if (own & specimens).any() else specimens
            leaked[own & controls] = _leaked_into(matrix[:, own & controls], matrix[:, donors], study.is_counts)
    return leaked


def _leaked_into(controls: Sparse, specimens: Sparse, is_counts: bool) -> Floats:
    """Controls resemble specimens if those leaked into them, but also if the specimens are mostly contaminant.

    The second reading stands for controls that lack the specimens' own features, if a fit by them bears it out.
    """
    leaked_fractions = partial(Controls.of(controls, specimens).leaked_fractions, np.median(specimens.sum(axis=0)))
    leaked = leaked_fractions(singly=True)
    # A lone control has all its features alone, so it matches any contaminated specimen. That is a leak only if the
    # match is large, and it also has as many of a specimen's own features as its reads can show.
    if len(leaked) == 1:
        widely = leaked_fractions(singly=False)
        is_large = leaked[0] - widely[0] > _LARGE_MATCH
        if not (is_counts and is_large) or free_of_specimens(controls, specimens, leaked, np.inf)[0]:
            leaked = widely
    if is_counts and leaked.max() > _SLIGHT_LEAK:
        free = free_of_specimens(controls, specimens, leaked)
        believed = free | (leaked <= _SLIGHT_LEAK)
        if (leaked[free] > _SLIGHT_LEAK).any() and _median_fraction(controls[:, believed], specimens) > _MOSTLY:
            leaked[free] = 0
    return leaked


def _median_fraction(controls: Sparse, specimens: Sparse) -> float:
    """How contaminated the median specimen is, if nothing leaked into these controls."""
    fit = fit_mixture(specimens, Controls.of(controls, specimens), np.diff(controls.indptr) > 0)
    return float(np.median(fit.contaminant_reads / specimens.sum(axis=0)))


def _check_fractions(result: Decontamination, study: Study, is_control: np.ndarray, leaked: Floats) -> None:
    """Warns if most specimens are mostly contaminant, or would be by suspect controls that may be clean."""
    fraction = np.median(result.samples["contaminated_share"].drop_nulls().to_numpy())
    if fraction > _MOSTLY:
        _warn("Most specimens are mostly contaminant. They hold very little DNA, or the controls are not blanks.")
        return
    has_reads = study.depths > 0
    is_suspect = leaked[is_control & has_reads] >= SUSPECT_FROM
    # If every control is suspect, that has had its warning.
    if not (study.is_counts and result.settings["screen_controls"] and is_suspect.any()) or is_suspect.all():
        return
    controls, specimens = (study.to_sparse()[:, chosen & has_reads] for chosen in (is_control, ~is_control))
    free = free_of_specimens(controls, specimens, leaked[is_control & has_reads])
    # A few controls that hold what most lack show that their leak is real.
    if is_suspect.mean() < 0.5 and not free[is_suspect].any():
        return
    unscreened = _median_fraction(controls, specimens)
    if unscreened > fraction + _DISAGREEMENT:
        _warn(
            f"The median specimen is {fraction:.0%} contaminant if specimens leaked into "
            f"{listing(result.suspect_controls)}, as is assumed, but {unscreened:.0%} if they did not. If you know "
            "that those controls are clean, give screen_controls=False."
        )


def _columns(matrix: Sparse, columns: Indices) -> tuple[Sparse, Indices]:
    """Some columns, and the place of each of their cells among those of the whole matrix."""
    return sparse(matrix[:, columns]), np.flatnonzero(np.isin(np.arange(matrix.shape[1]), columns)[matrix.indices])


def _judge_cells(study: Study, batches: list[_Batch], cutoff: float | None) -> Findings:
    """By the mixture, or without a cutoff by BARBI's rule."""
    matrix, all_depths = study.to_sparse(), study.depths
    reasons, score = np.zeros(matrix.nnz, dtype=np.uint8), np.full(matrix.nnz, np.nan if cutoff is None else 1.0)
    contaminant, reads = Contaminant(np.zeros(matrix.nnz), np.ones(matrix.nnz)), np.zeros(study.shape[1])
    for batch in (batch for batch in batches if len(batch.controls)):
        specimens, cells = _columns(matrix, batch.specimens)
        controls = Controls.of(matrix[:, batch.controls], specimens)
        in_controls = np.isin(np.arange(study.shape[0]), controls.features)
        rows, depths = cell_rows(specimens), all_depths[matrix.indices[cells]]
        if cutoff is not None or (batch.leaked >= SUSPECT_FROM).any():
            controls = controls.without_leaks(batch.leaked)
        mean, shape = np.zeros(study.shape[0]), np.ones(study.shape[0])
        mean[controls.features], shape[controls.features] = controls.mean, 1 / controls.dispersions()
        if cutoff is None:
            relative = depths / np.median(controls.depths)
            own = Contaminant(mean[rows] * depths, shape[rows] * relative)
            reasons[cells] = np.where(own.explains(specimens.data), Reason.WITHIN_INTERVAL, Reason.KEPT)
        else:
            fit = fit_mixture(specimens, controls, in_controls)
            own = Contaminant(mean[rows] * fit.known_reads[specimens.indices], shape[rows])
            if_removed = np.where(in_controls[rows], Reason.EXPLAINED, Reason.NEW)
            reasons[cells] = np.where(fit.genuine < cutoff, if_removed, Reason.KEPT)
            score[cells], reads[batch.specimens] = fit.genuine, fit.contaminant_reads
        contaminant.mean[cells], contaminant.shape[cells] = own.mean, own.shape
    return Findings(reasons, score, contaminant, contaminant_reads=None if cutoff is None else reads)


def _judge_features(study: Study, batches: list[_Batch], amounts: Floats, method: str, cutoff: float) -> Findings:
    """A feature's score of each kind is the least among the batches."""
    matrix, prevalence, frequency = study.to_sparse(), *np.full((2, study.shape[0]), np.nan)
    for batch in batches:
        specimens = matrix[:, batch.specimens]
        if method != "frequency":
            prevalence = np.fmin(prevalence, scores.prevalence_scores(matrix[:, batch.controls], specimens))
        if method != "prevalence":
            frequency = np.fmin(frequency, scores.frequency_scores(specimens, amounts[batch.specimens]))
    score, rows = scores.combined_scores(prevalence, frequency), cell_rows(matrix)
    reasons = np.where(score[rows] < cutoff, Reason[method.upper()], Reason.KEPT).astype(np.uint8)
    return Findings(reasons, score[rows], feature_scores=score)
