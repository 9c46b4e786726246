//! Running the core without the GIL, while Python can still report progress and interrupt.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

use polyurn_core::{Error, Job};
use pyo3::prelude::*;

pyo3::import_exception!(polyurn.base.errors, PolyurnError);
pyo3::import_exception!(polyurn.base.errors, InputError);

const WAKE_EVERY: Duration = Duration::from_millis(100);

/// `polyurn.base.running.Run`: the threads (0 for all), the seed and the progress callback.
#[derive(FromPyObject)]
pub struct Run<'py> {
    threads: usize,
    pub seed: u64,
    report: Option<Bound<'py, PyAny>>,
}

pub fn raise(error: Error) -> PyErr {
    match error {
        Error::Invalid(problem) => InputError::new_err(problem),
        other => PolyurnError::new_err(other.to_string()),
    }
}

/// Runs `work` on a thread of its own. The calling thread waits, and wakes to report progress and to look
/// for Ctrl-C; an exception from either cancels the job.
pub fn run<T: Send>(py: Python, run: &Run, work: impl FnOnce(&Job) -> polyurn_core::Result<T> + Send) -> PyResult<T> {
    let job = Job::new(run.threads).map_err(raise)?;
    let (outcome, finished) = (Mutex::new(None), Condvar::new());
    let lock = || outcome.lock().unwrap_or_else(PoisonError::into_inner);
    let wait = || {
        let waited = finished.wait_timeout_while(lock(), WAKE_EVERY, |outcome| outcome.is_none());
        waited.unwrap_or_else(PoisonError::into_inner).0.take()
    };
    let report = || match (&run.report, job.progress()) {
        (Some(report), now) if now.total > 0 => report.call1((now.stage, now.done, now.total)).map(drop),
        _ => Ok(()),
    };
    std::thread::scope(|scope| {
        let worker = || {
            let result = catch_unwind(AssertUnwindSafe(|| work(&job)));
            *lock() = Some(result);
            finished.notify_one();
        };
        std::thread::Builder::new()
            .spawn_scoped(scope, worker)
            .map_err(|error| raise(Error::Threads(error.to_string())))?;
        loop {
            let result = py.detach(wait);
            py.check_signals().and_then(|()| report()).inspect_err(|_| job.cancel())?;
            match result {
                Some(Ok(result)) => return result.map_err(raise),
                Some(Err(panic)) => {
                    let text = panic.downcast_ref::<String>().map(String::as_str);
                    let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("unknown");
                    return Err(PolyurnError::new_err(format!("This is a bug in polyurn; please report it: {text}")));
                }
                None => {}
            }
        }
    })
}
