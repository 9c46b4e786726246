"""Statistics for microbiome and metagenome count tables."""

from polyurn._core import VERSION
from polyurn.abundance.differential import differential_abundance
from polyurn.abundance.draws import Draws
from polyurn.abundance.result import DifferentialAbundance
from polyurn.combine import concat
from polyurn.community.blocks import Blocks, blocks
from polyurn.community.clustering import Clustering, cluster
from polyurn.community.distances import Distances, distance
from polyurn.community.diversity import (
    Diversity,
    DiversityTest,
    RarefactionCurves,
    diversity,
    diversity_test,
    rarefaction_curves,
)
from polyurn.community.graphs import GraphTest, Network, graph_test, network
from polyurn.community.ordination import Ordination, ordinate
from polyurn.community.permanova import DispersionTest, Permanova, dispersion_test, permanova
from polyurn.community.strains import StrainSwitches, strain_switches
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
from polyurn.latent.topic_check import TopicCheck
from polyurn.latent.topic_choice import TopicChoice, choose_topics
from polyurn.latent.topic_differences import DifferentialTopics, differential_topics
from polyurn.latent.topic_fit import topics
from polyurn.latent.topic_model import TopicModel
from polyurn.latent.topic_proportions import TopicProportions, topic_proportions
from polyurn.planning.community import CommunityPower, community_power
from polyurn.prepare.size_factors import SizeFactors, size_factors
from polyurn.prepare.transform import Transformed, transform
from polyurn.result import Result
from polyurn.study import Study
from polyurn.tree import Tree

__version__: str = VERSION

__all__ = [
    "Blocks",
    "Clustering",
    "CommunityPower",
    "ConvergenceWarning",
    "DesignError",
    "DesignWarning",
    "DifferentialAbundance",
    "DifferentialTopics",
    "DirichletFit",
    "DirichletMixture",
    "DirichletPower",
    "DirichletTest",
    "DispersionTest",
    "Distances",
    "Diversity",
    "DiversityTest",
    "Draws",
    "GraphTest",
    "InputError",
    "Network",
    "Ordination",
    "OutputError",
    "Permanova",
    "PolyurnError",
    "PolyurnWarning",
    "RarefactionCurves",
    "Result",
    "SizeFactors",
    "StrainSwitches",
    "Study",
    "TopicCheck",
    "TopicChoice",
    "TopicModel",
    "TopicProportions",
    "Transformed",
    "Tree",
    "blocks",
    "choose_topics",
    "cluster",
    "community_power",
    "concat",
    "differential_abundance",
    "differential_topics",
    "dirichlet_mixture",
    "dirichlet_power",
    "dirichlet_test",
    "dispersion_test",
    "distance",
    "diversity",
    "diversity_test",
    "example",
    "fit_dirichlet",
    "graph_test",
    "mixing",
    "network",
    "ordinate",
    "permanova",
    "rarefaction_curves",
    "read",
    "size_factors",
    "strain_switches",
    "topic_proportions",
    "topics",
    "transform",
]
