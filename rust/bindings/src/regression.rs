use numpy::{IntoPyArray, PyArray1, PyArray2, PyArrayMethods, PyReadonlyArray1, PyReadonlyArray2};
use polyurn_core::bootstrap::LinearTest;
use polyurn_core::centring::{Centring, Shift};
use polyurn_core::glm::{Family, Regressions, Test};
use polyurn_core::residuals::Residuals;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::arrays::{Sparse, matrix, to_array};
use crate::exec::{self, Run};

type Vector<'py> = Bound<'py, PyArray1<f64>>;

/// `polyurn.abundance.problem.Centring`: the probes and the number of leading features that the shift is
/// estimated from.
#[derive(FromPyObject)]
pub struct PyCentring<'py>(PyReadonlyArray2<'py, f64>, usize);

impl PyCentring<'_> {
    pub fn get(&self) -> PyResult<Centring> {
        Ok(Centring { probes: matrix(&self.0)?, voters: self.1 })
    }
}

/// `polyurn.abundance.problem.Regression`.
#[derive(FromPyObject)]
pub struct PyRegression<'py> {
    pub counts: Sparse<'py>,
    pub design: PyReadonlyArray2<'py, f64>,
    pub offsets: PyReadonlyArray1<'py, f64>,
    pub centring: Option<PyCentring<'py>>,
}

/// Sets `out[name]` to an array with a row for each feature.
pub fn set_rows<F>(out: &Bound<PyDict>, name: &str, features: &[F], row: impl Fn(&F) -> Vec<f64>) -> PyResult<()> {
    let values: Vec<f64> = features.iter().flat_map(row).collect();
    let shape = [features.len(), values.len() / features.len().max(1)];
    out.set_item(name, values.into_pyarray(out.py()).reshape(shape)?)
}

/// Sets what all regressions give: the shift with its covariance, each sample's cluster, and the residuals as
/// features × clusters × their four sums.
pub fn set_shift_and_residuals<'a>(
    out: &Bound<PyDict>,
    shift: Shift,
    clusters: Vec<usize>,
    residuals: impl ExactSizeIterator<Item = &'a [Residuals]>,
) -> PyResult<()> {
    let (py, features) = (out.py(), residuals.len());
    let sums: Vec<f32> =
        residuals.flatten().flat_map(|one| [one.squares, one.fourth_powers, one.information, one.leverage]).collect();
    let shape = [features, sums.len() / (4 * features.max(1)), 4];
    out.set_item("residuals", sums.into_pyarray(py).reshape(shape)?)?;
    out.set_item("clusters", clusters)?;
    out.set_item("shift", (shift.mean.into_pyarray(py), to_array(py, shift.covariance)?))
}

#[pyfunction]
pub fn common_shift<'py>(
    py: Python<'py>,
    table: Sparse,
    centring: PyCentring,
    values: PyReadonlyArray2<f64>,
    variances: PyReadonlyArray2<f64>,
    run: Run,
) -> PyResult<(Vector<'py>, Bound<'py, PyArray2<f64>>)> {
    let (table, centring, values, variances) = (table.rows()?, centring.get()?, matrix(&values)?, matrix(&variances)?);
    let shift = exec::run(py, &run, |job| centring.shift_from(&table, &values, &variances, job))?;
    Ok((shift.mean.into_pyarray(py), to_array(py, shift.covariance)?))
}

#[pyfunction]
pub fn dispersion_likelihoods<'py>(
    py: Python<'py>,
    model: PyRegression,
    dispersions: Vec<f64>,
    run: Run,
) -> PyResult<Bound<'py, PyArray2<f64>>> {
    let (table, design, offsets) = (model.counts.rows()?, matrix(&model.design)?, model.offsets.as_slice()?);
    to_array(
        py,
        exec::run(py, &run, |job| {
            Regressions::new(table, &design, offsets, job)?.dispersion_likelihoods(&dispersions)
        })?,
    )
}

/// Without dispersions, the model is that of presence.
fn family_of(dispersions: &Option<Vec<f64>>) -> Family<'_> {
    dispersions.as_deref().map_or(Family::Presence, Family::NegativeBinomial)
}

#[pyfunction]
pub fn glm_fit<'py>(
    py: Python<'py>,
    model: PyRegression,
    dispersions: Option<Vec<f64>>,
    run: Run,
) -> PyResult<Bound<'py, PyDict>> {
    let (table, design, offsets) = (model.counts.rows()?, matrix(&model.design)?, model.offsets.as_slice()?);
    let centring = model.centring.as_ref().map(PyCentring::get).transpose()?;
    let ((features, shift), clusters) = exec::run(py, &run, |job| {
        let regressions = Regressions::new(table, &design, offsets, job)?;
        Ok((regressions.fit(family_of(&dispersions), centring.as_ref())?, regressions.clusters()))
    })?;
    let out = PyDict::new(py);
    set_rows(&out, "coefficients", &features, |one| one.coefficients.clone())?;
    set_rows(&out, "pearson", &features, |one| vec![one.pearson])?;
    set_shift_and_residuals(&out, shift, clusters, features.iter().map(|one| &one.residuals[..]))?;
    Ok(out)
}

/// `polyurn.abundance.estimates.Shift`.
#[derive(FromPyObject)]
pub struct PyShift<'py> {
    mean: PyReadonlyArray1<'py, f64>,
    covariance: PyReadonlyArray2<'py, f64>,
}

#[pyfunction]
pub fn glm_tests<'py>(
    py: Python<'py>,
    model: PyRegression,
    dispersions: Option<Vec<f64>>,
    coefficients: PyReadonlyArray2<f64>,
    shift: PyShift,
    hypotheses: Vec<PyReadonlyArray2<f64>>,
    run: Run,
) -> PyResult<Bound<'py, PyDict>> {
    let (table, design, offsets) = (model.counts.rows()?, matrix(&model.design)?, model.offsets.as_slice()?);
    let coefficients = matrix(&coefficients)?;
    let shift = Shift { mean: shift.mean.as_array().to_vec(), covariance: matrix(&shift.covariance)? };
    let hypotheses = hypotheses.iter().map(matrix).collect::<PyResult<Vec<_>>>()?;
    let features = exec::run(py, &run, |job| {
        Regressions::new(table, &design, offsets, job)?.test(
            family_of(&dispersions),
            &coefficients,
            &shift,
            &hypotheses,
        )
    })?;
    let out = PyDict::new(py);
    let set =
        |name: &str, field: fn(&Test) -> f64| set_rows(&out, name, &features, |row| row.iter().map(field).collect());
    set("value", |test| test.estimate.value)?;
    set("variance", |test| test.estimate.variance)?;
    set("statistic", |test| test.statistic)?;
    Ok(out)
}

#[pyfunction]
pub fn resampled_ratios<'py>(
    py: Python<'py>,
    basis: PyReadonlyArray2<f64>,
    tested: usize,
    runs: Vec<usize>,
    residuals: PyReadonlyArray2<f64>,
    sources: PyReadonlyArray2<u32>,
    run: Run,
) -> PyResult<Bound<'py, PyArray1<f32>>> {
    let (test, residuals, sources) =
        (LinearTest { basis: matrix(&basis)?, tested, runs }, matrix(&residuals)?, sources.as_slice()?);
    Ok(exec::run(py, &run, |job| test.ratios(&residuals, sources, job))?.into_pyarray(py))
}
