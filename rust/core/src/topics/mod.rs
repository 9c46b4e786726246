//! Latent Dirichlet allocation: a search for the best mode, and Hamiltonian Monte Carlo around it.
//!
//! ```text
//! y_j ~ Multinomial(depth_j, Σ_k θ_jk β_k),   θ_j ~ Dirichlet(α),   β_k ~ Dirichlet(γ)
//! ```
//!
//! for sample `j` and topic `k`.
//!
//! Search and sampler work on *amounts*: one row for each sample and then one for each feature, with a column for each
//! topic, in units of reads. A sample's row over its total is its θ, and a topic's column over the features
//! is its β. Both are driven by one sweep over the non-zero cells, so neither visits a read or a zero.

mod align;
mod amounts;
mod chain;
mod model;
mod predictive;
mod record;
mod sampler;
mod search;
mod stretch;
#[cfg(test)]
mod tests;

pub use align::match_topics;
pub use model::{MAX_TOPICS, Model};
pub use predictive::{Replicate, replicates};
pub use record::Summary;
pub use sampler::{Plan, Posterior};
pub use search::Mode;
