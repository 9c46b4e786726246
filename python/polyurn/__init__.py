"""Statistics for microbiome and metagenome count tables."""

from polyurn._core import VERSION
from polyurn.abundance.differential import differential_abundance
from polyurn.abundance.draws import Draws
from polyurn.abundance.result import DifferentialAbundance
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
    "Draws",
    "InputError",
    "OutputError",
    "PolyurnError",
    "PolyurnWarning",
    "Result",
    "Study",
    "concat",
    "differential_abundance",
    "example",
    "mixing",
    "read",
]
