//! Noise for the Gumbel-max method, keyed by row and class.
//!
//! The largest logit plus Gumbel noise is the largest weight over an exponential variable, which
//! takes one logarithm instead of two.

use fearless_simd::{f64x8, prelude::*, u64x8};

use crate::kernels::real::map_lanes;
use crate::kernels::{Bounds, log};
use crate::random::philox::Block;
use crate::random::{RowNumbers, Stream, child};
use crate::simd::vectorized;

/// What the noise of a batch depends on.
#[derive(Debug, Clone, Copy)]
pub struct Gumbel<'a> {
    /// The slots of each row.
    pub draws: &'a Bounds,
    /// The step's stream.
    pub stream: Stream,
    /// If each row has a seed of its own, the streams that take its place.
    pub streams: Option<&'a [Stream]>,
    /// The rows' identities.
    pub ids: &'a RowNumbers,
    /// The identity of each class's label, and where each row's begin among them. Without labels
    /// a class is identified by its index.
    pub labels: Option<(&'a [u64], &'a [usize])>,
}

impl Gumbel<'_> {
    /// What identifies a row's class.
    #[inline(always)]
    pub(super) fn word(&self, row: usize, class: usize) -> u64 {
        match self.labels {
            Some((words, starts)) => words[starts[row] + class],
            None => class as u64,
        }
    }
}

/// Factors for weights, made ahead as one short row would not fill the generator's vectors.
#[derive(Default)]
pub(super) struct Noise {
    counters: Vec<Block>,
    /// If rows have streams of their own, that of each counter.
    streams: Vec<Stream>,
    factors: Vec<f64>,
}

impl Noise {
    /// Asks for the factors of one draw of a row, for the given classes.
    #[inline(always)]
    pub(super) fn request(
        &mut self,
        gumbel: &Gumbel,
        row: usize,
        draw: usize,
        classes: impl Iterator<Item = usize>,
    ) {
        let first = child(gumbel.ids.get(row), 0);
        self.counters.extend(classes.map(|class| {
            Stream::private_counter(first.wrapping_add(gumbel.word(row, class)), draw as u64, 0)
        }));
        if let Some(streams) = gumbel.streams {
            self.streams.resize(self.counters.len(), streams[row]);
        }
    }

    /// Makes the factors asked for since the last call, in order.
    pub(super) fn make(&mut self, gumbel: &Gumbel) -> &[f64] {
        match gumbel.streams {
            Some(_) => Stream::encrypt_each(&std::mem::take(&mut self.streams), &mut self.counters),
            None => gumbel.stream.encrypt(&mut self.counters),
        }
        self.factors.clear();
        vectorized!(simd => {
            self.factors.extend(self.counters.iter().map(|block| f64::from_bits(block[0])));
            map_lanes(simd, &mut self.factors, #[inline(always)] |bits| factors(bits.to_bits()));
        });
        self.counters.clear();
        &self.factors
    }
}

/// The reciprocals of exponential variables, from the first number of their blocks.
#[inline(always)]
fn factors<S: Simd>(bits: u64x8<S>) -> f64x8<S> {
    // 52 random bits and a half, which is strictly between 0 and 1.
    let uniform = f64x8::from_bits((bits >> 12) | 1f64.to_bits()) - (1.0 - f64::EPSILON / 2.0);
    f64x8::splat(bits.simd, -1.0) / log::ln(uniform)
}

/// The position of the first largest product.
#[inline(always)]
pub(super) fn winner(weights: &[f64], factors: &[f64]) -> usize {
    let mut best = 0;
    let mut winner = 0;
    for (at, (weight, factor)) in weights.iter().zip(factors).enumerate() {
        // Floats that are not negative order as their bits do, and integers select without a branch.
        let key = (weight * factor).abs().to_bits();
        winner = std::hint::select_unpredictable(key > best, at, winner);
        best = best.max(key);
    }
    winner
}
