//! The kinds of step. The engine has one adapter for each kind, and knows no single step.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::ArrayRef;

use arrow::error::ArrowError;

use super::CollectiveStep;
use super::saved::{SavedScan, unusable};
use super::{Batch, Reducer, Router, RowStatus, Shard, Sharding, Spill, StepError};

/// The most that one batch should hold. A single row may exceed it.
#[derive(Debug, Clone, Copy)]
pub struct BatchSize {
    /// In rows.
    pub rows: usize,
    /// In bytes.
    pub bytes: usize,
}

impl BatchSize {
    /// How many rows of a given size fit; at least one.
    pub fn rows_of(self, row_bytes: usize) -> usize {
        (self.bytes / row_bytes.max(1)).min(self.rows).max(1)
    }
}

/// What is wanted of an [`ExpandStep`].
#[derive(Debug, Clone)]
pub struct Demand {
    /// The size of its batches.
    pub size: BatchSize,
    /// The columns that anything later needs. It may leave the others out.
    pub columns: Arc<HashSet<String>>,
    /// Whether a step follows, which may ask for the rows' identities and their places in the input.
    pub numbers: bool,
}

/// Batches that are made only when asked for.
pub type Batches = Box<dyn Iterator<Item = Result<Batch, StepError>> + Send>;

/// A step that is bound to its input's schema.
#[derive(Clone)]
pub enum Kernel {
    /// See [`RowStep`].
    Row(Arc<dyn RowStep>),
    /// See [`ExpandStep`].
    Expand(Arc<dyn ExpandStep>),
    /// See [`ScanStep`].
    Scan(Arc<dyn ScanStep>),
    /// See [`SerialStep`].
    Serial(Arc<dyn SerialStep>),
    /// See [`CollectiveStep`].
    Collective(Arc<dyn CollectiveStep>),
}

/// Appends columns that depend on each row alone.
pub trait RowStep: Send + Sync {
    /// One array for each column that the step declared.
    fn compute(&self, batch: &Batch, status: &mut RowStatus) -> Result<Vec<ArrayRef>, StepError>;

    /// As `compute`, but a column that is not `needed` by anything later may be all null.
    fn compute_needed(
        &self,
        batch: &Batch,
        status: &mut RowStatus,
        _needed: &HashSet<String>,
    ) -> Result<Vec<ArrayRef>, StepError> {
        self.compute(batch, status)
    }

    /// About how many bytes `compute` would return, if that can be far more than the batch holds.
    /// The engine cuts batches until it fits.
    fn output_bytes(&self, _batch: &Batch) -> usize {
        0
    }
}

/// Turns each row into any number of rows.
pub trait ExpandStep: Send + Sync {
    /// Finds the bad rows, and returns the work that is left. That gets the same rows, with the
    /// reasons for the bad ones recorded.
    fn plan(self: Arc<Self>, batch: &Batch, status: &mut RowStatus) -> Result<Expansion, StepError>;

    /// As [`RowStep::output_bytes`], for what `plan` makes.
    fn output_bytes(&self, _batch: &Batch) -> usize {
        0
    }
}

/// Gives the resulting rows in order, with the declared columns.
pub type Expansion = Box<dyn FnOnce(Batch, Demand) -> Result<Batches, StepError>>;

/// An [`Expansion`] that gives one batch.
pub fn one_batch(expand: impl FnOnce(Batch, Demand) -> Result<Batch, ArrowError> + 'static) -> Expansion {
    Box::new(|batch, demand| Ok(Box::new(std::iter::once(Ok(expand(batch, demand)?)))))
}

/// Sees all rows in order, and gives other rows when it has seen enough.
pub trait SerialStep: Send + Sync {
    /// The state before the first row.
    fn start(self: Arc<Self>) -> Box<dyn Serial>;

    /// How several workers share it.
    fn sharding(&self) -> Sharding {
        Sharding::Gathered
    }

