//! NumPy arrays as the core's types.

use numpy::{IntoPyArray, PyArray2, PyArrayMethods, PyReadonlyArray1, PyReadonlyArray2};
use polyurn_core::{Counts, Matrix, SparseRows};
use pyo3::prelude::*;

use crate::exec::raise;

/// `polyurn.base.arrays.sparse_parts`: row starts, columns, values and width.
#[derive(FromPyObject)]
pub struct Sparse<'py>(PyReadonlyArray1<'py, i64>, PyReadonlyArray1<'py, i32>, PyReadonlyArray1<'py, f64>, usize);

impl Sparse<'_> {
    pub fn rows(&self) -> PyResult<SparseRows<'_>> {
        SparseRows::new(self.0.as_slice()?, self.1.as_slice()?, self.2.as_slice()?, self.3).map_err(raise)
    }

    pub fn counts(&self) -> PyResult<Counts<'_>> {
        Counts::try_from(self.rows()?).map_err(raise)
    }
}

pub fn matrix(array: &PyReadonlyArray2<f64>) -> PyResult<Matrix> {
    let array = array.as_array();
    Matrix::new(array.iter().copied().collect(), array.ncols()).map_err(raise)
}

pub fn to_array(py: Python<'_>, matrix: Matrix) -> PyResult<Bound<'_, PyArray2<f64>>> {
    let shape = [matrix.height(), matrix.width()];
    matrix.into_values().into_pyarray(py).reshape(shape)
}
