//! Steps whose result for a row depends on all rows of its replication.
//!
//! Rows stay with their workers. These work in rounds, and after each every worker gets the message
//! of every other one.

use std::sync::Arc;

use arrow::array::RecordBatch;

use super::{Batch, Batches, Demand, StepError};

/// A step that needs all rows of a replication before it gives any.
pub trait CollectiveStep: Send + Sync {
    /// A worker's share of one replication, with no rows yet. `saved` is from a [`Snapshot`].
    fn start(self: Arc<Self>, saved: Option<&[u8]>) -> Result<Box<dyn Population>, StepError>;
}

/// Gives the results for a batch that was added, which it gets once more.
pub type Completion = Box<dyn FnOnce(Batch, Demand) -> Result<Batches, StepError> + Send>;

/// One worker's rows of a replication.
pub trait Population: Send {
    /// Takes in rows, whose `order` counts all workers' rows, with their rows of any snapshot.
    fn add(&mut self, batch: &Batch, saved: Option<RecordBatch>) -> Result<(), StepError>;

    /// Works through a round, given all workers' messages from the one before, and returns this
    /// worker's next. All workers finish in the same round.
    fn advance(&mut self, messages: &[&[u8]]) -> Result<Option<Vec<u8>>, StepError>;

    /// What a resume could go on from, if there is such a point after this round. All workers agree on that.
    fn snapshot(&self) -> Result<Option<Snapshot>, StepError> {
        Ok(None)
    }

    /// One for each batch that was added, in order.
    fn finish(self: Box<Self>) -> Result<Vec<Completion>, StepError>;
}

/// How far a [`Population`] has come.
pub struct Snapshot {
    /// What is the same for all workers.
    pub shared: Vec<u8>,
    /// A row for each of those that were added, in batches that each start at a row of this number.
    pub rows: Vec<(u64, RecordBatch)>,
}
