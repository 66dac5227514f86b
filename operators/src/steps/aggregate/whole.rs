//! An aggregate over the whole input, with a slot for each group.

use std::sync::Arc;

use arrow::array::{ArrayRef, UInt32Array};
use arrow::compute::take_arrays;
use arrow::error::ArrowError;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::accumulators::Accumulators;
use super::format_1;
use super::outline::Outline;
use super::results::results;
use super::spans::Spans;
use super::step::{Step, key_order};
use super::transit::InTransit;
use crate::columns::order::{members_of_ranges, sort_keys};
use crate::columns::{KeptGroups, Stored};
use crate::step::{Batch, BatchSize, RowStatus, Serial, StepError, saved};
use crate::step::{KeySample, Parcel, Reducer, Survey};

/// A table is divided this many groups at a time, which stay in cache while each range takes its own.
const DIVIDED_GROUPS: usize = 1 << 16;
/// About this many values for quantiles take as long as one group.
const VALUES_PER_GROUP: usize = 8;
/// One key is sampled for this many groups, and at least that many in all.
const GROUPS_PER_SAMPLE: usize = 1024;
const LEAST_SAMPLES: usize = 256;

/// It serializes as its keys, and then its accumulators.
#[derive(Serialize)]
pub(super) struct Table {
    pub(super) groups: KeptGroups,
    pub(super) accumulators: Accumulators,
}

impl Table {
    pub(super) fn add(
        &mut self,
        step: &Step,
        batch: &Batch,
        status: &mut RowStatus,
    ) -> Result<(), StepError> {
        let rows = step.rows(batch, status)?.only(status.nulls())?;
        let slots = self.groups.assign(&rows.keys, rows.len)?;
        self.accumulators.resize(self.groups.count());
        Ok(self.accumulators.add(&step.columns.functions.recipes, &rows, &slots)?)
    }

    /// Adds a table that has been serialized.
    pub(super) fn load(&mut self, saved: &[u8]) -> Result<(), StepError> {
        let (keys, accumulators) = saved::decode(saved)?;
        Ok(self.absorb(keys, accumulators)?)
    }

    pub(super) fn new(step: &Step) -> Self {
        Self {
            groups: KeptGroups::default(),
            accumulators: Accumulators::new(&step.columns.functions.recipes),
        }
    }

    fn absorb(&mut self, Stored(keys): Stored, accumulators: Accumulators) -> Result<(), ArrowError> {
        if keys.num_rows() == 0 {
            return Ok(());
        }
        let slots = self.groups.assign(keys.columns(), keys.num_rows())?;
        self.accumulators.resize(self.groups.count());
        self.accumulators.merge(accumulators, &slots)
    }
}

/// Some groups of a table.
#[derive(Serialize, Deserialize)]
struct Part {
    keys: Stored,
    accumulators: InTransit,
}

/// A table whose input has ended.
struct Closed {
    keys: Vec<ArrayRef>,
    accumulators: Accumulators,
    /// The groups that are still to come.
    order: UInt32Array,
}

pub(super) struct Whole {
    step: Arc<Step>,
    table: Table,
    closed: Option<Closed>,
    emitted: u64,
}

impl Whole {
    pub(super) fn new(step: Arc<Step>) -> Self {
        Self { table: Table::new(&step), step, closed: None, emitted: 0 }
    }

    /// `values` is the number that are kept for quantiles.
    fn sample_keys(&self, values: usize) -> Result<Vec<KeySample>, StepError> {
        let groups = &self.table.groups;
        if self.step.by.is_empty() || groups.count() == 0 {
            return Ok(Vec::new());
        }
        let work = groups.count() + values / VALUES_PER_GROUP;
        let count = (work / GROUPS_PER_SAMPLE).max(LEAST_SAMPLES).min(groups.count());
        let sampled =
            UInt32Array::from_iter_values((0..count).map(|at| (at * groups.count() / count) as u32));
        let keys = sort_keys(&take_arrays(&groups.keys()?, &sampled, None)?, &[])?;
        Ok(keys
            .iter()
            .map(|key| KeySample { key: key.data().to_vec().into(), weight: (work / count) as u64 })
            .collect())
    }
}

impl Reducer for Whole {
    fn survey(&mut self, workers: usize) -> Result<Survey, StepError> {
        let Table { groups, accumulators } = &mut self.table;
        let values = accumulators.values();
        groups.join_keys()?;
        accumulators.seal()?;
        let outline = Outline::of(groups, accumulators, values, &self.step.columns.functions, workers)?;
        Ok(Survey { keys: self.sample_keys(values)?, note: saved::encode(&outline)?.into() })
    }

