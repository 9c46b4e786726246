"""`pu.distance`, and the distances between samples that the community analyses take."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self, TypeAlias

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from polyurn import _core
from polyurn.base.arrays import Floats, as_array, require_memory, sparse, sparse_parts
from polyurn.base.errors import InputError
from polyurn.base.libraries import is_a, optional
from polyurn.base.options import Option
from polyurn.base.running import Progress, Run, Seed, Threads, running
from polyurn.community.metrics import DEPTH_SENSITIVE, Metric, embed, usual_name
from polyurn.community.options import MetricOrMatrix
from polyurn.community.rarefying import REPEATS, Rarefy, Repeats, at_depth, how_rarefied, rarefactions
from polyurn.data.frames import as_frame
from polyurn.data.ids import positions, take_rows, wide_frame
from polyurn.data.sheets import from_frame
from polyurn.data.study import Study, holds_distances, not_a_study, require_study
from polyurn.data.table import Table
from polyurn.prepare.transform import Pseudocount, default_pseudocount
from polyurn.results.analysis import analysis
from polyurn.results.provenance import provenance_after
from polyurn.results.result import Result, settings_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Linkage: TypeAlias = Literal["average", "complete", "single", "ward"]


@dataclass(frozen=True, eq=False, repr=False, init=False)
class Distances(Result):
    """Distances between samples. `pu.distance` makes them; the constructor takes your own.

    Args:
        matrix: A symmetric array, a square frame with the ids as first column or index, or scikit-bio's DistanceMatrix.
        sample_ids: The ids of an array's rows; by default those of `samples`, in their order.
        samples: The sample table, joined by id.
    """

    # The table is as large as the matrix, so here it is no field, and is built on first use.
    table: ClassVar[pl.DataFrame]  # type: ignore[misc]
    study: Study | None
    _matrix: Floats
    _samples: pl.DataFrame
    _numeric: frozenset[str]

    def __init__(
        self,
        matrix: Any = None,
        sample_ids: Sequence[str] | None = None,
        samples: pl.DataFrame | None = None,
        **parts: Any,
    ) -> None:
        """`pu.distance` and `dataclasses.replace` give the fields themselves, as `parts`."""
        names = {field.name for field in fields(self)}
        if not parts:
            parts = _parts_of(_as_square(matrix, sample_ids, samples))
        elif parts.keys() != names or any(given is not None for given in (matrix, sample_ids, samples)):
            raise TypeError("Distances() takes a matrix, sample_ids and samples, or else exactly its fields.")
        parts["_matrix"].flags.writeable = False
        for name in names:
            object.__setattr__(self, name, parts[name])

    @functools.cached_property  # type: ignore[no-redef]
    def table(self) -> pl.DataFrame:
        """The square table: a column of ids, and then one column for each sample."""
        return wide_frame(self.sample_ids, self.sample_ids, self._matrix, "sample")

    @property
    def sample_ids(self) -> list[str]:
        return self._samples.to_series().to_list()

    @property
    def samples(self) -> pl.DataFrame:
        return self._samples.clone()

    def to_numpy(self) -> Floats:
        """The square matrix, read-only."""
        return self._matrix

    def to_skbio(self) -> Any:
        """A copy as scikit-bio's DistanceMatrix."""
        return optional("skbio", "scikit-bio").DistanceMatrix(self._matrix.copy(), self.sample_ids)

    def subset(self, ids: Sequence[str]) -> Self:
        """The distances among these samples."""
        rows = positions(ids, self.sample_ids, "sample")
        if not 2 <= len(set(rows.tolist())) == len(rows):
            raise InputError("A subset needs two or more samples, each named once.")
        samples = take_rows(self._samples, rows)
        settings = self.settings | provenance_after(self, "subset", ids=samples.to_series())
        return replace(self, settings=settings, study=None, _matrix=self._matrix[np.ix_(rows, rows)], _samples=samples)

    def describe(self) -> str:
        return f"{self.settings['metric']} distances between {len(self._matrix):,} samples{how_rarefied(self.settings)}"

    def _as_settings(self) -> dict[str, Any]:
        """What an analysis of these distances records about them."""
        return {"metric": self.settings["metric"], "distance": self.settings}

    def headline(self) -> str:
        return f"{self.describe()}; mean {self._matrix.sum() / (self._matrix.size - len(self._matrix)):.4g}"

    def plot(self, *, ax: Axes | None = None) -> Figure:
        """A heatmap, with similar samples side by side."""
        from scipy.cluster.hierarchy import leaves_list

        from polyurn.plot.community import distance_heatmap

        order = leaves_list(linkage_of(self, "average")).astype(np.intp)
        return distance_heatmap(self._matrix, self.sample_ids, order, self.settings["metric"], ax)


StudyOrDistances: TypeAlias = Annotated[Study | Distances, Option("Distances, or a study to measure them in.")]


def linkage_of(distances: Distances, method: Linkage) -> Floats:
    """The merges of hierarchical clustering, in SciPy's form."""
    from scipy.cluster.hierarchy import linkage
    from scipy.spatial.distance import squareform

    return linkage(squareform(distances.to_numpy(), checks=False), method)


