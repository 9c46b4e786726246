"""`pu.consensus_ordination`: one ordination of many distance matrices, with a region for each sample."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sized
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
import polars as pl
from numpy.typing import ArrayLike, NDArray

from polyurn import _core
from polyurn.base.arrays import Floats, require_memory, sparse, sparse_parts
from polyurn.base.errors import InputError, listing
from polyurn.base.options import Bounds, Option, check_option
from polyurn.base.running import Progress, Run, Seed, Threads, running
from polyurn.community.distances import Distances
from polyurn.community.eigen import weighted_averages
from polyurn.community.metrics import Metric, embed, usual_name
from polyurn.community.ordination import Ordination, ordination_fields
from polyurn.community.rarefying import Rarefy, at_depth, rarefactions
from polyurn.data.ids import sample_column
from polyurn.data.study import Study
from polyurn.latent.ordination.distatis import Compromise, Ensemble, distatis, most_held
from polyurn.latent.ordination.options import AxisCount, Color, Level, Squared
from polyurn.latent.ordination.regions import Ellipses
from polyurn.results.analysis import analysis
from polyurn.results.result import settings_of

if TYPE_CHECKING:
    from polyurn.base.arrays import Sparse

# Enough, by judgement, to leave ten rarefactions outside a 95% region.
_REPEATS = 200
MOST_DRAWS = 100_000


@dataclass(frozen=True, eq=False, repr=False)
class ConsensusOrdination(Ordination):
    """An `Ordination` of an ensemble of distance matrices.

    Attributes:
        draws: Matrices × samples × axes: where each matrix puts each sample.
        weights: Each matrix's weight, which is less the more it differs from the others. They sum to 1.
        details: The `agreement` of the matrices, which is 1 if they differ only in scale.
    """

    draws: Floats
    weights: Floats
    _compromise: Compromise

    def regions(self, axes: tuple[int, int] = (1, 2), *, level: float | None = None) -> pl.DataFrame:
        """Each sample's ellipse on two axes, and the fraction of its draws that are inside.

        The columns are the centre `x` and `y`, the half-lengths `semi_major` and `semi_minor`, the `angle` of the
        longer in degrees anticlockwise from the first of the axes, and `coverage`.
        """
        ellipses = self._ellipses(axes, level)
        (x, y), (major, minor) = ellipses.centres.T, ellipses.radii.T
        shape = {"x": x, "y": y, "semi_major": major, "semi_minor": minor, "angle": ellipses.angles()}
        coverage = ellipses.hold(_plane(self.draws, axes)).mean(axis=0)
        return pl.DataFrame({"sample": self.table.to_series(), **shape, "coverage": coverage})

    def project(self, distances: Distances | ArrayLike) -> Floats:
        """Samples × axes: where other distances between these samples put them. An array follows `table`'s order."""
        ids = self.table.to_series().to_list()
        given = distances if isinstance(distances, Distances) else Distances(distances, ids)
        return self._compromise.project(_in_order(given, ids, "The matrix"))

    def covers(
        self, distances: Distances | ArrayLike, axes: tuple[int, int] = (1, 2), *, level: float | None = None
    ) -> NDArray[np.bool_]:
        """For each sample, whether other distances put it inside its region."""
        return self._ellipses(axes, level).hold(_plane(self.project(distances), axes))

    def headline(self) -> str:
        explained = ", ".join(f"{fraction:.1%}" for fraction in self.explained[: min(3, self.draws.shape[2])])
        radius = np.median(self._ellipses((1, 2), None).radii[:, 0]) / np.ptp(self.to_numpy()[:, 0])
        return (
            f"{self.settings['method']} of {self._subject}\n  the first axes hold {explained}; the median "
            f"{100 * self.settings['level']:g}% region spans {2 * radius:.1%} of the length of the first"
        )

    def tables(self) -> dict[str, pl.DataFrame]:
        return super().tables() | {"regions": self.regions()}

    def _ellipses(self, axes: tuple[int, int], level: float | None) -> Ellipses:
        self._check_axes(axes)
        level = self.settings["level"] if level is None else level
        check_option("level", Level, level)
        return Ellipses.around(_plane(self.to_numpy(), axes), _plane(self.draws, axes), level)

    def _plot_title(self) -> str:
        return f"{super()._plot_title()}, with {100 * self.settings['level']:g}% regions"

    def _outlines(self, axes: tuple[int, int]) -> Floats:
        return self._ellipses(axes, None).outlines()


