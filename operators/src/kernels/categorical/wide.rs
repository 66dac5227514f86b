//! Estimates draws for long rows, in one pass over memory.

use fearless_simd::{f32x8, prelude::*, u32x8};

use super::cdf::{accumulate, first_above};
use super::weights::{exponentiate, inverse};
use super::{ROUNDING, Scale, exponent_factor};
use crate::kernels::exp::{self, estimate_exp2};
use crate::kernels::real::{Real, padded};

const BLOCK: usize = 256;

/// Whether a row is long enough, and its draws few enough, for an estimate to pay.
pub(super) fn suits(classes: usize, draws: usize) -> bool {
    classes > 2 * BLOCK && draws <= (classes / (2 * BLOCK)).min(16)
}

/// Each block's maximum and estimated mass. Only the block that holds an answer is searched.
#[derive(Default)]
pub(super) struct Blocks {
    maxima: Vec<f32>,
    sums: Vec<f32>,
    /// The running sum of the blocks' masses.
    cdf: Vec<f64>,
}

impl Blocks {
    /// Writes the class for each uniform number, or returns `None` if one is not certain.
    #[inline(always)]
    pub(super) fn estimate<S: Simd, T: Real>(
        &mut self,
        simd: S,
        row: &[T],
        (scale, temperature): (Scale, f64),
        uniforms: &[f64],
        out: &mut [i32],
    ) -> Option<()> {
        self.maxima.clear();
        self.sums.clear();
        self.cdf.clear();
        let (max, roundings) = match scale {
            Scale::Logits => self.sum_logits(simd, row, temperature)?,
            Scale::Weights if temperature == 1.0 => (0.0, self.sum_weights(simd, row)?),
            Scale::Weights => return None,
        };
        let total = accumulate(&mut self.cdf);
        if !(1e-20..1e30).contains(&total) {
            return None;
        }
        let margin = f64::from(roundings * ROUNDING) * total;
        let mut within = [0.0; BLOCK];
        for (uniform, out) in uniforms.iter().zip(out) {
            let target = uniform * total;
            let block = first_above(&self.cdf, target);
            let values = row.chunks(BLOCK).nth(block)?;
            let within = &mut within[..values.len()];
            if scale == Scale::Logits {
                exponentiate(simd, values, (max, inverse(temperature)), exp::SINGLE, within);
            } else {
                within.iter_mut().zip(values).for_each(|(out, &weight)| *out = weight.into());
            }
            accumulate(within);
            let rest = target - block.checked_sub(1).map_or(0.0, |before| self.cdf[before]);
            let class = first_above(within, rest - margin);
            if rest < margin || *within.get(class)? <= rest + margin {
                return None;
            }
            *out = (block * BLOCK + class) as i32;
        }
        Some(())
    }

    /// Returns the logit that masses are relative to, and their error in roundings.
    #[inline(always)]
    fn sum_logits<S: Simd, T: Real>(&mut self, simd: S, row: &[T], temperature: f64) -> Option<(f64, f32)> {
        let factor = exponent_factor(temperature);
        let (blocks, rest) = row.as_chunks::<BLOCK>();
        let last: [T; BLOCK] = padded(rest, T::rounded(f64::NEG_INFINITY));
        // A sum is NaN if any term is, which a maximum does not promise.
        let mut check = f32x8::splat(simd, factor);
        let mut block = blocks.first()?;
        let (_, mut max) = sum_and_next_max(simd, (&last, 0.0), block, factor, &mut check);
        for next in blocks[1..].iter().chain([&last, &last]) {
            let (sum, next_max) = sum_and_next_max(simd, (block, max), next, factor, &mut check);
            self.maxima.push(max);
            self.sums.push(if max > f32::NEG_INFINITY { sum } else { 0.0 });
            (block, max) = (next, next_max);
        }
        let max = self.maxima.iter().fold(f32::NEG_INFINITY, |a, &b| if b > a { b } else { a });
        if check.is_nan().any_true() || !max.is_finite() {
            return None;
        }
        self.cdf.resize(self.sums.len(), 0.0);
        let shift = (max.into(), inverse(temperature));
        exponentiate(simd, &self.maxima, shift, exp::SINGLE, &mut self.cdf);
        for (mass, &sum) in self.cdf.iter_mut().zip(&self.sums) {
            *mass *= f64::from(sum);
        }
        // Three roundings in an exponent, whose weighted mean is at most ln(256); five in the
        // exponential; thirteen additions. Float64 logits were rounded as well.
        let narrowing = if T::DOUBLE { 2.0 * max.abs() * factor + 24.0 } else { 0.0 };
        Some((max.into(), 37.0 + narrowing))
    }

    /// Returns the error of the masses in roundings.
    #[inline(always)]
    fn sum_weights<S: Simd, T: Real>(&mut self, simd: S, row: &[T]) -> Option<f32> {
        let (blocks, rest) = row.as_chunks::<BLOCK>();
        let last: [T; BLOCK] = padded(rest, T::default());
        let mut signs = u32x8::splat(simd, 0);
        for block in blocks.iter().chain([&last]) {
            let mut sums = [f32x8::splat(simd, 0.0); 4];
            for (index, chunk) in block.as_chunks().0.iter().enumerate() {
                let weights = T::singles8(simd, chunk);
                signs |= weights.to_bits();
                sums[index % 4] += weights;
            }
            self.cdf.push(((sums[0] + sums[1]) + (sums[2] + sums[3])).reduce_sum().into());
        }
        signs.cast_signed().simd_ge(0).all_true().then_some(16.0)
    }
}

/// Sums the weights of one block while finding the next one's maximum, so that arithmetic hides
/// the wait for memory.
#[inline(always)]
fn sum_and_next_max<S: Simd, T: Real>(
    simd: S,
    (block, max): (&[T; BLOCK], f32),
    next: &[T; BLOCK],
    factor: f32,
    check: &mut f32x8<S>,
) -> (f32, f32) {
    let mut sum = f32x8::splat(simd, 0.0);
    let mut maxima = f32x8::splat(simd, f32::NEG_INFINITY);
    let (block, next) = (block.as_chunks::<8>().0, next.as_chunks::<8>().0);
    for (now, ahead) in block.as_chunks::<4>().0.iter().zip(next.as_chunks::<4>().0) {
        let mut weights = [sum; 4];
        let mut logits = [sum; 4];
        for index in 0..4 {
            weights[index] = estimate_exp2((T::singles8(simd, &now[index]) - max) * factor);
            logits[index] = T::singles8(simd, &ahead[index]);
        }
        sum += (weights[0] + weights[1]) + (weights[2] + weights[3]);
        *check += (logits[0] + logits[1]) + (logits[2] + logits[3]);
        maxima = maxima.max(logits[0].max(logits[1]).max(logits[2].max(logits[3])));
    }
    (sum.reduce_sum(), maxima.reduce_max())
}
