"""The options that the calls on topics share."""

from typing import Annotated, TypeAlias

from polyurn.base.options import Bounds, Option

Alpha: TypeAlias = Annotated[
    float,
    Option(
        "The Dirichlet prior of each sample's topic proportions, θ. Less means fewer topics in a sample.",
        Bounds(0.01, 100),
    ),
]
Gamma: TypeAlias = Annotated[
    float, Option("The Dirichlet prior of each topic's feature proportions, β.", Bounds(0.01, 100))
]
Starts: TypeAlias = Annotated[
    int, Option("The independent starts of the search for the best mode.", Bounds(1, 10_000, whole=True))
]
Chains: TypeAlias = Annotated[int, Option("The number of chains.", Bounds(2, 64, whole=True))]
Ess: TypeAlias = Annotated[
    int, Option("The effective sample size that the chains run until, for 95% of θ.", Bounds(50, 1e5))
]
MaxSweeps: TypeAlias = Annotated[
    int, Option("The passes over the table after which a chain stops, mixed or not.", Bounds(2000, 1e9, whole=True))
]
PlotGroups: TypeAlias = Annotated[
    str | None, Option("The column of the sample table that groups the samples in plots.")
]
