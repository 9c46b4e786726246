//! One random generator in each SIMD lane.

use fearless_simd::{i32x16, u32x16};
use rand::Rng;

use super::Stream;
use crate::simd::*;

/// Sixteen xoshiro128+ generators (Blackman and Vigna).
#[derive(Clone)]
pub struct LaneRandom<S: Simd>([u32x16<S>; 4]);

impl<S: Simd> LaneRandom<S> {
    #[inline(always)]
    pub fn new(simd: S, mut seeds: Stream) -> Self {
        let mut state = [u32x16::splat(simd, 0); 4];
        for word in &mut state {
            word.as_mut_slice().fill_with(|| seeds.next_u32());
        }
        Self(state)
    }

    /// Uniform strictly between 0 and 1, from the 23 highest bits, which are the generator's best.
    #[inline(always)]
    pub fn uniform(&mut self) -> Lanes<S> {
        let [a, b, c, d] = self.0;
        let (c_mixed, d_mixed) = (c ^ a, d ^ b);
        self.0 = [a ^ d_mixed, b ^ c_mixed, c_mixed ^ (b << 9), (d_mixed << 11) | (d_mixed >> 21)];
        const SPACING: f32 = 1.0 / 8_388_608.0;
        ((a + d) >> 9).bitcast::<i32x16<S>>().to_float::<Lanes<S>>().mul_add(SPACING, SPACING / 2.0)
    }

    #[inline(always)]
    pub fn normal(&mut self) -> Lanes<S> {
        normal_quantile(self.uniform())
    }

    #[inline(always)]
    pub fn exponential(&mut self) -> Lanes<S> {
        -ln(self.uniform())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::random::{Purpose, stream};
    use crate::simd::testing::on_every_level;
    use crate::special::ln_normal_cdf;

    fn normals(count: usize) -> Vec<f32> {
        dispatch!(simd => {
            let mut random = LaneRandom::new(simd, stream(0, Purpose::FeatureChains, 0));
            (0..count / LANES).flat_map(|_| random.normal().to_array()).collect()
        })
    }

    #[test]
    fn normals_have_the_right_distribution_and_no_correlation() {
        let draws = normals(2_000_000);
        let count = draws.len() as f64;
        for z in [-4.0, -3.0, -1.5, -0.3, 0.0, 1.0, 2.5, 4.0] {
            let expected = ln_normal_cdf(z).exp();
            let seen = draws.iter().filter(|&&draw| f64::from(draw) < z).count() as f64 / count;
            assert!((seen - expected).abs() < 4.0 * (expected * (1.0 - expected) / count).sqrt(), "{z}");
        }
        for lag in [1, LANES, 2 * LANES, 4 * LANES] {
            let product: f64 = draws.iter().zip(&draws[lag..]).map(|(a, b)| f64::from(a * b)).sum();
            assert!(product.abs() < 4.0 * count.sqrt(), "{lag}");
        }
    }

    #[test]
    fn every_instruction_set_draws_the_same_numbers() {
        let runs = on_every_level(|| normals(4096));
        assert!(runs.iter().all(|run| run.iter().zip(&runs[0]).all(|(a, b)| (a - b).abs() < 1e-5)));
    }
}
