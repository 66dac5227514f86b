//! Estimates draws for long rows, in one pass over memory.

use std::f64::consts::LN_2;

use fearless_simd::{f32x8, i32x8, prelude::*, u32x8};

use super::cdf::{accumulate, first_above, sum};
use super::weights::exponentiate;
use super::{ROUNDING, Scale, exponent_factor};
use crate::kernels::exp::{self, Exp2Estimate, ROUGH_ERROR, ROUGH_UNIT};
use crate::kernels::real::{Real, padded};
use crate::simd::{prefetch_ahead, vectorized};

const BLOCK: usize = 256;
/// Masses are relative to 2^base, which is raised when a weight exceeds it by this many doublings.
const HEADROOM: f32 = 30.0;
const LOWEST_BASE: f32 = -1_048_576.0;

/// With more likely classes than this, rough masses leave too many draws open.
const ROUGH_CLASSES: usize = 2048;

/// Whether a row is long enough, and its draws few enough, for an estimate to pay.
pub(super) fn suits(classes: usize, draws: usize) -> bool {
    classes > 2 * BLOCK && draws <= (classes / (2 * BLOCK)).min(16)
}

/// Each block's estimated mass. Only the block that holds an answer is searched.
#[derive(Default)]
pub(super) struct Blocks {
    /// The running sum of the blocks' masses.
    cdf: Vec<f64>,
}

/// What the masses are relative to, and how far they may be off.
#[derive(Clone, Copy)]
struct Sums {
    /// For logits, the base and the factor.
    exponents: Option<(f32, f32)>,
    /// As a share of each mass, and for all together a further share of their total.
    each: f64,
    together: f64,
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
        let factor = exponent_factor(temperature);
        if scale == Scale::Logits && is_peaked(simd, row, factor, uniforms.len()) {
            let rough = self.sum_logits::<S, T, true>(simd, row, factor)?;
            if self.search(simd, row, rough, uniforms, out).is_some() {
                return Some(());
            }
        }
        let sums = match scale {
            Scale::Logits => self.sum_logits::<S, T, false>(simd, row, factor)?,
            Scale::Weights if temperature == 1.0 => self.sum_weights(simd, row)?,
            Scale::Weights => return None,
        };
        self.search(simd, row, sums, uniforms, out)
    }

    /// Finds the classes from the masses.
    #[inline(always)]
    fn search<S: Simd, T: Real>(
        &mut self,
        simd: S,
        row: &[T],
        sums: Sums,
        uniforms: &[f64],
        out: &mut [i32],
    ) -> Option<()> {
        let total = accumulate(&mut self.cdf);
        if !(1e-20..1e30).contains(&total) {
            return None;
        }
        let mut within = [0.0; BLOCK];
        for (uniform, out) in uniforms.iter().zip(out) {
            let target = uniform * total;
            let block = first_above(&self.cdf, target);
            let values = row.chunks(BLOCK).nth(block)?;
            let within = &mut within[..values.len()];
            if let Some((base, factor)) = sums.exponents {
                let shift = (f64::from(base) / f64::from(factor), f64::from(factor) * LN_2);
                exponentiate(simd, values, shift, exp::SINGLE, within);
            } else {
                within.iter_mut().zip(values).for_each(|(out, &weight)| *out = weight.into());
            }
            accumulate(within);
            let before = block.checked_sub(1).map_or(0.0, |before| self.cdf[before]);
            // Errors before the block move the target too, so only part of them counts.
            let exposed = (1.0 - uniform) * before + uniform * (total - before);
            let (rest, margin) = (target - before, sums.together * total + sums.each * exposed);
            let class = first_above(within, rest - margin);
            if rest < margin || *within.get(class)? <= rest + margin {
                return None;
            }
            *out = (block * BLOCK + class) as i32;
        }
        Some(())
    }

    /// The base-2 logarithm of the sum of 2^(logit x factor), and its relative error.
    pub(super) fn log_total<T: Real>(&mut self, logits: &[T], factor: f32) -> Option<(f64, f64)> {
        let sums = vectorized!(simd => self.sum_logits::<_, T, false>(simd, logits, factor))?;
        let log_total = f64::from(sums.exponents?.0) + libm::log2(sum(&self.cdf));
        log_total.is_finite().then_some((log_total, sums.each + sums.together))
    }

    #[inline(always)]
    fn sum_logits<S: Simd, T: Real, const ROUGH: bool>(
        &mut self,
        simd: S,
        row: &[T],
        factor: f32,
    ) -> Option<Sums> {
        self.cdf.clear();
        let (blocks, rest) = row.as_chunks::<BLOCK>();
        let last: [T; BLOCK] = padded(rest, T::rounded(f64::NEG_INFINITY));
        let mut base = LOWEST_BASE;
        let mut exp2 = Exp2Estimate::new(f32x8::splat(simd, factor), base);
        for block in blocks.iter().chain([&last]) {
            let mut sum = sum_block::<S, T, ROUGH>(simd, block, exp2);
            if sum.is_none() {
                let raised = (block_max(simd, block) * factor).round_ties_even();
                if !(base..-LOWEST_BASE).contains(&raised) {
                    return None;
                }
                let shrink = libm::exp2((base - raised).into());
                self.cdf.iter_mut().for_each(|mass| *mass *= shrink);
                (base, exp2) = (raised, Exp2Estimate::new(f32x8::splat(simd, factor), raised));
                sum = sum_block::<S, T, ROUGH>(simd, block, exp2);
            }
            self.cdf.push(sum?);
        }
        // Five roundings in the exponential and nineteen additions. The factor's rounding scales
        // each distance from the maximum, whose weighted mean is at most ln(classes). A logit or
        // product that is rounded too is off in proportion to its own size.
        let log_classes = (row.len().ilog2() + 1) as f32 * 0.7;
        let rounded = u8::from(T::DOUBLE) + u8::from(ROUGH || !Exp2Estimate::is_fused(simd));
        let size = 0.7 * (base.abs() + HEADROOM) + log_classes;
        (base > LOWEST_BASE).then_some(Sums {
            exponents: Some((base, factor)),
            each: f64::from(24.0 * ROUNDING) + if ROUGH { ROUGH_ERROR } else { 0.0 },
            together: ((1.0 + log_classes + f32::from(rounded) * size) * ROUNDING).into(),
        })
    }

    #[inline(always)]
    fn sum_weights<S: Simd, T: Real>(&mut self, simd: S, row: &[T]) -> Option<Sums> {
        self.cdf.clear();
        let (blocks, rest) = row.as_chunks::<BLOCK>();
        let last: [T; BLOCK] = padded(rest, T::default());
        let mut signs = u32x8::splat(simd, 0);
        for block in blocks.iter().chain([&last]) {
            let mut sums = [f32x8::splat(simd, 0.0); 4];
            for chunks in block.as_chunks::<8>().0.as_chunks::<4>().0 {
                prefetch_ahead(chunks);
                for (sum, chunk) in sums.iter_mut().zip(chunks) {
                    let weights = T::singles8(simd, chunk);
                    signs |= weights.to_bits();
                    *sum += weights;
                }
            }
            self.cdf.push(((sums[0] + sums[1]) + (sums[2] + sums[3])).reduce_sum().into());
        }
        signs.cast_signed().simd_ge(0).all_true().then_some(Sums {
            exponents: None,
            each: (15.0 * ROUNDING).into(),
            together: ROUNDING.into(),
        })
    }
}

