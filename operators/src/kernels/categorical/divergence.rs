//! How far the distribution of one row of logits lies from that of another.

use std::f64::consts::LN_2;

use fearless_simd::{f32x16, prelude::*};

use super::blocks::{BLOCK, Blocks, LANES, Pass, each_block, total, weigh_block};
use super::cdf::sum;
use super::weights::{Scale, inverse, weigh};
use crate::Fault;
use crate::kernels::exp2::Factor;
use crate::kernels::log::{ln_each, ln_singles};
use crate::kernels::real::padded;
use crate::kernels::{Row, SHORT_ROW};
use crate::simd::{Lookahead, vectorized};

/// A measure, in nats.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Divergence {
    /// Kullback and Leibler's, of the first distribution from the second.
    KullbackLeibler,
    /// Jensen and Shannon's: the mean of both distributions' divergences from their mixture.
    JensenShannon,
}

/// Working memory that the rows of a batch share.
#[derive(Default)]
pub struct Comparer {
    blocks: [Blocks; 2],
    singles: [Vec<f32>; 2],
    doubles: [Vec<f64>; 2],
    logs: Vec<f64>,
}

impl Comparer {
    /// For long rows of float32 with equal lengths. `None` leaves them to [`exact`](Self::exact).
    pub fn in_float32(
        &mut self,
        kind: Divergence,
        rows: [&dyn Row<f32>; 2],
        temperature: f64,
    ) -> Option<f64> {
        (rows[0].len() > SHORT_ROW).then_some(())?;
        let divergence = match kind {
            Divergence::KullbackLeibler => self.kullback_leibler(rows, temperature)?,
            Divergence::JensenShannon => self.jensen_shannon(rows, temperature)?,
        };
        divergence.is_finite().then(|| kind.confined(divergence))
    }

    fn kullback_leibler(&mut self, [row, reference]: [&dyn Row<f32>; 2], temperature: f64) -> Option<f64> {
        let factor = Factor::of(temperature)?;
        let [own, other] = &mut self.blocks;
        own.all.clear();
        other.all.clear();
        row.read(0..row.len(), &mut |start, piece| {
            reference.read(start..start + piece.len(), &mut |first, references| {
                for (logits, references) in piece[first - start..].chunks(BLOCK).zip(references.chunks(BLOCK)) {
                    other.extend::<f32, false, false>(references, factor, Lookahead::of(references));
                    let other_max = other.all[other.all.len() - 1].max;
                    vectorized!(simd => each_block(logits, f64::NEG_INFINITY, #[inline(always)] |block| {
                        each_block(references, f64::NEG_INFINITY, #[inline(always)] |references| {
                            own.all.push(weigh_block::<_, f32, false>(simd, block, factor, &mut Lookahead::of(logits), #[inline(always)] |at, distances, _| {
                                let others = f32x16::from_slice(simd, &references.as_flattened()[at]) - other_max;
                                let is_available = f32x16::from_slice(simd, &block.as_flattened()[at]).simd_gt(f32::NEG_INFINITY);
                                Some(is_available.select(distances - others, f32x16::splat(simd, 0.0)))
                            }));
                        })
                    }));
                }
            })
        });
        let sums = own.join(factor, Pass::Masses)?;
        let other_sums = other.join(factor, Pass::Masses)?;
        let mut moment = 0.0;
        for (block, other) in own.all.iter().zip(&other.all) {
            let gap = (f64::from(block.max) - f64::from(sums.max))
                - (f64::from(other.max) - f64::from(other_sums.max));
            moment += (f64::from(block.moment) + f64::from(block.mass) * gap) * sums.scale(block);
        }
        let totals = other.summary(&other_sums, temperature).total / own.summary(&sums, temperature).total;
        Some(moment / sums.total * inverse(temperature) + libm::log(totals))
    }

    fn jensen_shannon(&mut self, rows: [&dyn Row<f32>; 2], temperature: f64) -> Option<f64> {
        for (row, probabilities) in rows.into_iter().zip(&mut self.singles) {
            probabilities.clear();
            self.blocks[0]
                .softmax(row, temperature, super::Softmax::Probabilities, probabilities)
                .then_some(())?;
        }
        let mut divergence = 0.0;
        vectorized!(simd => for (first, second) in self.singles[0].chunks(BLOCK).zip(self.singles[1].chunks(BLOCK)) {
            let mut sums = [f32x16::splat(simd, 0.0); 2];
            for (first, second) in first.chunks(LANES).zip(second.chunks(LANES)) {
                // A class that neither can give still needs a logarithm.
                let p = f32x16::load_array(simd, first.try_into().unwrap_or_else(|_| padded(first, 0.0))) + 1e-30;
                let q = f32x16::load_array(simd, second.try_into().unwrap_or_else(|_| padded(second, 0.0))) + 1e-30;
                let mixture = (p + q) * 0.5;
                sums = [sums[1], sums[0] + (p * ln_singles(p / mixture) + q * ln_singles(q / mixture))];
            }
            divergence += f64::from(total(sums));
        });
        Some(divergence / 2.0)
    }

    /// In float64, for rows of equal lengths. An error says which of the two is bad.
    pub fn exact(
        &mut self,
        kind: Divergence,
        rows: [&[f64]; 2],
        temperature: f64,
    ) -> Result<f64, (usize, Fault)> {
        for (side, weights) in self.doubles.iter_mut().enumerate() {
            weigh(rows[side], Scale::Logits, temperature, weights).map_err(|fault| (side, fault))?;
        }
        let totals = self.doubles.each_ref().map(|weights| sum(weights));
        let [weights, others] = &self.doubles;
        let mut divergence = 0.0;
        if kind == Divergence::JensenShannon {
            for [own, other] in [[0, 1], [1, 0]] {
                let pairs = self.doubles[own].iter().zip(&self.doubles[other]);
                let pairs = pairs.map(|(p, q)| (p / totals[own], q / totals[other]));
                self.logs.clear();
                self.logs.extend(pairs.clone().map(|(p, q)| if p > 0.0 { 2.0 * p / (p + q) } else { 1.0 }));
                ln_each(&mut self.logs);
                self.logs.iter_mut().zip(pairs).for_each(|(log, (p, _))| *log *= p);
                divergence += sum(&self.logs) / 2.0;
            }
        } else if temperature == 0.0 {
            divergence = if weights == others { 0.0 } else { f64::INFINITY };
        } else {
            let [max, other_max] = rows.map(|row| row.iter().copied().fold(f64::NEG_INFINITY, f64::max));
            self.logs.clear();
            self.logs.extend(weights.iter().zip(rows[0].iter().zip(rows[1])).map(
                |(&weight, (&logit, &other))| match other {
                    f64::NEG_INFINITY if logit > other => f64::INFINITY,
                    _ if weight == 0.0 => 0.0,
                    _ => weight * ((logit - max) - (other - other_max)) * inverse(temperature),
                },
            ));
            divergence = sum(&self.logs) / totals[0] + libm::log(totals[1] / totals[0]);
        }
        Ok(kind.confined(divergence))
    }
}

impl Divergence {
    /// Rounding must not take a result out of its range.
    fn confined(self, divergence: f64) -> f64 {
        divergence.clamp(0.0, if self == Self::JensenShannon { LN_2 } else { f64::INFINITY }) + 0.0
    }
}
