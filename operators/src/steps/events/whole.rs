//! The events of rows whose intervals are not cut into periods, row after row. All rows of a batch
//! draw their counts together.

use std::sync::Arc;

use arrow::buffer::NullBuffer;
use arrow::error::ArrowError;

use super::Step;
use super::interval::{Intervals, times};
use super::shares::shares;
use crate::arrays::Rearrangement;
use crate::kernels::arrivals::Clock;
use crate::kernels::{Bounds, Draws};
use crate::random::RowNumbers;
use crate::step::{Batch, Demand, Expansion, RowStatus, StepError, Streams};
use crate::steps::children::{Brood, Children, child_ids};

/// What the times of a batch's events are made from.
struct Timing {
    /// 0 for a row that is kept without any event.
    counts: Vec<i64>,
    intervals: Intervals,
    streams: Streams,
    /// The identities that `per` gives the rows. Their events still get identities of their own.
    shared_ids: Option<RowNumbers>,
    clock: Clock,
}

impl Step {
    /// Adds the times to a batch of events.
    fn with_times(&self, brood: Brood, timing: &mut Timing) -> Result<Batch, ArrowError> {
        let Brood { batch, runs } = brood;
        let Timing { counts, intervals, streams, shared_ids, clock } = timing;
        let parents = runs.sources();
        let streams = streams.take(&parents);
        let shared_ids = shared_ids.as_ref().map(|ids| child_ids(&runs, ids));
        let shares =
            shares(&runs, counts, streams.uniforms(shared_ids.as_ref().unwrap_or(&batch.ids)), clock);
        let tags =
            shares.into_iter().zip(&parents).map(|(share, &row)| intervals.get(row as usize).at(share));
        let times = times(tags.collect(), batch.identified.clone(), self.time.data_type())?;
        batch.append(std::slice::from_ref(&self.time), vec![times])
    }

    pub(super) fn plan_whole(
        self: Arc<Self>,
        batch: &Batch,
        status: &mut RowStatus,
    ) -> Result<Expansion, StepError> {
        let (intervals, means) = self.read(batch, status, None)?;
        let bounds = Bounds::Fixed { rows: batch.rows(), width: 1 };
        let streams = self.stream.read(batch, status)?;
        let shared_ids = self.shared_ids(batch, status)?;
        let draws =
            Draws { bounds: &bounds, uniforms: streams.uniforms(shared_ids.as_ref().unwrap_or(&batch.ids)) };
        let mut counts = self.sampler.draw(means.per_row(), &draws);
        // A null or bad row stays, as one row with a null time.
        let children = counts.iter_mut().enumerate().map(|(row, count)| {
            *count *= i64::from(status.is_good(row));
            (*count as u64).max((self.keep_empty || !status.is_good(row)).into())
        });
        let children: Vec<_> = children.collect();
        let placeholders = children.iter().zip(&counts).any(|(&children, &count)| children != count as u64);
        Ok(Box::new(move |mut batch, demand| {
            batch.identified =
                placeholders.then(|| counts.iter().map(|&count| count > 0).collect::<NullBuffer>());
            let mut children = Children::new(batch, children, &Demand { numbers: true, ..demand.clone() })?;
            let mut timing = Timing { counts, intervals, streams, shared_ids, clock: Clock::default() };
            let timed = demand.columns.contains(self.time.name());
            Ok(Box::new(std::iter::from_fn(move || {
                let brood = children.next()?;
                let finish =
                    |brood: Brood| if timed { self.with_times(brood, &mut timing) } else { Ok(brood.batch) };
                Some(brood.and_then(finish).map_err(StepError::from))
            })))
        }))
    }
}
