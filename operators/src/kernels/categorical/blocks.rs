//! The one float32 pass over a long row of logits, which sums its weights block by block.
//!
//! Each block is weighed against its own largest logit, so no pass is needed to find the row's. The
//! order of all sums is fixed on sixteen lanes, and unless the pass is rough its results have the same
//! bits on every instruction set and device.

use fearless_simd::{f32x16, prelude::*};

use super::weights::{inverse, weight};
use crate::kernels::exp2::{BASE_MARGIN, Exp2, Factor, MOST_BASE, ROUGH_UNIT};
use crate::kernels::real::{Real, padded};
use crate::kernels::{Row, SHORT_ROW};
use crate::simd::{Lookahead, vectorized};

pub(super) const BLOCK: usize = SHORT_ROW;
pub(super) const LANES: usize = 16;

/// Two vectors, which go to sums of their own.
pub(super) type Pair<T> = [[T; LANES]; 2];

/// What a pass works out.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Pass {
    /// Masses that may only feed decisions with a margin.
    Rough,
    Masses,
    Entropy,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Block {
    pub(super) max: f32,
    pub(super) base: f32,
    /// The sum of the weights, and of each times its logit's distance from `max`.
    pub(super) mass: f32,
    pub(super) moment: f32,
}

/// What a row's statistics follow from.
#[derive(Debug, Clone, Copy)]
pub struct Summary {
    /// The largest logit.
    pub max: f64,
    /// The sum of the weights, with that logit's as 1.
    pub total: f64,
    /// The mean logarithm of those weights, if the pass was for an entropy.
    pub mean_log: f64,
}

impl Summary {
    /// A logit's log-probability, as the argument of a logarithm and what to add to that.
    pub(super) fn probability(&self, logit: f64, temperature: f64, tiny: f64) -> (f64, f64) {
        let log = (logit - self.max) * inverse(temperature);
        match weight(log) {
            weight if weight >= tiny => (weight / self.total, 0.0),
            _ => (1.0 / self.total, log),
        }
    }
}

/// The result of a pass.
#[derive(Debug, Clone, Copy)]
pub(super) struct Sums {
    pub(super) pass: Pass,
    pub(super) factor: Factor,
    /// The greatest of the blocks'.
    pub(super) max: f32,
    pub(super) base: f32,
    pub(super) total: f64,
}

impl Sums {
    /// The largest logit's own weight. With that as the unit, a certain class has exactly all of the total.
    pub(super) fn unit(&self) -> f64 {
        vectorized!(simd => Exp2::new(simd, self.factor, self.base).precise(f32x16::splat(simd, self.max)).product()[0].into())
    }

    /// What brings a block's weights to the row's base.
    #[inline(always)]
    pub(super) fn scale(&self, block: &Block) -> f64 {
        let doublings = (block.base - self.base) as i64;
        if doublings < -300 { 0.0 } else { f64::from_bits(((doublings + 1023) as u64) << 52) }
    }
}

/// The blocks of the last row that was summed.
#[derive(Debug, Default)]
pub struct Blocks {
    pub(super) all: Vec<Block>,
    /// The running sum of their masses, at the row's base.
    pub(super) cdf: Vec<f64>,
}

/// Visits a piece's blocks as whole pairs. The last is filled up with `fill`.
#[inline(always)]
pub(super) fn each_block<T: Real>(piece: &[T], fill: f64, mut visit: impl FnMut(&[Pair<T>])) {
    let mut last: [T; BLOCK];
    for mut block in piece.chunks(BLOCK) {
        if !block.len().is_multiple_of(2 * LANES) {
            last = padded(block, T::rounded(fill));
            block = &last[..block.len().next_multiple_of(2 * LANES)];
        }
        visit(block.as_chunks::<LANES>().0.as_chunks().0);
    }
}

/// Adds two vectors, and then each half of the sum to the other until one number is left.
#[inline(always)]
pub(super) fn total<S: Simd>([first, second]: [f32x16<S>; 2]) -> f32 {
    let (low, high) = (first + second).split();
    let (low, high) = (low + high).split();
    let [a, b, c, d] = (low + high).to_array();
    (a + c) + (b + d)
}

