use numpy::{IntoPyArray, PyArray1, PyArrayMethods, PyReadonlyArray1, PyReadonlyArray2};
use polyurn_core::Error;
use polyurn_core::poisson_lognormal::{Effect, Family, Model, Posterior, RunLength, VariancePrior};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::arrays::{Sparse, matrix};
use crate::exec::{self, Run, raise};

/// `polyurn.abundance.poisson_lognormal.Model`.
#[derive(FromPyObject)]
pub struct PyModel<'py> {
    counts: Sparse<'py>,
    design: PyReadonlyArray2<'py, f64>,
    offsets: PyReadonlyArray1<'py, f64>,
    prior: String,
    presence_factor: bool,
    centre_on: Option<PyReadonlyArray2<'py, f64>>,
}

impl PyModel<'_> {
    fn model(&self) -> PyResult<Model> {
        let prior = match self.prior.as_str() {
            "poisson" => VariancePrior::Poisson,
            "common" => VariancePrior::Common,
            "flat" => VariancePrior::Flat,
            "gamma" => VariancePrior::Shared(Family::Gamma),
            "inverse_gamma" => VariancePrior::Shared(Family::InverseGamma),
            "lognormal" => VariancePrior::Shared(Family::Lognormal),
            "trend" => VariancePrior::Shared(Family::Trend),
            other => return Err(raise(Error::Invalid(format!("unknown prior {other}")))),
        };
        Ok(Model {
            design: matrix(&self.design)?,
            offsets: self.offsets.to_vec()?,
            prior,
            presence_factor: self.presence_factor,
            centre_on: self.centre_on.as_ref().map(matrix).transpose()?,
        })
    }
}

#[derive(FromPyObject)]
pub enum PyRunLength {
    Fixed(Vec<usize>),
    Ess(f64),
}

#[pyfunction]
pub fn poisson_lognormal_fit<'py>(
    py: Python<'py>,
    model: PyModel,
    contrasts: PyReadonlyArray2<f64>,
    joint: Vec<PyReadonlyArray2<f64>>,
    length: PyRunLength,
    run: Run,
) -> PyResult<Bound<'py, PyDict>> {
    let (counts, model, contrasts, seed) = (model.counts.counts()?, model.model()?, matrix(&contrasts)?, run.seed);
    let joint = joint.iter().map(matrix).collect::<PyResult<Vec<_>>>()?;
    let length = match &length {
        PyRunLength::Fixed(lengths) => RunLength::Fixed(lengths),
        &PyRunLength::Ess(ess) => RunLength::Ess(ess),
    };
    let (features, hyperparameters, shift) = exec::run(py, &run, |job| {
        let posterior = Posterior::new(counts, &model, seed, job)?;
        let features = posterior.summarise(&contrasts, &joint, length)?;
        Ok((features, posterior.hyperparameters().to_vec(), posterior.shift().mean.clone()))
    })?;

    let out = PyDict::new(py);
    let by_feature = |name: &str, width: usize, values: Vec<f64>| {
        out.set_item(name, values.into_pyarray(py).reshape([features.len(), width])?)
    };
    let of_effects = |name: &str, field: fn(&Effect) -> f64| {
        by_feature(name, contrasts.height(), features.iter().flat_map(|one| &one.effects).map(field).collect())
    };
    of_effects("mean", |effect| effect.mean)?;
    of_effects("sd", |effect| effect.sd)?;
    of_effects("lower", |effect| effect.lower)?;
    of_effects("upper", |effect| effect.upper)?;
    of_effects("ln_p_value", |effect| effect.ln_p_value)?;
    of_effects("ess", |effect| effect.mixing.ess)?;
    of_effects("r_hat", |effect| effect.mixing.r_hat)?;
    by_feature(
        "ln_joint_p_value",
        joint.len(),
        features.iter().flat_map(|one| one.ln_joint_p_values.clone()).collect(),
    )?;
    out.set_item("variance", PyArray1::from_iter(py, features.iter().map(|one| one.variance)))?;
    out.set_item("lengths", features.iter().map(|one| one.length).collect::<Vec<_>>())?;
    out.set_item("shift", shift.into_pyarray(py))?;
    let sampled = PyDict::new(py);
    for parameter in hyperparameters {
        let shape = [parameter.draws.len() / parameter.chains, parameter.chains];
        let draws = parameter.draws.into_pyarray(py).reshape(shape)?;
        sampled.set_item(parameter.name, (draws, parameter.mixing.ess, parameter.mixing.r_hat))?;
    }
    out.set_item("hyperparameters", sampled)?;
    Ok(out)
}

#[pyfunction]
pub fn poisson_lognormal_draws<'py>(
    py: Python<'py>,
    model: PyModel,
    contrasts: PyReadonlyArray2<f64>,
    features: Vec<usize>,
    length: usize,
    run: Run,
) -> PyResult<Bound<'py, PyArray1<f32>>> {
    let (counts, model, contrasts, seed) = (model.counts.counts()?, model.model()?, matrix(&contrasts)?, run.seed);
    let draws = |job: &_| Ok(Posterior::new(counts, &model, seed, job)?.draws(&contrasts, &features, length)?.concat());
    Ok(exec::run(py, &run, draws)?.into_pyarray(py))
}
