//! Probabilities and CDFs of logits.

use std::ops::Range;

use fearless_simd::Simd;

use super::cdf::accumulate;
use super::weights::{Scale, checked_max, exponentiate, inverse, weigh};
use crate::RowFaults;
use crate::kernels::{PerRow, Real, Rows, exp};
use crate::simd::vectorized;

/// Rows are taken in runs of about this many values, which stay in the first-level cache.
const RUN: usize = 1024;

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
    let mut weights = Vec::new();
    for run in bounds.runs(logits.range(), RUN) {
        weights.resize(bounds.span(&run).len(), 0.0);
        vectorized!(simd => weigh_run::<_, T, Out>(simd, logits, run.clone(), temperature, &mut weights, faults));
        let lengths = &mut run.map(|row| bounds.range(row).len());
        vectorized!(_ => finish(&mut weights, lengths, result, out));
    }
}

#[inline(always)]
fn weigh_run<S: Simd, T: Real, Out: Real>(
    simd: S,
    logits: &Rows<T>,
    run: Range<usize>,
    temperature: PerRow,
    weights: &mut [f64],
    faults: &mut RowFaults,
) {
    let precision = if Out::DOUBLE { exp::DOUBLE } else { exp::SINGLE };
    if run.len() == 1 {
        let (row, temperature) = (logits.row(run.start), temperature.get(run.start));
        let weighed = weigh(simd, row, Scale::Logits, temperature, precision, weights);
        return faults.extend(weighed.err().map(|fault| (run.start, fault)));
    }
    // Short rows would leave vectors half empty, so the whole run is exponentiated at once.
    let mut exponents = [0.0; RUN];
    let mut filled = 0;
    for row in run {
        let (values, temperature) = (logits.row(row), temperature.get(row));
        let exponents = &mut exponents[filled..][..values.len()];
        filled += values.len();
        match checked_max(simd, values, Scale::Logits) {
            Err(fault) => faults.push((row, fault)),
            Ok(max) if temperature == 0.0 => {
                let first = values.iter().position(|&value| value.into() == max);
                for (class, exponent) in exponents.iter_mut().enumerate() {
                    *exponent = if Some(class) == first { 0.0 } else { f64::NEG_INFINITY };
                }
            }
            Ok(max) => {
                let inverse = inverse(temperature);
                for (exponent, &value) in exponents.iter_mut().zip(values) {
                    *exponent = (value.into() - max) * inverse;
                }
            }
        }
    }
    exponentiate(simd, &exponents[..filled], (0.0, 1.0), precision, weights);
}

#[inline(always)]
fn finish<Out: Real>(
    mut weights: &mut [f64],
    lengths: impl Iterator<Item = usize>,
    result: Softmax,
    out: &mut Vec<Out>,
) {
    let mut next = out.len();
    out.resize(next + weights.len(), Out::default());
    for length in lengths {
        let row;
        (row, weights) = weights.split_at_mut(length);
        let out = &mut out[next..][..length];
        next += length;
        let total = if result == Softmax::Probabilities { sum(row) } else { accumulate(row) };
        // The product can miss 1 by a rounding, so entries that have reached the total are set.
        let (factor, end) = if result == Softmax::Cdf { (1.0, total) } else { (1.0 / total, 1.0) };
        for (out, &value) in out.iter_mut().zip(&*row) {
            *out = Out::rounded(if value < total { value * factor } else { end });
        }
    }
}

/// Sums in sixteen lanes, in an order that no instruction set changes.
#[inline(always)]
fn sum(values: &[f64]) -> f64 {
    let (chunks, rest) = values.as_chunks::<16>();
    let mut total = rest.iter().sum();
    if !chunks.is_empty() {
        let mut lanes = [0.0; 16];
        for chunk in chunks {
            for (lane, value) in lanes.iter_mut().zip(chunk) {
                *lane += value;
            }
        }
        total += lanes.iter().sum::<f64>();
    }
    total
}
