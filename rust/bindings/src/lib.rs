//! The private extension module `polyurn._core`: arrays in, arrays out, and no statistics.

mod arrays;
mod counts;
mod delimited;
mod diagnostics;
mod exec;
mod poisson_lognormal;

#[pyo3::pymodule]
mod _core {
    #[pymodule_export]
    use crate::{
        counts::thin,
        delimited::parse_numbers,
        diagnostics::mixing,
        poisson_lognormal::{poisson_lognormal_draws, poisson_lognormal_fit},
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
    #[pymodule_export]
    const CHAINS: usize = polyurn_core::poisson_lognormal::CHAINS;
    #[pymodule_export]
    const MAX_COUNT: f64 = polyurn_core::counts::MAX_COUNT;
}
