from typing import TypedDict

import numpy as np
from numpy.typing import NDArray

from polyurn.abundance.estimates import Shift
from polyurn.abundance.methods.poisson_lognormal import Model
from polyurn.abundance.problem import Centring, Regression
from polyurn.base.arrays import Floats, SparseParts
from polyurn.base.running import Run
from polyurn.data.tree import Tree
from polyurn.design.permutations import PermutationPlan
from polyurn.planning.dirichlet import Experiment

VERSION: str
CHAINS: int
MAX_COUNT: float

class Numbers(TypedDict):
    texts: list[list[str]]
    lines: list[int]
    row_starts: NDArray[np.int64]
    columns: NDArray[np.int32]
    values: Floats
    problem: tuple[int, str, int, str | None] | None

class PoissonLognormalAnswers(TypedDict):
    mean: Floats
    sd: Floats
    lower: Floats
    upper: Floats
    ln_p_value: Floats
    ln_joint_p_value: Floats

class RegressionFit(TypedDict):
    coefficients: Floats
    residuals: NDArray[np.float32]
    clusters: list[int]
    shift: tuple[Floats, Floats]

class PoissonLognormalFit(RegressionFit):
    centred: PoissonLognormalAnswers
    uncentred: PoissonLognormalAnswers
    ess: Floats
    r_hat: Floats
    variance: Floats
    unit_share: Floats
    lengths: list[int]
    hyperparameters: dict[str, tuple[NDArray[np.float32], float, float]]

def thin(counts: SparseParts, rows: NDArray[np.bool_], columns: NDArray[np.bool_], kept: float, run: Run) -> Floats: ...
def parse_numbers(
    text: str, separator: int, first_line: int, texts: list[int], columns: list[int], run: Run
) -> Numbers: ...
def mixing(draws: NDArray[np.float32], chains: int) -> tuple[float, float]: ...
def poisson_lognormal_fit(
    model: Model, contrasts: Floats, joint: list[Floats], length: float | list[int], run: Run
) -> PoissonLognormalFit: ...
def poisson_lognormal_draws(
    model: Model, contrasts: Floats, features: list[int], length: int, run: Run
) -> NDArray[np.float32]: ...
def poisson_lognormal_variances(
    model: Model, ess: float, fit_families: bool, run: Run
) -> tuple[
    Floats, dict[str, tuple[Floats, list[list[float]], dict[str, tuple[NDArray[np.float32], float, float]]]]
]: ...

class GlmTests(TypedDict):
    value: Floats
    variance: Floats
    statistic: Floats

class GlmFit(RegressionFit):
    pearson: Floats

def common_shift(
    table: SparseParts, centring: Centring, values: Floats, variances: Floats, run: Run
) -> tuple[Floats, Floats]: ...
def dispersion_likelihoods(model: Regression, dispersions: list[float], run: Run) -> Floats: ...
def glm_fit(model: Regression, dispersions: list[float] | None, run: Run) -> GlmFit: ...
def glm_tests(
    model: Regression,
    dispersions: list[float] | None,
    coefficients: Floats,
    shift: Shift,
    hypotheses: list[Floats],
    run: Run,
) -> GlmTests: ...
def resampled_ratios(
    basis: Floats, tested: int, runs: list[int], residuals: Floats, sources: NDArray[np.uint32], run: Run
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
def dirichlet_test(data: Floats | SparseParts, plan: PermutationPlan, run: Run) -> PermutationTest: ...
def dirichlet_drivers(values: Floats, plan: PermutationPlan, run: Run) -> list[tuple[float, float, float]]: ...
def dirichlet_goodness(
    data: Floats | SparseParts, labels: list[int], simulations: int, run: Run
) -> tuple[float, float]: ...
def dirichlet_power(experiment: Experiment, size: int, simulations: int, run: Run) -> float: ...
def dirichlet_mixtures(counts: SparseParts, components: list[int], starts: int, run: Run) -> list[Mixture]: ...
def rarefy(counts: SparseParts, depth: int, repeat: int, run: Run) -> Floats: ...
def permutation_sources(plan: PermutationPlan, run: Run) -> tuple[NDArray[np.uint32], bool]: ...
def goodness_of_fit(
    counts: SparseParts,
    first_row: int,
    design: Floats,
    offsets: Floats,
    models: list[str],
    lengths: tuple[int, int],
    run: Run,
) -> Floats: ...
def parse_newick(text: str) -> tuple[tuple[NDArray[np.uintp], Floats], list[str]]: ...
def reshape_tree(tree: Tree, tips: list[int] | None) -> tuple[tuple[NDArray[np.uintp], Floats], list[int | None]]: ...
def path_sums(tree: Tree, values: Floats) -> Floats: ...
def totals_below(
    tree: Tree, table: SparseParts, tips: NDArray[np.uintp], run: Run
) -> tuple[Floats, NDArray[np.int32], NDArray[np.uintp]]: ...
def solve_tree_kernel(
    tree: Tree, tips: NDArray[np.uintp], values: Floats, signal: float, noise: float
) -> tuple[Floats, float]: ...
def add_distances(table: SparseParts, formula: str, weight: float, out: Floats, run: Run) -> None: ...
def nmds(distances: Floats, first: Floats, starts: int, run: Run) -> list[tuple[Floats, float]]: ...

class FactorChains:
    def __init__(self, counts: SparseParts, factors: int, chains: int, run: Run) -> None: ...
    def advance(
        self, draws: int, sweeps: int, run: Run
    ) -> list[list[tuple[NDArray[np.float32], Floats, Floats, list[float]]]]: ...

def largest_eigenvalues(matrix: Floats, count: int) -> list[float]: ...

class Gower:
    def __init__(self, distances: Floats, run: Run) -> None: ...
    def total(self) -> float: ...
    def exact(self, distances: Floats, vectors: Floats, run: Run) -> Floats: ...
    def rearranged(self, vectors: Floats, sources: NDArray[np.uint32], run: Run) -> Floats: ...

def permutation_p_value(observed: float, null: Floats, exact: bool) -> float: ...

MAX_TOPICS: int

class TopicPosterior(TypedDict):
    summaries: dict[str, Floats]
    draws: NDArray[np.float32]
    chain_means: Floats
    length: int
    sweeps: int
    acceptance: float

def topic_modes(
    problem: object, starts: list[int], origin: NDArray[np.float32] | None, moves: int, run: Run
) -> list[tuple[NDArray[np.float32], float, float, int]]: ...
def match_topics(reference: NDArray[np.float32], other: NDArray[np.float32], topics: int) -> list[int]: ...
def topic_posterior(
    problem: object, mode: NDArray[np.float32], plan: object, kept: int, run: Run
) -> TopicPosterior: ...
def topic_proportions(problem: object, betas: NDArray[np.float32], plan: object, run: Run) -> TopicPosterior: ...
def topic_replicates(
    thetas: NDArray[np.float32], betas: NDArray[np.float32], depths: list[int], count: int, run: Run
) -> Floats: ...
