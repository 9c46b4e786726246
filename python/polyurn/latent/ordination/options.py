"""The options that the ordinations with regions share."""

from typing import Annotated, TypeAlias

from polyurn.base.options import Bounds, Option

AxisCount: TypeAlias = Annotated[int, Option("How many axes to give.", Bounds(1, whole=True))]
Squared: TypeAlias = Annotated[
    bool, Option("Whether to square the distances, as PCoA does. Otherwise the ordination is of their square roots.")
]
Level: TypeAlias = Annotated[
    float, Option("The fraction of a sample's draws that its region holds.", Bounds(0.01, 0.999))
]
Color: TypeAlias = Annotated[str | None, Option("The column of the sample table that colours the plots.")]
