//! Poisson counts for one rate, from its tabulated distribution function.

use super::{RUN, exact};
use crate::kernels::Draws;
use crate::kernels::categorical::{Guide, GuideScratch};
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
        guide.build(&cdf, (cdf.len() * 64).max(1 << 13));
        Self { rate, first: *exact::support(rate).start(), cdf, guide }
    }

    /// One count for each slot.
    pub(super) fn draw(&self, draws: &Draws) -> Vec<i64> {
        let (total, offset) = (draws.bounds.total(), self.first);
        let (mut out, mut entries, mut scratch) =
            (Vec::with_capacity(total), [0; RUN], GuideScratch::default());
        for first in (0..total).step_by(RUN) {
            let entries = &mut entries[..RUN.min(total - first)];
            self.guide.draw(&self.cdf, draws, first..first + entries.len(), entries, &mut scratch);
            vectorized!(_ => out.extend(entries.iter().map(|&entry| offset + i64::from(entry))));
        }
        out
    }
}