/// Whether few enough classes seem likely for rough masses to pay, to judge by the first block.
#[inline(always)]
fn is_peaked<S: Simd, T: Real>(simd: S, row: &[T], factor: f32, draws: usize) -> bool {
    if row.len() * draws <= ROUGH_CLASSES {
        return true;
    }
    let Some(block) = row.first_chunk() else { return false };
    let base = (block_max(simd, block) * factor).round_ties_even();
    let mass = sum_block::<S, T, true>(simd, block, Exp2Estimate::new(f32x8::splat(simd, factor), base));
    mass.is_some_and(|likely| likely * (row.len() / BLOCK * draws) as f64 <= ROUGH_CLASSES as f64)
}

/// The block's mass, or `None` if the base is too low for it.
#[inline(always)]
fn sum_block<S: Simd, T: Real, const ROUGH: bool>(
    simd: S,
    block: &[T; BLOCK],
    exp2: Exp2Estimate<S>,
) -> Option<f64> {
    let mut sums = [f32x8::splat(simd, 0.0); 2];
    let mut sizes = i32x8::splat(simd, 0);
    for chunks in block.as_chunks::<8>().0.as_chunks::<2>().0 {
        prefetch_ahead(chunks);
        for (sum, chunk) in sums.iter_mut().zip(chunks) {
            let size;
            let logits = T::singles8(simd, chunk);
            (*sum, size) = if ROUGH { exp2.add_roughly_to(*sum, logits) } else { exp2.add_to(*sum, logits) };
            sizes = sizes.max(size);
        }
    }
    let sum = f64::from((sums[0] + sums[1]).reduce_sum()) * if ROUGH { ROUGH_UNIT } else { 1.0 };
    (!Exp2Estimate::exceeds(sizes, HEADROOM)).then_some(sum)
}

#[inline(always)]
fn block_max<S: Simd, T: Real>(simd: S, block: &[T; BLOCK]) -> f32 {
    let mut maxima = f32x8::splat(simd, f32::NEG_INFINITY);
    for chunk in block.as_chunks().0 {
        maxima = maxima.max(T::singles8(simd, chunk));
    }
    maxima.reduce_max()
}
