use numpy::{IntoPyArray, PyArray1, PyArray2, PyReadonlyArray2, PyReadwriteArray2};
use polyurn_core::Error;
use polyurn_core::community::{self, Formula};
use pyo3::prelude::*;

use crate::arrays::{Sparse, matrix, to_array};
use crate::exec::{self, Run, raise};

#[pyfunction]
pub fn add_distances(
    py: Python,
    table: Sparse,
    formula: &str,
    weight: f64,
    mut out: PyReadwriteArray2<f64>,
    run: Run,
) -> PyResult<()> {
    let formula = match formula {
        "bray_curtis" => Formula::BrayCurtis,
        "jaccard" => Formula::Jaccard,
        "manhattan" => Formula::Manhattan,
        "euclidean" => Formula::Euclidean,
        "centred_euclidean" => Formula::CentredEuclidean,
        other => return Err(raise(Error::Invalid(format!("unknown formula {other}")))),
    };
    let (table, out) = (table.rows()?, out.as_slice_mut()?);
    exec::run(py, &run, |job| community::distances(&table, formula, weight, out, job))
}

#[pyfunction]
pub fn nmds<'py>(
    py: Python<'py>,
    distances: PyReadonlyArray2<f64>,
    first: PyReadonlyArray2<f64>,
    starts: usize,
    run: Run,
) -> PyResult<Vec<(Bound<'py, PyArray2<f64>>, f64)>> {
    let (distances, first, seed) = (distances.as_slice()?, matrix(&first)?, run.seed);
    let scalings = exec::run(py, &run, |job| community::nmds(distances, &first, starts, seed, job))?;
    scalings.into_iter().map(|scaling| Ok((to_array(py, scaling.points)?, scaling.stress))).collect()
}

#[pyclass(frozen)]
pub struct Gower(community::Gower);

#[pymethods]
impl Gower {
    #[new]
    fn new(py: Python, distances: PyReadonlyArray2<f64>, run: Run) -> PyResult<Self> {
        let distances = distances.as_slice()?;
        exec::run(py, &run, |job| community::Gower::new(distances, job)).map(Self)
    }

    fn total(&self) -> f64 {
        self.0.total()
    }

    fn exact<'py>(
        &self,
        py: Python<'py>,
        distances: PyReadonlyArray2<f64>,
        vectors: PyReadonlyArray2<f64>,
        run: Run,
    ) -> PyResult<Bound<'py, PyArray1<f64>>> {
        let (distances, vectors) = (distances.as_slice()?, matrix(&vectors)?);
        Ok(exec::run(py, &run, |job| self.0.exact(distances, &vectors, job))?.into_pyarray(py))
    }

    fn rearranged<'py>(
        &self,
        py: Python<'py>,
        vectors: PyReadonlyArray2<f64>,
        sources: PyReadonlyArray2<u32>,
        run: Run,
    ) -> PyResult<Bound<'py, PyArray1<f64>>> {
        let (vectors, sources) = (matrix(&vectors)?, sources.as_slice()?);
        Ok(exec::run(py, &run, |job| self.0.permuted(&vectors, sources, job))?.into_pyarray(py))
    }
}
