//! Statistics for microbiome and metagenome count tables: the numerical core of polyurn.
//!
//! Every analysis takes plain slices and a [`Job`], which holds the threads, the cancel flag and the
//! progress. Random analyses take a seed, and give the same result on any number of threads.
//!
//! Each model's equation is in its module. Each tuned constant says how it was chosen; *a judgement* means that it
//! was neither derived nor compared with other values on record.

mod anderson_darling;
pub mod bootstrap;
pub mod centring;
pub mod community;
pub mod counts;
pub mod delimited;
mod design;
pub mod diagnostics;
pub mod dirichlet;
mod error;
mod exec;
pub mod factor_model;
mod families;
mod gamma;
pub mod glm;
pub mod goodness;
mod linalg;
pub mod permute;
pub mod poisson_lognormal;
pub mod random;
pub mod residuals;
mod simd;
pub mod special;
pub mod topics;
pub mod tree;

pub use counts::{Counts, SparseRows};
pub use error::{Error, Result};
pub use exec::{Job, Progress};
pub use linalg::Matrix;
