//! An aggregate over the whole input. Nothing ever leaves it, so its one pane is its result.

use std::sync::Arc;

use arrow::array::{ArrayRef, UInt32Array};
use arrow::compute::{SortColumn, SortOptions, lexsort_to_indices, take_arrays};

use super::Step;
use super::output::Results;
use super::pane::{Pane, Rows};
use crate::step::{Batch, BatchSize, RowStatus, Serial, StepError, saved};

/// Nulls sort last, as in DuckDB.
pub(super) const ORDER: SortOptions = SortOptions { descending: false, nulls_first: false };

pub(super) struct Whole {
    step: Arc<Step>,
    pane: Pane,
    /// A finished pane with its keys, and its groups that are still to come, in order.
    closed: Option<(Pane, Vec<ArrayRef>, UInt32Array)>,
    emitted: u64,
}

impl Whole {
    pub(super) fn new(step: Arc<Step>) -> Self {
        Self { pane: Pane::new(&step.functions), step, closed: None, emitted: 0 }
    }
}

impl Step {
    /// What a batch contributes, its bad rows included.
    pub(super) fn rows(&self, batch: &Batch, status: &mut RowStatus) -> Result<Rows, StepError> {
        let arguments = self.functions.evaluate(batch, status)?;
        Ok(Rows { keys: self.keys(batch)?, arguments, counted: batch.identified.clone(), len: batch.rows() })
    }
}

impl Serial for Whole {
    fn push(&mut self, batch: &Batch, status: &mut RowStatus) -> Result<(), StepError> {
        let mut rows = self.step.rows(batch, status)?;
        if let Some(good) = status.nulls() {
            rows = rows.take(good.inner().set_indices_u32().collect())?;
        }
        Ok(self.pane.add(&self.step.functions, &rows)?)
    }

    fn close(&mut self) -> Result<(), StepError> {
        let step = &self.step;
        let mut pane = std::mem::replace(&mut self.pane, Pane::new(&step.functions));
        if step.by.is_empty() {
            // There is one group even if there were no rows.
            pane.add(
                &step.functions,
                &Rows { keys: Vec::new(), arguments: step.functions.no_arguments(), counted: None, len: 0 },
            )?;
        }
        let keys = pane.seal(&step.key_types, |accumulator| step.functions.levels(accumulator))?;
        let columns: Vec<_> =
            keys.iter().map(|key| SortColumn { values: key.clone(), options: Some(ORDER) }).collect();
        let order = if pane.groups() > 1 {
            lexsort_to_indices(&columns, None)?
        } else {
            (0..pane.groups() as u32).collect()
        };
        self.closed = Some((pane, keys, order));
        Ok(())
    }

    fn pull(&mut self, size: BatchSize) -> Result<Option<Batch>, StepError> {
        let Some((pane, keys, order)) = self.closed.take().filter(|(.., order)| !order.is_empty()) else {
            return Ok(None);
        };
        let (functions, rows) =
            (&self.step.functions, size.rows_of(16 * self.step.fields.len()).min(order.len()));
        let (groups, mut results) = (order.slice(0, rows), Results::new(&self.step, rows));
        let mut terms = vec![Vec::new(); functions.accumulators.len()];
        for &group in groups.values() {
            pane.terms(group, &mut terms);
            results.push(|function| functions.result(function, &terms));
        }
        let batch =
            results.finish(&self.step, &[], &take_arrays(&keys, &groups, None)?, rows, &mut self.emitted)?;
        self.closed = Some((pane, keys, order.slice(rows, order.len() - rows)));
        Ok(Some(batch))
    }

    fn save(&self) -> Result<Vec<u8>, StepError> {
        saved::encode(&(&self.pane, self.emitted))
    }

    fn load(&mut self, saved: &[u8]) -> Result<(), StepError> {
        (self.pane, self.emitted) = saved::decode(saved)?;
        Ok(())
    }
}
