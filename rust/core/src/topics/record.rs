//! A chain's draws in bounded memory, and what several chains' draws say.

use crate::diagnostics::{Mixing, Ranked};
use crate::linalg::add_scaled;
use crate::simd::dispatch;
use crate::{Job, Result};

/// The posterior of one entry of θ or β.
#[derive(Debug, Clone, Copy)]
pub struct Summary {
    /// The mean of all draws.
    pub mean: f64,
    /// The standard deviation.
    pub std_error: f64,
    /// The ends of the central 95% interval.
    pub interval: [f64; 2],
    /// ESS and R-hat.
    pub mixing: Mixing,
}

/// The sum of all draws, and every `stride`-th one. The stride doubles whenever they become too many.
pub struct Record {
    sums: Vec<f64>,
    length: usize,
    draws: Vec<Vec<f32>>,
    stride: usize,
    most: usize,
}

impl Record {
    pub fn new(most: usize) -> Self {
        Self { sums: Vec::new(), length: 0, draws: Vec::new(), stride: 1, most: most.next_multiple_of(2) }
    }

    pub fn add(&mut self, draw: &[f64]) {
        self.sums.resize(draw.len(), 0.0);
        add_scaled(&mut self.sums, 1.0, draw);
        if self.length.is_multiple_of(self.stride) {
            if self.draws.len() == self.most {
                self.draws = std::mem::take(&mut self.draws).into_iter().step_by(2).collect();
                self.stride *= 2;
            }
            self.draws.push(draw.iter().map(|&proportion| proportion as f32).collect());
        }
        self.length += 1;
    }

    pub fn length(&self) -> usize {
        self.length
    }

    pub fn means(&self) -> Vec<f64> {
        self.sums.iter().map(|sum| sum / self.length as f64).collect()
    }
}

/// Each entry's summary, from the equally long records of several chains.
pub fn summarise(records: &[&Record], job: &Job) -> Result<Vec<Summary>> {
    // A run of entries is copied out of the draws together, which reads each cache line once.
    const RUN: usize = 32;
    let (entries, length) = (records[0].sums.len(), records[0].draws.len() * records.len());
    let runs = job.map(entries.div_ceil(RUN), |run| {
        let run = run * RUN..entries.min((run + 1) * RUN);
        let mut columns = vec![0.0; run.len() * length];
        for at in 0..length {
            let draw = &records[at % records.len()].draws[at / records.len()];
            columns[at..].iter_mut().step_by(length).zip(&draw[run.clone()]).for_each(|(to, &from)| *to = from);
        }
        let summary = |(entry, draws): (usize, &mut [f32])| {
            let sum: f64 = records.iter().map(|record| record.sums[entry]).sum();
            let mean = sum / (records[0].length * records.len()) as f64;
            let squares: f64 = draws.iter().map(|&draw| (f64::from(draw) - mean).powi(2)).sum();
            // The ranking squares the draws, and the square of a rare feature's relative abundance would underflow.
            draws.iter_mut().for_each(|draw| *draw = (f64::from(*draw) / mean) as f32);
            let ranked = dispatch!(simd => Ranked::new(simd, draws, records.len()));
            let interval = [0.025, 0.975].map(|tail| (mean * ranked.quantile(tail)).min(1.0));
            Summary { mean, std_error: (squares / (length - 1) as f64).sqrt(), interval, mixing: ranked.mixing }
        };
        Ok(run.zip(columns.chunks_exact_mut(length)).map(summary).collect::<Vec<_>>())
    })?;
    Ok(runs.concat())
}

/// The ESS that 95% of the entries reach, and the R-hat that this fraction of them stays under.
pub fn worst(summaries: &[Summary], fraction: f64) -> Mixing {
    let quantile = |value: fn(&Mixing) -> f64, fraction: f64| {
        let mut values: Vec<f64> = summaries.iter().map(|one| value(&one.mixing)).filter(|one| !one.is_nan()).collect();
        let place = (fraction * values.len().checked_sub(1)? as f64).ceil() as usize;
        Some(*values.select_nth_unstable_by(place, f64::total_cmp).1)
    };
    let ess = quantile(|mixing| -mixing.ess, 0.95).map_or(f64::INFINITY, |ess| -ess);
    Mixing { ess, r_hat: quantile(|mixing| mixing.r_hat, fraction).unwrap_or(1.0) }
}

/// Up to `count` of the draws that both records of a chain kept, evenly spread over the chains.
pub fn joint_draws(chains: &[&[Record; 2]], count: usize) -> Vec<Vec<f32>> {
    let stride = chains[0][0].stride.max(chains[0][1].stride);
    let each = chains[0][0].length.div_ceil(stride);
    let count = count.min(each * chains.len());
    let draw = |place: usize| {
        let place = place * each * chains.len() / count;
        chains[place / each].each_ref().map(|record| &record.draws[place % each * stride / record.stride][..]).concat()
    };
    (0..count).map(draw).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn thinning_keeps_even_steps_whole_means_and_pairs() {
        let mut records = [Record::new(100), Record::new(7)];
        (0..100).for_each(|number| records.iter_mut().for_each(|record| record.add(&[f64::from(number)])));
        assert_eq!(records[1].draws.concat(), [0.0, 16.0, 32.0, 48.0, 64.0, 80.0, 96.0]);
        assert_eq!(records[1].means(), [49.5]);
        assert_eq!(joint_draws(&[&records], 3), [[0.0, 0.0], [32.0, 32.0], [64.0, 64.0]]);
    }
}
