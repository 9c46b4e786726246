"""The options that several analyses of communities share."""

from typing import Annotated, Literal, TypeAlias

from polyurn.base.options import Option
from polyurn.community.metrics import Metric

MetricOrMatrix: TypeAlias = Annotated[
    Literal[Metric, "precomputed"] | None,
    Option('The distance for a study; by default "bray_curtis". "precomputed" says that the table holds distances.'),
]
Group: TypeAlias = Annotated[str, Option("The column that holds the groups.")]
Color: TypeAlias = Annotated[str | None, Option("The column of the sample table that colours the plots.")]