    /// Under [`Sharding::Ranged`], the rows of a batch that are in each of `count` ranges.
    fn ranges(&self, batch: &Batch, count: usize) -> Result<Vec<Vec<u32>>, StepError> {
        Ok(Shard::routes(&[], batch.rows(), count)?)
    }

    /// As [`RowStep::output_bytes`], for what a `push` makes on the way.
    fn output_bytes(&self, _batch: &Batch) -> usize {
        0
    }
}

/// The state of a [`SerialStep`].
pub trait Serial: Send {
    /// Takes in rows.
    fn push(&mut self, batch: &Batch, status: &mut RowStatus) -> Result<(), StepError>;

    /// Ends the input, which makes all that is held ready. More may follow, as a new input.
    fn close(&mut self) -> Result<(), StepError>;

    /// The next rows that are ready. It is called until there are none, after each of the above.
    fn pull(&mut self, size: BatchSize) -> Result<Option<Batch>, StepError>;

    /// The state for a checkpoint, at a time when no rows are ready.
    fn save(&self) -> Result<Vec<u8>, StepError> {
        Err(unusable("the step cannot save it"))
    }

    /// Takes up a saved state, before any row. If the step is sharded, this is called with several.
    fn load(&mut self, _saved: &[u8]) -> Result<(), StepError> {
        Err(unusable("the step cannot load it"))
    }

    /// As [`load`](Self::load), for a state from a checkpoint of format 1.
    fn load_format_1(&mut self, saved: &[u8]) -> Result<(), StepError> {
        self.load(saved)
    }

    /// Offers it room on disk, before any row or saved state.
    fn spill_to(&mut self, _spill: Arc<dyn Spill>) {}

    /// Says how many threads it may use, under [`Sharding::Gathered`] or [`Sharding::Ranged`].
    fn use_threads(&mut self, _count: usize) {}

    /// Once it wants no more rows, how many of the source's rows those that it took come from.
    fn enough(&self) -> Option<u64> {
        None
    }

    /// For a step that [generates](super::Declared::generates): ends its input, and makes about this many
    /// more rows ready. Returns whether it had any left.
    fn generate(&mut self, _rows: usize) -> Result<bool, StepError> {
        Ok(false)
    }

    /// Itself, under [`Sharding::Reduced`].
    fn reducer(&mut self) -> Option<&mut dyn Reducer> {
        None
    }

    /// Itself, under [`Sharding::Routed`].
    fn router(&mut self) -> Option<&mut dyn Router> {
        None
    }
}

/// Appends columns that depend on earlier rows.
pub trait ScanStep: Send + Sync {
    /// Rows that differ in these columns do not affect each other, and may go to different states.
    fn by(&self) -> &[String] {
        &[]
    }

    /// Whether it needs rows' identities, which must then be sent to the worker that has the state.
    fn reads_identities(&self) -> bool {
        true
    }

    /// The state before the first row.
    fn start(self: Arc<Self>) -> Box<dyn Scan>;

    /// As [`RowStep::output_bytes`].
    fn output_bytes(&self, _batch: &Batch) -> usize {
        0
    }
}

/// The state of a [`ScanStep`], which sees its rows in order.
pub trait Scan: Send {
    /// One array for each column that the step declared.
    fn advance(&mut self, batch: &Batch, status: &mut RowStatus) -> Result<Vec<ArrayRef>, StepError>;

    /// The state for a checkpoint.
    fn save(&self) -> Result<SavedScan, StepError> {
        Err(unusable("the step cannot save it"))
    }

    /// Takes up the saved state of some keys, before any row. It may be called again with others.
    fn load(&mut self, _saved: &SavedScan) -> Result<(), StepError> {
        Err(unusable("the step cannot load it"))
    }

    /// Starts to note what [`undo`](Self::undo) needs, and says whether it can. If not, the engine
    /// saves the whole state instead.
    fn mark(&mut self) -> bool {
        false
    }

    /// Goes back to the state at the last [`mark`](Self::mark).
    fn undo(&mut self) {}
}
