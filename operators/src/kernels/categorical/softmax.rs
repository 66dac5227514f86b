//! Probabilities and CDFs of logits.

use super::cdf::{accumulate, sum};
use super::weights::{Exactness, RUN, Scale, weigh_run};
use crate::RowFaults;
use crate::kernels::{PerRow, Real, Rows};
use crate::simd::vectorized;

/// What [`softmax`] computes.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Softmax {
    /// Each class's probability.
    Probabilities,
    /// The running sum of exp(x - max).
    Cdf,
    /// The same, scaled to end in exactly 1.
    NormalizedCdf,
}

/// Appends a result for each logit to `out`. The values of a bad row are unspecified.
pub fn softmax<T: Real, Out: Real>(
    logits: &Rows<T>,
    temperature: PerRow,
    result: Softmax,
    out: &mut Vec<Out>,
    faults: &mut RowFaults,
) {
    let bounds = logits.bounds();
    let precision = if Out::DOUBLE { Exactness::Double } else { Exactness::Single };
    let mut weights = Vec::new();
    for run in bounds.runs(logits.range(), RUN) {
        weigh_run(logits, run.clone(), (Scale::Logits, temperature), precision, &mut weights, faults);
        let lengths = &mut run.map(|row| bounds.range(row).len());
        vectorized!(_ => finish(&mut weights, lengths, result, out));
    }
}

#[inline(always)]
fn finish<Out: Real>(
    mut weights: &mut [f64],
    lengths: impl Iterator<Item = usize>,
    result: Softmax,
    out: &mut Vec<Out>,
) {
    for length in lengths {
        let row;
        (row, weights) = weights.split_at_mut(length);
        let total = if result == Softmax::Probabilities { sum(row) } else { accumulate(row) };
        // The product can miss 1 by a rounding, so entries that have reached the total are set.
        let (factor, end) = if result == Softmax::Cdf { (1.0, total) } else { (1.0 / total, 1.0) };
        out.extend(
            row.iter().map(move |&value| Out::rounded(if value < total { value * factor } else { end })),
        );
    }
}
