"""`pu.overdispersion`: how much each feature varies from sample to sample, beyond counting noise."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np
import polars as pl

from polyurn import _core
from polyurn.abundance.methods.poisson_lognormal import Model, mixing_notes, overdispersion_of
from polyurn.abundance.problem import Problem
from polyurn.abundance.tables import abundances, ranked
from polyurn.base.arrays import Floats, doubled_midranks
from polyurn.base.errors import InputError, check_choice, counted
from polyurn.base.running import Progress, Run, Seed, Threads, running
from polyurn.base.text import aligned
from polyurn.data.ids import ids_where, take_rows
from polyurn.data.study import Study, require_study
from polyurn.design import Design
from polyurn.design.options import OptionalFormula
from polyurn.prepare.normalization import Normalization
from polyurn.prepare.prevalence import MinPrevalence
from polyurn.results.analysis import analysis
from polyurn.results.provenance import provenance_after
from polyurn.results.result import Result, settings_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

OwnPrior: TypeAlias = Literal["flat", "trend", "gamma", "inverse_gamma", "lognormal"]

_FEWEST_SAMPLES = _FEWEST_SHARED = 3
# The effective sample sizes for an interval, and for a median that only sorts features into halves.
_ESS, _ROUGH_ESS = 1000, 200


@dataclass(frozen=True, eq=False, repr=False)
class Overdispersion(Result):
    """Each feature's φ, where the variance of a count is μ + φμ².

    Attributes:
        table: The steadiest features first. `overdispersion` is the posterior median of φ, `lower` and `upper` its
            central 95% interval, and `sigma` the standard deviation of the natural-log abundance.
        families: For each shared prior, the best first, how much worse than the best it predicts a feature that was
            left out: `log_likelihood` summed over the features, with its `std_error`.
        densities: Each of those priors as a density of `ln_variance`, the log of σ².
    """

    families: pl.DataFrame
    densities: pl.DataFrame

    @property
    def measured(self) -> pl.DataFrame:
        """The rows of the features that passed the filter."""
        return take_rows(self.table, self.table["sigma"].to_numpy() >= 0)

    @property
    def abundance_correlation(self) -> float:
        """Spearman's correlation of φ with the mean count."""
        return _spearman(*(self.measured[name].to_numpy() for name in ("sigma", "mean_count")))

    def compare(self, other: Overdispersion) -> Agreement:
        """Whether the features that two studies share vary alike in both."""
        if not isinstance(other, Overdispersion):
            raise InputError(f"Expected the result of pu.overdispersion, not {type(other).__name__}.")
        agreement = Agreement.of(self.table, other.table)
        return replace(agreement, settings=agreement.settings | provenance_after(self, "compare", other=other))

    def headline(self) -> str:
        low, median, high = np.quantile(self.measured["overdispersion"].to_numpy(), [0.1, 0.5, 0.9])
        return "\n  ".join(
            [
                f"Overdispersion of {self.measured.height:,} of {counted(self.table.height, 'feature')}",
                f"median φ {median:.3g}; the middle 80% from {low:.3g} to {high:.3g}",
                f"Spearman's correlation with abundance {self.abundance_correlation:+.2f}",
                f"the shared prior that fits best is {self.families['prior'][0]}",
            ]
        )

    def summary(self) -> str:
        rows = [[name, f"{gap:,.1f}", f"{error:,.1f}", values] for name, gap, error, values in self.families.rows()]
        table = aligned([["prior", "log likelihood", "std. error", "parameters"], *rows])
        return "\n".join([self.headline(), "", *table])

    def plot(self, kind: Literal["abundance", "families"] = "abundance", *, ax: Axes | None = None) -> Figure:
        """φ against abundance, or the distribution of the variances under the fitted priors."""
        from polyurn.plot import variation

        check_choice("kind", kind, ["abundance", "families"])
        if kind == "abundance":
            return variation.by_abundance(self.measured, self.abundance_correlation, ax)
        return variation.families(self.measured["sigma"].to_numpy(), self.densities, self.families, ax)

    def tables(self) -> dict[str, pl.DataFrame]:
        return {"table": self.table, "families": self.families}

    def figures(self) -> dict[str, Figure]:
        return {"abundance": self.plot("abundance"), "families": self.plot("families")}


