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
/// An event is the one at its ordinal among `count(position)` of its row. The first row may be
/// under way, as `clock` says; it is left for the last.
pub fn arrivals(values: &mut [f64], ordinals: &[u64], count: impl Fn(usize) -> u64, clock: &mut Clock) {
    vectorized!(_ => values.iter_mut().for_each(|value| *value = 1.0 - *value));
    ln_each(values);
    let Clock { mut log_left, mut share } = *clock;
    for (at, (value, &ordinal)) in values.iter_mut().zip(ordinals).enumerate() {
        if ordinal == 0 {
            std::hint::cold_path();
            log_left = 0.0;
        }
        log_left += *value / (count(at) - ordinal) as i64 as f64;
        *value = log_left;
    }
    exp_each(values);
    // Rounding in the exponential must not put two events out of order, though it seldom does.
    let inversions = vectorized!(_ => {
        values.iter_mut().for_each(|value| *value = 1.0 - *value);
        let ordinals = &ordinals[..values.len()];
        (1..values.len()).map(|at| usize::from((ordinals[at] != 0) & (values[at] < values[at - 1]))).sum::<usize>()
    });
    if inversions > 0 || values.first().is_some_and(|&first| first < share) {
        for (value, &ordinal) in values.iter_mut().zip(ordinals) {
            share = if ordinal == 0 { *value } else { share.max(*value) };
            *value = share;
        }
    }
    *clock = Clock { log_left, share: values.last().copied().unwrap_or(share) };
}
