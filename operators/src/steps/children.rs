//! Gives each row a number of child rows, a bounded batch at a time.

use arrow::error::ArrowError;

use crate::columns::memory::widest_row;
use crate::random::{RowNumbers, child};
use crate::simd::vectorized;
use crate::step::{Batch, Demand};

/// What a child costs besides its parent's columns: numbers, identity and a column or two.
const CHILD_BYTES: usize = 48;
const FILL: usize = 16;

/// The children that are still to come.
pub(super) struct Children {
    parents: Batch,
    counts: Vec<u64>,
    batch_rows: usize,
    left: u128,
    row: usize,
    ordinal: u64,
}

/// A batch of children with their parents' columns.
pub(super) struct Brood {
    pub(super) batch: Batch,
    /// Each child's parent, as a row of the parents' batch.
    pub(super) parents: Vec<u32>,
    /// Each child's place among its parent's children.
    pub(super) ordinals: Vec<u64>,
}

impl Children {
    /// Children repeat only those of their parents' columns that are still needed.
    pub(super) fn new(parents: Batch, counts: Vec<u64>, demand: &Demand) -> Result<Self, ArrowError> {
        let parents = parents.retain(|name| demand.columns.contains(name))?;
        let batch_rows = demand.size.rows_of(CHILD_BYTES + widest_row(parents.data.columns()));
        let left = counts.iter().map(|&count| u128::from(count)).sum();
        Ok(Self { parents, counts, left, batch_rows: batch_rows.min(i32::MAX as usize), row: 0, ordinal: 0 })
    }

    pub(super) fn next(&mut self) -> Option<Result<Brood, ArrowError>> {
        let size = self.left.min(self.batch_rows as u128) as usize;
        self.left -= size as u128;
        let mut parents = vec![0; size + FILL];
        let mut ordinals = vec![0; size + FILL];
        let mut ids = vec![0; size + FILL];
        let mut filled = 0;
        vectorized!(_ => while filled < size {
            let count = self.counts[self.row];
            let first = child(self.parents.ids.get(self.row), 0);
            let taken = (count - self.ordinal).min((size - filled) as u64) as usize;
            // Filling too far is quicker than counting, and the next parent overwrites it.
            for done in (0..taken).step_by(FILL) {
                let at = filled + done;
                let ordinal = self.ordinal + done as u64;
                parents[at..][..FILL].fill(self.row as u32);
                ordinals[at..][..FILL].copy_from_slice(&std::array::from_fn::<_, FILL, _>(|next| ordinal + next as u64));
                ids[at..][..FILL].copy_from_slice(&std::array::from_fn::<_, FILL, _>(|next| first.wrapping_add(ordinal + next as u64)));
            }
            filled += taken;
            self.ordinal += taken as u64;
            if self.ordinal == count {
                self.row += 1;
                self.ordinal = 0;
            }
        });
        parents.truncate(size);
        ordinals.truncate(size);
        ids.truncate(size);
        let ids = if parents.first()? == parents.last()? {
            RowNumbers::From(ids[0])
        } else {
            RowNumbers::Listed(ids)
        };
        Some(self.parents.take_as(&parents, ids).map(|batch| Brood { batch, parents, ordinals }))
    }
}
