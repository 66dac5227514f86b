//! Poisson counts for one rate, from its tabulated distribution function.

use std::ops::Range;

use super::{RUN, exact};
use crate::kernels::Draws;
use crate::kernels::categorical::Guide;
use crate::simd::vectorized;

#[derive(Debug)]
pub(super) struct Table {
    pub(super) rate: f64,
    first: i64,
    cdf: Vec<f64>,
    guide: Guide,
}

impl Table {
    /// At larger rates too few draws are settled by their leading digit.
    pub(super) fn pays(rate: f64, draws: usize) -> bool {
        rate <= 2e6 && draws >= 1024
    }

    pub(super) fn new(rate: f64) -> Self {
        let (cdf, mut guide) = (exact::tabulate(rate).collect::<Vec<_>>(), Guide::default());
        // A smaller guide stays in a faster cache, but settles fewer draws.
        guide.build(&cdf, (cdf.len() * 32).max(1 << 13));
        Self { rate, first: *exact::support(rate).start(), cdf, guide }
    }

    /// Appends the counts of at most [`RUN`] slots.
    pub(super) fn draw(&self, draws: &Draws, slots: Range<usize>, out: &mut Vec<i64>) {
        let entries = &mut [0; RUN][..slots.len()];
        self.guide.draw(&self.cdf, draws, slots, entries);
        let first = self.first;
        vectorized!(_ => out.extend(entries.iter().map(|&entry| first + i64::from(entry))));
    }
}
