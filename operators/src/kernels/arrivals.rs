//! The times of a Poisson process, given how many events it has.
//!
//! They are sorted uniform numbers. By Rényi's representation these can be made in ascending
//! order, so a row's events need never be in memory together.

use fearless_simd::{f64x8, prelude::*};

use super::real::map_lanes;
use super::{exp, log};
use crate::simd::vectorized;

/// How far a row's process has come.
#[derive(Debug, Clone, Copy, Default, serde::Serialize, serde::Deserialize)]
pub struct Clock {
    /// The logarithm of the share of the interval that is left.
    log_left: f64,
    share: f64,
}

/// Replaces each event's uniform number by the share of its interval that has passed.
///
/// An event is the one at its ordinal among `count(position)` of its row. The first row may be
/// under way, as `clock` says; it is left for the last.
pub fn arrivals(values: &mut [f64], ordinals: &[u64], count: impl Fn(usize) -> u64, clock: &mut Clock) {
    vectorized!(simd => map_lanes(simd, values, #[inline(always)] |u| log::ln(f64x8::splat(simd, 1.0) - u)));
    let Clock { mut log_left, mut share } = *clock;
    // Rows are too short to predict their ends, so running values restart without a branch.
    for (at, (value, &ordinal)) in values.iter_mut().zip(ordinals).enumerate() {
        log_left = log_left * f64::from(ordinal != 0) + *value / (count(at) - ordinal) as i64 as f64;
        *value = log_left;
    }
    vectorized!(simd => map_lanes(simd, values, #[inline(always)] |x| -exp::exp(x, exp::DOUBLE) + 1.0));
    for (value, &ordinal) in values.iter_mut().zip(ordinals) {
        // Rounding in the exponential must not put two events out of order.
        share =
            f64::from_bits((share.to_bits() & u64::from(ordinal != 0).wrapping_neg()).max(value.to_bits()));
        *value = share;
    }
    *clock = Clock { log_left, share };
}
