//! Parts of the logarithm of the gamma function, in forms in which nothing large cancels.

use std::f64::consts::TAU;

use libm::{expm1, lgamma, log, log1p};

/// Stirling's series in 1/x, 1/x³ and so on. From `LARGE` on, the next term is below 1e-17.
const STIRLING: [f64; 6] =
    [1.0 / 12.0, -1.0 / 360.0, 1.0 / 1260.0, -1.0 / 1680.0, 1.0 / 1188.0, -691.0 / 360_360.0];
const LARGE: f64 = 15.0;

/// ln Γ(x), less Stirling's approximation to it.
pub(super) fn stirling_error(x: f64) -> f64 {
    if x < LARGE {
        return lgamma(x) - (x - 0.5) * log(x) + x - 0.5 * log(TAU);
    }
    STIRLING.iter().rev().fold(0.0, |sum, term| sum / (x * x) + term) / x
}

/// ln Γ(x + step) - ln Γ(x), good to about 1e-15 of `step` however small that is.
pub(super) fn log_gamma_step(mut x: f64, step: f64) -> f64 {
    let mut sum = 0.0;
    while x < LARGE {
        sum -= log1p(step / x);
        x += 1.0;
    }
    let growth = log1p(step / x);
    let mut power = 1.0 / x;
    for (term, exponent) in STIRLING.iter().zip([1.0, 3.0, 5.0, 7.0, 9.0, 11.0]) {
        sum += term * power * expm1(-exponent * growth);
        power /= x * x;
    }
    sum + (x - 0.5) * growth + step * log(x + step) - step
}

/// ln(1 + x) - x, for |x| up to a half, from the series of atanh(x / (2 + x)).
pub(super) fn log1p_less_x(x: f64) -> f64 {
    let ratio = x / (2.0 + x);
    let square = ratio * ratio;
    let series = (1..18).rev().fold(0.0, |sum, term| sum * square + 1.0 / f64::from(2 * term + 1));
    ratio * (2.0 * square * series - x)
}
