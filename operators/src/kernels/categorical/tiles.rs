//! Short rows of logits, eight at a time with one in each lane.
//!
//! Each lane does the arithmetic of [`weights`](super::weights) and [`gumbel`](super::gumbel) in
//! the same order, so the results have the same bits.

use std::ops::Range;

use fearless_simd::{f64x8, prelude::*, u64x8};

use super::gumbel::{Gumbel, factors};
use super::weights::inverse;
use crate::kernels::{Bounds, Real, Rows, exp};
use crate::random::{Stream, child, philox};
use crate::simd::vectorized;

const LANES: usize = 8;
/// A longer row is not summed from left to right.
const WIDEST: usize = 15;

/// Eight rows that are known to be distributions.
struct Tile<'a, S: Simd> {
    /// Each class's logits.
    classes: &'a [f64x8<S>],
    max: f64x8<S>,
}

impl<S: Simd> Tile<'_, S> {
    #[inline(always)]
    fn weights(&self, class: usize, inverse: f64) -> f64x8<S> {
        exp::exp((self.classes[class] - self.max) * inverse, exp::DOUBLE)
    }
}

/// Visits whole tiles with their first rows. Returns the rows that are left: all if they are not
/// short and of one length, and else the last few and the tiles that hold a bad row.
#[inline(always)]
fn each_tile<S: Simd, T: Real>(
    simd: S,
    rows: &Rows<T>,
    mut visit: impl FnMut(usize, Tile<S>),
) -> Vec<Range<usize>> {
    let (all, mut left) = (rows.range(), Vec::new());
    let &Bounds::Fixed { width: width @ 1..=WIDEST, .. } = rows.bounds() else { return vec![all] };
    let unavailable = f64x8::splat(simd, f64::NEG_INFINITY);
    let (mut classes, end) = ([unavailable; WIDEST], all.end - all.len() % LANES);
    for first in (all.start..end).step_by(LANES) {
        let values = &rows.onward(first)[..LANES * width];
        let (mut max, mut ordered) = (unavailable, unavailable.simd_ge(unavailable));
        for (class, logits) in classes[..width].iter_mut().enumerate() {
            *logits = f64x8::from_fn(simd, |lane| values[lane * width + class].into());
            (max, ordered) = (max.max(*logits), ordered & logits.simd_ge(unavailable));
        }
        match (ordered & max.abs().simd_lt(f64::INFINITY)).all_true() {
            true => visit(first, Tile { classes: &classes[..width], max }),
            false => left.push(first..first + LANES),
        }
    }
    left.push(end..all.end);
    left
}

/// Writes one Gumbel-max draw for each row, at a temperature above 0. Returns the rows left.
pub(super) fn winners<T: Real>(
    rows: &Rows<T>,
    temperature: f64,
    gumbel: &Gumbel,
    out: &mut [i32],
) -> Vec<Range<usize>> {
    let (inverse, [_, counter_high]) = (inverse(temperature), Stream::private_counter(0, 0, 0));
    vectorized!(simd => {
        let keys = philox::round_keys(simd, gumbel.stream.key());
        let mut noise = [keys[0][0]; WIDEST];
        each_tile(simd, rows, #[inline(always)] |first, tile| {
            let children = u64x8::from_fn(simd, |lane| child(gumbel.ids.get(first + lane), 0));
            let noise = &mut noise[..tile.classes.len()];
            // Apart, the loops are short enough for the processor to overlap their classes.
            for (class, noise) in noise.iter_mut().enumerate() {
                let words = match gumbel.labels {
                    None => u64x8::splat(simd, class as u64),
                    Some((words, starts)) => u64x8::from_fn(simd, |lane| words[starts[first + lane] + class]),
                };
                (*noise, _) = philox::rounds(&keys, (children + words, u64x8::splat(simd, counter_high)));
            }
            for noise in noise.iter_mut() {
                *noise = factors(*noise).to_bits();
            }
            let (mut best, mut winner) = (f64x8::splat(simd, 0.0), f64x8::splat(simd, 0.0));
            for (class, &noise) in noise.iter().enumerate() {
                let product = tile.weights(class, inverse) * f64x8::from_bits(noise);
                winner = product.simd_gt(best).select(f64x8::splat(simd, class as f64), winner);
                best = best.max(product);
            }
            out[first..first + LANES].copy_from_slice(&winner.to_array().map(|class| class as i32));
        })
    })
}

/// Writes each row's largest logit and the sum of its weights. Returns the rows left.
pub(super) fn totals<T: Real>(rows: &Rows<T>, maxima: &mut [f64], totals: &mut [f64]) -> Vec<Range<usize>> {
    vectorized!(simd => each_tile(simd, rows, #[inline(always)] |first, tile| {
        let mut total = f64x8::splat(simd, 0.0);
        for class in 0..tile.classes.len() {
            total += tile.weights(class, 1.0);
        }
        tile.max.store_slice(&mut maxima[first..first + LANES]);
        total.store_slice(&mut totals[first..first + LANES]);
    }))
}