/// Weighs a block. `moment` gets each vector's number, its raised logits' distances from the largest,
/// and their weights; and returns what to multiply those by for the block's moment, if it has one.
#[inline(always)]
pub(super) fn weigh_block<S: Simd, T: Real, const ROUGH: bool>(
    simd: S,
    block: &[Pair<T>],
    factor: Factor,
    lookahead: &mut Lookahead,
    mut moment: impl FnMut(usize, f32x16<S>, f32x16<S>) -> Option<f32x16<S>>,
) -> Block {
    let mut maxima = [f32x16::splat(simd, f32::NEG_INFINITY); 2];
    for pair in block {
        maxima = [maxima[0].max(T::singles16(simd, &pair[0])), maxima[1].max(T::singles16(simd, &pair[1]))];
    }
    let max = maxima[0].max(maxima[1]).reduce_max();
    let base = factor.base(max);
    let exp2 = Exp2::new(simd, factor, base);
    let reference = exp2.raised(f32x16::splat(simd, max));
    let mut masses = [f32x16::splat(simd, 0.0); 2];
    let mut moments = masses;
    for (at, pair) in block.iter().enumerate() {
        lookahead.advance::<T>(2 * LANES);
        for half in 0..2 {
            let logits = exp2.raised(T::singles16(simd, &pair[half]));
            let weights = if ROUGH { exp2.rough(logits) } else { exp2.precise(logits) };
            masses[half] = match ROUGH {
                true => weights.fraction.mul_add(weights.power_of_two, masses[half]),
                false => weights.fraction.mul_add_precise(weights.power_of_two, masses[half]),
            };
            if let Some(factors) = moment(2 * at + half, logits - reference, weights.product()) {
                moments[half] = weights.product().mul_add_precise(factors, moments[half]);
            }
        }
    }
    Block { max: reference[0], base, mass: total(masses), moment: total(moments) }
}

impl Blocks {
    /// `None` if the row may be bad, or if float32 cannot hold its exponents.
    pub(super) fn sum<T: Real>(&mut self, row: &dyn Row<T>, temperature: f64, pass: Pass) -> Option<Sums> {
        let factor = Factor::of(temperature)?;
        self.all.clear();
        let stored = row.lookahead();
        row.read(0..row.len(), &mut |first, piece| match pass {
            Pass::Rough => self.extend::<T, true, false>(piece, factor, stored.skip(first)),
            Pass::Masses => self.extend::<T, false, false>(piece, factor, stored.skip(first)),
            Pass::Entropy => self.extend::<T, false, true>(piece, factor, stored.skip(first)),
        });
        self.join(factor, pass)
    }

    pub(super) fn extend<T: Real, const ROUGH: bool, const MOMENT: bool>(
        &mut self,
        piece: &[T],
        factor: Factor,
        lookahead: Lookahead,
    ) {
        vectorized!(simd => {
            let mut lookahead = lookahead;
            each_block(piece, f64::NEG_INFINITY, #[inline(always)] |block| {
                self.all.push(weigh_block::<_, T, ROUGH>(simd, block, factor, &mut lookahead, #[inline(always)] |_, distances, _| {
                    MOMENT.then_some(distances)
                }));
            })
        });
    }

    /// Adds up the blocks that have been weighed.
    pub(super) fn join(&mut self, factor: Factor, pass: Pass) -> Option<Sums> {
        let max = self.all.iter().fold(f32::NEG_INFINITY, |max, block| max.max(block.max)) + 0.0;
        let mut sums = Sums { pass, factor, max, base: factor.base(max), total: 0.0 };
        let unit = if pass == Pass::Rough { ROUGH_UNIT } else { 1.0 };
        self.cdf.clear();
        for block in &self.all {
            sums.total += f64::from(block.mass) * unit * sums.scale(block);
            self.cdf.push(sums.total);
        }
        (sums.base.abs() < MOST_BASE - BASE_MARGIN && sums.total.is_finite()).then_some(sums)
    }

    /// From the last pass, which must not be rough.
    pub(super) fn summary(&self, sums: &Sums, temperature: f64) -> Summary {
        let max = f64::from(sums.max);
        let moment = |block: &Block| {
            (f64::from(block.moment) + f64::from(block.mass) * (f64::from(block.max) - max))
                * sums.scale(block)
        };
        let moment: f64 = self.all.iter().take_while(|_| sums.pass == Pass::Entropy).map(moment).sum();
        Summary { max, total: sums.total / sums.unit(), mean_log: moment / sums.total * inverse(temperature) }
    }

    /// The summary of a row of float32, or `None` if it must be worked out in float64.
    pub fn summarize<T: Real>(
        &mut self,
        row: &dyn Row<T>,
        temperature: f64,
        entropy: bool,
    ) -> Option<Summary> {
        let pass = (!T::DOUBLE).then_some(if entropy { Pass::Entropy } else { Pass::Masses })?;
        self.sum(row, temperature, pass).map(|sums| self.summary(&sums, temperature))
    }
}
