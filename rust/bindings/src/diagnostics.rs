use numpy::PyReadonlyArray1;
use polyurn_core::diagnostics::Mixing;
use pyo3::prelude::*;

use crate::exec::raise;

#[pyfunction]
pub fn mixing(draws: PyReadonlyArray1<f32>, chains: usize) -> PyResult<(f64, f64)> {
    let Mixing { ess, r_hat } = Mixing::of(draws.as_slice()?, chains).map_err(raise)?;
    Ok((ess, r_hat))
}
