//! Keeps decoded splits, and what steps make of them, for later replications, as far as the budget allows.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use parking_lot::Mutex;
use sortilege_operators::step::{Results, Room};

use crate::Split;

type Kept = (Vec<RecordBatch>, Arc<Results>);

pub(super) struct Replay {
    room: Room,
    splits: Mutex<HashMap<usize, Kept>>,
}

impl Replay {
    pub(super) fn new(bytes: usize) -> Arc<Self> {
        Arc::new(Self { room: Room::new(bytes), splits: Mutex::default() })
    }

    /// The split at `index` of the input: from memory if it is there, and else being kept.
    pub(super) fn split(self: &Arc<Self>, index: usize, split: Split) -> (Split, Option<Arc<Results>>) {
        if let Some((batches, results)) = self.splits.lock().get(&index).cloned() {
            let batches = Box::new(batches.into_iter().map(Ok));
            return (Split { decoding_bytes: 0, batches, ..split }, Some(results));
        }
        let (replay, mut kept, mut left) = (self.clone(), Some(Vec::new()), split.rows);
        let batches = split.batches.inspect(move |batch| {
            let Ok(batch) = batch else { return };
            // A slice keeps all of its buffers alive.
            let bytes = batch.get_array_memory_size() + size_of::<RecordBatch>();
            kept = kept.take().filter(|_| replay.room.take(bytes));
            kept.iter_mut().for_each(|kept| kept.push(batch.clone()));
            left = left.saturating_sub(batch.num_rows() as u64);
            if let Some(kept) = kept.take_if(|_| left == 0) {
                replay.splits.lock().insert(index, (kept, Results::new(replay.room.clone())));
            }
        });
        (Split { batches: Box::new(batches), ..split }, None)
    }
}
