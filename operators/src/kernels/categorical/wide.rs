//! Draws for long rows, from the masses of their blocks. Only the block that holds an answer is searched.
//!
//! Masses come in three grades. A draw that one leaves in doubt is tried with the next.

use fearless_simd::{f32x16, prelude::*};

use super::blocks::{BLOCK, Blocks, LANES, Pass, Sums, each_block, total};
use super::cdf::{first_above, sum};
use super::weights::{Exactness, inverse};
use super::{ROUNDING, Scale};
use crate::kernels::exp2::{Exp2, Factor, OFFSET, ROUGH_ERROR, ROUGH_UNIT};
use crate::kernels::{Real, Row, SHORT_ROW};
use crate::simd::{prefetch_ahead, vectorized};

/// With more likely classes than this, rough masses leave too many draws open.
const ROUGH_CLASSES: usize = 2048;
/// The roundings in a float32 weight, and in the sum of a block: 16 along a lane and 5 across lanes.
const WEIGHT_ROUNDINGS: f64 = 6.0;
const SUM_ROUNDINGS: f64 = 21.0;

/// Whether a row is long enough, and its draws few enough, for an estimate to pay.
pub(super) fn suits(classes: usize, draws: usize) -> bool {
    classes > SHORT_ROW && draws <= (classes / 256).min(32)
}

/// How far estimates may be off.
#[derive(Clone, Copy)]
struct Errors {
    /// As a share of each block's mass, and of each weight in the block that is searched.
    mass: f64,
    weight: f64,
    /// For all together, a further share of their total.
    together: f64,
}

impl Errors {
    fn of<T: Real>(sums: &Sums, classes: usize) -> Self {
        let rounding = f64::from(ROUNDING);
        let rough = f64::from(u8::from(sums.pass == Pass::Rough));
        // The weighted mean of the logits' distances from the largest is at most ln(classes), and a
        // factor without its low part is off in proportion to that. A logit or a product that is
        // rounded is off in proportion to its own size.
        let spread = 0.7 * f64::from(classes.ilog2() + 1);
        let size = 0.7 * f64::from(sums.base.abs() + 1.0) + spread;
        Self {
            mass: (WEIGHT_ROUNDINGS + SUM_ROUNDINGS) * rounding + rough * ROUGH_ERROR,
            weight: WEIGHT_ROUNDINGS * rounding,
            together: (1.0 + rough * spread + (rough + f64::from(u8::from(T::DOUBLE))) * size) * rounding,
        }
    }
}

impl Blocks {
    /// Writes the class for each uniform number, or returns `None` if one is not certain.
    pub(super) fn draw<T: Real>(
        &mut self,
        row: &dyn Row<T>,
        scale: Scale,
        temperature: f64,
        uniforms: &[f64],
        out: &mut [i32],
    ) -> Option<()> {
        if scale == Scale::Weights {
            return (temperature == 1.0).then(|| self.draw_by_weights(row, uniforms, out))?;
        }
        if temperature == 0.0 {
            return self.first_maximum(row).map(|class| out.fill(class as i32));
        }
        if self.is_peaked(row, Factor::of(temperature)?, uniforms.len()) {
            let sums = self.sum(row, temperature, Pass::Rough)?;
            if self.search_singles(row, &sums, uniforms, out).is_some() {
                return Some(());
            }
        }
        let sums = self.sum(row, temperature, Pass::Masses)?;
        self.draw_after(row, &sums, temperature, uniforms, out)
    }

    /// As [`draw`](Self::draw), from the last pass.
    pub(super) fn draw_after<T: Real>(
        &mut self,
        row: &dyn Row<T>,
        sums: &Sums,
        temperature: f64,
        uniforms: &[f64],
        out: &mut [i32],
    ) -> Option<()> {
        if self.search_singles(row, sums, uniforms, out).is_some() {
            return Some(());
        }
        let shift = (sums.max.into(), inverse(temperature));
        let mut weights = [0.0; BLOCK];
        let mut total = 0.0;
        self.cdf.clear();
        row.read(0..row.len(), &mut |_, piece| {
            for block in piece.chunks(BLOCK) {
                Exactness::Double.exponentiate(block, shift, &mut weights[..block.len()]);
                total += vectorized!(_ => sum(&weights[..block.len()]));
                self.cdf.push(total);
            }
        });
        // These sums and those of the definition round less than once for each group of classes.
        let together = (row.len() / LANES + 256) as f64 * f64::EPSILON;
        let errors = Errors { mass: 0.0, weight: 0.0, together };
        self.search(row, errors, uniforms, out, |logits, weights| {
            Exactness::Double.exponentiate(logits, shift, &mut weights[..logits.len()]);
        })
    }

    /// The first class of a row of float32 that has the largest logit.
    pub(super) fn first_maximum<T: Real>(&mut self, row: &dyn Row<T>) -> Option<usize> {
        let max = (!T::DOUBLE).then(|| self.sum(row, 1.0, Pass::Rough))??.max;
        let first = BLOCK * self.all.iter().position(|block| block.max == max)?;
        let mut place = None;
        row.read(first..row.len().min(first + BLOCK), &mut |_, logits| {
            place = logits.iter().position(|&logit| logit.into() == f64::from(max));
        });
        Some(first + place?)
    }

