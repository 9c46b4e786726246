"""Statistics for microbiome and metagenome count tables."""

from polyurn._core import VERSION
from polyurn.abundance.block_bootstrap import block_bootstrap
from polyurn.abundance.differential import differential_abundance
from polyurn.abundance.draws import Draws
from polyurn.abundance.enrichment import Enrichment, enrichment
from polyurn.abundance.overdispersion import Agreement, Overdispersion, overdispersion
from polyurn.abundance.result import DifferentialAbundance
from polyurn.abundance.tree_test import TreeTest, tree_test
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
    ControlWarning,
    ConvergenceWarning,
    DesignError,
    DesignWarning,
    InputError,
    OutputError,
    PolyurnError,
    PolyurnWarning,
)
from polyurn.io.read import example, read
from polyurn.latent.consensus import ConsensusOrdination, consensus_ordination
from polyurn.latent.factor_model import BayesianOrdination, bayesian_ordination
from polyurn.latent.topic_check import TopicCheck
from polyurn.latent.topic_choice import TopicChoice, choose_topics
from polyurn.latent.topic_differences import DifferentialTopics, differential_topics
from polyurn.latent.topic_fit import topics
from polyurn.latent.topic_model import TopicModel
from polyurn.latent.topic_proportions import TopicProportions, topic_proportions
from polyurn.planning.abundance import AbundancePower, abundance_power
from polyurn.planning.benchmark import Benchmark, benchmark
from polyurn.planning.community import CommunityPower, community_power
from polyurn.prepare.contamination.decontaminate import decontaminate
from polyurn.prepare.contamination.result import Decontamination
from polyurn.prepare.goodness import GoodnessOfFit, goodness_of_fit
from polyurn.prepare.size_factors import SizeFactors, size_factors
from polyurn.prepare.transform import Transformed, transform
from polyurn.result import Result
from polyurn.study import Study
from polyurn.summary import Summary, summarize
from polyurn.tree import Tree

__version__: str = VERSION

__all__ = [
    "AbundancePower",
    "Agreement",
    "BayesianOrdination",
    "Benchmark",
    "Blocks",
    "Clustering",
    "CommunityPower",
    "ConsensusOrdination",
    "ControlWarning",
    "ConvergenceWarning",
    "Decontamination",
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
    "Enrichment",
    "GoodnessOfFit",
    "GraphTest",
    "InputError",
    "Network",
    "Ordination",
    "OutputError",
    "Overdispersion",
    "Permanova",
    "PolyurnError",
    "PolyurnWarning",
    "RarefactionCurves",
    "Result",
    "SizeFactors",
    "StrainSwitches",
    "Study",
    "Summary",
    "TopicCheck",
    "TopicChoice",
    "TopicModel",
    "TopicProportions",
    "Transformed",
    "Tree",
    "TreeTest",
    "abundance_power",
    "bayesian_ordination",
    "benchmark",
    "block_bootstrap",
    "blocks",
    "choose_topics",
    "cluster",
    "community_power",
    "concat",
    "consensus_ordination",
    "decontaminate",
    "differential_abundance",
    "differential_topics",
    "dirichlet_mixture",
    "dirichlet_power",
    "dirichlet_test",
    "dispersion_test",
    "distance",
    "diversity",
    "diversity_test",
    "enrichment",
    "example",
    "fit_dirichlet",
    "goodness_of_fit",
    "graph_test",
    "mixing",
    "network",
    "ordinate",
    "overdispersion",
    "permanova",
    "rarefaction_curves",
    "read",
    "size_factors",
    "strain_switches",
    "summarize",
    "topic_proportions",
    "topics",
    "transform",
    "tree_test",
]
