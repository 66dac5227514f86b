//! The times of a Poisson process, given how many events it has.
//!
//! They are sorted uniform numbers. By Rényi's representation these can be made in ascending
//! order, so a row's events need never be in memory together.

use std::ops::Range;

use fearless_simd::{f64x8, prelude::*};

use super::real::map_lanes;
use super::{exp, log};
use crate::simd::vectorized;

/// How far a row's process has come.
#[derive(Debug, Clone, Copy, Default)]
pub struct Clock {
    /// Minus the logarithm of the share of the interval that is left.
    elapsed: f64,
    share: f64,
}

/// Replaces each event's uniform number by the share of its interval that has passed.
///
/// `rows` gives each row's number of events and which of them these are. Only the first row may
/// be under way, as `clock` says; it is left for the last.
pub fn arrivals(
    values: &mut [f64],
    rows: impl Iterator<Item = (u64, Range<u64>)> + Clone,
    clock: &mut Clock,
) {
    vectorized!(simd => map_lanes(simd, values, #[inline(always)] |u| log::ln(f64x8::splat(simd, 1.0) - u)));
    let mut slots = values.iter_mut();
    for (count, ordinals) in rows.clone() {
        let mut elapsed = if ordinals.start == 0 { 0.0 } else { clock.elapsed };
        for (ordinal, value) in ordinals.zip(&mut slots) {
            elapsed -= *value / (count - ordinal) as i64 as f64;
            *value = -elapsed;
        }
        clock.elapsed = elapsed;
    }
    vectorized!(simd => map_lanes(simd, values, #[inline(always)] |x| exp::exp(x, exp::DOUBLE)));
    let mut slots = values.iter_mut();
    for (_, ordinals) in rows {
        let mut share = if ordinals.start == 0 { 0.0 } else { clock.share };
        for (_, value) in ordinals.zip(&mut slots) {
            // Rounding in the exponential must not put two events out of order.
            share = if 1.0 - *value > share { 1.0 - *value } else { share };
            *value = share;
        }
        clock.share = share;
    }
}
