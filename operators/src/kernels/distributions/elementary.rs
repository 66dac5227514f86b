//! The distributions whose quantiles have closed forms.

use super::tails::Tails;
use crate::kernels::log::ln_each;
use crate::simd::vectorized;

/// The quantiles of the exponential distribution with mean 1: -ln(`above`).
pub(super) fn exponentials(below: &[f64], above: &[f64], out: &mut [f64]) {
    out.copy_from_slice(above);
    ln_each(out);
    // Near 1, `above` has lost the last digits of `below`. The logarithm's slope is about 1 there.
    vectorized!(_ => for (out, (&below, &above)) in out.iter_mut().zip(below.iter().zip(above)) {
        *out = if below < 0.5 { below - (1.0 - above) } else { 0.0 } - *out;
    });
}

/// 1 / (1 + exp(-x)).
pub(crate) fn logistic(x: f64) -> f64 {
    let small = libm::exp(-x.abs());
    if x < 0.0 { small / (1.0 + small) } else { 1.0 / (1.0 + small) }
}

pub(super) fn triangular_quantile([low, mode, high]: [f64; 3], tails: Tails) -> f64 {
    let width = high - low;
    // The shares of the width between the quantile and the ends, for one that is below the mode.
    let shares = |Tails { below, above }, rising: f64, falling: f64| {
        let from_start = below.sqrt() * rising.sqrt();
        [from_start, (above + below * falling) / (1.0 + from_start)]
    };
    let rising = (mode - low) / width;
    let falling = (high - mode) / width;
    let [from_low, from_high] = if (Tails { below: rising, above: falling }).reaches(tails) {
        shares(tails, rising, falling)
    } else {
        let [from_high, from_low] = shares(tails.flipped(), falling, rising);
        [from_low, from_high]
    };
    if from_low < from_high { low + width * from_low } else { high - width * from_high }
}

pub(super) fn triangular_tails([low, mode, high]: [f64; 3], x: f64) -> Tails {
    let outer = |distance: f64, side: f64| Tails::from_below(distance / (high - low) * (distance / side));
    match x {
        _ if x <= low => Tails::START,
        _ if x >= high => Tails::END,
        _ if x <= mode => outer(x - low, mode - low),
        _ => outer(high - x, high - mode).flipped(),
    }
}
