//! Probabilities and CDFs of logits.

use super::cdf::{accumulate, sum};
use super::tiles;
use super::weights::{Exactness, RUN, Scale, checked_max, weigh_run, weight_factor};
use crate::RowFaults;
use crate::kernels::{PerRow, Real, Rows, log};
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

/// A row's largest value, and the logarithm of the sum of its weights relative to that value's.
#[derive(Debug, Clone, Default)]
pub struct Normalizers {
    /// For each row; 0 for a bad one.
    pub maxima: Vec<f64>,
    /// For each row.
    pub log_totals: Vec<f64>,
}

impl Normalizers {
    /// Appends the rows, at temperature 1.
    pub fn extend<T: Real>(&mut self, rows: &Rows<T>, scale: Scale) {
        let mut weights = Vec::new();
        self.maxima.resize(rows.range().end, 0.0);
        self.log_totals.resize(rows.range().end, 0.0);
        let left = match scale {
            Scale::Logits => tiles::totals(rows, &mut self.maxima, &mut self.log_totals),
            Scale::Weights => vec![rows.range()],
        };
        for run in left.into_iter().flat_map(|left| rows.bounds().runs(left, RUN)) {
            weigh_run(
                rows,
                run.clone(),
                (scale, PerRow::Same(1.0)),
                Exactness::Double,
                &mut weights,
                &mut Vec::new(),
            );
            let base = rows.bounds().start(run.start);
            vectorized!(simd => for row in run {
                let (values, weights) = (rows.row(row), &weights[rows.bounds().start(row) - base..]);
                let (weights, max) = (&weights[..values.len()], checked_max(simd, values, scale).unwrap_or(0.0));
                let unit = if scale == Scale::Logits { 1.0 } else { max * weight_factor(max) };
                (self.maxima[row], self.log_totals[row]) = (max, sum(weights) / unit);
            });
        }
        log::ln_each(&mut self.log_totals[rows.range()]);
    }
}
