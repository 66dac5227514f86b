//! The sums of short rows of logits, eight at a time with one in each lane.
//!
//! Each lane does the arithmetic of [`weights`](super::weights) in the same order, so the results
//! have the same bits.

use std::ops::Range;

use fearless_simd::{f64x8, prelude::*};

use super::lanes::LANES;
use crate::kernels::{Bounds, Real, Rows, exp};
use crate::simd::vectorized;

/// A longer row is not summed from left to right.
const WIDEST: usize = 15;

/// Writes each row's largest logit and the sum of its weights. Returns the rows that are left: all
/// if they are not short and of one length, and else the last few and the tiles that hold a bad row.
pub(super) fn totals<T: Real>(rows: &Rows<T>, maxima: &mut [f64], totals: &mut [f64]) -> Vec<Range<usize>> {
    let all = rows.range();
    let mut left = Vec::new();
    let &Bounds::Fixed { width: width @ 1..=WIDEST, .. } = rows.bounds() else { return vec![all] };
    let end = all.end - all.len() % LANES;
    vectorized!(simd => {
        let unavailable = f64x8::splat(simd, f64::NEG_INFINITY);
        let mut classes = [unavailable; WIDEST];
        for first in (all.start..end).step_by(LANES) {
            let mut lanes: [&[T]; LANES] = [&[]; LANES];
            for (lane, values) in lanes.iter_mut().enumerate() {
                *values = &rows.onward(first)[lane * width..][..width];
            }
            let mut max = unavailable;
            let mut ordered = unavailable.simd_ge(unavailable);
            for (class, logits) in classes[..width].iter_mut().enumerate() {
                *logits = f64x8::from_fn(simd, |lane| lanes[lane][class].into());
                max = max.max(*logits);
                ordered &= logits.simd_ge(unavailable);
            }
            if !(ordered & max.abs().simd_lt(f64::INFINITY)).all_true() {
                left.push(first..first + LANES);
                continue;
            }
            let mut total = f64x8::splat(simd, 0.0);
            for &logits in &classes[..width] {
                total += exp::exp(logits - max, exp::DOUBLE);
            }
            max.store_slice(&mut maxima[first..first + LANES]);
            total.store_slice(&mut totals[first..first + LANES]);
        }
    });
    left.push(end..all.end);
    left
}
