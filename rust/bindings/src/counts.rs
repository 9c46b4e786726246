use numpy::{IntoPyArray, PyArray1, PyReadonlyArray1};
use pyo3::prelude::*;

use crate::arrays::Sparse;
use crate::exec::{self, Run};

#[pyfunction]
pub fn thin<'py>(
    py: Python<'py>,
    counts: Sparse,
    rows: PyReadonlyArray1<bool>,
    columns: PyReadonlyArray1<bool>,
    kept: f64,
    run: Run,
) -> PyResult<Bound<'py, PyArray1<f64>>> {
    let (counts, rows, columns, seed) = (counts.counts()?, rows.as_slice()?, columns.as_slice()?, run.seed);
    Ok(exec::run(py, &run, |job| counts.thin(rows, columns, kept, seed, job))?.into_pyarray(py))
}

#[pyfunction]
pub fn rarefy<'py>(
    py: Python<'py>,
    counts: Sparse,
    depth: u64,
    repeat: usize,
    run: Run,
) -> PyResult<Bound<'py, PyArray1<f64>>> {
    let (counts, seed) = (counts.counts()?, run.seed);
    Ok(exec::run(py, &run, |job| counts.rarefy(depth, repeat, seed, job))?.into_pyarray(py))
}
