//! Where events lie in their intervals.

use crate::arrays::{Rearrangement, Runs};
use crate::kernels::arrivals::{Clock, arrivals};
use crate::kernels::{Bounds, Draws, Uniforms};

/// The share of its interval that has passed at each event. There is a run for each interval, and `counts` has
/// all of each one's events. `clock` goes from one call to the next, as an interval may too.
pub(super) fn shares(runs: &Runs, counts: &[i64], uniforms: Uniforms, clock: &mut Clock) -> Vec<f64> {
    if runs.first_ordinal == 0 {
        *clock = Clock::default();
    }
    let bounds = Bounds::Fixed { rows: runs.count(), width: 1 };
    let mut shares = Draws { bounds: &bounds, uniforms }.uniforms(0..runs.count());
    // A row that is kept without events has one that stands for it.
    arrivals(&mut shares, &runs.spread(|row| counts[row].max(1) as u64, u64::wrapping_sub), clock);
    shares
}
