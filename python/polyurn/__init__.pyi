from .abundance.block_bootstrap import block_bootstrap
from .abundance.differential import differential_abundance
from .abundance.draws import Draws
from .abundance.enrichment import Enrichment, enrichment
from .abundance.methods.linear import Linear
from .abundance.methods.negative_binomial import NegativeBinomial
from .abundance.methods.poisson_lognormal import PoissonLognormal
from .abundance.methods.presence import Presence
from .abundance.overdispersion import Agreement, Overdispersion, overdispersion
from .abundance.result import DifferentialAbundance
from .abundance.tree_test import TreeTest, tree_test
from .base.errors import (
    ControlWarning,
    ConvergenceWarning,
    DesignError,
    DesignWarning,
    InputError,
    OutputError,
    PolyurnError,
    PolyurnWarning,
)
from .charts.bars import bar_plot
from .charts.chart import Chart
from .charts.heatmap import heatmap
from .charts.tree import tree_plot
from .community.blocks import Blocks, blocks
from .community.clustering import Clustering, cluster
from .community.distances import Distances, distance
from .community.diversity import (
    Diversity,
    DiversityTest,
    RarefactionCurves,
    diversity,
    diversity_test,
    rarefaction_curves,
)
from .community.graphs import GraphTest, Network, graph_test, network
from .community.ordination import Ordination, ordinate
from .community.permanova import DispersionTest, Permanova, dispersion_test, permanova
from .community.strains import StrainSwitches, strain_switches
from .composition.comparison import dirichlet_test
from .composition.comparison_result import DirichletTest
from .composition.fit import DirichletFit, fit_dirichlet
from .composition.mixture import DirichletMixture, dirichlet_mixture
from .data.combine import concat
from .data.study import Study
from .data.tree import Tree
from .io.read import example, read
from .latent.ordination.consensus import ConsensusOrdination, consensus_ordination
from .latent.ordination.factor_model import BayesianOrdination, bayesian_ordination
from .latent.topics.check import TopicCheck
from .latent.topics.choice import TopicChoice, choose_topics
from .latent.topics.differences import DifferentialTopics, differential_topics
from .latent.topics.fit import topics
from .latent.topics.model import TopicModel
from .latent.topics.proportions import TopicProportions, topic_proportions
from .planning.abundance import AbundancePower, abundance_power
from .planning.benchmark import Benchmark, benchmark
from .planning.community import CommunityPower, community_power
from .planning.dirichlet import DirichletPower, dirichlet_power
from .prepare.contamination.decontaminate import decontaminate
from .prepare.contamination.result import Decontamination
from .prepare.goodness import GoodnessOfFit, goodness_of_fit
from .prepare.size_factors import SizeFactors, size_factors
from .prepare.summary import Summary, summarize
from .prepare.transform import Transformed, transform
from .reporting.standard import Report, report
from .results.result import Result
from .saved.load import load
from .stats.convergence import mixing

__version__: str

__all__ = [
    "AbundancePower",
    "Agreement",
    "BayesianOrdination",
    "Benchmark",
    "Blocks",
    "Chart",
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
    "Linear",
    "NegativeBinomial",
    "Network",
    "Ordination",
    "OutputError",
    "Overdispersion",
    "Permanova",
    "PoissonLognormal",
    "PolyurnError",
    "PolyurnWarning",
    "Presence",
    "RarefactionCurves",
    "Report",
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
    "bar_plot",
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
    "heatmap",
    "load",
    "mixing",
    "network",
    "ordinate",
    "overdispersion",
    "permanova",
    "rarefaction_curves",
    "read",
    "report",
    "size_factors",
    "strain_switches",
    "summarize",
    "topic_proportions",
    "topics",
    "transform",
    "tree_plot",
    "tree_test",
]
