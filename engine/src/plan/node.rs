//! One bound step, with what the engine does around it.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use arrow::array::{Array, ArrayRef, AsArray, StringArray};
use arrow::datatypes::{DataType, Field};
use arrow::error::ArrowError;
use sortilege_operators::columns::memory::batch_bytes;
use sortilege_operators::step::Sharding;
use sortilege_operators::step::{BadRow, Batch, Declared, Kernel, StepError};
use sortilege_operators::step::{Lineage, Replications};

use super::ERROR_COLUMN;
use crate::{Control, Error, OnError, Result, StepMeter};

pub(crate) struct Node {
    /// Its place in the plan, and among the nodes that have state.
    pub(crate) index: usize,
    pub(crate) state_index: usize,
    pub(crate) label: String,
    pub(crate) name: Option<String>,
    pub(crate) settings: toml::Table,
    pub(crate) kernel: Kernel,
    pub(crate) declared: Declared,
    /// That of its input.
    pub(crate) lineage: Lineage,
    /// Whether the rows that it gets are checked for repeated keys.
    pub(crate) checks_keys: bool,
    /// Whether it gives the same columns in every replication.
    pub(crate) invariant: bool,
    /// Whether all before it may stop once it has enough rows.
    pub(crate) cuts_off: bool,
    pub(crate) on_error: OnError,
    /// The columns that are still needed after it.
    pub(crate) keeps: Arc<HashSet<String>>,
    pub(crate) meter: Option<Arc<StepMeter>>,
}

/// Whether a node must see the input's rows in their order.
pub(crate) fn needs_order(nodes: &[Arc<Node>]) -> bool {
    nodes.iter().find_map(|node| node.sharding()).is_some_and(|sharding| sharding != Sharding::Reduced)
}

/// What a node gives before it fails, if it does. Those rows go on, so that an earlier row which is
/// bad in a later step is the one reported.
#[derive(Default)]
pub(crate) struct Outcome {
    pub(crate) batches: Vec<Batch>,
    pub(crate) failure: Option<Error>,
}

impl From<Error> for Outcome {
    fn from(error: Error) -> Self {
        Self { batches: Vec::new(), failure: Some(error) }
    }
}

impl Node {
    /// What a sink's `after` may call it.
    pub(crate) fn names(&self) -> impl Iterator<Item = &String> {
        self.name.iter().chain(self.declared.adds.iter().map(|field| field.name()))
    }

    /// Does some of the step's work, on its meter if it has one.
    pub(crate) fn timed<T>(&self, work: impl FnOnce() -> T) -> T {
        match &self.meter {
            Some(meter) => meter.time(work),
            None => work(),
        }
    }

    pub(crate) fn has_state(&self) -> bool {
        matches!(self.kernel, Kernel::Scan(_) | Kernel::Serial(_))
    }

    /// How several workers share its state, if it has any.
    pub(crate) fn sharding(&self) -> Option<Sharding> {
        match &self.kernel {
            Kernel::Row(_) | Kernel::Expand(_) => None,
            Kernel::Scan(step) => Some(Sharding::Routed { keyed: !step.by().is_empty() }),
            Kernel::Serial(step) => Some(step.sharding()),
        }
    }

    /// How many of all workers, counted from the first, hold some of its state.
    pub(crate) fn shards(&self, workers: usize) -> usize {
        match self.sharding() {
            None => 0,
            Some(Sharding::Gathered | Sharding::Routed { keyed: false }) => 1,
            Some(Sharding::Reduced | Sharding::Routed { keyed: true }) => workers,
        }
    }

    pub(crate) fn output_bytes(&self, batch: &Batch) -> usize {
        match &self.kernel {
            Kernel::Row(step) => step.output_bytes(batch),
            Kernel::Scan(step) => step.output_bytes(batch),
            Kernel::Expand(step) => step.output_bytes(batch),
            Kernel::Serial(step) => step.output_bytes(batch),
        }
    }

    /// Whether it is a scan that starts anew when a batch of another replication comes. A sequential
    /// generator goes on, or every replication would get the same numbers.
    pub(crate) fn restarts(&self) -> bool {
        self.lineage.replications == Replications::ByBatch && !self.declared.sequential
    }

