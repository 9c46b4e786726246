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
    let mut key = [0; 32];
    key[..8].copy_from_slice(&seed.to_le_bytes());
    key[8] = purpose as u8;
    let mut stream = Stream::from_seed(key);
    stream.set_stream(item as u64);
    stream
}

#[cfg(test)]
pub(crate) fn seeded_cases(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { cases, rng_seed: RngSeed::Fixed(0), failure_persistence: None, ..Config::default() }
}
