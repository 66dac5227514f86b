//! The distributions of a table's groups, worked out ahead of the rows that draw from them.

use std::sync::{Arc, OnceLock};

use arrow::array::Float64Array;
use arrow::datatypes::{DataType, Schema};
use arrow::error::ArrowError;

use super::outcome::{Outcome, Output};
use super::sampler::Sampler;
use crate::columns::{Vectors, batch_of};
use crate::gather::gather;
use crate::kernels::categorical::{Guide, Pick, first_above, negatives, target};
use crate::kernels::{Bounds, Draws, Rows};
use crate::simd::vectorized;
use crate::step::{Batch, RowStatus};
use crate::{Fault, RowFaults};

/// A table of at most this many groups has a guide of `GUIDE_CELLS` for each.
const MOST_GUIDED_GROUPS: usize = 256;
const GUIDE_CELLS: usize = 1024;
/// Marks a cell within which the class changes.
const OPEN: i32 = -1;

/// Each group's distribution, worked out once because no row changes it.
pub(super) struct Tabulated {
    /// With every entry as a pick.
    all: Outcome,
    cdf: Vec<f64>,
    /// If there is only one group.
    guide: OnceLock<Guide>,
    /// If there are a few, the class for each group and leading ten bits of a uniform number.
    cells: OnceLock<Vec<i32>>,
}

impl Tabulated {
    pub(super) fn new(weights: &[f64], bounds: &Bounds, sampler: &Sampler) -> Result<Self, ArrowError> {
        let mut all = Outcome::new(bounds.clone(), Vec::new());
        if sampler.outputs.len() > 1 {
            let mut scorer = sampler.clone();
            scorer.outputs.push((Output::Logprob, DataType::Float64));
            let groups = Batch::numbered(
                batch_of(Schema::empty().into(), Vec::new(), bounds.rows())?,
                Arc::default(),
                0,
            );
            let vectors = Vectors::new(Arc::new(Float64Array::from(weights.to_vec())), bounds.clone(), None)?;
            let classes: Vec<_> =
                (0..bounds.rows()).flat_map(|group| 0..bounds.range(group).len() as i32).collect();
            (all, _) = scorer.pick(
                &groups,
                &vectors.into(),
                Pick::Given(bounds, &classes),
                &mut RowStatus::new(bounds.rows()),
            )?;
        }
        let cdf = sampler.cdfs(&Rows::all(weights, bounds));
        Ok(Self { all, cdf, guide: OnceLock::new(), cells: OnceLock::new() })
    }

    /// `None` unless there is one group that can be drawn from, and the draws are enough to pay for a guide.
    fn guide(&self, draws: usize) -> Option<&Guide> {
        let build = || {
            let mut guide = Guide::default();
            guide.build(&self.cdf, usize::MAX);
            guide
        };
        let pays = draws >= GUIDE_CELLS && self.all.slots.rows() == 1 && self.cdf.last() > Some(&0.0);
        if pays { Some(self.guide.get_or_init(build)) } else { self.guide.get() }
    }

    fn cells(&self) -> &[i32] {
        let entries = &self.all.slots;
        self.cells.get_or_init(|| {
            let cell = |at: usize| {
                let cdf = &self.cdf[entries.range(at / GUIDE_CELLS)];
                let total = Some(cdf[cdf.len() - 1]).filter(|&total| total > 0.0)?;
                let ends =
                    [at % GUIDE_CELLS, at % GUIDE_CELLS + 1].map(|edge| edge as f64 / GUIDE_CELLS as f64);
                let [first, last] =
                    [ends[0], ends[1].next_down()].map(|uniform| first_above(cdf, target(uniform, total)));
                i32::try_from(first).ok().filter(|_| first == last)
            };
            (0..entries.rows() * GUIDE_CELLS).map(|at| cell(at).unwrap_or(OPEN)).collect()
        })
    }

    /// The one draw of each row that its leading digit settles, and the other rows. `None` unless the
    /// groups are few and the rows many.
    fn settle(&self, groups: &[u32], draws: &Draws) -> Option<(Vec<i32>, Vec<usize>)> {
        let pays = self.all.slots.rows() <= MOST_GUIDED_GROUPS
            && groups.len() >= GUIDE_CELLS
            && matches!(draws.bounds, Bounds::Fixed { width: 1, .. });
        let mut digits = pays.then(|| vec![0; groups.len()])?;
        draws.digits(0, 0, &mut digits);
        let cell = |(&group, &digit): (&u32, &u16)| {
            ((group << 16) | u32::from(digit)) / (65536 / GUIDE_CELLS as u32)
        };
        let mut cells = Vec::with_capacity(groups.len());
        vectorized!(_ => cells.extend(groups.iter().zip(&digits).map(cell)));
        let classes = gather(self.cells(), &cells, |cell| cell as usize)?;
        let mut open = Vec::new();
        vectorized!(simd => negatives(simd, &classes, |row| open.push(row)));
        Some((classes, open))
    }

    pub(super) fn draw(&self, groups: &[u32], draws: &Draws) -> (Outcome, RowFaults) {
        let entries = &self.all.slots;
        let slots = draws.bounds;
        let mut faults = Vec::new();
        if let Some(guide) = self.guide(slots.total()) {
            let mut classes = vec![0; slots.total()];
            guide.draw(&self.cdf, draws, 0..slots.total(), &mut classes, &mut Default::default(), |_| {});
            return (Outcome::new(slots.clone(), classes), faults);
        }
        let (uniforms, mut classes, open) = match self.settle(groups, draws) {
            Some((classes, open)) => (draws.uniforms_at(&open), classes, open),
            None => (draws.uniforms(0..slots.total()), vec![0; slots.total()], (0..groups.len()).collect()),
        };
        let mut uniforms = uniforms.into_iter();
        for row in open {
            let cdf = &self.cdf[entries.range(groups[row] as usize)];
            let total = cdf[cdf.len() - 1];
            faults.extend((total == 0.0).then_some((row, Fault::NoPossibleClass)));
            for (class, uniform) in classes[slots.range(row)].iter_mut().zip(&mut uniforms) {
                *class = if total == 0.0 { 0 } else { first_above(cdf, target(uniform, total)) as i32 };
            }
        }
        (Outcome::new(slots.clone(), classes), faults)
    }

    /// Copies the statistics that are wanted.
    pub(super) fn describe(
        &self,
        outcome: &mut Outcome,
        groups: &[u32],
        positions: &[u32],
        sampler: &Sampler,
    ) {
        let all = &self.all;
        for (kind, from, to) in [
            (Output::Logprob, &all.logprobs, &mut outcome.logprobs),
            (Output::RawLogprob, &all.raw_logprobs, &mut outcome.raw_logprobs),
        ] {
            to.extend(positions.iter().take_while(|_| sampler.wants(kind)).map(|&at| from[at as usize]));
        }
        let of_groups = |kind, all: &[f64]| -> Vec<f64> {
            groups.iter().take_while(|_| sampler.wants(kind)).map(|&group| all[group as usize]).collect()
        };
        outcome.entropies = of_groups(Output::Entropy, &all.entropies);
        outcome.logsumexps = of_groups(Output::Logsumexp, &all.logsumexps);
        outcome.raw_entropies = of_groups(Output::RawEntropy, &all.raw_entropies);
    }
}
