//! The crate's one error type.

/// Why an analysis gave no result.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The input is not one that the analysis can use.
    #[error("{0}")]
    Invalid(String),
    /// [`Job::cancel`](crate::Job::cancel) was called.
    #[error("the analysis was cancelled")]
    Cancelled,
    /// The operating system refused the threads.
    #[error("could not start the threads: {0}")]
    Threads(String),
}

/// A value or an [`Error`].
pub type Result<T> = std::result::Result<T, Error>;

pub(crate) fn require(holds: bool, problem: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::Invalid(problem.to_owned())) }
}
