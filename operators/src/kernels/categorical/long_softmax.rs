//! The float32 probabilities and CDFs of long rows, from the pass of [`blocks`](super::blocks).

use fearless_simd::prelude::*;

use super::Softmax;
use super::blocks::{BLOCK, Blocks, LANES, Pass, Sums, each_block, weigh_block};
use super::cdf::accumulate;
use crate::kernels::Row;
use crate::kernels::exp2::Factor;
use crate::simd::vectorized;

impl Blocks {
    /// Appends a result for each class to `out`, or appends nothing and returns false.
    pub fn softmax(
        &mut self,
        row: &dyn Row<f32>,
        temperature: f64,
        result: Softmax,
        out: &mut Vec<f32>,
    ) -> bool {
        let Some(factor) = Factor::of(temperature) else { return false };
        let start = out.len();
        self.weigh_into(row, factor, result != Softmax::Probabilities, out);
        let Some(sums) = self.join(factor, Pass::Masses) else {
            out.truncate(start);
            return false;
        };
        let values = &mut out[start..];
        match result {
            Softmax::Probabilities => self.normalize(&sums, values),
            Softmax::Cdf => self.chain(&sums, sums.unit(), values),
            Softmax::NormalizedCdf => self.chain(&sums, sums.total, values),
        }
        true
    }

    /// Appends each block's weights at its own base, or their running sum.
    fn weigh_into(&mut self, row: &dyn Row<f32>, factor: Factor, is_running: bool, out: &mut Vec<f32>) {
        let end = out.len() + row.len();
        let mut weights = [[0.0; LANES]; BLOCK / LANES];
        let mut lookahead = row.lookahead();
        self.all.clear();
        row.read(0..row.len(), &mut |_, piece| {
            vectorized!(simd => each_block(piece, f64::NEG_INFINITY, #[inline(always)] |logits| {
                let mut block = weigh_block::<_, f32, false>(simd, logits, factor, &mut lookahead, #[inline(always)] |at, _, own| {
                    weights[at % weights.len()] = own.to_array();
                    None
                });
                let weights = &mut weights.as_flattened_mut()[..BLOCK.min(end - out.len())];
                if is_running {
                    block.mass = accumulate(weights);
                }
                self.all.push(block);
                out.extend_from_slice(weights);
            }))
        });
    }

    fn normalize(&self, sums: &Sums, weights: &mut [f32]) {
        // It is rounded up and the products are capped, so that a certain class gets exactly 1.
        let share = ((1.0 / sums.total) as f32).next_up();
        vectorized!(_ => for (weights, block) in weights.chunks_mut(BLOCK).zip(&self.all) {
            let scale = sums.scale(block) as f32;
            for weight in weights {
                let probability = *weight * share * scale;
                *weight = if probability < 1.0 { probability } else { 1.0 };
            }
        });
    }

    /// Joins the blocks' running sums, in units of `unit`. A block's last entry is worked out just as the
    /// sum before the next one was, so entries never decrease, and a weight of zero repeats the one before.
    fn chain(&self, sums: &Sums, unit: f64, entries: &mut [f32]) {
        // The total times this may miss 1 by a rounding of float64, which that to float32 takes away.
        let factor = 1.0 / unit;
        let befores = [0.0].into_iter().chain(self.cdf.iter().copied());
        vectorized!(_ => for ((entries, block), before) in entries.chunks_mut(BLOCK).zip(&self.all).zip(befores) {
            let scale = sums.scale(block);
            entries.iter_mut().for_each(|entry| *entry = ((before + f64::from(*entry) * scale) * factor) as f32);
        });
    }
}
