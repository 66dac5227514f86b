//! The times of a Poisson process, given how many events it has.
//!
//! They are sorted uniform numbers. By Rényi's representation these can be made in ascending
//! order, so a row's events need never be in memory together.

use super::exp::exp_each;
use super::log::ln_each;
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
/// `remaining` counts each event and those after it in its row. The first row may be under way, as `clock`
/// says; it is left for the last.
pub fn arrivals(values: &mut [f64], remaining: &[u64], clock: &mut Clock) {
    // A float with these bits and a count in the others is greater by that count. The limit on rates keeps
    // counts below it.
    const TO_FLOAT: f64 = (1u64 << 52) as f64;
    let remaining = &remaining[..values.len()];
    vectorized!(_ => values.iter_mut().for_each(|value| *value = 1.0 - *value));
    ln_each(values);
    vectorized!(_ => for (value, remaining) in values.iter_mut().zip(remaining) {
        *value /= f64::from_bits(remaining | TO_FLOAT.to_bits()) - TO_FLOAT;
    });
    let Clock { mut log_left, mut share } = *clock;
    for (value, &remaining) in values.iter_mut().zip(remaining) {
        log_left += *value;
        *value = log_left;
        if remaining == 1 {
            std::hint::cold_path();
            log_left = 0.0;
        }
    }
    exp_each(values);
    // Rounding in the exponential must not put two events out of order, though it seldom does.
    let inversions = vectorized!(_ => {
        values.iter_mut().for_each(|value| *value = 1.0 - *value);
        (1..values.len()).map(|at| usize::from((remaining[at - 1] != 1) & (values[at] < values[at - 1]))).sum::<usize>()
    });
    if inversions > 0 || values.first().is_some_and(|&first| first < share) {
        for (value, &remaining) in values.iter_mut().zip(remaining) {
            *value = share.max(*value);
            share = if remaining == 1 { 0.0 } else { *value };
        }
    }
    *clock = Clock { log_left, share: values.last().copied().unwrap_or(share) };
}
