from typing import TypedDict

import numpy as np
from numpy.typing import NDArray

from polyurn.abundance.poisson_lognormal import Model
from polyurn.arrays import Floats, SparseParts
from polyurn.composition.power import Experiment
from polyurn.permutations import Plan
from polyurn.running import Run

VERSION: str
CHAINS: int
MAX_COUNT: float

class Numbers(TypedDict):
    ids: list[str]
    lines: list[int]
    row_starts: NDArray[np.int64]
    columns: NDArray[np.int32]
    values: Floats
    problem: tuple[int, str, int, str | None] | None

class PoissonLognormalFit(TypedDict):
    mean: Floats
    sd: Floats
    lower: Floats
    upper: Floats
    ln_p_value: Floats
    ess: Floats
    r_hat: Floats
    ln_joint_p_value: Floats
    variance: Floats
    lengths: list[int]
    shift: Floats
    hyperparameters: dict[str, tuple[NDArray[np.float32], float, float]]

def thin(counts: SparseParts, rows: NDArray[np.bool_], columns: NDArray[np.bool_], kept: float, run: Run) -> Floats: ...
def parse_numbers(text: str, separator: int, first_line: int, columns: list[int], run: Run) -> Numbers: ...
def mixing(draws: NDArray[np.float32], chains: int) -> tuple[float, float]: ...
def poisson_lognormal_fit(
    model: Model, contrasts: Floats, joint: list[Floats], length: float | list[int], run: Run
) -> PoissonLognormalFit: ...
def poisson_lognormal_draws(
    model: Model, contrasts: Floats, features: list[int], length: int, run: Run
) -> NDArray[np.float32]: ...

class PermutationTest(TypedDict):
    statistic: float
    p_value: float
    null: Floats
    exact: bool

class DirichletFit(TypedDict):
    alpha: Floats
    std_errors: Floats
    precision_std_error: float
    ln_likelihood: float

class Mixture(TypedDict):
    weights: Floats
    alphas: Floats
    memberships: Floats
    ln_posterior: float
    laplace: float
    bic: float

def dirichlet_fit(data: Floats | SparseParts, run: Run) -> DirichletFit: ...
def dirichlet_test(data: Floats | SparseParts, plan: Plan, run: Run) -> PermutationTest: ...
def dirichlet_drivers(values: Floats, plan: Plan, run: Run) -> list[tuple[float, float, float]]: ...
def dirichlet_goodness(
    data: Floats | SparseParts, labels: list[int], simulations: int, run: Run
) -> tuple[float, float]: ...
def dirichlet_power(experiment: Experiment, size: int, simulations: int, run: Run) -> float: ...
def dirichlet_mixtures(counts: SparseParts, components: list[int], starts: int, run: Run) -> list[Mixture]: ...