def _plane(places: Floats, axes: tuple[int, int]) -> Floats:
    """The two axes. An ordination with only one is flat on the second."""
    flat = np.zeros(places.shape[:-1])
    return np.stack([places[..., axis - 1] if axis <= places.shape[-1] else flat for axis in axes], axis=-1)


@analysis
def consensus_ordination(
    data: Study | Iterable[Distances | ArrayLike],
    *,
    metric: Metric | None = None,
    rarefy: Rarefy = None,
    repeats: Annotated[int | None, Option(bounds=Bounds(2, MOST_DRAWS, whole=True))] = None,
    axes: AxisCount = 5,
    squared: Squared = False,
    level: Level = 0.95,
    color: Color = None,
    seed: Seed = 0,
    threads: Threads = None,
    progress: Progress = True,
) -> ConsensusOrdination:
    """Ordinate many rarefactions or distance matrices at once, with the region over which each sample moves.

    Args:
        data: A study to rarefy again and again, or any distance matrices between the same samples.
        metric: The distance for a study; by default "bray_curtis".
        rarefy: The depth to rarefy a study to, leaving out shallower samples; by default the least depth.
        repeats: How many rarefactions of a study; by default 200.

    >>> import polyurn as pu
    >>> pu.consensus_ordination(pu.example(), repeats=40).draws.shape
    (40, 16, 5)
    """
    with running(seed, threads, progress) as run:
        if isinstance(data, Study):
            source = _rarefied(data, metric or "bray_curtis", rarefy, repeats or _REPEATS, run)
        elif metric is None and rarefy is None and repeats is None:
            source = _given(data)
        else:
            raise InputError("metric=, rarefy= and repeats= apply to a study. These are distances already.")
        samples = source.samples
        check_ordination(samples, squared, color, source.held)
        ensemble = distatis(_reported(source.matrices, source.count, run), len(samples), source.held, axes, squared)
    count = len(ensemble.draws)
    subject = f"{len(samples):,} samples, from {source.description or f'{count:,} distance matrices'}"
    settings = settings_of("consensus_ordination", method="consensus ordination", **source.settings, repeats=count)
    return ConsensusOrdination(settings=settings, **ensemble_fields(ensemble, samples, source.study, subject))


def check_ordination(
    samples: pl.DataFrame, squared: bool, color: str | None, held: int, other_bytes: float = 0
) -> None:
    """Refuses, before any work, what would fail after it."""
    if not isinstance(squared, bool | np.bool_):
        raise InputError(f"squared must be True or False, not {squared!r}.")
    if len(samples) < 3:
        raise InputError(f"An ordination with regions needs at least three samples, and there are {len(samples)}.")
    if color:
        sample_column(samples, color)
    require_memory(8 * (held + 8) * len(samples) ** 2 + other_bytes, f"This ordination of {len(samples):,} samples")


def ensemble_fields(ensemble: Ensemble, samples: pl.DataFrame, study: Study | None, subject: str) -> dict[str, Any]:
    """All that a `ConsensusOrdination` holds but its settings."""
    features = None if study is None else weighted_averages(study, ensemble.consensus.samples)
    own = {"draws": ensemble.draws, "weights": ensemble.weights, "_compromise": ensemble.compromise}
    return ordination_fields(ensemble.consensus, features, samples, study, subject) | own


