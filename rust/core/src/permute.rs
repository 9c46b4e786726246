//! The permutations of a permutation test, and its p-value.
//!
//! ```text
//! p = #{T* ≥ T} / B over all B permutations,   p = (1 + #{T* ≥ T}) / (1 + B) over B random ones
//! ```

use rand::seq::SliceRandom;

use crate::error::require;
use crate::random::{Purpose, Stream, stream};
use crate::{Job, Result};

/// Statistics this close, relative to their size, are tied: the same one can round differently. A judgement.
const TIE: f64 = 1e-9;
/// The permutations that share a random stream. A judgement; another number would change seeded results.
const CHUNK: usize = 64;

/// Which permutations of the labels leave the null hypothesis's distribution unchanged.
#[derive(Debug, Clone, Copy)]
pub enum PermutationScheme<'a> {
    /// Any: the samples are independent.
    Free,
    /// Only among the samples of each unit, such as a pair. The slice holds each sample's unit.
    WithinUnits(&'a [usize]),
    /// Whole units, of any sizes, trade labels. Labels must be constant within each.
    BetweenUnits(&'a [usize]),
    /// Exactly these, one after another: sample `j` takes the label of sample `row[j]`.
    Given(&'a [usize]),
}

/// The permutations that a test goes through.
///
/// Each is a list of *sources*: sample `j` takes the label, or the row of the design, of sample `sources[j]`.
/// When unequal units trade labels, a source can appear more than once.
#[derive(Debug, Clone)]
pub struct Permutations {
    /// The samples whose labels move, block by block. Labels move only within a block.
    movers: Vec<usize>,
    block_ends: Vec<usize>,
    /// For each sample, the place in `movers` that it follows.
    follows: Vec<usize>,
    /// Every permutation of `movers`, unless they are drawn at random.
    listed: Vec<usize>,
    count: usize,
    exact: bool,
    seed: u64,
}

impl Permutations {
    /// All distinct permutations of `labels` if there are at most `most + 1`, and else `most` random ones.
    ///
    /// `interchangeable` says that the statistic depends on which samples share a label but not on its name.
    /// Permutations that only rename equally large groups then count as one.
    pub fn new(
        scheme: PermutationScheme,
        labels: &[usize],
        interchangeable: bool,
        most: usize,
        seed: u64,
    ) -> Result<Self> {
        let samples = labels.len();
        require(samples > 0 && most > 0, "a permutation test needs samples and at least one permutation")?;
        let everyone: Vec<usize> = (0..samples).collect();
        let mut permutations = Self {
            movers: everyone.clone(),
            block_ends: vec![samples],
            follows: everyone.clone(),
            listed: Vec::new(),
            count: most,
            exact: false,
            seed,
        };
        match scheme {
            PermutationScheme::Free => {}
            PermutationScheme::Given(rows) => {
                let complete = !rows.is_empty() && rows.len().is_multiple_of(samples);
                require(
                    complete && rows.iter().all(|&source| source < samples),
                    "each permutation must list every sample",
                )?;
                return Ok(Self { listed: rows.to_vec(), count: rows.len() / samples, ..permutations });
            }
            PermutationScheme::WithinUnits(units) | PermutationScheme::BetweenUnits(units) => {
                require(units.len() == samples, "each sample needs a unit")?;
                let mut order = everyone;
                order.sort_by_key(|&sample| units[sample]);
                (permutations.movers, permutations.block_ends) = (Vec::new(), Vec::new());
                for unit in order.chunk_by(|&a, &b| units[a] == units[b]) {
                    permutations.add_unit(unit, labels, matches!(scheme, PermutationScheme::BetweenUnits(_)))?;
                }
            }
        }
        let interchangeable = interchangeable && permutations.block_ends.len() == 1;
        if let Some(listed) = permutations.enumerate(labels, interchangeable, most.saturating_add(1)) {
            permutations =
                Self { count: listed.len() / permutations.movers.len(), listed, exact: true, ..permutations };
        }
        Ok(permutations)
    }

    fn add_unit(&mut self, unit: &[usize], labels: &[usize], between_units: bool) -> Result<()> {
        if between_units {
            require(unit.iter().all(|&sample| labels[sample] == labels[unit[0]]), "a unit has several labels")?;
            self.block_ends.clear();
        }
        for (place, &sample) in unit.iter().enumerate() {
            if place == 0 || !between_units {
                self.movers.push(sample);
            }
            self.follows[sample] = self.movers.len() - 1;
        }
        self.block_ends.push(self.movers.len());
        Ok(())
    }

    fn blocks(&self) -> impl Iterator<Item = std::ops::Range<usize>> {
        [0].into_iter().chain(self.block_ends.iter().copied()).zip(&self.block_ends).map(|(start, &end)| start..end)
    }

    fn enumerate(&self, labels: &[usize], interchangeable: bool, most: usize) -> Option<Vec<usize>> {
        let ln_factorial = |count: usize| libm::lgamma(count as f64 + 1.0);
        let groups_of = |block: &[usize]| {
            let mut sorted = block.to_vec();
            sorted.sort_by_key(|&sample| labels[sample]);
            let mut groups: Vec<Vec<usize>> = sorted.chunk_by(|&a, &b| labels[a] == labels[b]).map(Vec::from).collect();
            groups.sort_by_key(Vec::len);
            groups
        };
        let blocks: Vec<Vec<Vec<usize>>> = self.blocks().map(|block| groups_of(&self.movers[block])).collect();
        let mut ln_count = 0.0;
        for groups in &blocks {
            ln_count += ln_factorial(groups.iter().map(Vec::len).sum());
            ln_count -= groups.iter().map(|group| ln_factorial(group.len())).sum::<f64>();
            let renamings = groups.chunk_by(|a, b| a.len() == b.len()).map(|alike| ln_factorial(alike.len()));
            ln_count -= if interchangeable { renamings.sum() } else { 0.0 };
        }
        if ln_count > (most as f64 + 0.5).ln() {
            return None;
        }
        let arrangements: Vec<_> = blocks.iter().map(|groups| arrangements(groups, interchangeable)).collect();
        let mut listed = Vec::new();
        for mut index in 0..arrangements.iter().map(Vec::len).product() {
            for block in &arrangements {
                listed.extend(&block[index % block.len()]);
                index /= block.len();
            }
        }
        Some(listed)
    }

    /// The number of permutations.
    pub fn count(&self) -> usize {
        self.count
    }

    /// Whether they are all that there are, the observed one among them.
    pub fn is_exact(&self) -> bool {
        self.exact
    }

    pub(crate) fn require_samples(&self, samples: usize) -> Result<()> {
        require(self.follows.len() == samples, "the permutations are of another number of samples")
    }

    /// The sources of each permutation from `first` on. Random ones are drawn from `random`.
    pub(crate) fn sources(&self, first: usize, mut random: Stream) -> impl Iterator<Item = Vec<usize>> {
        let mut movers = self.movers.clone();
        (first..self.count).map(move |index| {
            if self.listed.is_empty() {
                self.blocks().for_each(|block| movers[block].shuffle(&mut random));
            } else {
                movers.copy_from_slice(&self.listed[index * self.movers.len()..][..self.movers.len()]);
            }
            self.follows.iter().map(|&place| movers[place]).collect()
        })
    }

    /// Hands the permutations to `work` in chunks of up to 64, on the threads. The chunks keep their order.
    pub fn map_chunks<T: Send>(&self, job: &Job, work: impl Fn(&[Vec<usize>]) -> Result<T> + Sync) -> Result<Vec<T>> {
        job.stage("permuting", self.count.div_ceil(CHUNK), |chunk| {
            let random = stream(self.seed, Purpose::Permutations, chunk);
            work(&self.sources(chunk * CHUNK, random).take(CHUNK).collect::<Vec<_>>())
        })
    }

    /// The p-value when this many permutations give a statistic [as extreme](is_as_extreme) as the observed one.
    pub fn p_value(&self, extreme: usize) -> f64 {
        p_value_of_count(extreme, self.count, self.exact)
    }

    /// The test of `observed` against the statistic of each permutation.
    pub fn test(&self, observed: f64, null: Vec<f64>) -> PermutationTest {
        let p_value = p_value(observed, &null, self.exact);
        PermutationTest { statistic: observed, p_value, null, exact: self.exact }
    }
}

/// The outcome of a permutation test that rejects for large statistics.
#[derive(Debug, Clone, PartialEq)]
pub struct PermutationTest {
    /// The observed statistic.
    pub statistic: f64,
    /// The proportion of the permutations, the observed one among them, with a statistic at least as large.
    pub p_value: f64,
    /// The statistic of each permutation.
    pub null: Vec<f64>,
    /// Whether all permutations were gone through.
    pub exact: bool,
}

/// The p-value of `observed` among the statistics of all permutations, if `exact`, or of random ones.
pub fn p_value(observed: f64, null: &[f64], exact: bool) -> f64 {
    p_value_of_count(null.iter().filter(|&&statistic| is_as_extreme(statistic, observed)).count(), null.len(), exact)
}

fn p_value_of_count(extreme: usize, count: usize, exact: bool) -> f64 {
    let observed = usize::from(!exact);
    (extreme + observed) as f64 / (count + observed) as f64
}

/// Whether `statistic` is at least `observed`, allowing for rounding.
#[inline]
pub fn is_as_extreme(statistic: f64, observed: f64) -> bool {
    statistic >= observed * (1.0 - TIE.copysign(observed)) - TIE
}

/// Every distinct order of the groups' labels, as members of the groups. `groups` rise in size, and of two
/// interchangeable ones the earlier must appear first.
fn arrangements(groups: &[Vec<usize>], interchangeable: bool) -> Vec<Vec<usize>> {
    let length: usize = groups.iter().map(Vec::len).sum();
    let (mut used, mut chosen, mut members) = (vec![0; groups.len()], Vec::new(), Vec::new());
    let (mut found, mut next) = (Vec::new(), 0);
    loop {
        let waits = |g: usize| interchangeable && g > 0 && groups[g - 1].len() == groups[g].len() && used[g - 1] == 0;
        if let Some(group) = (next..groups.len()).find(|&g| used[g] < groups[g].len() && !waits(g)) {
            members.push(groups[group][used[group]]);
            chosen.push(group);
            (used[group], next) = (used[group] + 1, 0);
            if members.len() == length {
                found.push(members.clone());
            }
        } else if let Some(group) = chosen.pop() {
            members.pop();
            (used[group], next) = (used[group] - 1, group + 1);
        } else {
            return found;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;

    use super::*;

    /// How often each labelling comes up.
    fn labellings(
        scheme: PermutationScheme,
        labels: &[usize],
        interchangeable: bool,
        most: usize,
    ) -> BTreeMap<Vec<usize>, usize> {
        let permutations = Permutations::new(scheme, labels, interchangeable, most, 0).unwrap();
        let mut seen = BTreeMap::new();
        for sources in permutations.map_chunks(&Job::new(2).unwrap(), |chunk| Ok(chunk.to_vec())).unwrap().concat() {
            *seen.entry(sources.iter().map(|&source| labels[source]).collect()).or_default() += 1;
        }
        seen
    }

    #[test]
    fn each_design_has_its_known_number_of_labellings() {
        let units = [0, 0, 0, 1, 2, 2, 3, 3];
        assert_eq!(labellings(PermutationScheme::Free, &[0, 0, 0, 0, 1, 1, 1, 1], false, 69).len(), 70);
        assert_eq!(labellings(PermutationScheme::Free, &[0, 0, 1, 1, 2, 2], true, 99).len(), 15);
        assert_eq!(labellings(PermutationScheme::Free, &[0, 0, 1, 1, 2, 2, 2], true, 999).len(), 105);
        assert_eq!(labellings(PermutationScheme::WithinUnits(&units), &[0, 1, 2, 0, 0, 1, 1, 1], true, 99).len(), 12);
        let between_units = labellings(PermutationScheme::BetweenUnits(&units), &[0, 0, 0, 0, 1, 1, 1, 1], false, 99);
        assert_eq!(between_units.len(), 6);
        assert!(between_units.contains_key(&vec![1, 1, 1, 0, 0, 0, 1, 1]));
        assert!(
            Permutations::new(PermutationScheme::BetweenUnits(&units), &[0, 1, 0, 0, 1, 1, 1, 1], false, 99, 0)
                .is_err()
        );
    }

    #[test]
    fn random_permutations_are_uniform_over_the_allowed_ones() {
        let (units, labels): (Vec<usize>, Vec<usize>) = (0..40).map(|sample| (sample % 20, sample / 20)).unzip();
        let seen = labellings(PermutationScheme::WithinUnits(&units), &labels, false, 16_000);
        let mut first_three = [0.0f64; 8];
        for (labelling, times) in seen {
            assert!((0..20).all(|unit| labelling[unit] != labelling[unit + 20]));
            first_three[labelling[0] + 2 * labelling[1] + 4 * labelling[2]] += times as f64;
        }
        assert!(first_three.iter().all(|times| (times - 2000.0).abs() < 150.0), "{first_three:?}");
    }

    #[test]
    fn ties_count_and_a_random_test_counts_the_observed_labelling() {
        let given = Permutations::new(PermutationScheme::Given(&[1, 0, 0, 1, 1, 0]), &[0, 1], false, 1, 0).unwrap();
        assert_eq!(given.test(0.3, vec![0.1 + 0.2 - 1e-12, 0.2, 0.2]).p_value, 0.5);
        assert_eq!(given.test(f64::INFINITY, vec![f64::INFINITY; 3]).p_value, 1.0);
    }

    proptest! {
        #![proptest_config(crate::random::seeded_cases(60))]
        #[test]
        fn enumeration_gives_every_allowed_labelling_once(design in prop::collection::vec((0..3usize, 0..3usize), 1..7)) {
            let (units, labels): (Vec<usize>, Vec<usize>) = design.into_iter().unzip();
            let by_unit = |labels: &[usize]| {
                let mut pairs: Vec<_> = units.iter().copied().zip(labels.iter().copied()).collect();
                pairs.sort_unstable();
                pairs
            };
            let all = (0..3usize.pow(labels.len() as u32))
                .map(|code| (0..labels.len() as u32).map(|place| code / 3usize.pow(place) % 3).collect::<Vec<_>>());
            let allowed: BTreeMap<_, _> = all.filter(|other| by_unit(other) == by_unit(&labels)).map(|other| (other, 1)).collect();
            prop_assert_eq!(labellings(PermutationScheme::WithinUnits(&units), &labels, false, 999), allowed);
        }
    }
}
