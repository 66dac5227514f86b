//! Gives each row a number of child rows, a bounded batch at a time.

use arrow::error::ArrowError;

use crate::arrays::Runs;
use crate::columns::memory::widest_row;
use crate::random::{RowNumbers, child};
use crate::step::{Batch, Demand};

/// What a child costs besides its parent's columns: numbers, identity and a column or two.
const CHILD_BYTES: usize = 48;

/// The children that are still to come.
pub(super) struct Children {
    parents: Batch,
    ids: RowNumbers,
    counts: Vec<u64>,
    batch_rows: usize,
    row: usize,
    ordinal: u64,
    has_numbers: bool,
}

/// A batch of children with their parents' columns.
pub(super) struct Brood {
    pub(super) batch: Batch,
    /// One for each parent.
    pub(super) runs: Runs,
}

/// Each child's identity, given those of the parents.
pub(super) fn child_ids(runs: &Runs, parents: &RowNumbers) -> RowNumbers {
    match runs.is_single() {
        true => RowNumbers::From(child(parents.get(runs.first_row), runs.first_ordinal)),
        false => RowNumbers::Listed(listed_child_ids(runs, parents).into()),
    }
}

/// The same, written out.
pub(super) fn listed_child_ids(runs: &Runs, parents: &RowNumbers) -> Vec<u64> {
    runs.spread(|row| child(parents.get(row), 0), u64::wrapping_add)
}

impl Children {
    /// Children repeat only those of their parents' columns that are still needed.
    pub(super) fn new(parents: Batch, counts: Vec<u64>, demand: &Demand) -> Result<Self, ArrowError> {
        let mut parents = parents.retain(|name| demand.columns.contains(name))?;
        // Children get identities of their own, so those of the parents are not repeated with their rows.
        let ids = std::mem::replace(&mut parents.ids, RowNumbers::From(0));
        let batch_rows = demand.size.rows_of(CHILD_BYTES + widest_row(parents.data.columns()));
        Ok(Self {
            parents,
            ids,
            counts,
            batch_rows: batch_rows.min(i32::MAX as usize),
            row: 0,
            ordinal: 0,
            has_numbers: demand.numbers,
        })
    }

    pub(super) fn next(&mut self) -> Option<Result<Brood, ArrowError>> {
        self.row += self.counts[self.row..].iter().position(|&count| count > 0)?;
        let counts = &self.counts[self.row..];
        // Children are counted from the first one of the first parent, which an earlier batch may have had.
        let end = self.ordinal + self.batch_rows as u64;
        let mut reached = 0;
        let mut whole = 0;
        while let Some(count) = counts.get(whole).filter(|&&count| count <= end - reached) {
            reached += count;
            whole += 1;
        }
        let mut lengths: Vec<_> = counts[..whole].iter().map(|&count| count as u32).collect();
        let begun = if whole < counts.len() { end - reached } else { 0 };
        lengths.extend((begun > 0).then_some(begun as u32));
        // The difference fits 32 bits, even where neither number does.
        lengths[0] = lengths[0].wrapping_sub(self.ordinal as u32);
        let runs = Runs::new(self.row, self.ordinal, lengths);
        self.row += whole;
        self.ordinal = begun;
        let with_ids = |mut batch: Batch| {
            if self.has_numbers {
                batch.ids = child_ids(&runs, &self.ids);
            }
            batch
        };
        let batch = self.parents.rearrange(&runs, self.has_numbers).map(with_ids);
        Some(batch.map(|batch| Brood { batch, runs }))
    }
}