def _as_square(matrix: Any, sample_ids: Sequence[str] | None, samples: pl.DataFrame | None) -> Study:
    """A user's matrix as a study whose features are its samples, which checks the values and joins the ids."""
    samples = None if samples is None else as_frame(samples, "samples")
    if is_a(matrix, "skbio.stats.distance", "DistanceMatrix"):
        sample_ids, matrix = matrix.ids, matrix.redundant_form()
    if isinstance(matrix, pl.DataFrame) or is_a(matrix, "pandas", "DataFrame"):
        table = from_frame(as_frame(matrix, "matrix"), "the distance matrix")
    else:
        table = _as_table(matrix, sample_ids, samples)
    return Study(table, samples, orientation="features_in_rows")


def _parts_of(square: Study) -> dict[str, Any]:
    """The fields of `Distances`, from a study whose features are its samples."""
    matrix = square.to_sparse()[positions(square.sample_ids, square.feature_ids, "row")].toarray()
    rounding = 1e-6 * matrix.max()
    if square.shape[1] < 2 or np.abs(matrix - matrix.T).max() > rounding or np.diag(matrix).max() > rounding:
        raise InputError("A distance matrix must be symmetric, with zeros on its diagonal. Are these similarities?")
    np.fill_diagonal(matrix, 0)
    return {
        "settings": settings_of("distance", metric="precomputed"),
        "study": None,
        "_matrix": (matrix + matrix.T) / 2,
        "_samples": square.samples,
        "_numeric": square._numeric,
    }


def _as_table(matrix: ArrayLike, sample_ids: Sequence[str] | None, samples: pl.DataFrame | None) -> Table:
    values = as_array(matrix)
    if values.ndim != 2 or len(values) != values.shape[1] or values.dtype.kind not in "iuf":
        raise InputError(f"A distance matrix must be square and numeric, not {values.dtype} of shape {values.shape}.")
    given = sample_ids if sample_ids is not None else range(len(values)) if samples is None else samples.to_series()
    ids = [str(name) for name in given]
    if len(ids) != len(values):
        raise InputError(f"The distance matrix has {len(values)} rows, but there are {len(ids)} sample ids.")
    return Table(sparse(values), ids, ids, "the distance matrix")


@analysis
def distance(
    study: Study,
    metric: Metric = "bray_curtis",
    *,
    relative: bool | None = None,
    normalized: bool = True,
    pseudocount: Pseudocount = None,
    rarefy: Rarefy = False,
    repeats: Repeats = REPEATS,
    seed: Seed = 0,
    threads: Threads = None,
    progress: Progress = True,
) -> Distances:
    """Measure the distance between every two samples.

    Args:
        study: Counts or proportions, with a tree for the UniFrac, Wasserstein and DPCoA distances.
        metric: The distance.
        relative: Whether "bray_curtis" and "euclidean" work on proportions, as they do by default.
        normalized: Whether "weighted_unifrac" is scaled to at most 1.
        pseudocount: What "aitchison" adds first; by default 1, or half the least value of proportions.
        rarefy: A depth to average rarefactions at, leaving out shallower samples, or True for the least depth.

    >>> import polyurn as pu
    >>> pu.distance(pu.example(), "jaccard").to_numpy().shape
    (16, 16)
    """
    metric = usual_name(metric)
    study, depth, left_out = at_depth(require_study(study), rarefy, f"The {metric} distance")
    if study.shape[1] < 2:
        raise InputError("Distances need at least two samples.")
    require_memory(3 * 8 * study.shape[1] ** 2, f"Working with the distances of {study.shape[1]:,} samples")
    relative = relative is None or relative
    pseudocount = default_pseudocount(study, pseudocount) if metric == "aitchison" else 0
    table, matrix = sparse(study.to_sparse().T), np.zeros((study.shape[1],) * 2)
    with running(seed, threads, progress) as run:
        for repeat, drawn in enumerate(rarefactions(table, depth, repeats, run)):
            rows, formula = embed(study, drawn, metric, relative, normalized, pseudocount, run)
            quiet = replace(run, report=None) if depth else run
            _core.add_distances(sparse_parts(rows), formula, 1 / repeats if depth else 1, matrix, quiet)
            if depth and run.report:
                run.report("averaging rarefactions", repeat + 1, repeats)
    resolved = {"metric": metric, "relative": relative, "pseudocount": pseudocount or None, "rarefy": depth or None}
    settings = settings_of("distance", **resolved, left_out=left_out)
    return Distances(settings=settings, study=study, _matrix=matrix, _samples=study.samples, _numeric=study._numeric)


def as_distances(data: Study | Distances, metric: MetricOrMatrix, rarefy: int | bool | None, run: Run) -> Distances:
    """What an analysis of distances works on. A study's depth-sensitive distances are rarefied unless told not to."""
    if isinstance(data, Distances):
        if metric is not None or rarefy:
            raise InputError("metric= and rarefy= apply to a study. These are distances already.")
        return data
    if not isinstance(data, Study):
        raise not_a_study(data, "a Study or Distances", "Wrap a matrix in pu.Distances().")
    if metric == "precomputed" or (metric is None and not rarefy and holds_distances(data)):
        return Distances(**_parts_of(data))
    if rarefy is None:
        rarefy = metric in DEPTH_SENSITIVE and data.is_counts
    options: dict[str, Any] = {"seed": run.seed, "threads": run.threads or None, "progress": run.report or False}
    return distance(data, metric or "bray_curtis", rarefy=rarefy, **options)