    /// Whether its random numbers depend on the identities of the rows that it gets.
    pub(crate) fn draws_by_identity(&self) -> bool {
        self.declared.stream.is_some() && self.declared.per.is_none() && self.declared.whole_groups.is_empty()
    }

    /// The first of the bad rows, if it ends the run.
    pub(crate) fn fatal_row<'a>(&self, bad: &'a [BadRow]) -> Option<&'a BadRow> {
        bad.iter().min_by_key(|bad| bad.row).filter(|_| self.on_error == OnError::Fail)
    }

    /// Appends the step's columns, deals with its bad rows, and drops what is no longer needed.
    pub(crate) fn complete(
        &self,
        batch: Batch,
        columns: Vec<ArrayRef>,
        bad: Vec<BadRow>,
        control: &Control,
    ) -> Result<Outcome> {
        let first_bad = self.fatal_row(&bad);
        let failure = first_bad.map(|bad| self.failure(&batch, StepError::Fatal(bad.clone())));
        let batch = if failure.is_some() { batch } else { self.record(batch, &bad, control)? };
        let mut batch =
            batch.append(&self.declared.adds, columns).map_err(|cause| Error::step(&self.label, cause))?;
        if let Some(bad) = first_bad {
            batch = batch.slice(0..bad.row);
        }
        Ok(Outcome { batches: vec![self.prune(batch)?], failure })
    }

    /// Drops what is no longer needed. Rows that a step has made anew get an empty `error`.
    pub(crate) fn prune(&self, mut batch: Batch) -> Result<Batch> {
        if self.on_error == OnError::Null && batch.column(ERROR_COLUMN).is_err() {
            let (field, reasons) =
                (Field::new(ERROR_COLUMN, DataType::Utf8, true), StringArray::new_null(batch.rows()));
            batch = batch
                .append(&[field.into()], vec![Arc::new(reasons)])
                .map_err(|cause| Error::step(&self.label, cause))?;
        }
        let batch = batch
            .retain(|name| self.keeps.contains(name))
            .map_err(|cause| Error::step(&self.label, cause))?;
        if let Some(meter) = &self.meter {
            meter.rows.fetch_add(batch.rows() as u64, Relaxed);
            meter.bytes.fetch_add(batch_bytes(&batch.data) as u64, Relaxed);
        }
        Ok(batch)
    }

    /// Fails at the first bad row, or notes each one's reason unless it already has one.
    pub(crate) fn record(&self, batch: Batch, bad: &[BadRow], control: &Control) -> Result<Batch> {
        let Some(first) = bad.iter().min_by_key(|bad| bad.row) else {
            return Ok(batch);
        };
        let earlier =
            batch.data.column_by_name(ERROR_COLUMN).and_then(|column| column.as_string_opt::<i32>());
        let (OnError::Null, Some(earlier)) = (self.on_error, earlier) else {
            return Err(self.failure(&batch, StepError::Fatal(first.clone())));
        };
        let mut reasons: Vec<_> = earlier.iter().map(|reason| reason.map(String::from)).collect();
        for BadRow { row, column, fault } in bad {
            reasons[*row].get_or_insert_with(|| format!("{}: column `{column}`: {fault}", self.label));
        }
        let reasons: ArrayRef = Arc::new(StringArray::from(reasons));
        let found = earlier.null_count() - reasons.null_count();
        control.count_bad(found);
        self.meter.iter().for_each(|meter| _ = meter.bad_rows.fetch_add(found as u64, Relaxed));
        let columns = batch.columns().map(|(field, column)| match field.name() == ERROR_COLUMN {
            true => (field, reasons.clone()),
            false => (field, column),
        });
        batch.with_columns(columns).map_err(|cause| Error::step(&self.label, cause))
    }

    /// Says where in the input the step failed on `batch`.
    pub(crate) fn failure(&self, batch: &Batch, error: StepError) -> Error {
        match error {
            StepError::Arrow(ArrowError::ExternalError(cause)) => Error::step(&self.label, cause),
            StepError::Arrow(cause) => Error::step(&self.label, cause),
            StepError::Fatal(BadRow { row, column, fault }) => Error::BadRow {
                step: self.label.clone(),
                column,
                input: batch.origin.clone(),
                row: batch.origin_rows.get(row),
                fault: Box::new(fault),
            },
        }
    }
}
