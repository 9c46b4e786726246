use numpy::{IntoPyArray, PyArray2};
use polyurn_core::factor_model::{Chains, Draw};
use pyo3::prelude::*;

use crate::arrays::Sparse;
use crate::exec::{self, Run};

type SharesAndScores<'py> = (Bound<'py, PyArray2<f32>>, Bound<'py, PyArray2<f32>>);

#[pyclass(frozen)]
pub struct FactorChains(Chains);

#[pymethods]
impl FactorChains {
    #[new]
    fn new(py: Python, counts: Sparse, factors: usize, chains: usize, run: Run) -> PyResult<Self> {
        let (counts, seed) = (counts.counts()?, run.seed);
        exec::run(py, &run, |_| Chains::new(&counts, factors, chains, seed)).map(Self)
    }

    fn advance<'py>(
        &self,
        py: Python<'py>,
        draws: usize,
        sweeps: usize,
        run: Run,
    ) -> PyResult<Vec<Vec<SharesAndScores<'py>>>> {
        let chains = exec::run(py, &run, |job| self.0.advance(draws, sweeps, job))?;
        let arrays = |draw: Draw| (draw.shares.into_pyarray(py), draw.scores.into_pyarray(py));
        Ok(chains.into_iter().map(|draws| draws.into_iter().map(arrays).collect()).collect())
    }
}
