//! Newton's method for the parameters of a Dirichlet or Dirichlet-multinomial distribution.
//!
//! Both log likelihoods are a sum of one term for each class, less one term in the precision `Σ α`. So the
//! Hessian is diagonal plus rank one, and a step costs time linear in the classes (Minka 2000). Steps are
//! taken in `ln α`, where the equations are nearly linear at any precision.

// The constants of this file are all judgements.

/// The precision at which a fit stops: such data vary no more than rounding, or than multinomial counts.
pub const MOST_PRECISION: f64 = 1e13;
const LEAST_PRECISION: f64 = 1e-9;
/// How far below its maximum the log likelihood may be left.
const TOLERANCE: f64 = 1e-8;
/// The most steps of a full fit.
pub const MOST_STEPS: usize = 200;
/// The log precision moves within a trust region of this radius at first. When it turns back, the radius becomes twice
/// the last step, but neither more than it was nor less than this fraction of that, and then shrinks by this factor.
const FIRST_RADIUS: f64 = 1.0;
const LEAST_RADIUS_KEPT: f64 = 0.25;
const RADIUS_SHRINKAGE: f64 = 0.7;
/// The longest step of one `ln α`. The rational form of its exponential needs a step below 2.
const LONGEST_STEP: f64 = 1.5;

/// One class's equation at the current parameters.
#[derive(Debug, Clone, Copy, Default)]
pub struct Equation {
    /// Zero at the maximum, and positive while `α` is too small.
    pub residual: f64,
    /// The reciprocal of how fast the residual falls with `ln α`.
    pub inverse_slope: f64,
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

/// The equations at one point, summed with the mean proportions as weights.
pub struct Expansion {
    equations: Vec<Equation>,
    coupling: Coupling,
    precision: f64,
    mean_inverse_slope: f64,
}

impl Expansion {
    pub fn at(likelihood: &impl Likelihood, alpha: &[f64]) -> Self {
        Self::reusing(vec![Equation::default(); alpha.len()], likelihood, alpha)
    }

    fn reusing(mut equations: Vec<Equation>, likelihood: &impl Likelihood, alpha: &[f64]) -> Self {
        let (coupling, precision) = (likelihood.equations(alpha, &mut equations), alpha.iter().sum::<f64>());
        let mean_inverse_slope =
            alpha.iter().zip(&equations).map(|(alpha, one)| alpha * one.inverse_slope).sum::<f64>() / precision;
        Self { equations, coupling, precision, mean_inverse_slope }
    }

    /// The fraction of the curvature along the precision that the coupling leaves; positive at a maximum.
    fn remaining_curvature(&self) -> f64 {
        1.0 - self.coupling.slope * self.mean_inverse_slope
    }

    /// The variances of each `ln α` and of the log precision; infinite if the precision has no maximum.
    pub fn variances(&self, alpha: &[f64]) -> (Vec<f64>, f64) {
        let Coupling { slope, scale } = self.coupling;
        let shared = 1.0 / (self.precision * self.remaining_curvature().max(0.0) * scale);
        let own = |(alpha, one): (&f64, &Equation)| {
            one.inverse_slope / (alpha * scale) + one.inverse_slope * one.inverse_slope * slope * shared
        };
        (alpha.iter().zip(&self.equations).map(own).collect(), self.mean_inverse_slope * shared)
    }

    /// The log determinant of minus the Hessian in `ln α`.
    pub fn ln_determinant(&self, alpha: &[f64]) -> f64 {
        let diagonal = alpha
            .iter()
            .zip(&self.equations)
            .map(|(alpha, one)| (self.coupling.scale * alpha / one.inverse_slope).ln());
        diagonal.sum::<f64>() + self.remaining_curvature().ln()
    }
}

/// Moves `alpha` to the maximum, or for at most `steps` steps towards it.
pub fn maximise(likelihood: &impl Likelihood, alpha: &mut [f64], steps: usize) {
    let mut equations = vec![Equation::default(); alpha.len()];
    let (mut radius, mut last) = (FIRST_RADIUS, 0.0);
    for _ in 0..steps {
        let here = Expansion::reusing(equations, likelihood, alpha);
        let own_steps = alpha.iter().zip(&here.equations).map(|(alpha, one)| alpha * one.residual * one.inverse_slope);
        let mean_step = own_steps.sum::<f64>() / here.precision;
        // Where the likelihood is not concave along the precision, the step is as long as allowed, uphill.
        let newton = mean_step / here.remaining_curvature().max(1e-300);
        if newton * last < 0.0 {
            radius = radius.min(2.0 * last.abs()).max(LEAST_RADIUS_KEPT * radius) * RADIUS_SHRINKAGE;
        }
        let outside = if newton > 0.0 { here.precision >= MOST_PRECISION } else { here.precision <= LEAST_PRECISION };
        last = if outside { 0.0 } else { newton.clamp(-radius, radius) };

        // The proportions move as Newton's method says, given that step of the precision.
        let (level, mut gain) =
            (mean_step / here.mean_inverse_slope, (mean_step * last).abs() / here.mean_inverse_slope * here.precision);
        let mut longest = 0.0;
        for (alpha, one) in alpha.iter_mut().zip(&here.equations) {
            gain += *alpha * (one.residual - level).powi(2) * one.inverse_slope;
            let step = ((one.residual - level + last / here.mean_inverse_slope) * one.inverse_slope)
                .clamp(-LONGEST_STEP, LONGEST_STEP);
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
