//! What is known of a batch's rows before any draw.

use arrow::buffer::ScalarBuffer;

use crate::columns::{Vectors, for_each_run};
use crate::kernels::Bounds;
use crate::kernels::categorical::{Normalizers, Scale};

pub(super) struct Distributions {
    pub(super) vectors: Vectors,
    scale: Scale,
    /// Each row's largest logit, the logarithm of its total relative to that, and the sum of the
    /// two. They are empty unless asked for.
    maxima: Vec<f64>,
    log_totals: Vec<f64>,
    pub(super) logsumexps: ScalarBuffer<f64>,
}

impl Distributions {
    pub(super) fn new(vectors: Vectors, scale: Scale, normalized: bool) -> Self {
        let mut normalizers = Normalizers::default();
        if normalized {
            for_each_run!(vectors, scale.unavailable(), rows => normalizers.extend(&rows, scale));
        }
        let Normalizers { mut maxima, log_totals } = normalizers;
        if scale == Scale::Weights {
            maxima.iter_mut().for_each(|max| *max = scale.logit(*max));
        }
        let logsumexps = maxima.iter().zip(&log_totals).map(|(max, log_total)| max + log_total).collect();
        Self { vectors, scale, maxima, log_totals, logsumexps }
    }

    /// The log-probability of each slot's class, before temperature and truncation.
    pub(super) fn raw_logprobs(&self, slots: &Bounds, classes: &[i32]) -> Vec<f64> {
        let (Self { vectors, scale, .. }, mut logprobs) = (self, Vec::with_capacity(classes.len()));
        for row in 0..slots.rows() {
            logprobs.extend(classes[slots.range(row)].iter().map(|&class| {
                let at = vectors.bounds.range(row).nth(class as usize);
                let logit = scale.logit(at.map_or(f64::NAN, |at| vectors.value(at, scale.unavailable())));
                (logit - self.maxima[row]) - self.log_totals[row]
            }));
        }
        logprobs
    }
}
