use numpy::{IntoPyArray, PyArray1};
use polyurn_core::permute::{PermutationScheme, PermutationTest, Permutations};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::exec::{self, Run};

/// `polyurn.design.permutations.Plan`.
#[derive(FromPyObject)]
pub struct Plan {
    pub labels: Vec<usize>,
    #[pyo3(attribute("shuffle"))]
    scheme: String,
    indices: Vec<usize>,
    count: usize,
}

impl Plan {
    pub fn permutations(&self, interchangeable: bool, seed: u64) -> polyurn_core::Result<Permutations> {
        let scheme = match self.scheme.as_str() {
            "within" => PermutationScheme::WithinUnits(&self.indices),
            "whole" => PermutationScheme::BetweenUnits(&self.indices),
            "given" => PermutationScheme::Given(&self.indices),
            _ => PermutationScheme::Free,
        };
        Permutations::new(scheme, &self.labels, interchangeable, self.count, seed)
    }
}

pub fn test_to_python(py: Python<'_>, test: PermutationTest) -> PyResult<Bound<'_, PyDict>> {
    let out = PyDict::new(py);
    out.set_item("statistic", test.statistic)?;
    out.set_item("p_value", test.p_value)?;
    out.set_item("null", test.null.into_pyarray(py))?;
    out.set_item("exact", test.exact)?;
    Ok(out)
}

/// The sources of every permutation, one after another, and whether those are all that there are.
#[pyfunction]
pub fn permutation_sources<'py>(py: Python<'py>, plan: Plan, run: Run) -> PyResult<(Bound<'py, PyArray1<u32>>, bool)> {
    let seed = run.seed;
    let (sources, exact) = exec::run(py, &run, |job| {
        let permutations = plan.permutations(false, seed)?;
        let narrow =
            |chunk: &[Vec<usize>]| Ok(chunk.concat().into_iter().map(|source| source as u32).collect::<Vec<_>>());
        Ok((permutations.map_chunks(job, narrow)?.concat(), permutations.is_exact()))
    })?;
    Ok((sources.into_pyarray(py), exact))
}

#[pyfunction]
pub fn permutation_p_value(observed: f64, null: numpy::PyReadonlyArray1<f64>, exact: bool) -> PyResult<f64> {
    Ok(polyurn_core::permute::p_value(observed, null.as_slice()?, exact))
}
