"""`pu.cluster`: hierarchical clustering of samples."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

import polars as pl

from polyurn.base.arrays import Floats
from polyurn.base.options import Bounds, Option
from polyurn.base.running import Seed, running
from polyurn.community.distances import Distances, Linkage, StudyOrDistances, as_distances, linkage_of
from polyurn.community.options import MetricOrMatrix
from polyurn.community.rarefying import Rarefy
from polyurn.results.analysis import analysis
from polyurn.results.result import Result, settings_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Clustering(Result):
    """`table` has each `sample` and its `cluster`, in the dendrogram's order. `linkage` is in SciPy's form."""

    linkage: Floats
    _distances: Distances

    @property
    def order(self) -> list[str]:
        """The samples, with similar ones side by side."""
        return self.table["sample"].to_list()

    def headline(self) -> str:
        return f"Clustering by {self.settings['method']} linkage of {self._distances.describe()}"

    def plot(self, *, ax: Axes | None = None) -> Figure:
        """The dendrogram."""
        from polyurn.plot.community import dendrogram

        return dendrogram(self.linkage, self._distances.sample_ids, self.order, ax)


@analysis
def cluster(
    data: StudyOrDistances,
    method: Linkage = "average",
    *,
    clusters: Annotated[int, Option(bounds=Bounds(1, whole=True))] = 2,
    metric: MetricOrMatrix = None,
    rarefy: Rarefy = None,
    seed: Seed = 0,
) -> Clustering:
    """Cluster samples hierarchically, to order a heatmap or to cut them into groups.

    Args:
        method: The linkage.
        clusters: The most clusters to cut the dendrogram into.
    """
    from scipy.cluster import hierarchy

    with running(seed) as run:
        distances = as_distances(data, metric, rarefy, run)
    linkage = linkage_of(distances, method)
    order, ids = hierarchy.leaves_list(linkage), distances.sample_ids
    table = {"sample": [ids[k] for k in order], "cluster": hierarchy.fcluster(linkage, clusters, "maxclust")[order]}
    settings = settings_of("cluster", **distances._as_settings())
    return Clustering(pl.DataFrame(table), settings, linkage, distances)
