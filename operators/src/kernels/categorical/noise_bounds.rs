//! Bounds on Gumbel noise in float32, from the leading 24 bits of its uniform numbers.

use std::ops::Range;

use fearless_simd::{f32x8, i32x8, prelude::*, u32x16, u64x8};

use super::ROUNDING;
use super::gumbel::Gumbel;
use super::lanes::LANES;
use crate::kernels::{Bounds, log};
use crate::random::{Stream, child, philox};
use crate::simd::vectorized;

/// How far those bits leave a uniform number open.
const STEP: f32 = 1.0 / 16_777_216.0;
/// The error of two logarithms, each good to 150 roundings; the outer one is below 17.
const ERROR: f32 = 2800.0 * ROUNDING;
/// The classes whose counters are made at a time.
const RUN: usize = 1024;

/// The most that the noise of each class of some rows can be, but for [`ERROR`]. Spare values at the
/// end let kernels load whole vectors.
pub(super) fn upper(gumbel: &Gumbel, bounds: &Bounds, rows: Range<usize>) -> Vec<f32> {
    let mut noise = Vec::with_capacity(bounds.span(&rows).len() + LANES);
    let mut children = Vec::new();
    vectorized!(simd => {
        let keys = philox::round_keys(simd, gumbel.stream.key());
        for run in bounds.runs(rows, RUN) {
            let start = noise.len();
            let count = bounds.span(&run).len();
            children.resize(count + LANES, 0);
            identify(simd, gumbel, bounds, run, &mut children);
            noise.resize(start + count.next_multiple_of(LANES), 0.0);
            let out = noise[start..].as_chunks_mut().0;
            for (out, children) in out.iter_mut().zip(children.as_chunks::<LANES>().0) {
                uniforms(&keys, u64x8::from_slice(simd, children)).store_slice(out);
            }
            negated_logs(simd, out);
            negated_logs(simd, out);
            noise.truncate(start + count);
        }
    });
    noise.extend([0.0; LANES]);
    noise
}

/// Writes the identity of each class of some rows, and perhaps a vector's worth more.
#[inline(always)]
fn identify<S: Simd>(simd: S, gumbel: &Gumbel, bounds: &Bounds, rows: Range<usize>, mut out: &mut [u64]) {
    if let (&Bounds::Fixed { width: width @ ..=LANES, .. }, None) = (bounds, gumbel.labels) {
        let classes = u64x8::from_fn(simd, |lane| lane as u64);
        // The next row overwrites what is too much.
        for (at, row) in rows.enumerate() {
            (classes + child(gumbel.ids.get(row), 0)).store_slice(&mut out[at * width..][..LANES]);
        }
        return;
    }
    for row in rows {
        let first = child(gumbel.ids.get(row), 0);
        let own = bounds.range(row).len();
        for (class, out) in out[..own].iter_mut().enumerate() {
            *out = first.wrapping_add(gumbel.word(row, class));
        }
        out = &mut out[own..];
    }
}

/// The most that the uniform numbers of eight classes can be.
#[inline(always)]
fn uniforms<S: Simd>(keys: &philox::RoundKeys<S>, children: u64x8<S>) -> f32x8<S> {
    let [_, high] = Stream::private_counter(0, 0, 0);
    let [_, bits, ..] = philox::rounds(keys, philox::words(children, u64x8::splat(children.simd, high)));
    let (front, back) = bits.bitcast::<u32x16<S>>().split();
    ((front.unzip_low(back) >> 8).cast_signed() + 1).to_float::<f32x8<S>>() * STEP
}

/// The logarithm of 0 comes out as -88, which is beyond all noise. On its own, the loop is short
/// enough for the processor to overlap its turns.
#[inline(always)]
fn negated_logs<S: Simd>(simd: S, values: &mut [[f32; LANES]]) {
    for values in values {
        (f32x8::splat(simd, 0.0) - log::estimate(f32x8::from_slice(simd, values))).store_slice(values);
    }
}

/// How far noise can be below its [`upper`] bound, plus how far a rival's can be above its own.
///
/// Noise is -ln(-ln(v)), whose slope is 1 / (v x -ln(v)). From -2 to 0 that is below 256, and from
/// there on below 3 exp(noise). No noise is below -3.7.
#[inline(always)]
pub(super) fn slack<S: Simd>(upper: f32x8<S>) -> f32x8<S> {
    let simd = upper.simd;
    // A float's bits draw chords between the powers of two, and those lie above the exponential.
    let bits = upper.min(30.0).mul_add(std::f32::consts::LOG2_E, 127.0) * (1 << 23) as f32;
    let steepness = bits.to_int::<i32x8<S>>().bitcast::<f32x8<S>>() + 256.0 / 3.0;
    upper.simd_gt(-2.0).select(steepness.mul_add(3.0 * STEP, 2.0 * ERROR), f32x8::splat(simd, 2.0))
}

#[cfg(test)]
mod tests {
    use super::super::gumbel::Noise;
    use super::*;
    use crate::random::RowNumbers;

    #[test]
    fn the_defined_noise_lies_within_the_bounds() {
        let bounds = Bounds::from_lengths((0..3000).map(|row| row % 700));
        let stream = Stream::new(1, "bounds", 0);
        let ids = RowNumbers::From(5);
        let gumbel = Gumbel { streams: None, draws: &bounds, stream, ids: &ids, labels: None };
        let mut noise = Noise::default();
        (0..3000).for_each(|row| noise.request(&gumbel, row, 0, 0..bounds.range(row).len()));
        for (factor, upper) in noise.make(&gumbel).iter().zip(upper(&gumbel, &bounds, 0..3000)) {
            let slack = vectorized!(simd => slack(f32x8::splat(simd, upper))[0]);
            assert!((upper - slack + ERROR..=upper + ERROR).contains(&(factor.ln() as f32)), "{factor}");
        }
    }
}
