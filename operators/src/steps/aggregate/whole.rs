//! An aggregate over the whole input, with a slot for each group.

use std::sync::Arc;

use arrow::array::{ArrayRef, UInt32Array};
use arrow::compute::take_arrays;
use serde::{Deserialize, Serialize};

use super::accumulators::Accumulators;
use super::format_1;
use super::results::results;
use super::spans::Spans;
use super::step::{Step, key_order};
use crate::columns::KeptGroups;
use crate::step::{Batch, BatchSize, RowStatus, Serial, StepError, saved};

#[derive(Serialize, Deserialize)]
struct Table {
    groups: KeptGroups,
    accumulators: Accumulators,
}

impl Table {
    fn new(step: &Step) -> Self {
        Self {
            groups: KeptGroups::default(),
            accumulators: Accumulators::new(&step.columns.functions.recipes),
        }
    }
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
}

impl Serial for Whole {
    fn push(&mut self, batch: &Batch, status: &mut RowStatus) -> Result<(), StepError> {
        let rows = self.step.rows(batch, status)?.only(status.nulls())?;
        let Table { groups, accumulators } = &mut self.table;
        let slots = groups.assign(&rows.keys, rows.len)?;
        accumulators.resize(groups.count());
        Ok(accumulators.add(&self.step.columns.functions.recipes, &rows, &slots)?)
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
        saved::encode(&(&self.table, self.emitted))
    }

    fn load(&mut self, saved: &[u8]) -> Result<(), StepError> {
        (self.table, self.emitted) = saved::decode(saved)?;
        Ok(())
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
