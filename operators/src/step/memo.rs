//! Work that steps need not repeat: from one replication to the next, and from step to step.

use std::any::Any;
use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use arrow::array::{Array, ArrayRef};
use arrow::error::ArrowError;
use parking_lot::Mutex;

use super::{Batch, RowStatus};

/// About what an entry takes apart from its result, for each column that it reads and once more.
const ENTRY_BYTES: usize = 256;

/// A batch's first row and length, and a step's address.
type Place = (u64, usize, usize);
type Shared = Arc<dyn Any + Send + Sync>;

/// The bytes that are left for what is kept between replications.
#[derive(Debug, Clone)]
pub struct Room(Arc<AtomicUsize>);

impl Room {
    /// All of it free.
    pub fn new(bytes: usize) -> Self {
        Self(Arc::new(bytes.into()))
    }

    /// Takes this much, if there is that much.
    pub fn take(&self, bytes: usize) -> bool {
        self.0.fetch_update(Relaxed, Relaxed, |room| room.checked_sub(bytes)).is_ok()
    }
}

/// What steps have made of some input that is replayed from memory.
#[derive(Debug)]
pub struct Results {
    room: Room,
    entries: Mutex<HashMap<Place, Entry>>,
}

#[derive(Debug)]
struct Entry {
    /// Arrays never change, so the same ones give the same result. These hold their addresses.
    inputs: Vec<Weak<dyn Array>>,
    outcome: Outcome,
}

#[derive(Debug, Clone)]
enum Outcome {
    /// Columns that depend on a draw never come twice, so a result is kept only the second time.
    SeenOnce,
    Kept(Shared),
    NoRoom,
}

impl Results {
    /// None yet.
    pub fn new(room: Room) -> Arc<Self> {
        Arc::new(Self { room, entries: Mutex::default() })
    }

    /// What is known of these inputs, or `None` if they are new.
    fn visit(&self, key: Place, inputs: &[ArrayRef]) -> Option<Outcome> {
        let (mut entries, inputs) = (self.entries.lock(), inputs.iter().map(Arc::downgrade));
        match entries.get(&key) {
            Some(entry) if entry.inputs.iter().zip(inputs.clone()).all(|(a, b)| a.ptr_eq(&b)) => {
                return Some(entry.outcome.clone());
            }
            None if !self.room.take(ENTRY_BYTES * (inputs.len() + 1)) => {}
            _ => _ = entries.insert(key, Entry { inputs: inputs.collect(), outcome: Outcome::SeenOnce }),
        }
        None
    }

    fn keep(&self, key: Place, inputs: &[ArrayRef], result: Shared, bytes: usize) {
        let outcome = if self.room.take(bytes) { Outcome::Kept(result) } else { Outcome::NoRoom };
        self.entries
            .lock()
            .insert(key, Entry { inputs: inputs.iter().map(Arc::downgrade).collect(), outcome });
    }
}

/// What a batch carries so that steps can save work.
#[derive(Debug, Default)]
pub struct Memo {
    results: Option<Arc<Results>>,
    latest: Mutex<Option<Shared>>,
}

impl Clone for Memo {
    fn clone(&self) -> Self {
        Self::new(self.results.clone())
    }
}

impl Memo {
    /// For a batch of the input that `results` belong to.
    pub fn new(results: Option<Arc<Results>>) -> Self {
        Self { results, latest: Mutex::default() }
    }

    /// What an earlier step left for later ones if it `fits`, and else a new one in its place.
    pub(crate) fn share<T: Any + Send + Sync>(
        &self,
        fits: impl FnOnce(&T) -> bool,
        make: impl FnOnce() -> T,
    ) -> Arc<T> {
        let mut latest = self.latest.lock();
        let left = latest.take().and_then(|left| left.downcast::<T>().ok());
        let shared = left.filter(|left| fits(left)).unwrap_or_else(|| Arc::new(make()));
        *latest = Some(shared.clone());
        shared
    }

    /// Drops what steps left for later ones, before the batch waits anywhere.
    pub fn release(&mut self) {
        *self.latest.get_mut() = None;
    }
}

/// A result that can be kept between replications.
pub(crate) trait Keep: Any + Clone + Send + Sync {
    /// Makes it ready to be read many times, and returns the memory that it then holds.
    fn settle(&mut self) -> usize;
}

impl Keep for Vec<ArrayRef> {
    fn settle(&mut self) -> usize {
        self.iter().map(|column| column.get_array_memory_size()).sum()
    }
}

impl Batch {
    /// The result of `compute`, perhaps from an earlier replication. It must depend on nothing but
    /// `step`, which stays in place for the run, and the columns that it `reads`.
    pub(crate) fn recall<T: Keep, S, E: From<ArrowError>>(
        &self,
        step: &S,
        reads: &[String],
        status: &mut RowStatus,
        mut compute: impl FnMut(&mut RowStatus) -> Result<T, E>,
    ) -> Result<T, E> {
        let Some(results) = self.memo.results.as_ref().filter(|_| self.rows() > 0) else {
            return compute(status);
        };
        let (key, inputs) = (
            (self.origin_rows.get(0), self.rows(), std::ptr::from_ref(step).addr()),
            self.columns_named(reads)?,
        );
        let kept = match results.visit(key, &inputs) {
            None | Some(Outcome::NoRoom) => None,
            Some(Outcome::Kept(kept)) => kept.downcast::<(T, RowStatus)>().ok(),
            Some(Outcome::SeenOnce) => {
                let mut own = RowStatus::new(self.rows());
                let mut result = compute(&mut own)?;
                let bytes = result.settle() + own.memory();
                let kept = Arc::new((result, own));
                results.keep(key, &inputs, kept.clone(), bytes);
                Some(kept)
            }
        };
        let Some(kept) = kept else { return compute(status) };
        status.merge(&kept.1);
        Ok(kept.0.clone())
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::{Int64Array, RecordBatch};

    use super::*;
    use crate::Fault;

    /// How often a step computes in ten replications, if every `period`-th has a new column.
    fn computations(room: usize, period: i64) -> usize {
        let (results, mut count) = (Results::new(Room::new(room)), 0);
        let mut column: ArrayRef = Arc::new(Int64Array::from_value(0, 1000));
        for replication in 0..10 {
            if replication % period == 0 {
                column = Arc::new(Int64Array::from_value(replication, 1000));
            }
            let data = RecordBatch::try_from_iter([("x", column.clone())]).unwrap();
            let batch =
                Batch { memo: Memo::new(Some(results.clone())), ..Batch::numbered(data, "".into(), 0) };
            let mut status = RowStatus::new(1000);
            let result = batch.recall(&room, &["x".into()], &mut status, |status| {
                count += 1;
                status.report(7, "x", Fault::NullKey);
                Ok::<_, ArrowError>(vec![column.slice(0, 1000)])
            });
            assert_eq!(result.unwrap(), [column.clone()]);
            assert_eq!(status.into_bad_rows().iter().map(|bad| bad.row).collect::<Vec<_>>(), [7]);
        }
        count
    }

    #[test]
    fn a_result_is_kept_while_its_columns_stay_and_there_is_room() {
        assert_eq!(computations(1 << 20, 10), 2);
        assert_eq!(computations(1 << 20, 5), 4);
        assert_eq!(computations(1 << 20, 1), 10);
        assert_eq!(computations(4000, 10), 10);
    }
}
