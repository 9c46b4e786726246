use numpy::{IntoPyArray, PyArray1, PyArray2, PyReadonlyArray1, PyReadonlyArray2};
use polyurn_core::topics::{self, Model, Plan, Posterior, Summary};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::arrays::Sparse;
use crate::exec::{self, Run, raise};

/// `polyurn.latent.topics.modes.TopicProblem`.
#[derive(FromPyObject)]
pub struct Problem<'py> {
    counts: Sparse<'py>,
    topics: usize,
    alpha: f64,
    gamma: f64,
}

impl Problem<'_> {
    fn model(&self) -> PyResult<Model> {
        Model::new(&self.counts.counts()?, self.topics, self.alpha, self.gamma).map_err(raise)
    }
}

/// `polyurn.latent.topics.posterior.SamplingPlan`.
#[derive(FromPyObject)]
pub struct PyPlan {
    chains: usize,
    ess: f64,
    max_sweeps: usize,
}

impl From<PyPlan> for Plan {
    fn from(PyPlan { chains, ess, max_sweeps }: PyPlan) -> Self {
        Self { chains, ess, max_sweeps }
    }
}

type PyMode<'py> = (Bound<'py, PyArray1<f32>>, f64, f64, usize);

fn to_python(py: Python, posterior: Posterior) -> PyResult<Bound<PyDict>> {
    let (out, summaries) = (PyDict::new(py), PyDict::new(py));
    let column = |name: &str, value: fn(&Summary) -> f64| {
        summaries.set_item(name, posterior.summaries.iter().map(value).collect::<Vec<_>>().into_pyarray(py))
    };
    column("mean", |summary| summary.mean)?;
    column("std_error", |summary| summary.std_error)?;
    column("lower", |summary| summary.interval[0])?;
    column("upper", |summary| summary.interval[1])?;
    column("ess", |summary| summary.mixing.ess)?;
    column("r_hat", |summary| summary.mixing.r_hat)?;
    out.set_item("summaries", summaries)?;
    out.set_item("draws", PyArray2::from_vec2(py, &posterior.draws)?)?;
    out.set_item("chain_means", PyArray2::from_vec2(py, &posterior.chain_means)?)?;
    out.set_item("length", posterior.length)?;
    out.set_item("sweeps", posterior.sweeps)?;
    out.set_item("acceptance", posterior.acceptance)?;
    Ok(out)
}

#[pyfunction]
pub fn topic_modes<'py>(
    py: Python<'py>,
    problem: Problem,
    starts: Vec<usize>,
    origin: Option<PyReadonlyArray1<f32>>,
    moves: usize,
    run: Run,
) -> PyResult<Vec<PyMode<'py>>> {
    let (model, seed) = (problem.model()?, run.seed);
    let from = origin.as_ref().map(PyReadonlyArray1::as_slice).transpose()?;
    let modes = exec::run(py, &run, |job| model.search(&starts, from, moves, seed, job))?.into_iter();
    Ok(modes.map(|mode| (mode.amounts.into_pyarray(py), mode.ln_likelihood, mode.ln_posterior, mode.sweeps)).collect())
}

#[pyfunction]
pub fn match_topics(
    reference: PyReadonlyArray1<f32>,
    other: PyReadonlyArray1<f32>,
    topics: usize,
) -> PyResult<Vec<usize>> {
    topics::match_topics(reference.as_slice()?, other.as_slice()?, topics).map_err(raise)
}

#[pyfunction]
pub fn topic_posterior<'py>(
    py: Python<'py>,
    problem: Problem,
    mode: PyReadonlyArray1<f32>,
    plan: PyPlan,
    kept: usize,
    run: Run,
) -> PyResult<Bound<'py, PyDict>> {
    let (model, mode, seed) = (problem.model()?, mode.as_slice()?, run.seed);
    to_python(py, exec::run(py, &run, |job| model.sample(mode, plan.into(), kept, seed, job))?)
}

#[pyfunction]
pub fn topic_proportions<'py>(
    py: Python<'py>,
    problem: Problem,
    betas: PyReadonlyArray1<f32>,
    plan: PyPlan,
    run: Run,
) -> PyResult<Bound<'py, PyDict>> {
    let (model, betas, seed) = (problem.model()?, betas.as_slice()?, run.seed);
    to_python(py, exec::run(py, &run, |job| model.sample_given(betas, plan.into(), seed, job))?)
}

#[pyfunction]
pub fn topic_replicates<'py>(
    py: Python<'py>,
    thetas: PyReadonlyArray2<f32>,
    betas: PyReadonlyArray2<f32>,
    depths: Vec<u64>,
    count: usize,
    run: Run,
) -> PyResult<Bound<'py, PyArray2<f64>>> {
    let (thetas, betas, seed) = (thetas.as_array(), betas.as_array(), run.seed);
    let draws: Vec<_> =
        thetas.outer_iter().zip(betas.outer_iter()).filter_map(|(a, b)| a.to_slice().zip(b.to_slice())).collect();
    let tables = exec::run(py, &run, |job| topics::replicates(&draws, &depths, count, seed, job))?.into_iter();
    let rows: Vec<_> = tables.map(|table| [table.maxima, table.prevalences, table.richness].concat()).collect();
    Ok(PyArray2::from_vec2(py, &rows)?)
}
