//! Newton's method for the parameters of a Dirichlet or Dirichlet-multinomial distribution.
//!
//! Both log likelihoods are a sum of one term for each class, less one term in the precision `Σ α`. So the
//! Hessian is diagonal plus rank one, and a step costs time linear in the classes (Minka 2000). Steps are
//! taken in `ln α`, where the equations are nearly linear at any precision.

/// The precision at which a fit stops: such data vary no more than rounding, or than multinomial counts.
pub const MOST_PRECISION: f64 = 1e13;
const LEAST_PRECISION: f64 = 1e-9;
/// How far below its maximum the log likelihood may be left.
const TOLERANCE: f64 = 1e-8;

/// One class's equation at the current parameters.
#[derive(Debug, Clone, Copy, Default)]
pub struct Equation {
    /// Zero at the maximum, and positive while `α` is too small.
    pub residual: f64,
    /// The reciprocal of how fast the residual falls with `ln α`.
    pub give: f64,
}

/// What all classes' equations share.
#[derive(Debug, Clone, Copy)]
pub struct Coupling {
    /// How fast every residual rises with the log precision.
    pub slope: f64,
    /// The log likelihood's derivative by `α`, for each unit of residual.
    pub scale: f64,
}

/// A log likelihood of that form. Classes with `α = 0` are absent, and their equations are left at zero.
pub trait Likelihood {
    fn equations(&self, alpha: &[f64], equations: &mut [Equation]) -> Coupling;
    fn ln_likelihood(&self, alpha: &[f64]) -> f64;
}

/// The equations at one point, summed with the mean shares as weights.
pub struct Expansion {
    equations: Vec<Equation>,
    coupling: Coupling,
    precision: f64,
    mean_give: f64,
}

impl Expansion {
    pub fn at(likelihood: &impl Likelihood, alpha: &[f64]) -> Self {
        Self::reusing(vec![Equation::default(); alpha.len()], likelihood, alpha)
    }

    fn reusing(mut equations: Vec<Equation>, likelihood: &impl Likelihood, alpha: &[f64]) -> Self {
        let (coupling, precision) = (likelihood.equations(alpha, &mut equations), alpha.iter().sum::<f64>());
        let mean_give = alpha.iter().zip(&equations).map(|(alpha, one)| alpha * one.give).sum::<f64>() / precision;
        Self { equations, coupling, precision, mean_give }
    }

    /// The share of the curvature along the precision that the coupling leaves; positive at a maximum.
    fn firmness(&self) -> f64 {
        1.0 - self.coupling.slope * self.mean_give
    }

    /// The variances of each `ln α` and of the log precision; infinite if the precision has no maximum.
    pub fn variances(&self, alpha: &[f64]) -> (Vec<f64>, f64) {
        let Coupling { slope, scale } = self.coupling;
        let shared = 1.0 / (self.precision * self.firmness().max(0.0) * scale);
        let own = |(alpha, one): (&f64, &Equation)| one.give / (alpha * scale) + one.give * one.give * slope * shared;
        (alpha.iter().zip(&self.equations).map(own).collect(), self.mean_give * shared)
    }

    /// The log determinant of minus the Hessian in `ln α`.
    pub fn ln_determinant(&self, alpha: &[f64]) -> f64 {
        let diagonal =
            alpha.iter().zip(&self.equations).map(|(alpha, one)| (self.coupling.scale * alpha / one.give).ln());
        diagonal.sum::<f64>() + self.firmness().ln()
    }
}

/// Moves `alpha` to the maximum, or for at most `steps` steps towards it.
pub fn maximise(likelihood: &impl Likelihood, alpha: &mut [f64], steps: usize) {
    let mut equations = vec![Equation::default(); alpha.len()];
    let (mut reach, mut last) = (1.0f64, 0.0);
    for _ in 0..steps {
        let here = Expansion::reusing(equations, likelihood, alpha);
        let pushes = alpha.iter().zip(&here.equations).map(|(alpha, one)| alpha * one.residual * one.give);
        let push = pushes.sum::<f64>() / here.precision;
        // Where the likelihood is not concave along the precision, the step is as long as allowed, uphill.
        let newton = push / here.firmness().max(1e-300);
        if newton * last < 0.0 {
            reach = reach.min(2.0 * last.abs()).max(0.25 * reach) * 0.7;
        }
        let outside = if newton > 0.0 { here.precision >= MOST_PRECISION } else { here.precision <= LEAST_PRECISION };
        last = if outside { 0.0 } else { newton.clamp(-reach, reach) };

        // The shares move as Newton's method says, given that step of the precision.
        let (level, mut gain) = (push / here.mean_give, (push * last).abs() / here.mean_give * here.precision);
        let mut longest = 0.0;
        for (alpha, one) in alpha.iter_mut().zip(&here.equations) {
            gain += *alpha * (one.residual - level).powi(2) * one.give;
            let step = ((one.residual - level + last / here.mean_give) * one.give).clamp(-1.5, 1.5);
            *alpha *= (2.0 + step) / (2.0 - step);
            longest = if step.abs() > longest { step.abs() } else { longest };
        }
        // A Newton step leaves about its own gain times the square of its length.
        if gain * here.coupling.scale * longest * longest < TOLERANCE {
            return;
        }
        equations = here.equations;
    }
}
