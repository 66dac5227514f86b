//! Poisson counts for one rate, from its tabulated distribution function.

use super::{RUN, exact};
use crate::kernels::categorical::{Guide, GuideScratch};
use crate::kernels::offload::{DeviceError, Element, Offload, Results, Task, Values, Work};
use crate::kernels::{Bounds, Draws, PerRow};
use crate::simd::{prefetch, vectorized};

/// At larger rates a table is long, and too few draws are settled by their leading digit.
pub const TABULATED_RATE: f64 = 2e6;

#[derive(Debug)]
pub(super) struct Table {
    pub(super) rate: f64,
    first: i64,
    cdf: Vec<f64>,
    guide: Guide,
}

impl Table {
    pub(super) fn pays(rate: f64, draws: usize) -> bool {
        rate <= TABULATED_RATE && draws >= 1024
    }

    pub(super) fn new(rate: f64) -> Self {
        let cdf = exact::tabulate(rate).collect::<Vec<_>>();
        let mut guide = Guide::default();
        // A smaller guide stays in a faster cache, but settles fewer draws.
        guide.build(&cdf, (cdf.len() * 64).max(1 << 13));
        Self { rate, first: *exact::support(rate).start(), cdf, guide }
    }

    /// As [`draw`](Self::draw), on a device.
    pub(super) fn draw_on(&self, device: &dyn Offload, draws: Draws) -> Result<Vec<i64>, DeviceError> {
        let rows = draws.bounds.rows();
        let mut entries = vec![0; draws.bounds.total()];
        let bytes = bytemuck::cast_slice(&self.cdf);
        let bounds = &Bounds::Fixed { rows, width: 0 };
        let values = Values { element: Element::Float64, bytes, bounds, rows: 0..rows };
        let task = Task { work: Work::SharedCdf, values, temperature: PerRow::Same(1.0), draws: Some(draws) };
        device.run(&task, &mut Results { classes: &mut entries, floats: &mut [] })?;
        Ok(entries.into_iter().map(|entry| self.first + i64::from(entry)).collect())
    }

    /// One count for each slot.
    pub(super) fn draw(&self, draws: &Draws) -> Vec<i64> {
        let total = draws.bounds.total();
        let offset = self.first;
        let mut out = Vec::<i64>::with_capacity(total);
        let mut entries = [0; RUN];
        let mut scratch = GuideScratch::default();
        for first in (0..total).step_by(RUN) {
            let entries = &mut entries[..RUN.min(total - first)];
            let slots = first..first + entries.len();
            let start = out.as_ptr();
            self.guide.draw(&self.cdf, draws, slots, entries, &mut scratch, |slot| {
                prefetch(start.wrapping_add(slot))
            });
            vectorized!(_ => out.extend(entries.iter().map(|&entry| offset + i64::from(entry))));
        }
        out
    }
}
