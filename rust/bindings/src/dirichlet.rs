use numpy::{IntoPyArray, PyReadonlyArray2};
use polyurn_core::dirichlet::{self, Compositions, Experiment};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::arrays::{Sparse, matrix, to_array};
use crate::exec::{self, Run, raise};
use crate::permute::{Plan, test_to_python};

/// Log proportions or counts, with one row for each sample.
#[derive(FromPyObject)]
pub enum Data<'py> {
    LnProportions(PyReadonlyArray2<'py, f64>),
    Counts(Sparse<'py>),
}

impl Data<'_> {
    fn compositions(&self) -> PyResult<Compositions> {
        match self {
            Self::LnProportions(array) => Compositions::from_ln_proportions(matrix(array)?),
            Self::Counts(sparse) => Compositions::from_counts(&sparse.counts()?),
        }
        .map_err(raise)
    }
}

#[pyfunction]
pub fn dirichlet_fit<'py>(py: Python<'py>, data: Data, run: Run) -> PyResult<Bound<'py, PyDict>> {
    let data = data.compositions()?;
    let (fit, out) = (exec::run(py, &run, |_| Ok(data.fit()))?, PyDict::new(py));
    out.set_item("alpha", fit.alpha.into_pyarray(py))?;
    out.set_item("std_errors", fit.std_errors.into_pyarray(py))?;
    out.set_item("precision_std_error", fit.precision_std_error)?;
    out.set_item("ln_likelihood", fit.ln_likelihood)?;
    Ok(out)
}

#[pyfunction]
pub fn dirichlet_test<'py>(py: Python<'py>, data: Data, plan: Plan, run: Run) -> PyResult<Bound<'py, PyDict>> {
    let (data, seed) = (data.compositions()?, run.seed);
    test_to_python(py, exec::run(py, &run, |job| data.test(&plan.labels, &plan.permutations(true, seed)?, job))?)
}

#[pyfunction]
pub fn dirichlet_drivers(
    py: Python,
    values: PyReadonlyArray2<f64>,
    plan: Plan,
    run: Run,
) -> PyResult<Vec<(f64, f64, f64)>> {
    let (values, seed) = (matrix(&values)?, run.seed);
    let drivers =
        exec::run(py, &run, |job| dirichlet::drivers(&values, &plan.labels, &plan.permutations(true, seed)?, job))?;
    Ok(drivers.iter().map(|driver| (driver.r2, driver.p_value, driver.p_adjusted)).collect())
}

#[pyfunction]
pub fn dirichlet_goodness(
    py: Python,
    data: Data,
    labels: Vec<usize>,
    simulations: usize,
    run: Run,
) -> PyResult<(f64, f64)> {
    let (data, seed) = (data.compositions()?, run.seed);
    let fit = exec::run(py, &run, |job| dirichlet::goodness_of_fit(&data, &labels, simulations, seed, job))?;
    Ok((fit.p_value, fit.p_likelihood))
}

/// `polyurn.planning.dirichlet.Experiment`.
#[derive(FromPyObject)]
pub struct PyExperiment<'py> {
    alphas: PyReadonlyArray2<'py, f64>,
    depths: Vec<f64>,
    min_proportion: f64,
    level: f64,
}

#[pyfunction]
pub fn dirichlet_power(
    py: Python,
    experiment: PyExperiment,
    size: usize,
    simulations: usize,
    run: Run,
) -> PyResult<f64> {
    let PyExperiment { alphas, depths, min_proportion, level } = experiment;
    let (experiment, seed) = (Experiment { alphas: matrix(&alphas)?, depths, min_proportion, level }, run.seed);
    exec::run(py, &run, |job| dirichlet::power(&experiment, size, simulations, seed, job))
}

#[pyfunction]
pub fn dirichlet_mixtures<'py>(
    py: Python<'py>,
    counts: Sparse,
    components: Vec<usize>,
    starts: usize,
    run: Run,
) -> PyResult<Vec<Bound<'py, PyDict>>> {
    let (counts, seed) = (counts.counts()?, run.seed);
    let describe = |mixture: dirichlet::Mixture| {
        let out = PyDict::new(py);
        out.set_item("weights", mixture.weights.into_pyarray(py))?;
        out.set_item("alphas", to_array(py, mixture.alphas)?)?;
        out.set_item("memberships", to_array(py, mixture.memberships)?)?;
        out.set_item("ln_posterior", mixture.ln_posterior)?;
        out.set_item("laplace", mixture.laplace)?;
        out.set_item("bic", mixture.bic)?;
        Ok(out)
    };
    exec::run(py, &run, |job| dirichlet::mixtures(&counts, &components, starts, seed, job))?
        .into_iter()
        .map(describe)
        .collect()
}
