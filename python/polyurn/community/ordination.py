"""`pu.ordinate`: the samples in a few dimensions."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeAlias

import numpy as np
import polars as pl

from polyurn.base.arrays import Floats, require_memory
from polyurn.base.errors import InputError, check_choice, check_number
from polyurn.base.options import Bounds, Option
from polyurn.base.running import Progress, Run, Seed, Threads, running
from polyurn.community import eigen
from polyurn.community.distances import Distances, as_distances
from polyurn.community.nmds import nmds
from polyurn.community.options import Color, MetricOrMatrix
from polyurn.community.rarefying import Rarefy
from polyurn.data.ids import sample_column
from polyurn.data.labels import feature_columns
from polyurn.data.study import Study
from polyurn.prepare.transform import Transform, transformed_values
from polyurn.results.analysis import analysis
from polyurn.results.result import Result, settings_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

OrdinationMethod: TypeAlias = Literal["pcoa", "nmds", "pca", "ca", "dpcoa", "adaptive_gpca"]

_OF_DISTANCES = ("pcoa", "nmds")
_OF_TRANSFORMS = ("pca", "adaptive_gpca")


@dataclass(frozen=True, eq=False, repr=False)
class Ordination(Result):
    """The samples' scores, with distances in proportion along all axes.

    Attributes:
        table: Each `sample`'s scores, as `axis_1`, `axis_2` and so on.
        features: Each feature's scores; no rows for distances that came without a study.
        eigenvalues: All positive ones for up to 300 samples, and else those of the axes. Empty for NMDS.
        explained: Their fractions of the total variation.
        details: The `stress` of NMDS and how many starts reached it, or the `tree_share` of adaptive gPCA.
    """

    features: pl.DataFrame
    eigenvalues: Floats
    explained: Floats
    details: dict[str, float]
    _samples: pl.DataFrame
    _subject: str
    _feature_weights: Floats | float

    @property
    def stress(self) -> float | None:
        return self.details.get("stress")

    def to_numpy(self) -> Floats:
        """Samples × axes."""
        return np.column_stack([column.to_numpy() for column in self.table if column.name.startswith("axis_")])

    def headline(self) -> str:
        facts = [f"{name.replace('_', ' ')} {value:.4g}" for name, value in self.details.items()]
        if len(self.explained):
            facts.insert(0, "the first axes hold " + ", ".join(f"{part:.1%}" for part in self.explained[:3]))
        return f"{self.settings['method']} of {self._subject}\n  {'; '.join(facts)}"

    def tables(self) -> dict[str, pl.DataFrame]:
        axes = {
            "axis": np.arange(len(self.eigenvalues)) + 1,
            "eigenvalue": self.eigenvalues,
            "explained": self.explained,
        }
        return {"table": self.table, "feature_scores": self.features, "eigenvalues": pl.DataFrame(axes)}

    def figures(self) -> dict[str, Figure]:
        figures = {"ordination": self.plot()}
        figures |= {"biplot": self.plot("biplot")} if self.features.height else {}
        return figures | ({"scree": self.plot("scree")} if len(self.eigenvalues) else {})

    def plot(
        self,
        kind: Literal["samples", "biplot", "scree"] = "samples",
        *,
        color: str | None = None,
        axes: tuple[int, int] = (1, 2),
        ax: Axes | None = None,
    ) -> Figure:
        """The samples coloured by a column of the sample table, the same with features, or the eigenvalues."""
        from polyurn.plot.ordination import Biplot, ordination_plot, scree

        check_choice("kind", kind, ["samples", "biplot", "scree"])
        if (kind == "scree" and not len(self.explained)) or (kind == "biplot" and not self.features.height):
            raise InputError(
                f"This ordination has no {'eigenvalues' if kind == 'scree' else 'feature scores'} to plot."
            )
        if kind == "scree":
            return scree(self.explained, ax)
        self._check_axes(axes)
        color = color or self.settings["color"]
        column = sample_column(self._samples, color) if color else None
        points, biplot = _on_axes(self.table, axes), None
        if kind == "biplot":
            scores = np.nan_to_num(_on_axes(self.features, axes))
            if self.settings["method"] in _OF_TRANSFORMS:
                # Loadings have a scale of their own, and are stretched to that of the samples.
                scores *= 0.9 * np.abs(points).max() / np.abs(scores).max()
            biplot = Biplot(scores, self.features, self._feature_weights)
        names = [self._axis_name(axis) for axis in axes]
        return ordination_plot(
            points, column, self._plot_title(), names, ax, biplot=biplot, outlines=self._outlines(axes)
        )

    def _check_axes(self, axes: tuple[int, int]) -> None:
        for axis in axes if np.shape(axes) == (2,) else [0]:
            check_number("Each of the two axes", axis, 1, max(self.to_numpy().shape[1], 2), whole=True)

    def _axis_name(self, axis: int) -> str:
        return f"axis {axis} ({self.explained[axis - 1]:.1%})" if axis <= len(self.explained) else f"axis {axis}"

    def _plot_title(self) -> str:
        method: str = self.settings["method"]
        return method if self.stress is None else f"{method}, stress {self.stress:.3f}"

    def _outlines(self, axes: tuple[int, int]) -> Floats | None:
        """A polygon around each sample, for an ordination that knows its uncertainty."""
        return None


def _on_axes(table: pl.DataFrame, axes: tuple[int, int]) -> Floats:
    """Rows × 2. An ordination with only one axis is flat on the second."""
    names = [f"axis_{axis}" for axis in axes]
    return np.column_stack(
        [table[name].to_numpy() if name in table.columns else np.zeros(table.height) for name in names]
    )


@analysis
def ordinate(
    data: Study | Distances,
    method: OrdinationMethod = "pcoa",
    *,
    axes: Annotated[int | None, Option(bounds=Bounds(1, whole=True))] = None,
    metric: MetricOrMatrix = None,
    rarefy: Rarefy = None,
    transform: Transform | None = None,
    equal_weights: bool = False,
    starts: Annotated[int | None, Option(bounds=Bounds(1, 10_000, whole=True))] = None,
    color: Color = None,
    seed: Seed = 0,
    threads: Threads = None,
    progress: Progress = True,
) -> Ordination:
    """Ordinate the samples in a few dimensions.

    Args:
        data: A study. "pcoa" and "nmds" also take distances.
        method: The ordination.
        axes: How many axes to give; by default 2 for NMDS, and otherwise 5.
        transform: What "pca" and "adaptive_gpca" work on; by default "clr".
        equal_weights: Whether "dpcoa" weights the samples equally, and not by depth.
        starts: The starts of NMDS, the first from PCoA of the ranks. By default 40, and fewer from 200 samples on.
    """
    if axes is None:
        axes = 2 if method == "nmds" else 5
    for name, value, users in [
        ("transform", transform, _OF_TRANSFORMS),
        ("metric", metric, _OF_DISTANCES),
        ("rarefy", rarefy, _OF_DISTANCES),
        ("equal_weights", equal_weights, ("dpcoa",)),
        ("starts", starts, ("nmds",)),
    ]:
        if value and method not in users:
            raise InputError(f"{name} has no effect on {method}. It is an option of {' and '.join(users)}.")
    with running(seed, threads, progress) as run:
        if method in _OF_DISTANCES:
            distances = as_distances(data, metric, rarefy, run)
            study, samples, subject = distances.study, distances.samples, distances.describe()
            matrix, resolved = distances.to_numpy(), distances._as_settings()
            found = nmds(matrix, axes, starts, run) if method == "nmds" else eigen.principal_coordinates(matrix, axes)
            features = None if study is None else eigen.weighted_averages(study, found.samples)
        elif not isinstance(data, Study):
            raise InputError(f'{method} works on a study, and takes no distances. For those, use "pcoa" or "nmds".')
        else:
            study, samples, subject = data, data.samples, "{:,} features in {:,} samples".format(*data.shape)
            transform = transform or "clr"
            found = _of_study(data, method, axes, transform, equal_weights, run)
            features, resolved = found.features, {"transform": transform} if method in _OF_TRANSFORMS else {}
    if color:
        sample_column(samples, color)

    settings = settings_of("ordinate", axes=axes, **resolved)
    weighted = method not in _OF_TRANSFORMS
    return Ordination(settings=settings, **ordination_fields(found, features, samples, study, subject, weighted))


def ordination_fields(
    found: eigen.Solution,
    features: Floats | None,
    samples: pl.DataFrame,
    study: Study | None,
    subject: str,
    weighted: bool = True,
) -> dict[str, Any]:
    """All that an `Ordination` holds but its settings. With `weighted`, a biplot names abundant features first."""
    names = [f"axis_{axis + 1}" for axis in range(found.samples.shape[1])]
    described = pl.DataFrame(schema={"feature": pl.String}) if study is None else feature_columns(study.taxonomy, names)
    scores = np.empty((0, len(names))) if features is None else features
    columns = [pl.Series(name, column, nan_to_null=True) for name, column in zip(names, scores.T, strict=True)]
    sample_scores = dict(zip(names, found.samples.T, strict=True))
    return {
        "table": pl.DataFrame({"sample": samples.to_series().to_list(), **sample_scores}),
        "features": pl.DataFrame([*described.get_columns(), *columns]),
        "eigenvalues": found.eigenvalues,
        "explained": found.eigenvalues / found.total,
        "details": found.details,
        "_samples": samples,
        "_subject": subject,
        "_feature_weights": study.to_sparse().sum(axis=1) if weighted and study is not None else 1.0,
    }


def _of_study(
    study: Study, method: OrdinationMethod, axes: int, transform: Transform, equal: bool, run: Run
) -> eigen.Solution:
    require_memory(3 * 8 * study.shape[1] ** 2, f"An ordination of {study.shape[1]:,} samples")
    if method == "ca":
        return eigen.correspondence(study, axes, run)
    if method == "dpcoa":
        return eigen.double_coordinates(study, axes, equal, run)
    values = transformed_values(study, transform)
    if method == "pca":
        return eigen.principal_components(values, axes)
    return eigen.adaptive_components(study, values, axes)
