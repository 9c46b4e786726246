//! Drawing without replacement, at a cost that does not grow with the numbers.

use rand::RngExt;
use rand_distr::{Distribution, Hypergeometric};

use super::Stream;
use crate::gamma::ln_rising;

/// Up to this mean a draw walks up from zero, and up to this many factors the probability of zero is a plain product.
/// Both are judgements of which way is quicker.
const LARGEST_WALKED_MEAN: f64 = 30.0;
const MOST_MULTIPLIED: f64 = 12.0;

/// How many of `marked` items are among `drawn` that are taken from `total`.
pub fn hypergeometric(total: u64, marked: u64, drawn: u64, random: &mut Stream) -> u64 {
    if 2 * marked > total {
        return drawn - hypergeometric(total, total - marked, drawn, random);
    }
    if 2 * drawn > total {
        return marked - hypergeometric(total, marked, total - drawn, random);
    }
    let (all, few, many) = (total as f64, marked.min(drawn) as f64, marked.max(drawn) as f64);
    if few * many > LARGEST_WALKED_MEAN * all {
        return Hypergeometric::new(total, marked, drawn).expect("the mode is far from zero").sample(random);
    }
    // For a small mean, rand_distr's set-up takes time in the number of reads. This walks up from zero.
    if few == 0.0 {
        return 0;
    }
    let mut probability = if few <= MOST_MULTIPLIED {
        let falling = |from: f64| (0..few as u8).map(|k| from - f64::from(k)).product::<f64>();
        falling(all - many) / falling(all)
    } else {
        (ln_rising(all - many - few + 1.0, few) - ln_rising(all - few + 1.0, few)).exp()
    };
    let (mut left, mut count) = (random.random::<f64>(), 0.0);
    while left > probability && count < few && probability > 1e-300 {
        left -= probability;
        probability *= (few - count) * (many - count) / ((count + 1.0) * (all - many - few + count + 1.0));
        count += 1.0;
    }
    count as u64
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::random::{Purpose, stream};

    #[test]
    fn draws_follow_the_exact_probabilities() {
        const DRAWS: usize = 100_000;
        let ln_choose =
            |n: u64, k: u64| [n, k, n - k].map(|x| libm::lgamma(x as f64 + 1.0)).into_iter().reduce(|a, b| a - b);
        for (total, marked, drawn) in
            [(10, 3, 4), (10, 9, 8), (50_000_000, 40, 9_000_000), (900, 300, 80), (4000, 2500, 300)]
        {
            let mut random = stream(0, Purpose::Rarefying, 0);
            let draws: Vec<u64> = (0..DRAWS).map(|_| hypergeometric(total, marked, drawn, &mut random)).collect();
            for k in (marked + drawn).saturating_sub(total)..=marked.min(drawn) {
                let parts = [ln_choose(marked, k), ln_choose(total - marked, drawn - k), ln_choose(total, drawn)]
                    .map(Option::unwrap);
                let expected = (parts[0] + parts[1] - parts[2]).exp() * DRAWS as f64;
                let seen = draws.iter().filter(|&&draw| draw == k).count() as f64;
                assert!((seen - expected).abs() < 4.5 * expected.sqrt() + 2.0, "{total} {marked} {drawn} {k}");
            }
        }
    }
}
