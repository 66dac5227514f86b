//! One bound step, with what the engine does around it.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use arrow::array::{Array, ArrayRef, AsArray, StringArray};
use arrow::datatypes::{DataType, Field};
use arrow::error::ArrowError;
use sortilege_operators::columns::memory::batch_bytes;
use sortilege_operators::step::Batches;
use sortilege_operators::step::Sharding;
use sortilege_operators::step::{BadRow, Batch, BatchSize, Declared, Demand, Kernel, StepError};
use sortilege_operators::step::{Lineage, Replications};

use super::ERROR_COLUMN;
use crate::{Control, Error, OnError, Result, StepMeter};

#[derive(Clone)]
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
    /// Whether only sinks follow it.
    pub(crate) is_last: bool,
    pub(crate) meter: Option<Arc<StepMeter>>,
}

/// Rows that are made or read only when they are asked for.
pub(crate) type Input = Box<dyn Iterator<Item = Result<Batch>> + Send>;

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
        self.sharding().is_some()
    }

    pub(crate) fn holds_rows(&self) -> bool {
        matches!(self.kernel, Kernel::Serial(_) | Kernel::Collective(_))
    }

    /// How several workers share its state, if it has any.
    pub(crate) fn sharding(&self) -> Option<Sharding> {
        match &self.kernel {
            Kernel::Row(_) | Kernel::Expand(_) => None,
            Kernel::Scan(step) => Some(Sharding::Routed { keyed: !step.by().is_empty() }),
            Kernel::Serial(step) => Some(step.sharding()),
            Kernel::Collective(_) => Some(Sharding::Collective),
        }
    }

    /// How many of all workers, counted from the first, hold some of its state.
    pub(crate) fn shards(&self, workers: usize) -> usize {
        match self.sharding() {
            None => 0,
            Some(Sharding::Gathered | Sharding::Ranged | Sharding::Routed { keyed: false }) => 1,
            Some(Sharding::Reduced | Sharding::Collective | Sharding::Routed { keyed: true }) => workers,
        }
    }

    /// What is wanted of the rows that it makes anew.
    pub(crate) fn demand(&self, size: BatchSize) -> Demand {
        Demand { size, columns: self.keeps.clone(), numbers: !self.is_last }
    }

    pub(crate) fn output_bytes(&self, batch: &Batch) -> usize {
        match &self.kernel {
            Kernel::Row(step) => step.output_bytes(batch),
            Kernel::Scan(step) => step.output_bytes(batch),
            Kernel::Expand(step) => step.output_bytes(batch),
            Kernel::Serial(step) => step.output_bytes(batch),
            Kernel::Collective(_) => 0,
        }
    }

    /// Whether it is a scan that starts anew when a batch of another replication comes. A sequential
    /// generator goes on, or every replication would get the same numbers.
    pub(crate) fn restarts(&self) -> bool {
        self.lineage.replications == Replications::ByBatch && !self.declared.sequential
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
        let removes = &self.declared.removes;
        let kept = if removes.is_empty() { Ok(batch) } else { batch.retain(|name| !removes.contains(name)) };
        let batch = kept
            .and_then(|batch| batch.append(&self.declared.adds, columns))
            .map_err(|cause| Error::step(&self.label, cause))?;
        self.settle(Batch { faults: bad, ..batch }, control)
    }

    /// Deals with the faults of rows that the step has made, and drops what is no longer needed.
    pub(crate) fn settle(&self, mut batch: Batch, control: &Control) -> Result<Outcome> {
        let bad = std::mem::take(&mut batch.faults);
        let Some(first) = self.fatal_row(&bad) else {
            return Ok(Outcome {
                batches: vec![self.prune(self.record(batch, &bad, control)?)?],
                failure: None,
            });
        };
        let failure = Some(self.failure(&batch, StepError::Fatal(first.clone())));
        Ok(Outcome { batches: vec![self.prune(batch.slice(0..first.row))?], failure })
    }

    /// The rows that the step makes as they are asked for, each batch settled in its turn.
    pub(crate) fn settle_each(self: Arc<Self>, batches: Batches, control: Control) -> Input {
        Box::new(Settled { node: self, batches, control, failure: None })
    }

    /// Drops what is no longer needed. Rows that a step has made anew get an empty `error`.
    pub(crate) fn prune(&self, mut batch: Batch) -> Result<Batch> {
        if self.on_error == OnError::Null && batch.column(ERROR_COLUMN).is_err() {
            let field = Field::new(ERROR_COLUMN, DataType::Utf8, true);
            let reasons = StringArray::new_null(batch.rows());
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

struct Settled {
    node: Arc<Node>,
    batches: Batches,
    control: Control,
    /// It follows the rows before it.
    failure: Option<Error>,
}

impl Iterator for Settled {
    type Item = Result<Batch>;

    fn next(&mut self) -> Option<Self::Item> {
        if let Some(error) = self.failure.take() {
            return Some(Err(error));
        }
        let batch =
            self.node.timed(|| self.batches.next())?.map_err(|cause| Error::step(&self.node.label, cause));
        let outcome = batch.and_then(|batch| self.node.settle(batch, &self.control));
        let Outcome { mut batches, failure } = outcome.unwrap_or_else(Outcome::from);
        self.failure = failure;
        batches.pop().map(Ok).or_else(|| self.failure.take().map(Err))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (0, self.batches.size_hint().1.map(|left| 2 * left + usize::from(self.failure.is_some())))
    }
}
