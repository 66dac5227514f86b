//! The statistics of the raw distribution, to which only `allow` and `allow_bits` apply.

use crate::columns::{Stretch, Vectors, with_real};
use crate::kernels::categorical::{Blocks, Normalizers, Scale, Summary, Survivors, Truncation};
use crate::kernels::{Bounds, PerRow, Rows};

pub(super) struct Raw<'a> {
    vectors: &'a Vectors,
    scale: Scale,
    /// With the maxima as logits.
    pub(super) normalizers: Normalizers,
}

/// Each row's likeliest classes, in order.
#[derive(Debug)]
pub(super) struct Top {
    pub(super) bounds: Bounds,
    pub(super) classes: Vec<i32>,
    pub(super) logprobs: Vec<f64>,
}

impl<'a> Raw<'a> {
    /// `known` has the summaries that the draws have left of some rows, in order.
    pub(super) fn new(
        vectors: &'a Vectors,
        scale: Scale,
        entropies: bool,
        known: &[(usize, Summary)],
    ) -> Self {
        let mut normalizers = Normalizers::new(vectors.bounds.rows(), entropies);
        let mut blocks = Blocks::default();
        let mut known = known.iter().peekable();
        with_real!(vectors, T => vectors.stretches::<T>(scale.unavailable(), |stretch| match stretch {
            Stretch::Short(rows) => normalizers.extend(&rows, scale),
            Stretch::Long(number, row) => {
                let summary = known.next_if(|(own, _)| *own == number).map(|(_, summary)| *summary);
                match summary.or_else(|| (scale == Scale::Logits).then(|| blocks.summarize(row, 1.0, entropies))?) {
                    Some(summary) => normalizers.set(number, &summary),
                    None => normalizers.extend(&Rows::new(row.whole(&mut Vec::new()), &vectors.bounds, number..number + 1), scale),
                }
            }
        }));
        normalizers.finish();
        if scale == Scale::Weights {
            normalizers.maxima.iter_mut().for_each(|max| *max = scale.logit(*max));
        }
        Self { vectors, scale, normalizers }
    }

    pub(super) fn logsumexps(&self) -> Vec<f64> {
        self.normalizers
            .maxima
            .iter()
            .zip(&self.normalizers.log_totals)
            .map(|(max, log_total)| max + log_total)
            .collect()
    }

    /// The log-probability of each slot's class.
    pub(super) fn logprobs(&self, slots: &Bounds, classes: &[i32]) -> Vec<f64> {
        let Self { vectors, scale, normalizers } = self;
        let mut logprobs = Vec::with_capacity(classes.len());
        for row in 0..slots.rows() {
            logprobs.extend(classes[slots.range(row)].iter().map(|&class| {
                let at = vectors.bounds.range(row).nth(class as usize);
                let logit = scale.logit(at.map_or(f64::NAN, |at| vectors.value(at, scale.unavailable())));
                (logit - normalizers.maxima[row]) - normalizers.log_totals[row]
            }));
        }
        logprobs
    }

    /// A row with too few available classes lists them all.
    pub(super) fn top(&self, counts: PerRow) -> Top {
        let one = PerRow::Same(1.0);
        let truncation = Truncation {
            temperature: one,
            top_k: counts,
            top_p: one,
            min_p: PerRow::Same(0.0),
            list_all: false,
        };
        let mut survivors = Survivors::default();
        let mut ranked = Vec::new();
        let mut classes = Vec::new();
        let mut offsets = vec![0];
        with_real!(self.vectors, T => self.vectors.each_row::<T>(self.scale.unavailable(), |number, row| {
            survivors.clear();
            if counts.get(number) > 0.0 && survivors.push(row, self.scale, &truncation, number).is_ok() {
                ranked.clear();
                ranked.extend(survivors.values.iter().map(|value| value + 0.0).zip(survivors.classes.iter().copied()));
                ranked.sort_by(|a: &(f64, u32), b| b.0.total_cmp(&a.0));
                classes.extend(ranked.iter().map(|&(_, class)| class as i32));
            }
            offsets.push(classes.len());
        }));
        let bounds = Bounds::from_offsets(offsets);
        Top { logprobs: self.logprobs(&bounds, &classes), bounds, classes }
    }
}
