use numpy::IntoPyArray;
use polyurn_core::delimited::{Dialect, Numbers};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::exec::{self, Run};

#[pyfunction]
pub fn parse_numbers<'py>(
    py: Python<'py>,
    text: &str,
    separator: u8,
    first_line: usize,
    texts: Vec<usize>,
    columns: Vec<usize>,
    run: Run,
) -> PyResult<Bound<'py, PyDict>> {
    let dialect = Dialect { separator, first_line };
    let numbers = exec::run(py, &run, |job| Numbers::parse(text, dialect, &texts, &columns, job))?;
    let out = PyDict::new(py);
    out.set_item("texts", numbers.texts)?;
    out.set_item("lines", numbers.lines)?;
    out.set_item("row_starts", numbers.row_starts.into_pyarray(py))?;
    out.set_item("columns", numbers.columns.into_pyarray(py))?;
    out.set_item("values", numbers.values.into_pyarray(py))?;
    out.set_item("problem", numbers.problem.map(|cell| (cell.line, cell.id, cell.field, cell.text)))?;
    Ok(out)
}
