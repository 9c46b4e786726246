"""`pu.dirichlet_mixture`: which community types there are."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Literal

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from polyurn import _core
from polyurn.base.arrays import Floats, sparse, sparse_parts
from polyurn.base.errors import InputError, check_choice, check_number, counted
from polyurn.base.options import Bounds, Option, ShellForm, as_whole_numbers
from polyurn.base.running import Progress, Seed, Threads, running
from polyurn.base.text import aligned
from polyurn.composition.classes import Classes, Data, MinProportion, as_study
from polyurn.data.labels import feature_labels
from polyurn.data.study import Study
from polyurn.results.analysis import analysis
from polyurn.results.result import Result, settings_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_COMPONENTS = 100


@dataclass(frozen=True, eq=False, repr=False)
class DirichletMixture(Result):
    """Mixtures of each number of components, and the best one in full. Its heaviest component is number 1.

    Attributes:
        table: For each number of `components`: `laplace` (minus the log evidence), `bic` on the same scale,
            `log_posterior`, and whether it was `chosen`. Lower criteria are better.
        assignments: Each sample's likeliest `component`, and its probability of each.
        profiles: Each feature's mean relative abundance in each component.
        weights: The fraction of the samples that each component has.
        alphas: Components × features.
    """

    assignments: pl.DataFrame
    profiles: pl.DataFrame
    weights: Floats
    alphas: Floats
    _study: Study
    _classes: Classes

    @property
    def components(self) -> int:
        """The chosen number of components."""
        return len(self.weights)

    def headline(self) -> str:
        criterion, tried = self.settings["criterion"], self.table["components"].to_list()
        weights = ", ".join(f"{weight:.0%}" for weight in self.weights)
        lines = [
            f"{counted(self.components, 'component')} ({weights} of {self.assignments.height:,} samples)",
            f"{criterion} = {self.table[criterion][tried.index(self.components)]:,.1f}",
            self._classes.describe(),
        ]
        if len(tried) > 1 and self.components == tried[-1]:
            lines.append("That is the most that was tried, and more may be better.")
        return "\n  ".join(lines)

    def summary(self) -> str:
        rows = [
            [f"{k} *" if chosen else str(k), f"{laplace:,.1f}", f"{bic:,.1f}"]
            for k, laplace, bic, _, chosen in self.table.rows()
        ]
        lines = [self.headline(), "", *aligned([["components", "laplace", "bic"], *rows]), ""]
        names = feature_labels(self.profiles[:, : self._study.taxonomy.width], 36)
        for number, alpha in enumerate(self.alphas, 1):
            top = ", ".join(f"{names[k]} {alpha[k] / alpha.sum():.0%}" for k in np.argsort(-alpha)[:3])
            lines.append(f"Component {number}, precision {alpha.sum():.3g}: {top}")
        return "\n".join(lines)

    def tables(self) -> dict[str, pl.DataFrame]:
        return {"table": self.table, "assignments": self.assignments, "profiles": self.profiles}

    def figures(self) -> dict[str, Figure]:
        return {"evidence": self.plot("evidence"), "composition": self.plot("composition")}

    def plot(self, kind: Literal["evidence", "composition"] = "evidence", *, ax: Axes | None = None) -> Figure:
        """The criteria against the number of components, or the samples' compositions by component."""
        from polyurn.plot.composition import evidence, stacked

        check_choice("kind", kind, ["evidence", "composition"])
        if kind == "evidence":
            return evidence(self.table, self.settings["criterion"], ax)
        codes, names = self.assignments["component"].to_numpy() - 1, [str(k + 1) for k in range(self.components)]
        return stacked(
            self._classes.proportions, self._classes.names, self._study.taxonomy, codes, names, "component", ax
        )


@analysis
def dirichlet_mixture(
    data: Data | ArrayLike,
    components: Annotated[
        int | Iterable[int] | None, Option(shell=ShellForm(str | None, "--components 1-7", as_whole_numbers))
    ] = None,
    *,
    criterion: Literal["laplace", "bic"] = "laplace",
    min_proportion: MinProportion = 0,
    starts: Annotated[int, Option(bounds=Bounds(1, 1000, whole=True))] = 8,
    seed: Seed = 0,
    threads: Threads = None,
    progress: Progress = True,
) -> DirichletMixture:
    """Cluster samples of counts into community types with Dirichlet-multinomial mixtures.

    A sample's counts have the probability Σₖ wₖ DirichletMultinomial(counts | αₖ), and each α has a Gamma(0.1, 0.1)
    prior. The model, its prior and the Laplace evidence are those of Holmes, Harris and Quince (2012).

    Args:
        data: A study, or a frame or matrix of counts with one row for each sample.
        components: The numbers of components to try; by default 1 to 7, or to a third of the samples.
        criterion: What chooses among them.
        starts: The random starts for each number of components.

    >>> random = np.random.default_rng(0)
    >>> proportions = np.vstack([random.dirichlet([9, 3, 1, 5], 30), random.dirichlet([1, 3, 9, 5], 30)])
    >>> dirichlet_mixture(random.multinomial(500, proportions), range(1, 4)).components
    2
    """
    study = as_study(data)
    classes = Classes.of(study, "dirichlet_multinomial", None, min_proportion)
    classes.require_variation("the table")
    tried = _checked_components(components, study.shape[1])
    with running(seed, threads, progress) as run:
        fits = _core.dirichlet_mixtures(sparse_parts(sparse(classes.values)), tried, starts, run)

    scores = {name: np.array([fit[name] for fit in fits]) for name in ("laplace", "bic", "ln_posterior")}
    best = int(np.nan_to_num(scores[criterion], nan=np.inf).argmin())
    alphas, memberships = fits[best]["alphas"], fits[best]["memberships"]
    table = {
        "components": tried,
        "laplace": scores["laplace"],
        "bic": scores["bic"],
        "log_posterior": scores["ln_posterior"],
    }
    return DirichletMixture(
        pl.DataFrame({**table, "chosen": np.arange(len(tried)) == best}),
        settings_of("dirichlet_mixture", components=tried),
        assignments=pl.DataFrame(
            {
                "sample": study.sample_ids,
                "component": memberships.argmax(axis=1) + 1,
                **{f"probability[{k}]": column for k, column in enumerate(memberships.T, 1)},
            }
        ),
        profiles=classes.described(study, {f"share[{k}]": alpha / alpha.sum() for k, alpha in enumerate(alphas, 1)}),
        weights=fits[best]["weights"],
        alphas=alphas,
        _study=study,
        _classes=classes,
    )


def _checked_components(components: int | Iterable[int] | None, samples: int) -> list[int]:
    if components is None:
        return list(range(1, max(min(7, samples // 3), 1) + 1))
    listed = list(components) if isinstance(components, Iterable) else [components]
    for count in listed or [0]:
        check_number("Each number of components", count, 1, _MOST_COMPONENTS, whole=True)
    if max(listed) > samples:
        raise InputError(f"{max(listed)} components are more than the {samples} samples.")
    return sorted(set(map(int, listed)))
