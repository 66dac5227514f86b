//! Keeps what is the same in every replication, as far as the budget allows: the decoded input, and
//! the columns of the nodes that the plan has found to be invariant.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use arrow::array::{ArrayRef, RecordBatch};
use parking_lot::Mutex;
use sortilege_operators::step::{BadRow, Batch, StepError};

use crate::Split;

/// About what an entry takes besides its values.
const ENTRY_BYTES: usize = 512;

/// A node's new columns, and its bad rows.
pub(crate) type Computed = (Vec<ArrayRef>, Vec<BadRow>);

pub(crate) struct Replay {
    free_bytes: AtomicUsize,
    splits: Mutex<HashMap<usize, Vec<RecordBatch>>>,
    columns: Mutex<HashMap<Stretch, Computed>>,
}

/// Consecutive rows at an invariant node, which gets the same rows in every replication.
#[derive(PartialEq, Eq, Hash)]
struct Stretch {
    node: usize,
    /// The first row's source row and identity, which tells that row's children apart.
    source_row: u64,
    identity: u64,
    rows: usize,
}

impl Replay {
    pub(crate) fn new(bytes: usize) -> Arc<Self> {
        Arc::new(Self { free_bytes: bytes.into(), splits: Mutex::default(), columns: Mutex::default() })
    }

    fn reserve(&self, bytes: usize) -> bool {
        self.free_bytes.fetch_update(Relaxed, Relaxed, |free| free.checked_sub(bytes + ENTRY_BYTES)).is_ok()
    }

    /// The split at `index` of the input: from memory if it is there, and else being kept.
    pub(crate) fn split(self: &Arc<Self>, index: usize, split: Split) -> Split {
        if let Some(batches) = self.splits.lock().get(&index).cloned() {
            return Split { decoding_bytes: 0, batches: Box::new(batches.into_iter().map(Ok)), ..split };
        }
        let replay = self.clone();
        let mut kept = Some(Vec::new());
        let mut left = split.rows;
        let batches = split.batches.inspect(move |batch| {
            let Ok(batch) = batch else { return };
            // A slice keeps all of its buffers alive.
            kept = kept.take().filter(|_| replay.reserve(batch.get_array_memory_size()));
            kept.iter_mut().for_each(|kept| kept.push(batch.clone()));
            left = left.saturating_sub(batch.num_rows() as u64);
            if let Some(kept) = kept.take_if(|_| left == 0) {
                replay.splits.lock().insert(index, kept);
            }
        });
        Split { batches: Box::new(batches), ..split }
    }

    /// What an invariant node makes of a batch, perhaps from an earlier replication.
    pub(crate) fn recall(
        &self,
        node: usize,
        batch: &Batch,
        compute: impl FnOnce() -> Result<Computed, StepError>,
    ) -> Result<Computed, StepError> {
        let stretch =
            Stretch { node, source_row: batch.source_row(0), identity: batch.ids.get(0), rows: batch.rows() };
        if let Some(kept) = self.columns.lock().get(&stretch) {
            return Ok(kept.clone());
        }
        let (columns, bad) = compute()?;
        let bytes: usize = columns.iter().map(|column| column.get_array_memory_size()).sum();
        if self.reserve(bytes + 2 * size_of_val(&bad[..])) {
            self.columns.lock().insert(stretch, (columns.clone(), bad.clone()));
        }
        Ok((columns, bad))
    }
}
