use numpy::{PyArray2, PyReadonlyArray1, PyReadonlyArray2};
use polyurn_core::Error;
use polyurn_core::goodness::{self, Model, Settings};
use pyo3::prelude::*;

use crate::arrays::{Sparse, matrix};
use crate::exec::{self, Run, raise};

fn model(name: &str) -> PyResult<Model> {
    match name {
        "poisson" => Ok(Model::Poisson),
        "negative_binomial" => Ok(Model::NegativeBinomial),
        "zero_inflated" => Ok(Model::ZeroInflated),
        "poisson_lognormal" => Ok(Model::PoissonLognormal),
        _ => Err(raise(Error::Invalid(format!("{name} is not a count model")))),
    }
}

/// One row for each feature and model, with the fields of `Goodness` in order.
#[pyfunction]
pub fn goodness_of_fit<'py>(
    counts: Sparse,
    first_row: usize,
    design: PyReadonlyArray2<'py, f64>,
    offsets: PyReadonlyArray1<f64>,
    models: Vec<String>,
    lengths: (usize, usize),
    run: Run,
) -> PyResult<Bound<'py, PyArray2<f64>>> {
    let (py, counts, design, offsets) = (design.py(), counts.counts()?, &matrix(&design)?, offsets.as_slice()?);
    let models = &models.iter().map(|name| model(name)).collect::<PyResult<Vec<_>>>()?;
    let (simulations, enough) = lengths;
    let settings = Settings { design, offsets, models, simulations, enough, seed: run.seed, first_row };
    let tests = exec::run(py, &run, |job| goodness::test(&counts, &settings, job))?;
    let fields = |one: &goodness::Goodness| {
        let goodness::Goodness { log_likelihood, dispersion, inflation, expected_zeros, statistic, .. } = *one;
        vec![
            log_likelihood,
            dispersion,
            inflation,
            expected_zeros,
            statistic,
            one.p_value,
            one.p_zeros,
            one.simulations as f64,
        ]
    };
    Ok(PyArray2::from_vec2(py, &tests.iter().map(fields).collect::<Vec<_>>())?)
}
