//! What the raw distribution's statistics follow from: that at temperature 1, with no class cut.

use super::blocks::Summary;
use super::cdf::sum;
use super::choose::weighted_logs;
use super::tiles;
use super::weights::{Exactness, RUN, Scale, checked_max, weigh_run, weight_factor};
use crate::kernels::{PerRow, Real, Rows, log};
use crate::simd::vectorized;

/// One of each for every row. Those of a bad row are unspecified.
#[derive(Debug, Clone, Default)]
pub struct Normalizers {
    /// The largest value.
    pub maxima: Vec<f64>,
    /// The sum of the weights relative to that value's, and after [`finish`](Self::finish) its logarithm.
    pub log_totals: Vec<f64>,
    /// If they were asked for. Until `finish`, the logarithm of the total is missing from them.
    pub entropies: Vec<f64>,
}

impl Normalizers {
    /// Room for this many rows.
    pub fn new(rows: usize, entropies: bool) -> Self {
        Self {
            maxima: vec![0.0; rows],
            log_totals: vec![1.0; rows],
            entropies: vec![0.0; if entropies { rows } else { 0 }],
        }
    }

    /// Takes a long row's from its float32 pass.
    pub fn set(&mut self, row: usize, summary: &Summary) {
        self.maxima[row] = summary.max;
        self.log_totals[row] = summary.total;
        if let Some(entropy) = self.entropies.get_mut(row) {
            *entropy = -summary.mean_log;
        }
    }

    /// Works out some rows' in float64.
    pub fn extend<T: Real>(&mut self, rows: &Rows<T>, scale: Scale) {
        let mut weights = Vec::new();
        let mut logs = Vec::new();
        let left = match scale {
            Scale::Logits if self.entropies.is_empty() => {
                tiles::totals(rows, &mut self.maxima, &mut self.log_totals)
            }
            _ => vec![rows.range()],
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
            if !self.entropies.is_empty() {
                weighted_logs(&weights, &mut logs);
            }
            let base = rows.bounds().start(run.start);
            vectorized!(simd => for row in run {
                let own = rows.bounds().start(row) - base..rows.bounds().start(row + 1) - base;
                let max = checked_max(simd, rows.row(row), scale).unwrap_or(0.0);
                let unit = if scale == Scale::Logits { 1.0 } else { max * weight_factor(max) };
                let total = sum(&weights[own.clone()]);
                self.maxima[row] = max;
                self.log_totals[row] = total / unit;
                if let Some(entropy) = self.entropies.get_mut(row) {
                    *entropy = libm::log(unit) - sum(&logs[own]) / total;
                }
            });
        }
    }

    /// Takes the logarithms, once all rows are there.
    pub fn finish(&mut self) {
        log::ln_each(&mut self.log_totals);
        self.entropies
            .iter_mut()
            .zip(&self.log_totals)
            .for_each(|(entropy, log_total)| *entropy += log_total);
    }
}
