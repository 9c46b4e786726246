use numpy::{IntoPyArray, PyArray1, PyArray2, PyArrayMethods, PyReadonlyArray2};
use polyurn_core::Error;
use polyurn_core::poisson_lognormal::{
    Effect, Family, FeatureSummary, Hyperparameter, Model, Posterior, RunLength, VariancePrior,
};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::arrays::matrix;
use crate::exec::{self, Run, raise};
use crate::regression::{PyCentring, PyRegression, set_rows, set_shift_and_residuals};

/// `polyurn.abundance.methods.poisson_lognormal.Model`.
#[derive(FromPyObject)]
pub struct PyModel<'py> {
    regression: PyRegression<'py>,
    prior: String,
    presence_factor: bool,
    units: Vec<usize>,
}

const FAMILIES: [(&str, Family); 4] = [
    ("trend", Family::Trend),
    ("gamma", Family::Gamma),
    ("inverse_gamma", Family::InverseGamma),
    ("lognormal", Family::Lognormal),
];

fn prior_named(name: &str) -> PyResult<VariancePrior> {
    let shared = FAMILIES.map(|(name, family)| (name, VariancePrior::Shared(family)));
    let others =
        [("poisson", VariancePrior::Poisson), ("common", VariancePrior::Common), ("flat", VariancePrior::Flat)];
    let found = shared.into_iter().chain(others).find(|known| known.0 == name);
    found.map(|known| known.1).ok_or_else(|| raise(Error::Invalid(format!("unknown prior {name}"))))
}

impl PyModel<'_> {
    fn model(&self) -> PyResult<Model> {
        Ok(Model {
            design: matrix(&self.regression.design)?,
            offsets: self.regression.offsets.to_vec()?,
            prior: prior_named(&self.prior)?,
            presence_factor: self.presence_factor,
            units: self.units.clone(),
            centring: self.regression.centring.as_ref().map(PyCentring::get).transpose()?,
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
    let (counts, model, contrasts, seed) =
        (model.regression.counts.counts()?, model.model()?, matrix(&contrasts)?, run.seed);
    let joint = joint.iter().map(matrix).collect::<PyResult<Vec<_>>>()?;
    let length = match &length {
        PyRunLength::Fixed(lengths) => RunLength::Fixed(lengths),
        &PyRunLength::Ess(ess) => RunLength::Ess(ess),
    };
    let (features, hyperparameters, shift, clusters) = exec::run(py, &run, |job| {
        let posterior = Posterior::new(counts, &model, seed, job)?;
        let features = posterior.summarise(&contrasts, &joint, length)?;
        Ok((features, posterior.hyperparameters().to_vec(), posterior.shift().clone(), posterior.clusters()))
    })?;

    type Answers = for<'a> fn(&'a FeatureSummary) -> (&'a [Effect], &'a [f64]);
    let answers = |answers: Answers| -> PyResult<Bound<PyDict>> {
        let out = PyDict::new(py);
        let of_effects = |name: &str, field: fn(&Effect) -> f64| {
            set_rows(&out, name, &features, |one| answers(one).0.iter().map(field).collect())
        };
        of_effects("mean", |effect| effect.mean)?;
        of_effects("sd", |effect| effect.sd)?;
        of_effects("lower", |effect| effect.lower)?;
        of_effects("upper", |effect| effect.upper)?;
        of_effects("ln_p_value", |effect| effect.ln_p_value)?;
        set_rows(&out, "ln_joint_p_value", &features, |one| answers(one).1.to_vec())?;
        Ok(out)
    };
    let out = PyDict::new(py);
    out.set_item("centred", answers(|one| (&one.effects, &one.ln_joint_p_values))?)?;
    out.set_item("uncentred", answers(|one| (&one.uncentred_effects, &one.uncentred_ln_joint_p_values))?)?;
    set_rows(&out, "ess", &features, |one| one.effects.iter().map(|effect| effect.mixing.ess).collect())?;
    set_rows(&out, "r_hat", &features, |one| one.effects.iter().map(|effect| effect.mixing.r_hat).collect())?;
    set_rows(&out, "coefficients", &features, |one| one.coefficients.clone())?;
    set_rows(&out, "variance", &features, |one| vec![one.variance])?;
    set_rows(&out, "unit_share", &features, |one| vec![one.unit_correlation])?;
    set_shift_and_residuals(&out, shift, clusters, features.iter().map(|one| &one.residuals[..]))?;
    out.set_item("lengths", features.iter().map(|one| one.length).collect::<Vec<_>>())?;
    out.set_item("hyperparameters", sampled(py, hyperparameters)?)?;
    Ok(out)
}

fn sampled(py: Python<'_>, hyperparameters: Vec<Hyperparameter>) -> PyResult<Bound<'_, PyDict>> {
    let out = PyDict::new(py);
    for parameter in hyperparameters {
        let shape = [parameter.draws.len() / parameter.chains, parameter.chains];
        let draws = parameter.draws.into_pyarray(py).reshape(shape)?;
        out.set_item(parameter.name, (draws, parameter.mixing.ess, parameter.mixing.r_hat))?;
    }
    Ok(out)
}

/// For each feature the three quantiles of σ², the ESS and R-hat; and on request each family's fit.
#[pyfunction]
pub fn poisson_lognormal_variances<'py>(
    py: Python<'py>,
    model: PyModel,
    ess: f64,
    fit_families: bool,
    run: Run,
) -> PyResult<(Bound<'py, PyArray2<f64>>, Bound<'py, PyDict>)> {
    let (counts, model, seed) = (model.regression.counts.counts()?, model.model()?, run.seed);
    let (features, fits) = exec::run(py, &run, |job| {
        let posterior = Posterior::new(counts, &model, seed, job)?;
        let fits = FAMILIES.iter().filter(|_| fit_families).map(|&(_, family)| posterior.fit_family(family));
        Ok((posterior.summarise_variances(ess)?, fits.collect::<Result<Vec<_>, _>>()?))
    })?;
    let families = PyDict::new(py);
    for ((name, _), fit) in FAMILIES.into_iter().zip(fits) {
        families
            .set_item(name, (fit.ln_predictions.into_pyarray(py), fit.density, sampled(py, fit.hyperparameters)?))?;
    }
    let rows = features.iter().flat_map(|one| one.quantiles.into_iter().chain([one.mixing.ess, one.mixing.r_hat]));
    Ok((PyArray1::from_iter(py, rows).reshape([features.len(), 5])?, families))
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
    let (counts, model, contrasts, seed) =
        (model.regression.counts.counts()?, model.model()?, matrix(&contrasts)?, run.seed);
    let draws = |job: &_| Ok(Posterior::new(counts, &model, seed, job)?.draws(&contrasts, &features, length)?.concat());
    Ok(exec::run(py, &run, draws)?.into_pyarray(py))
}
