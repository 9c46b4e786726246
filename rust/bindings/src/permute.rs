use numpy::IntoPyArray;
use polyurn_core::permute::{PermutationTest, Permutations, Shuffle};
use pyo3::prelude::*;
use pyo3::types::PyDict;

/// `polyurn.permutations.Plan`.
#[derive(FromPyObject)]
pub struct Plan {
    pub labels: Vec<usize>,
    shuffle: String,
    indices: Vec<usize>,
    count: usize,
}

impl Plan {
    pub fn permutations(&self, interchangeable: bool, seed: u64) -> polyurn_core::Result<Permutations> {
        let shuffle = match self.shuffle.as_str() {
            "within" => Shuffle::Within(&self.indices),
            "whole" => Shuffle::Whole(&self.indices),
            "given" => Shuffle::Given(&self.indices),
            _ => Shuffle::Free,
        };
        Permutations::new(shuffle, &self.labels, interchangeable, self.count, seed)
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
