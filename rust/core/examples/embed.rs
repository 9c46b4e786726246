//! Bayesian differential abundance from Rust alone: `cargo run --release --example embed`.
//!
//! The table is simulated. A second thread watches the job, and cancels it if it takes too long.

use std::f64::consts::LN_2;
use std::thread;
use std::time::{Duration, Instant};

use polyurn_core::centring::Centring;
use polyurn_core::poisson_lognormal::{Effect, Family, Model, Posterior, RunLength, VariancePrior};
use polyurn_core::{Counts, Job, Matrix, Result};
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use rand_distr::{Distribution, LogNormal, Poisson};

const FEATURES: usize = 80;
const GROUP_SIZE: usize = 8;
const SAMPLES: usize = 2 * GROUP_SIZE;
/// The first features are this many times as abundant in the second group.
const FOLD_CHANGE: f64 = 4.0;
const CHANGED: usize = 6;
/// The core's prior is the standard normal, so scaling the design by this makes it each coefficient's prior sd.
const PRIOR_SD: f64 = 10.0;
const PATIENCE: Duration = Duration::from_secs(300);

/// Features × samples, as compressed sparse rows.
struct Table {
    row_starts: Vec<i64>,
    columns: Vec<i32>,
    values: Vec<f64>,
}

fn simulate() -> Table {
    let mut random = ChaCha8Rng::seed_from_u64(0);
    let lognormal = |mean, sd| LogNormal::new(mean, sd).expect("the sd is finite");
    let depths: Vec<f64> = lognormal(0.0, 0.3).sample_iter(&mut random).take(SAMPLES).collect();
    let mut table = Table { row_starts: vec![0], columns: vec![], values: vec![] };
    for feature in 0..FEATURES {
        let abundance = lognormal(4.0, 1.0).sample(&mut random);
        for (sample, depth) in depths.iter().enumerate() {
            let change = if feature < CHANGED && sample >= GROUP_SIZE { FOLD_CHANGE } else { 1.0 };
            let rate = abundance * depth * change * lognormal(0.0, 0.4).sample(&mut random);
            let count = Poisson::new(rate).expect("the rate is positive").sample(&mut random);
            if count > 0.0 {
                table.columns.push(sample as i32);
                table.values.push(count);
            }
        }
        table.row_starts.push(table.values.len() as i64);
    }
    table
}

/// Each feature's natural-log fold change from the first group to the second.
fn fold_changes(table: &Table, job: &Job) -> Result<Vec<Effect>> {
    let counts = Counts::new(&table.row_starts, &table.columns, &table.values, SAMPLES)?;
    let mut depths = [0.0; SAMPLES];
    for (&sample, count) in table.columns.iter().zip(&table.values) {
        depths[sample as usize] += count;
    }
    let group = |side: f64| [PRIOR_SD, side * PRIOR_SD].repeat(GROUP_SIZE);
    let difference = Matrix::new(vec![0.0, PRIOR_SD], 2)?;
    let model = Model {
        design: Matrix::new([group(-0.5), group(0.5)].concat(), 2)?,
        offsets: depths.iter().map(|depth| (depth / depths[0]).ln()).collect(),
        prior: VariancePrior::Shared(Family::Trend),
        presence_factor: true,
        units: vec![],
        // The changed features move the depths too, so changes are measured against the typical feature.
        centring: Some(Centring { probes: difference.clone(), voters: FEATURES }),
    };
    let summaries = Posterior::new(counts, &model, 0, job)?.summarise(&difference, &[], RunLength::Ess(1000.0))?;
    Ok(summaries.into_iter().map(|mut summary| summary.effects.remove(0)).collect())
}

fn main() -> Result<()> {
    let (table, job, start) = (simulate(), Job::new(0)?, Instant::now());
    let effects = thread::scope(|scope| {
        let analysis = scope.spawn(|| fold_changes(&table, &job));
        while !analysis.is_finished() {
            thread::sleep(Duration::from_millis(100));
            let progress = job.progress();
            eprintln!("{}: {} of {}", progress.stage, progress.done, progress.total);
            if start.elapsed() > PATIENCE {
                job.cancel();
            }
        }
        analysis.join().expect("the core returns errors, and does not panic")
    })?;

    let mut ranked: Vec<(usize, Effect)> = effects.into_iter().enumerate().collect();
    ranked.sort_by(|a, b| a.1.ln_p_value.total_cmp(&b.1.ln_p_value));
    println!(
        "Simulated: the first {CHANGED} of {FEATURES} features have a log2 fold change of {}.",
        FOLD_CHANGE.log2()
    );
    println!("feature\tlog2_fold_change\tlower\tupper\tp_value");
    for (feature, effect) in &ranked[..CHANGED + 4] {
        let [mean, lower, upper] = [effect.mean, effect.lower, effect.upper].map(|value| value / LN_2);
        println!("{feature}\t{mean:.2}\t{lower:.2}\t{upper:.2}\t{:.1e}", effect.ln_p_value.exp());
    }
    Ok(())
}

#[test]
fn the_example_runs_and_finds_the_changes() -> Result<()> {
    let effects = fold_changes(&simulate(), &Job::new(0)?)?;
    let (changed, unchanged) = effects.split_at(CHANGED);
    assert!(
        changed.iter().all(|effect| effect.lower > 0.0 && (effect.mean - FOLD_CHANGE.ln()).abs() < 3.0 * effect.sd)
    );
    let missed = unchanged.iter().filter(|effect| effect.lower > 0.0 || effect.upper < 0.0).count();
    assert!(missed <= 10, "{missed} of {} intervals miss zero", unchanged.len());
    main()
}
