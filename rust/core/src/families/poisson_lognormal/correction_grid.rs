// The grid of the correction table, shared by `build.rs` and `correction.rs`.
// Negative values x of ln w are squeezed to x / (1 − x / SQUEEZE): a large σ reaches far down, slowly.
// The spacing is a judgement; a test in `laplace.rs` holds the error to 1e-4 of the log likelihood.
const SQUEEZE: f32 = 16.0;
const STEP: f32 = 0.25;
const FIRST_SQUEEZED: f32 = -15.75;
const COLUMNS: usize = 143;
const FIRST_LOG_VARIANCE: f32 = -8.0;
const ROWS: usize = 70;
