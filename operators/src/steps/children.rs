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
    has_numbers: bool,
    pub(super) has_ordinals: bool,
}

/// A batch of children with their parents' columns.
pub(super) struct Brood {
    pub(super) batch: Batch,
    /// Each child's parent, as a row of the parents' batch.
    pub(super) parents: Vec<u32>,
    /// The first child's place among its parent's children, and that of each if they are wanted.
    pub(super) first_ordinal: u64,
    pub(super) ordinals: Vec<u64>,
}

impl Children {
    /// Children repeat only those of their parents' columns that are still needed.
    pub(super) fn new(parents: Batch, counts: Vec<u64>, demand: &Demand) -> Result<Self, ArrowError> {
        let parents = parents.retain(|name| demand.columns.contains(name))?;
        let batch_rows = demand.size.rows_of(CHILD_BYTES + widest_row(parents.data.columns()));
        let left = counts.iter().map(|&count| u128::from(count)).sum();
        Ok(Self {
            parents,
            counts,
            left,
            batch_rows: batch_rows.min(i32::MAX as usize),
            row: 0,
            ordinal: 0,
            has_numbers: demand.numbers,
            has_ordinals: true,
        })
    }

    pub(super) fn next(&mut self) -> Option<Result<Brood, ArrowError>> {
        let size = self.left.min(self.batch_rows as u128) as usize;
        self.left -= size as u128;
        let mut parents = vec![0; size + FILL];
        let room = |is_wanted| vec![0; if is_wanted { size + FILL } else { 0 }];
        let mut ordinals = room(self.has_ordinals);
        let mut ids = room(self.has_numbers);
        let first_ordinal = self.ordinal;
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
                count_up(&mut ordinals, at, ordinal);
                count_up(&mut ids, at, first.wrapping_add(ordinal));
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
        let batch = match parents.first()? == parents.last()? {
            _ if !self.has_numbers => self.parents.take_unnumbered(&parents),
            true => self.parents.take_as(&parents, RowNumbers::From(ids[0])),
            false => self.parents.take_as(&parents, RowNumbers::Listed(ids)),
        };
        Some(batch.map(|batch| Brood { batch, parents, first_ordinal, ordinals }))
    }
}

/// Writes `FILL` consecutive numbers at a position, unless `numbers` has no room as they are not wanted.
#[inline(always)]
fn count_up(numbers: &mut [u64], at: usize, first: u64) {
    if let Some(room) = numbers.get_mut(at..at + FILL) {
        room.copy_from_slice(&std::array::from_fn::<_, FILL, _>(|next| first.wrapping_add(next as u64)));
    }
}
