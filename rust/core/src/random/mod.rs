//! Seeded random streams.
//!
//! A stream belongs to a work item (a feature, a chain, a permutation) and never to a thread, so the
//! number of threads cannot change a result.

mod hypergeometric;
mod lanes;

pub(crate) use hypergeometric::hypergeometric;
pub(crate) use lanes::LaneRandom;
use rand::SeedableRng;
pub use rand_chacha::ChaCha8Rng as Stream;

/// What a stream is for. Two uses of one seed, such as thinning a table and then fitting it, share nothing.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Purpose {
    Thinning,
    Hyperparameters,
    FeatureChains,
    TailIntegrals,
    Centring,
    PriorIntegral,
    Permutations,
    Simulations,
    Starts,
    Rarefying,
    FactorChains,
    Goodness,
}

pub(crate) fn stream(seed: u64, purpose: Purpose, item: usize) -> Stream {
    keyed_stream(seed, purpose, 0, item)
}

/// The stream of one of several variants of an item, such as the models of a feature. No two pairs of an item and a
/// variant share a stream, and adding a variant leaves the others' streams as they are.
pub(crate) fn variant_stream(seed: u64, purpose: Purpose, item: usize, variant: u8) -> Stream {
    /// This many variants are interleaved under one key. Another number would change seeded results.
    const VARIANTS_A_KEY: u8 = 4;
    let place = usize::from(VARIANTS_A_KEY) * item + usize::from(variant % VARIANTS_A_KEY);
    keyed_stream(seed, purpose, variant / VARIANTS_A_KEY, place)
}

fn keyed_stream(seed: u64, purpose: Purpose, series: u8, item: usize) -> Stream {
    let mut key = [0; 32];
    key[..8].copy_from_slice(&seed.to_le_bytes());
    (key[8], key[9]) = (purpose as u8, series);
    let mut stream = Stream::from_seed(key);
    stream.set_stream(item as u64);
    stream
}

#[cfg(test)]
pub(crate) fn seeded_cases(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { cases, rng_seed: RngSeed::Fixed(0), failure_persistence: None, ..Config::default() }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use rand::RngExt;

    use super::*;

    #[test]
    fn no_variant_of_any_item_shares_a_stream() {
        let pairs = (0..20).flat_map(|item| (0..=u8::MAX).map(move |variant| (item, variant)));
        let first = |(item, variant)| variant_stream(0, Purpose::Goodness, item, variant).random::<u64>();
        assert_eq!(pairs.map(first).collect::<BTreeSet<_>>().len(), 20 * 256);
    }
}
