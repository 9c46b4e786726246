use numpy::{IntoPyArray, PyArray2, PyReadonlyArray2};
use polyurn_core::factor_model::{Chains, Draw};
use pyo3::prelude::*;

use crate::arrays::Sparse;
use crate::exec::{self, Run, raise};

type Array<'py, T> = Bound<'py, PyArray2<T>>;

/// `polyurn.latent.ordination.factor_model._Draw`: proportions, distances, correlation and its eigenvalues.
type Drawn<'py> = (Array<'py, f32>, Array<'py, f64>, Array<'py, f64>, Vec<f64>);

#[pyfunction]
pub fn largest_eigenvalues(py: Python, matrix: PyReadonlyArray2<f64>, count: usize) -> PyResult<Vec<f64>> {
    let matrix = matrix.as_slice()?;
    py.detach(|| polyurn_core::community::largest_eigenvalues(matrix, count)).map_err(raise)
}

#[pyclass(frozen)]
pub struct FactorChains(Chains);

#[pymethods]
impl FactorChains {
    #[new]
    fn new(py: Python, counts: Sparse, factors: usize, chains: usize, run: Run) -> PyResult<Self> {
        let (counts, seed) = (counts.counts()?, run.seed);
        exec::run(py, &run, |_| Chains::new(&counts, factors, chains, seed)).map(Self)
    }

    fn advance<'py>(&self, py: Python<'py>, draws: usize, sweeps: usize, run: Run) -> PyResult<Vec<Vec<Drawn<'py>>>> {
        let chains = exec::run(py, &run, |job| self.0.advance(draws, sweeps, job))?;
        let arrays = |Draw { proportions, distances, correlation, eigenvalues }| {
            (proportions.into_pyarray(py), distances.into_pyarray(py), correlation.into_pyarray(py), eigenvalues)
        };
        Ok(chains.into_iter().map(|draws| draws.into_iter().map(arrays).collect()).collect())
    }
}
