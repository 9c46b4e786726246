//! The private extension module `polyurn._core`: arrays in, arrays out, and no statistics.

mod arrays;
mod counts;
mod delimited;
mod diagnostics;
mod dirichlet;
mod exec;
mod permute;
mod poisson_lognormal;

#[pyo3::pymodule]
mod _core {
    #[pymodule_export]
    use crate::{
        counts::thin,
        delimited::parse_numbers,
        diagnostics::mixing,
        dirichlet::{
            dirichlet_drivers, dirichlet_fit, dirichlet_goodness, dirichlet_mixtures, dirichlet_power, dirichlet_test,
        },
        poisson_lognormal::{poisson_lognormal_draws, poisson_lognormal_fit},
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
    #[pymodule_export]
    const CHAINS: usize = polyurn_core::poisson_lognormal::CHAINS;
    #[pymodule_export]
    const MAX_COUNT: f64 = polyurn_core::counts::MAX_COUNT;
}