    fn divide(&mut self, splitters: &[ByteBuf], notes: &[ByteBuf]) -> Result<Vec<Parcel>, StepError> {
        let outlines: Vec<Option<Outline>> =
            notes.iter().map(|note| saved::decode(note)).collect::<Result<_, _>>()?;
        let Table { groups, mut accumulators } = std::mem::replace(&mut self.table, Table::new(&self.step));
        if let Some(outlines) = outlines.into_iter().collect::<Option<Vec<_>>>() {
            Outline::narrow(&groups, &mut accumulators, &outlines)?;
        }
        let keys = groups.keys()?;
        let total = groups.count();
        // The parts can then take its memory.
        drop(groups);
        let mut ranges: Vec<Vec<Part>> = (0..=splitters.len()).map(|_| Vec::new()).collect();
        for first in (0..total).step_by(DIVIDED_GROUPS) {
            let count = DIVIDED_GROUPS.min(total - first);
            let members = if splitters.is_empty() {
                vec![(0..count as u32).collect()]
            } else {
                let own: Vec<_> = keys.iter().map(|key| key.slice(first, count)).collect();
                members_of_ranges(&sort_keys(&own, &[])?, splitters)
            };
            accumulators.prefetch(first..first + count);
            for (parts, members) in ranges.iter_mut().zip(members).filter(|(_, members)| !members.is_empty())
            {
                let members = UInt32Array::from_iter_values(members.into_iter().map(|at| first as u32 + at));
                parts.push(Part {
                    keys: Stored::columns(take_arrays(&keys, &members, None)?, members.len())?,
                    accumulators: InTransit::new(accumulators.select(members.values())?),
                });
            }
        }
        Ok(ranges.into_iter().map(Parcel::new).collect())
    }

    fn absorb(&mut self, part: Parcel) -> Result<(), StepError> {
        let mut parts = part.open::<Vec<Part>>()?.into_iter();
        Ok(parts.try_for_each(|part| self.table.absorb(part.keys, part.accumulators.arrive()))?)
    }
}

impl Serial for Whole {
    fn push(&mut self, batch: &Batch, status: &mut RowStatus) -> Result<(), StepError> {
        self.table.add(&self.step, batch, status)
    }

    fn close(&mut self) -> Result<(), StepError> {
        let Table { groups, mut accumulators } = std::mem::replace(&mut self.table, Table::new(&self.step));
        // Without keys there is one group, even if there were no rows.
        let count = if self.step.by.is_empty() { 1 } else { groups.count() };
        accumulators.resize(count);
        accumulators.seal()?;
        let keys = self.step.keys(&groups)?;
        self.closed = Some(Closed { order: key_order(&keys, count)?, keys, accumulators });
        Ok(())
    }

    fn pull(&mut self, size: BatchSize) -> Result<Option<Batch>, StepError> {
        let Some(closed) = self.closed.take().filter(|closed| !closed.order.is_empty()) else {
            return Ok(None);
        };
        let rows = size.rows_of(16 * self.step.fields.len()).min(closed.order.len());
        let groups = closed.order.slice(0, rows);
        let results =
            results(&self.step.columns.functions, &closed.accumulators, Spans::single(groups.values()))?;
        let keys = take_arrays(&closed.keys, &groups, None)?;
        self.closed = Some(Closed { order: closed.order.slice(rows, closed.order.len() - rows), ..closed });
        Ok(Some(self.step.output(&[], &keys, results, rows, &mut self.emitted)?))
    }

    fn save(&self) -> Result<Vec<u8>, StepError> {
        saved::encode(&self.table)
    }

    fn load(&mut self, saved: &[u8]) -> Result<(), StepError> {
        self.table.load(saved)
    }

    fn reducer(&mut self) -> Option<&mut dyn Reducer> {
        Some(self)
    }

    fn load_format_1(&mut self, saved: &[u8]) -> Result<(), StepError> {
        let pane: format_1::Pane;
        (pane, self.emitted) = saved::decode(saved)?;
        self.table.accumulators.resize(pane.groups.count());
        format_1::restore(
            &self.step.columns.functions,
            &mut self.table.accumulators,
            pane.amounts(),
            |group| group,
        );
        self.table.groups = pane.groups;
        Ok(())
    }
}
