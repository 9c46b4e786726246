"""Statistics for microbiome and metagenome count tables."""

from polyurn._core import VERSION
from polyurn.abundance.differential import differential_abundance
from polyurn.abundance.draws import Draws
from polyurn.abundance.result import DifferentialAbundance
from polyurn.composition.comparison import dirichlet_test
from polyurn.composition.comparison_result import DirichletTest
from polyurn.composition.fit import DirichletFit, fit_dirichlet
from polyurn.composition.mixture import DirichletMixture, dirichlet_mixture
from polyurn.composition.power import DirichletPower, dirichlet_power
from polyurn.diagnostics import mixing
from polyurn.errors import (
    ConvergenceWarning,
    DesignError,
    DesignWarning,
    InputError,
    OutputError,
    PolyurnError,
    PolyurnWarning,
)
from polyurn.io.read import example, read
from polyurn.result import Result
from polyurn.study import Study, concat

__version__: str = VERSION

__all__ = [
    "ConvergenceWarning",
    "DesignError",
    "DesignWarning",
    "DifferentialAbundance",
    "DirichletFit",
    "DirichletMixture",
    "DirichletPower",
    "DirichletTest",
    "Draws",
    "InputError",
    "OutputError",
    "PolyurnError",
    "PolyurnWarning",
    "Result",
    "Study",
    "concat",
    "differential_abundance",
    "dirichlet_mixture",
    "dirichlet_power",
    "dirichlet_test",
    "example",
    "fit_dirichlet",
    "mixing",
    "read",
]
