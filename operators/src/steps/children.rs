//! Gives each row a number of child rows, a bounded batch at a time.

use std::ops::Range;

use arrow::error::ArrowError;

use crate::columns::memory::batch_bytes;
use crate::random::{RowNumbers, child};
use crate::step::{Batch, Demand};

/// What a child costs besides its parent's columns: numbers, identity and a column or two.
const CHILD_BYTES: usize = 48;

/// The children that are still to come.
pub(super) struct Children {
    parents: Batch,
    counts: Vec<u64>,
    batch_rows: usize,
    row: usize,
    ordinal: u64,
}

/// A batch of children: their parents' columns, and which of each parent's children they are.
pub(super) struct Brood {
    pub(super) batch: Batch,
    pub(super) families: Vec<(usize, Range<u64>)>,
}

impl Children {
    /// Children repeat only those of their parents' columns that are still needed.
    pub(super) fn new(parents: Batch, counts: Vec<u64>, demand: &Demand) -> Result<Self, ArrowError> {
        let parents = parents.retain(|name| demand.columns.contains(name))?;
        let batch_rows =
            demand.size.rows_of(CHILD_BYTES + batch_bytes(&parents.data) / parents.rows().max(1));
        Ok(Self { parents, counts, batch_rows: batch_rows.min(i32::MAX as usize), row: 0, ordinal: 0 })
    }

    pub(super) fn next(&mut self) -> Option<Result<Brood, ArrowError>> {
        let (mut rows, mut ids, mut families) = (Vec::new(), Vec::new(), Vec::new());
        while rows.len() < self.batch_rows
            && let Some(&count) = self.counts.get(self.row)
        {
            let ordinals = self.ordinal..count.min(self.ordinal + (self.batch_rows - rows.len()) as u64);
            let first = child(self.parents.ids.get(self.row), 0);
            ids.extend(ordinals.clone().map(|ordinal| first.wrapping_add(ordinal)));
            rows.resize(ids.len(), self.row as u32);
            families.extend((!ordinals.is_empty()).then_some((self.row, ordinals.clone())));
            (self.row, self.ordinal) =
                if ordinals.end == count { (self.row + 1, 0) } else { (self.row, ordinals.end) };
        }
        let ids = match families.len() {
            0 => return None,
            1 => RowNumbers::From(ids[0]),
            _ => RowNumbers::Listed(ids),
        };
        Some(self.parents.take_as(&rows, ids).map(|batch| Brood { batch, families }))
    }
}
