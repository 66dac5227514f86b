//! Keeps decoded splits for later replications, as far as the budget allows.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use arrow::array::RecordBatch;
use parking_lot::Mutex;

use crate::Split;

pub(super) struct Replay {
    room: AtomicUsize,
    splits: Mutex<HashMap<usize, Vec<RecordBatch>>>,
}

impl Replay {
    pub(super) fn new(bytes: usize) -> Arc<Self> {
        Arc::new(Self { room: bytes.into(), splits: Mutex::default() })
    }

    /// The split at `index` of the input: from memory if it is there, and else being kept.
    pub(super) fn split(self: &Arc<Self>, index: usize, split: Split) -> Split {
        if let Some(batches) = self.splits.lock().get(&index) {
            return Split {
                decoding_bytes: 0,
                batches: Box::new(batches.clone().into_iter().map(Ok)),
                ..split
            };
        }
        let (replay, mut kept, mut left) = (self.clone(), Some(Vec::new()), split.rows);
        let batches = split.batches.inspect(move |batch| {
            let Ok(batch) = batch else { return };
            // A slice keeps all of its buffers alive.
            let fits =
                |room: usize| room.checked_sub(batch.get_array_memory_size() + size_of::<RecordBatch>());
            kept = kept.take().filter(|_| replay.room.fetch_update(Relaxed, Relaxed, fits).is_ok());
            kept.iter_mut().for_each(|kept| kept.push(batch.clone()));
            left = left.saturating_sub(batch.num_rows() as u64);
            replay.splits.lock().extend(kept.take_if(|_| left == 0).map(|kept| (index, kept)));
        });
        Split { batches: Box::new(batches), ..split }
    }
}
