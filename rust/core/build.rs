//! Tabulates, by quadrature, how far one cell's Poisson-lognormal likelihood is from its Laplace
//! approximation. `src/families/poisson_lognormal/correction.rs` interpolates the table.

use std::{env, fs, io, path::Path};

include!("src/families/poisson_lognormal/correction_grid.rs");

/// The log of the exact integral over the Laplace one, where `w = σ² × (the rate at the mode)`.
fn log_correction(log_w: f64, log_variance: f64) -> f64 {
    let (w, variance) = (log_w.exp(), log_variance.exp());
    let width = (variance / (1.0 + w)).sqrt();
    let integrand = |u: f64| (-((log_w + u).exp() - w * (1.0 + u) + u * u / 2.0) / variance).exp();
    // The trapezoid rule converges geometrically once a step resolves both the peak and the wall of e^u.
    let step = (0.5 * width).min(0.4);
    let side = |sign: f64| -> f64 {
        (1..).map(|k| integrand(sign * step * f64::from(k))).take_while(|&value| value > 1e-12).sum()
    };
    ((1.0 + side(1.0) + side(-1.0)) * step / (width * std::f64::consts::TAU.sqrt())).ln()
}

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rerun-if-changed=src/families/poisson_lognormal/correction_grid.rs");
    let half_step = f64::from(STEP) / 2.0;
    let mut bytes = Vec::new();
    for row in 0..=2 * ROWS {
        let log_variance = f64::from(FIRST_LOG_VARIANCE) + row as f64 * half_step;
        for column in 0..=2 * COLUMNS {
            let squeezed = f64::from(FIRST_SQUEEZED) + column as f64 * half_step;
            let log_w = squeezed / (1.0 + squeezed.min(0.0) / f64::from(SQUEEZE));
            bytes.extend((log_correction(log_w, log_variance) as f32).to_le_bytes());
        }
    }
    fs::write(Path::new(&env::var_os("OUT_DIR").expect("cargo sets OUT_DIR")).join("correction.bin"), bytes)
}
