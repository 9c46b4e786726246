"""From a table to the classes that a Dirichlet model is fitted to: closing, pooling and zeros."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, Literal, Self, TypeAlias

import numpy as np
import polars as pl

from polyurn.base.arrays import Floats, Indices, SparseParts, as_array, sparse, sparse_parts
from polyurn.base.errors import InputError, listing
from polyurn.base.options import Bounds, Option
from polyurn.data.ids import ids_where, rows_for
from polyurn.data.labels import feature_columns
from polyurn.data.study import Study, not_a_study
from polyurn.data.table import Table
from polyurn.design.variables import Variable, as_groups, complete_column
from polyurn.io.sample_rows import study_of_rows

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

Data: TypeAlias = Study | pl.DataFrame
Likelihood: TypeAlias = Literal["auto", "dirichlet", "dirichlet_multinomial"]
ZeroRule: TypeAlias = Literal["replace", "drop", "floor"]

DirichletModel: TypeAlias = Annotated[
    Likelihood, Option("By default the Dirichlet-multinomial for counts, and the Dirichlet for anything else.")
]
Zeros: TypeAlias = Annotated[
    ZeroRule | None,
    Option(
        'The Dirichlet\'s rule for zeros: "replace" by default, "drop" as in Shaw et al., or "floor" as in '
        "their program. Giving one chooses the Dirichlet."
    ),
]
MinProportion: TypeAlias = Annotated[
    float, Option('Classes that never reach this proportion are pooled as "other".', Bounds(0, 1))
]
OptionalMinProportion: TypeAlias = Annotated[
    float | None,
    Option("Classes that never reach this proportion are pooled; by default 0.01, and 0 for counts.", Bounds(0, 1)),
]

# The bound for pooling in Shaw et al., and what their program puts in the place of a zero.
MIN_PROPORTION = 0.01
_FLOOR = float(np.sqrt(np.finfo(np.float64).eps))
# Whole numbers whose sums all lie this close to 100 are rounded percentages. It is a judgement.
_ROUNDING_OF_PERCENTAGES = 3
_MOST_CELLS = 200_000_000


def as_study(data: Data | ArrayLike, *labels: str | Sequence[str] | None) -> Study:
    """A study, or a frame or array with one row for each sample. `labels` are columns that are not classes."""
    if isinstance(data, Study):
        return data
    if isinstance(data, pl.DataFrame):
        lists = [[one] if isinstance(one, str) else one for one in labels if isinstance(one, str | Sequence)]
        return study_of_rows(data, [name for names in lists for name in names])
    values = as_array(data) if isinstance(data, np.ndarray | list | tuple) else np.array(None)
    if values.ndim != 2 or values.dtype.kind not in "iuf" or not values.size:
        raise not_a_study(data, "a Study, a Polars frame or a matrix of samples × classes")
    rows, classes = (
        [f"{side} {k + 1}" for k in range(size)] for side, size in zip(("row", "class"), values.shape, strict=True)
    )
    table = Table(sparse(np.where(np.isnan(values), 0, values).T), classes, rows, "the matrix")
    return Study(table, orientation="features_in_rows")


def groups_of(study: Study, column: str | None) -> Variable:
    """The groups in a column of the sample table; by default in its only one."""
    if column is None:
        if len(columns := study.samples.columns[1:]) != 1:
            hint = f"one of {listing(columns)}" if columns else "from a sample table"
            raise InputError(f"Name the column of groups (--group), {hint}.")
        column = columns[0]
    groups = as_groups(complete_column(study.samples, column), compared=True)
    if len(groups.levels) < 2:
        raise InputError(f"{column!r} is {groups.levels[0]!r} in every sample, so there is nothing to compare.")
    if alone := [level for level, size in zip(groups.levels, groups.values.sum(axis=0), strict=True) if size < 2]:
        raise InputError(
            f"In {column!r}, these groups have only one sample: {listing(alone)}. "
            "A Dirichlet distribution has no finite fit to one sample; leave them out."
        )
    return groups


@dataclass(frozen=True, eq=False)
class Classes:
    """Samples × classes, as the counts of a Dirichlet-multinomial or the log proportions of a Dirichlet.

    `changes` records each class that was pooled or dropped, or whose zeros were filled in.
    """

    names: list[str]
    values: Floats
    zeros: ZeroRule | None
    min_proportion: float
    changes: pl.DataFrame
    changed_share: float
    filled: int

    @classmethod
    def of(cls, study: Study, model: Likelihood, zeros: ZeroRule | None, min_proportion: float | None) -> Self:
        """`min_proportion` is by default 0.01 for proportions, and 0 for counts."""
        zeros = _zero_rule(study, model, zeros)
        if min_proportion is None:
            min_proportion = MIN_PROPORTION if zeros else 0
        table, ids = _dense(study), np.array(study.feature_ids, dtype=object)
        proportions = table / table.sum(axis=1, keepdims=True)
        seen, has_zeros = proportions.any(axis=0), ~proportions.all(axis=0)
        pooled = seen & (proportions.max(axis=0) < min_proportion)
        if zeros in ("drop", "floor"):
            pooled |= seen & has_zeros
        kept = seen & ~pooled

        source = proportions if zeros else table
        values, names, other = source[:, kept], ids[kept].tolist(), source[:, pooled].sum(axis=1)
        dropped = zeros == "drop" and not other.all()
        if pooled.any() and not dropped:
            values, names = np.column_stack([values, other]), [*names, other_name(study.feature_ids)]
        if len(names) < 2:
            remedy = 'Lower min_proportion, or use zeros="replace".' if seen.sum() > 1 else "Only one occurs at all."
            raise InputError(f"Fewer than two classes are left after pooling ({listing(names) or 'none'}). {remedy}")

        fates = np.select([~seen, pooled], ["absent", "dropped" if dropped else "pooled"], "zeros replaced")
        changed = ~kept | has_zeros if zeros else ~kept
        return cls(
            names,
            _closed_logs(values, zeros) if zeros else values,
            zeros,
            min_proportion,
            changes=_changes(ids[changed], fates[changed], proportions[:, changed]),
            changed_share=float(proportions[:, pooled].sum(axis=1).mean()),
            filled=int((values == 0).sum()) if zeros else 0,
        )

    @property
    def model(self) -> Likelihood:
        return "dirichlet" if self.zeros else "dirichlet_multinomial"

    @property
    def proportions(self) -> Floats:
        return np.exp(self.values) if self.zeros else self.values / self.values.sum(axis=1, keepdims=True)

    def observed_shares(self, study: Study) -> Floats:
        """The proportions, with the zeros that the study has where they were filled in."""
        if not self.filled:
            return self.proportions
        seen, own = _dense(study) > 0, np.isin(study.feature_ids, self.names)
        # The pooled class, if there is one, comes last and holds all other features.
        seen = np.column_stack([seen[:, own], seen[:, ~own].any(axis=1)])
        return np.asarray(self.proportions * seen[:, : len(self.names)])

    def for_core(self) -> Floats | SparseParts:
        return self.values if self.zeros else sparse_parts(sparse(self.values))

    def of_samples(self, rows: Indices | np.ndarray) -> Self:
        return replace(self, values=self.values[rows])

    def largest(self, count: int) -> Self:
        """The most abundant classes and the sum of the rest, which are Dirichlet too if all classes are."""
        if len(self.names) <= count:
            return self
        order = np.argsort(-self.proportions.mean(axis=0), kind="stable")
        top, rest = order[: count - 1], self.values[:, order[count - 1 :]]
        total = np.logaddexp.reduce(rest, axis=1) if self.zeros else rest.sum(axis=1)
        names = [*(self.names[k] for k in top), other_name(self.names)]
        return replace(self, names=names, values=np.column_stack([self.values[:, top], total]))

    def require_variation(self, what: str) -> None:
        if len(self.values) < 2:
            raise InputError(f"{what} is one sample, to which a Dirichlet distribution has no finite fit.")
        if np.ptp(self.values if self.zeros else self.proportions, axis=0).max() < 1e-9:
            raise InputError(
                f"The rows of {what} are identical as proportions, so a Dirichlet distribution has no finite fit. "
                "Are they copies of one sample?"
            )

    def described(self, study: Study, columns: dict[str, ArrayLike]) -> pl.DataFrame:
        """A table of the classes, with their taxonomy and these columns."""
        features = feature_columns(rows_for(self.names, study.taxonomy), columns)
        numbers = [pl.Series(name, np.asarray(values), nan_to_null=True) for name, values in columns.items()]
        return pl.DataFrame([*features.get_columns(), *numbers])

    def describe(self) -> str:
        """The model, and what was pooled or replaced."""
        parts = [f"{'Dirichlet' if self.zeros else 'Dirichlet-multinomial'} model of {len(self.names):,} classes"]
        fates = self.changes["change"].to_numpy()
        for fate in ("pooled", "dropped"):
            if fate in fates:
                parts.append(f"{(fates == fate).sum():,} {fate} ({self.changed_share:.1%} of the composition)")
        if "absent" in fates:
            parts.append(f"{(fates == 'absent').sum():,} absent from every sample")
        if self.filled:
            parts.append(f"{self.filled:,} zeros replaced ({self.filled / self.values.size:.1%} of the cells)")
        return "; ".join(parts)

    def settings(self) -> dict[str, object]:
        return {"model": self.model, "zeros": self.zeros, "min_proportion": self.min_proportion}


def _dense(study: Study) -> Floats:
    """Samples × features."""
    if study.shape[0] * study.shape[1] > _MOST_CELLS:
        raise InputError(f"The table has over {_MOST_CELLS:,} cells, which is the limit. Leave out rare features.")
    if empty := ids_where(study.samples, study.depths == 0):
        raise InputError(f"These samples hold nothing, so they have no composition: {listing(empty)}.")
    return study.to_sparse().T.toarray()


def _closed_logs(proportions: Floats, zeros: ZeroRule) -> Floats:
    """The log proportions once zeros are filled in and each sample sums to 1 again."""
    filling = np.log(_FLOOR) if zeros == "floor" else np.log(proportions[proportions > 0].min()) - np.log(2)
    logs = np.log(proportions, out=np.full(proportions.shape, filling), where=proportions > 0)
    return np.asarray(logs - np.log(np.exp(logs).sum(axis=1, keepdims=True)))


def _changes(ids: np.ndarray, fates: np.ndarray, proportions: Floats) -> pl.DataFrame:
    return pl.DataFrame(
        {
            "feature": pl.Series(ids.tolist(), dtype=pl.String),
            "change": pl.Series(fates.tolist(), dtype=pl.String),
            "zeros": (proportions == 0).sum(axis=0),
            "mean_share": proportions.mean(axis=0),
            "largest_share": proportions.max(axis=0),
        }
    )


def other_name(taken: list[str]) -> str:
    name = "other"
    while name in taken:
        name += " (pooled)"
    return name


def _zero_rule(study: Study, model: Likelihood, zeros: ZeroRule | None) -> ZeroRule | None:
    """What to do about zeros under the Dirichlet, or nothing for the Dirichlet-multinomial."""
    if model == "dirichlet_multinomial":
        if zeros is not None:
            raise InputError("The Dirichlet-multinomial allows zeros, so it takes no zeros= rule.")
        study.require_counts("The Dirichlet-multinomial")
        return None
    percentages = (np.abs(study.depths - 100) <= _ROUNDING_OF_PERCENTAGES).all()
    return zeros or ("replace" if model == "dirichlet" or percentages or not study.is_counts else None)