    /// The base-2 logarithm of the sum of 2^(logit x factor), and its relative error.
    pub(super) fn log_total<T: Real>(&mut self, row: &dyn Row<T>, temperature: f64) -> Option<(f64, f64)> {
        let sums = self.sum(row, temperature, Pass::Masses)?;
        let errors = Errors::of::<T>(&sums, row.len());
        Some((f64::from(sums.base - OFFSET) + libm::log2(sums.total), errors.mass + errors.together))
    }

    /// Whether few enough classes seem likely for rough masses to pay, to judge by the first block.
    fn is_peaked<T: Real>(&mut self, row: &dyn Row<T>, factor: Factor, draws: usize) -> bool {
        row.len() * draws <= ROUGH_CLASSES || {
            self.all.clear();
            row.read(0..BLOCK, &mut |_, first| self.extend::<T, true, false>(first, factor, row.lookahead()));
            let likely = f64::from(self.all[0].mass) * ROUGH_UNIT / libm::exp2(OFFSET.into());
            likely * (row.len() / BLOCK * draws) as f64 <= ROUGH_CLASSES as f64
        }
    }

    fn search_singles<T: Real>(
        &self,
        row: &dyn Row<T>,
        sums: &Sums,
        uniforms: &[f64],
        out: &mut [i32],
    ) -> Option<()> {
        let factor = if sums.pass == Pass::Rough { Factor { low: 0.0, ..sums.factor } } else { sums.factor };
        self.search(row, Errors::of::<T>(sums, row.len()), uniforms, out, |logits, weights| {
            vectorized!(simd => each_block(logits, f64::NEG_INFINITY, #[inline(always)] |block| {
                let exp2 = Exp2::new(simd, factor, sums.base);
                for (logits, weights) in block.as_flattened().iter().zip(weights.as_chunks_mut::<LANES>().0) {
                    let (low, high) = exp2.precise(exp2.raised(T::singles16(simd, logits))).product().widen();
                    low.store_slice(&mut weights[..LANES / 2]);
                    high.store_slice(&mut weights[LANES / 2..]);
                }
            }))
        })
    }

    fn draw_by_weights<T: Real>(
        &mut self,
        row: &dyn Row<T>,
        uniforms: &[f64],
        out: &mut [i32],
    ) -> Option<()> {
        let mut so_far = 0.0;
        let mut is_negative = false;
        self.cdf.clear();
        row.read(0..row.len(), &mut |_, piece| {
            vectorized!(simd => each_block(piece, 0.0, #[inline(always)] |block| {
                let mut sums = [f32x16::splat(simd, 0.0); 2];
                let mut signs = sums[0].to_bits();
                for pair in block {
                    prefetch_ahead(pair);
                    let weights = [T::singles16(simd, &pair[0]), T::singles16(simd, &pair[1])];
                    signs |= weights[0].to_bits() | weights[1].to_bits();
                    sums = [sums[0] + weights[0], sums[1] + weights[1]];
                }
                is_negative |= signs.cast_signed().simd_lt(0).any_true();
                so_far += f64::from(total(sums));
                self.cdf.push(so_far);
            }))
        });
        (!is_negative && (1e-20..1e30).contains(&so_far)).then_some(())?;
        let rounding = f64::from(ROUNDING);
        let errors = Errors { mass: (SUM_ROUNDINGS + 1.0) * rounding, weight: 0.0, together: rounding };
        self.search(row, errors, uniforms, out, |given, weights| {
            weights.iter_mut().zip(given).for_each(|(weight, &given)| *weight = given.into());
        })
    }

    /// Finds the classes from the masses. `weigh` writes the weights of a block's values.
    fn search<T: Real>(
        &self,
        row: &dyn Row<T>,
        errors: Errors,
        uniforms: &[f64],
        out: &mut [i32],
        weigh: impl Fn(&[T], &mut [f64; BLOCK]),
    ) -> Option<()> {
        let total = *self.cdf.last()?;
        for (uniform, out) in uniforms.iter().zip(out) {
            let target = uniform * total;
            let block = first_above(&self.cdf, target);
            let after = *self.cdf.get(block)?;
            let before = block.checked_sub(1).map_or(0.0, |before| self.cdf[before]);
            let mut weights = [0.0; BLOCK];
            row.read(block * BLOCK..row.len().min((block + 1) * BLOCK), &mut |_, values| {
                weigh(values, &mut weights)
            });
            // Errors before the block move the target too, so only part of them counts.
            let exposed = (1.0 - uniform) * before + uniform * (total - before);
            let margin = errors.together * total + errors.mass * exposed + errors.weight * (after - before);
            *out = (block * BLOCK + place_of(&weights, target - before, margin)?) as i32;
        }
        Some(())
    }
}

/// The first place at which the weights add up to more than `target`, if `margin` cannot change it.
fn place_of(weights: &[f64; BLOCK], target: f64, margin: f64) -> Option<usize> {
    let mut left = target;
    for (number, group) in weights.as_chunks::<LANES>().0.iter().enumerate() {
        let halves: [f64; LANES / 2] = std::array::from_fn(|at| group[at] + group[at + LANES / 2]);
        let mass = ((halves[0] + halves[4]) + (halves[2] + halves[6]))
            + ((halves[1] + halves[5]) + (halves[3] + halves[7]));
        if mass <= left {
            left -= mass;
            continue;
        }
        for (at, &weight) in group.iter().enumerate() {
            if weight > left {
                return (left >= margin && weight > left + margin).then_some(number * LANES + at);
            }
            left -= weight;
        }
        break;
    }
    None
}