def distances_of(study: Study, table: Sparse, metric: Metric, run: Run) -> Floats:
    """Between the rows of a table of samples × the study's features, under the defaults of `pu.distance`."""
    quiet, matrix = replace(run, report=None), np.zeros((table.shape[0],) * 2)
    rows, formula = embed(study, table, metric, True, True, 1, quiet)
    _core.add_distances(sparse_parts(rows), formula, 1, matrix, quiet)
    return matrix


@dataclass(frozen=True, eq=False)
class _Source:
    """Distance matrices as they come: `count` of them if that is known, of which the first `held` decide the axes."""

    samples: pl.DataFrame
    matrices: Iterator[Floats]
    count: int | None
    held: int
    study: Study | None = None
    description: str = ""
    settings: dict[str, Any] = field(default_factory=dict)


def _rarefied(study: Study, metric: Metric, rarefy: int | bool | None, repeats: int, run: Run) -> _Source:
    if rarefy is False:
        raise InputError("Without rarefying there is only one distance matrix. Use pu.ordinate (polyurn ordinate).")
    study, depth, left_out = at_depth(study, True if rarefy is None else rarefy, "A consensus of rarefactions")
    if depth == study.depths.max() and study.shape[1] > 2:
        raise InputError(
            f"Every sample has {depth:,} reads, so all rarefactions to that depth are the same. Give a lower "
            "rarefy= (--rarefy), or use pu.bayesian_ordination (polyurn bayesian-ordination)."
        )
    metric = usual_name(metric)
    tables = rarefactions(sparse(study.to_sparse().T), depth, repeats, replace(run, report=None))
    matrices = (distances_of(study, table, metric, run) for table in tables)
    description = f"{metric} distances in {repeats:,} rarefactions to {depth:,} reads"
    if left_out:
        description += f" (left out, with fewer: {listing(left_out)})"
    held, settings = min(repeats, most_held(study.shape[1])), {"metric": metric, "rarefy": depth, "left_out": left_out}
    return _Source(study.samples, matrices, repeats, held, study, description, settings)


def _given(data: Iterable[Distances | ArrayLike]) -> _Source:
    """The first matrix's samples, and every matrix in their order."""
    if not isinstance(data, Iterable) or isinstance(data, str | pl.DataFrame) or getattr(data, "ndim", 3) == 2:
        raise InputError(f"Expected a Study or several distance matrices, not one {type(data).__name__}.")
    wrapped = (_as_distances(matrix, number) for number, matrix in enumerate(data, 1))
    if (first := next(wrapped, None)) is None:
        raise InputError("There are no distance matrices. Has the iterator been used before?")
    ids, numbered = first.sample_ids, enumerate(itertools.chain([first], wrapped), 1)
    matrices = (_in_order(matrix, ids, f"Matrix {number}") for number, matrix in numbered)
    count = len(data) if isinstance(data, Sized) else None
    return _Source(first.samples, matrices, count, count or min(most_held(len(ids)), MOST_DRAWS))


def _as_distances(matrix: Distances | ArrayLike, number: int) -> Distances:
    try:
        return matrix if isinstance(matrix, Distances) else Distances(matrix)
    except InputError as error:
        raise InputError(f"Matrix {number}: {error}") from error


def _in_order(distances: Distances, ids: list[str], name: str) -> Floats:
    own = distances.sample_ids
    if unshared := sorted(set(own) ^ set(ids)):
        raise InputError(
            f"{name} is not of the same samples as the first: only one of them has {listing(unshared)}. "
            "Cut all to the samples that they share with Distances.subset()."
        )
    return (distances if own == ids else distances.subset(ids)).to_numpy()


def _reported(matrices: Iterator[Floats], total: int | None, run: Run) -> Iterator[Floats]:
    for done, matrix in enumerate(matrices, 1):
        yield matrix
        if run.report and total:
            run.report("placing the matrices", done, total)
