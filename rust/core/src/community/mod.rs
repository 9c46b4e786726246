//! Distances between samples, and the loops of the analyses that are built on them.

mod distance;
mod forms;
mod nmds;
mod spectrum;

pub use distance::{Formula, distances};
pub use forms::Gower;
pub use nmds::{Scaling, nmds};
pub use spectrum::largest_eigenvalues;

/// The side of a square matrix with this many entries.
fn side(entries: usize) -> crate::Result<usize> {
    crate::error::require(entries >= 4 && entries.isqrt().pow(2) == entries, "distances must be a square matrix")?;
    Ok(entries.isqrt())
}