@dataclass(frozen=True, eq=False, repr=False)
class Agreement(Result):
    """`table` has each shared feature's φ in the `first` and `second` study, and `correlation` is Spearman's."""

    correlation: float

    @classmethod
    def of(cls, first: pl.DataFrame, second: pl.DataFrame) -> Agreement:
        """From two tables with the columns `feature` and `overdispersion`."""
        known = []
        for table in (first, second):
            if not {"feature", "overdispersion"} <= set(table.columns):
                raise InputError("Each table needs the columns feature and overdispersion.")
            values = table["overdispersion"].cast(pl.Float64, strict=False)
            known.append({name: value for name, value in zip(table["feature"], values, strict=True) if value})
        shared = [name for name in known[0] if name in known[1]]
        if len(shared) < _FEWEST_SHARED:
            raise InputError(
                f"The studies share {counted(len(shared), 'measured feature')}. Do they name features alike?"
            )
        own, theirs = (np.array([values[name] for name in shared]) for values in known)
        table = pl.DataFrame({"feature": shared, "first": own, "second": theirs})
        return cls(table, settings_of("overdispersion_agreement"), _spearman(own, theirs))

    def headline(self) -> str:
        shared = counted(self.table.height, "feature")
        return f"Overdispersion in two studies: Spearman's correlation {self.correlation:.2f} over {shared}"

    def plot(self, *, ax: Axes | None = None) -> Figure:
        from polyurn.plot.variation import agreement

        return agreement(self.table, self.correlation, ax)


@analysis
def overdispersion(
    study: Study,
    formula: OptionalFormula = None,
    *,
    prior: OwnPrior = "flat",
    normalization: Normalization = "median_ratio",
    min_prevalence: MinPrevalence = 0.25,
    seed: Seed = 0,
    threads: Threads = None,
    progress: Progress = True,
) -> Overdispersion:
    """Measure how much each feature varies between samples, and how well each shared prior describes that.

    In the Poisson-lognormal model a count has the variance μ + φ μ², where φ = exp(σ²) − 1.

    Args:
        study: The counts.
        formula: Differences that are not to count as variation, such as "~ group".
        prior: The prior for each feature's variance. With "flat" no feature borrows from the others.
        normalization: "median_ratio", "total", or the column of the sample table that holds known size factors.
        min_prevalence: The least fraction of samples in which a measured feature occurs.

    >>> import polyurn as pu
    >>> pu.overdispersion(pu.example(), "group").families.height
    4
    """
    require_study(study).require_counts("Overdispersion")
    design = Design.without_terms(study.shape[1]) if formula is None else Design.of(formula, study, empty_cells=True)
    design.refuse_random_terms("Overdispersion")
    if study.shape[1] < (needed := design.full_rank_matrix.shape[1] + _FEWEST_SAMPLES - 1):
        raise InputError(f"Variation between samples needs at least {needed} of them.")
    problem = Problem.of(study, design, normalization=normalization, center=False, min_prevalence=min_prevalence)
    model = Model(problem.regression(), prior, presence_factor=False)
    with running(seed, threads, progress) as run:
        summaries, families = _core.poisson_lognormal_variances(model, _ESS, True, run)
    lower, median, upper, ess, r_hat = summaries.T[:, :, None]
    columns = {
        "overdispersion": overdispersion_of(median),
        "lower": overdispersion_of(lower),
        "upper": overdispersion_of(upper),
        "sigma": np.sqrt(median),
        **abundances(problem),
        "ess": ess,
        "r_hat": r_hat,
    }
    table = ranked(problem, [""], columns, median, mixing_notes(ess, r_hat, _ESS))
    table = pl.DataFrame([column for column in table.get_columns() if column.name != "term"])
    settings = settings_of("overdispersion")
    densities = {name: np.array(density)[:, 1] for name, (_, density, _) in families.items()}
    nodes = np.array(families["trend"][1])[:, 0]
    return Overdispersion(table, settings, _family_table(families), pl.DataFrame({"ln_variance": nodes, **densities}))


def variances_by_feature(study: Study, run: Run) -> dict[str, float]:
    """The posterior median of σ² for each feature in at least two samples."""
    problem = Problem.of(
        study, Design.without_terms(study.shape[1]), normalization="median_ratio", center=False, min_prevalence=0
    )
    model = Model(problem.regression(), "flat", presence_factor=False)
    medians = _core.poisson_lognormal_variances(model, _ROUGH_ESS, False, run)[0][:, 1]
    return dict(zip(ids_where(study.taxonomy, problem.tested), medians.tolist(), strict=True))


def _family_table(families: Mapping[str, tuple[Floats, Any, Mapping[str, Any]]]) -> pl.DataFrame:
    names = sorted(families, key=lambda name: -families[name][0].sum())
    rows = []
    for name in names:
        gaps, parameters = families[name][0] - families[names[0]][0], families[name][2]
        values = ", ".join(f"{one} {draws.mean():.3g}" for one, (draws, *_) in parameters.items())
        rows.append(
            (name, gaps.sum(), gaps.std() * np.sqrt(len(gaps)), "follow abundance" if name == "trend" else values)
        )
    return pl.DataFrame(rows, schema=["prior", "log_likelihood", "std_error", "parameters"], orient="row")


def _spearman(first: Floats, second: Floats) -> float:
    if not (np.ptp(first) and np.ptp(second)):
        return float("nan")
    return float(np.corrcoef(doubled_midranks(first), doubled_midranks(second))[0, 1])
