//! The private extension module `polyurn._core`: arrays in, arrays out, and no statistics.

mod arrays;
mod community;
mod counts;
mod delimited;
mod diagnostics;
mod dirichlet;
mod exec;
mod factor_model;
mod goodness;
mod permute;
mod poisson_lognormal;
mod regression;
mod topics;
mod tree;

#[pyo3::pymodule]
mod _core {
    #[pymodule_export]
    use crate::{
        community::{Gower, add_distances, nmds},
        counts::{rarefy, thin},
        delimited::parse_numbers,
        diagnostics::mixing,
        dirichlet::{
            dirichlet_drivers, dirichlet_fit, dirichlet_goodness, dirichlet_mixtures, dirichlet_power, dirichlet_test,
        },
        factor_model::{FactorChains, largest_eigenvalues},
        goodness::goodness_of_fit,
        permute::{permutation_p_value, permutation_sources},
        poisson_lognormal::{poisson_lognormal_draws, poisson_lognormal_fit, poisson_lognormal_variances},
        regression::{common_shift, dispersion_likelihoods, glm_fit, glm_tests, resampled_ratios},
        topics::{match_topics, topic_modes, topic_posterior, topic_proportions, topic_replicates},
        tree::{parse_newick, path_sums, reshape_tree, solve_tree_kernel, totals_below},
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
    #[pymodule_export]
    const CHAINS: usize = polyurn_core::poisson_lognormal::CHAINS;
    #[pymodule_export]
    const MAX_COUNT: f64 = polyurn_core::counts::MAX_COUNT;
    #[pymodule_export]
    const MAX_TOPICS: usize = polyurn_core::topics::MAX_TOPICS;
}
