//! Threads, cancelling and progress.

use std::num::NonZero;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};

use rayon::prelude::*;

use crate::{Error, Result};

/// How far a job has come.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Progress {
    /// What the job is doing; empty before it starts.
    pub stage: &'static str,
    /// Items of this stage that are finished.
    pub done: usize,
    /// Items in this stage.
    pub total: usize,
}

/// The threads of one analysis. Another thread may watch and cancel it.
///
/// Each job has a pool of its own, because rayon's global pool hangs in a forked child.
pub struct Job {
    pool: rayon::ThreadPool,
    cancelled: AtomicBool,
    stage: Mutex<(&'static str, usize)>,
    done: AtomicUsize,
}

impl Job {
    /// Starts `threads` threads, or one for each available core if it is zero.
    pub fn new(threads: usize) -> Result<Self> {
        let cores = || std::thread::available_parallelism().map_or(1, NonZero::get);
        let builder = rayon::ThreadPoolBuilder::new();
        #[cfg(test)]
        let builder = builder.start_handler(crate::simd::testing::inherit_level());
        let pool = builder
            .num_threads(if threads == 0 { cores() } else { threads })
            .build()
            .map_err(|error| Error::Threads(error.to_string()))?;
        Ok(Self { pool, cancelled: AtomicBool::new(false), stage: Mutex::default(), done: AtomicUsize::new(0) })
    }

    /// Makes the running analysis return [`Error::Cancelled`] soon.
    pub fn cancel(&self) {
        self.cancelled.store(true, Relaxed);
    }

    /// The current stage and how much of it is done.
    pub fn progress(&self) -> Progress {
        let (stage, total) = *self.stage.lock().unwrap_or_else(PoisonError::into_inner);
        Progress { stage, done: self.done.load(Relaxed).min(total), total }
    }

    /// Long loops call this, so that a cancelled job stops.
    #[inline]
    pub(crate) fn check(&self) -> Result<()> {
        if self.cancelled.load(Relaxed) { Err(Error::Cancelled) } else { Ok(()) }
    }

    /// Computes `work(0)`, …, `work(items − 1)` on the threads, in a stage that reports its progress.
    pub(crate) fn stage<T: Send>(
        &self,
        name: &'static str,
        items: usize,
        work: impl Fn(usize) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        self.done.store(0, Relaxed);
        *self.stage.lock().unwrap_or_else(PoisonError::into_inner) = (name, items);
        self.map(items, |item| work(item).inspect(|_| _ = self.done.fetch_add(1, Relaxed)))
    }

    /// Computes `work(0)`, …, `work(items − 1)` on the threads.
    pub(crate) fn map<T: Send>(&self, items: usize, work: impl Fn(usize) -> Result<T> + Sync) -> Result<Vec<T>> {
        // Short runs keep every thread busy to the end when items differ in cost.
        let run = items.div_ceil(64 * self.pool.current_num_threads()).max(1);
        let checked = |item| self.check().and_then(|()| work(item));
        self.pool.install(|| (0..items).into_par_iter().with_max_len(run).map(checked).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn results_keep_their_order_and_progress_ends_full() {
        let job = Job::new(3).unwrap();
        assert_eq!(job.stage("counting", 1000, Ok).unwrap(), (0..1000).collect::<Vec<_>>());
        assert_eq!(job.progress(), Progress { stage: "counting", done: 1000, total: 1000 });
    }

    #[test]
    fn a_cancelled_job_stops_early() {
        let job = Job::new(2).unwrap();
        let outcome = job.stage("counting", 100_000, |_| {
            job.cancel();
            Ok(())
        });
        assert_eq!(outcome, Err(Error::Cancelled));
        assert!(job.progress().done <= 2);
    }
}
