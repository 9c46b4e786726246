"""The Poisson-lognormal model of a study, and its tables."""

import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np
import polars as pl

from polyurn import _core
from polyurn.abundance.scaling import centring_probes, prior_basis
from polyurn.arrays import Floats, SparseParts, sparse_parts
from polyurn.design import Design
from polyurn.errors import ConvergenceWarning, counted
from polyurn.ids import take_rows
from polyurn.result import feature_columns, q_values
from polyurn.running import Run
from polyurn.study import Study

Prior: TypeAlias = Literal["trend", "poisson", "common", "flat", "gamma", "inverse_gamma", "lognormal"]

DEFAULT_EFFECT_SD = 10.0
POOR_R_HAT = 1.05
# An ESS below this share of the one asked for is poor.
POOR_ESS_SHARE = 0.25


@dataclass(frozen=True, eq=False)
class Model:
    """The core's `Model`, with the counts of the tested features."""

    counts: SparseParts
    design: Floats
    offsets: Floats
    prior: Prior
    presence_factor: bool
    centre_on: Floats | None


@dataclass(frozen=True, eq=False)
class Problem:
    """Everything that fixes the posterior, kept so that a result can answer more questions about it."""

    study: Study
    design: Design
    offsets: Floats
    tested: np.ndarray
    why_untested: str
    prior: Prior
    effect_sd: float | None
    center: bool

    @property
    def basis(self) -> Floats:
        return prior_basis(self.design, self.effect_sd or DEFAULT_EFFECT_SD)

    def model(self) -> Model:
        basis = self.basis
        return Model(
            counts=sparse_parts(self.study.to_sparse()[self.tested]),
            # Row by row, so that equal rows of the design stay equal to the last bit.
            design=np.einsum("ij,jk->ik", self.design.matrix, basis, optimize=False),
            offsets=self.offsets,
            prior=self.prior,
            presence_factor=self.effect_sd is None,
            centre_on=centring_probes(self.design, basis) if self.center else None,
        )

    def fit(
        self, contrasts: Mapping[str, Floats], joint: Sequence[range], length: float | list[int], run: Run
    ) -> "_core.PoissonLognormalFit":
        """Samples the contrasts, and tests the coefficients in each range of `joint` together."""
        basis = self.basis
        rows = np.array(list(contrasts.values())) @ basis
        return _core.poisson_lognormal_fit(self.model(), rows, [basis[columns] for columns in joint], length, run)

    def effects_table(self, fit: "_core.PoissonLognormalFit", terms: Sequence[str], ess: float) -> pl.DataFrame:
        poor = ~((fit["ess"] >= POOR_ESS_SHARE * ess) & (fit["r_hat"] <= POOR_R_HAT))
        if poor.any():
            warnings.warn(
                f"The chains of {counted(int(poor.any(axis=1).sum()), 'feature')} mixed poorly; see the columns ess, "
                "r_hat and note. Fit fewer coefficients, test only commoner features (min_prevalence=), or raise ess=.",
                ConvergenceWarning,
                stacklevel=3,
            )
        matrix, samples = self.study.to_sparse()[self.tested], self.study.shape[1]
        columns = {
            "log2_fold_change": fit["mean"] / math.log(2),
            "std_error": fit["sd"] / math.log(2),
            "lower": fit["lower"] / math.log(2),
            "upper": fit["upper"] / math.log(2),
            "statistic": fit["mean"] / fit["sd"],
            **_significance(fit["ln_p_value"]),
            "mean_count": (matrix @ np.exp(self.offsets.mean() - self.offsets) / samples)[:, None],
            "prevalence": (np.diff(matrix.indptr) / samples)[:, None],
            "overdispersion": np.expm1(np.minimum(fit["variance"], 700))[:, None],
            "ess": fit["ess"],
            "r_hat": fit["r_hat"],
        }
        return self._ranked(terms, columns, fit["ln_p_value"], poor)

    def overall_table(self, fit: "_core.PoissonLognormalFit", terms: Mapping[str, range]) -> pl.DataFrame:
        ln_p_values = fit["ln_joint_p_value"]
        columns = {
            "df": np.array([[len(columns) for columns in terms.values()]]),
            **_significance(ln_p_values),
        }
        return self._ranked(list(terms), columns, ln_p_values, np.zeros(ln_p_values.shape, dtype=bool))

    def _ranked(
        self, terms: Sequence[str], columns: Mapping[str, Floats], ln_p_values: Floats, poor: np.ndarray
    ) -> pl.DataFrame:
        """One row for each feature and term, the strongest evidence first and untested features last."""

        def for_all_features(values: np.ndarray) -> Floats:
            full = np.full((len(self.tested), len(terms)), np.nan)
            full[self.tested] = values
            return full.ravel()

        order = np.argsort(for_all_features(ln_p_values), kind="stable")
        features, places = np.divmod(order, max(len(terms), 1))
        notes = pl.Series("note", [None, "the chains mixed poorly", self.why_untested])
        described = take_rows(feature_columns(self.study.taxonomy, [*columns, "term", "note"]), features)
        numbers = [
            pl.Series(name, for_all_features(values)[order], nan_to_null=True).cast(pl.Series(values.ravel()[:0]).dtype)
            for name, values in columns.items()
        ]
        term = pl.Series("term", terms, dtype=pl.String).gather(places)
        note = notes.gather(np.nan_to_num(for_all_features(poor), nan=2).astype(np.intp)[order])
        return pl.DataFrame([*described.get_columns(), term, *numbers, note])


def _significance(ln_p_values: Floats) -> dict[str, Floats]:
    """The p-values, which never round to zero, and the q-values within each term."""
    p_values = np.maximum(np.exp(ln_p_values), np.finfo(np.float64).tiny)
    adjusted = np.array([q_values(column) for column in p_values.T]).T.reshape(p_values.shape)
    return {"p_value": p_values, "q_value": adjusted}


def hyperparameter_table(fit: "_core.PoissonLognormalFit") -> pl.DataFrame:
    rows = [
        (
            name,
            float(draws.mean()),
            float(draws.std(ddof=1)),
            *map(float, np.quantile(draws, [0.025, 0.975])),
            ess,
            r_hat,
        )
        for name, (draws, ess, r_hat) in fit["hyperparameters"].items()
    ]
    numbers = dict.fromkeys(["mean", "std_error", "lower", "upper", "ess", "r_hat"], pl.Float64)
    return pl.DataFrame(rows, schema={"parameter": pl.String, **numbers}, orient="row")
