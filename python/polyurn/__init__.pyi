# The public names, one line for each module. The form `name as name` exports them to type checkers.
# ruff: noqa: I001
from .abundance.block_bootstrap import block_bootstrap as block_bootstrap
from .abundance.cohorts.analysis import meta_analysis as meta_analysis
from .abundance.cohorts.result import MetaAnalysis as MetaAnalysis
from .abundance.differential import differential_abundance as differential_abundance
from .abundance.draws import Draws as Draws
from .abundance.enrichment import Enrichment as Enrichment, enrichment as enrichment
from .abundance.methods.linear import Linear as Linear
from .abundance.methods.negative_binomial import NegativeBinomial as NegativeBinomial
from .abundance.methods.poisson_lognormal import PoissonLognormal as PoissonLognormal
from .abundance.methods.presence import Presence as Presence
from .abundance.overdispersion import (
    Agreement as Agreement,
    Overdispersion as Overdispersion,
    overdispersion as overdispersion,
)
from .abundance.result import DifferentialAbundance as DifferentialAbundance
from .abundance.tree_test import TreeTest as TreeTest, tree_test as tree_test
from .base.errors import (
    ControlWarning as ControlWarning,
    ConvergenceWarning as ConvergenceWarning,
    DesignError as DesignError,
    DesignWarning as DesignWarning,
    InputError as InputError,
    OutputError as OutputError,
    PolyurnError as PolyurnError,
    PolyurnWarning as PolyurnWarning,
)
from .charts.bars import bar_plot as bar_plot
from .charts.chart import Chart as Chart
from .charts.heatmap import heatmap as heatmap
from .charts.tree import tree_plot as tree_plot
from .community.blocks import Blocks as Blocks, blocks as blocks
from .community.clustering import Clustering as Clustering, cluster as cluster
from .community.distances import Distances as Distances, distance as distance
from .community.diversity import (
    Diversity as Diversity,
    DiversityTest as DiversityTest,
    RarefactionCurves as RarefactionCurves,
    diversity as diversity,
    diversity_test as diversity_test,
    rarefaction_curves as rarefaction_curves,
)
from .community.graphs import GraphTest as GraphTest, Network as Network, graph_test as graph_test, network as network
from .community.ordination import Ordination as Ordination, ordinate as ordinate
from .community.permanova import Permanova as Permanova, permanova as permanova
from .community.dispersion import DispersionTest as DispersionTest, dispersion_test as dispersion_test
from .community.strains import StrainSwitches as StrainSwitches, strain_switches as strain_switches
from .composition.comparison import dirichlet_test as dirichlet_test
from .composition.comparison_result import DirichletTest as DirichletTest
from .composition.fit import DirichletFit as DirichletFit, fit_dirichlet as fit_dirichlet
from .composition.mixture import DirichletMixture as DirichletMixture, dirichlet_mixture as dirichlet_mixture
from .data.combine import concat as concat
from .data.study import Study as Study
from .data.tree import Tree as Tree
from .io.read import example as example, read as read
from .latent.ordination.consensus import (
    ConsensusOrdination as ConsensusOrdination,
    consensus_ordination as consensus_ordination,
)
from .latent.ordination.factor_model import (
    BayesianOrdination as BayesianOrdination,
    bayesian_ordination as bayesian_ordination,
)
from .latent.topics.check import TopicCheck as TopicCheck
from .latent.topics.choice import TopicChoice as TopicChoice, choose_topics as choose_topics
from .latent.topics.differences import (
    DifferentialTopics as DifferentialTopics,
    differential_topics as differential_topics,
)
from .latent.topics.fit import topics as topics
from .latent.topics.model import TopicModel as TopicModel
from .latent.topics.proportions import TopicProportions as TopicProportions, topic_proportions as topic_proportions
from .planning.abundance import AbundancePower as AbundancePower, abundance_power as abundance_power
from .planning.benchmark import Benchmark as Benchmark, benchmark as benchmark
from .planning.community import CommunityPower as CommunityPower, community_power as community_power
from .planning.dirichlet import DirichletPower as DirichletPower, dirichlet_power as dirichlet_power
from .prepare.contamination.decontaminate import decontaminate as decontaminate
from .prepare.contamination.result import Decontamination as Decontamination
from .prepare.goodness import GoodnessOfFit as GoodnessOfFit, goodness_of_fit as goodness_of_fit
from .prepare.size_factors import SizeFactors as SizeFactors, size_factors as size_factors
from .prepare.summary import Summary as Summary, summarize as summarize
from .prepare.transform import Transformed as Transformed, transform as transform
from .reporting.standard import Report as Report, report as report
from .results.result import Result as Result
from .saved.load import load as load
from .stats.convergence import mixing as mixing

__version__: str
__all__: list[str]
