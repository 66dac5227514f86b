//! Gives each row a number of child rows, a bounded batch at a time.

use arrow::array::{ArrayRef, UInt32Array};
use arrow::compute::take;
use arrow::error::ArrowError;

use crate::arrays::{Rearrangement, rearranged};
use crate::columns::memory::widest_row;
use crate::columns::{batch_of, nested};
use crate::random::{RowNumbers, child};
use crate::simd::{prefetch_ahead, vectorized};
use crate::step::{Batch, Demand};

/// What a child costs besides its parent's columns: numbers, identity and a column or two.
const CHILD_BYTES: usize = 48;
/// The children whose values are written at a time.
const FILL: usize = 16;

/// The children that are still to come.
pub(super) struct Children {
    parents: Batch,
    counts: Vec<u64>,
    batch_rows: usize,
    row: usize,
    ordinal: u64,
    has_numbers: bool,
}

/// A batch of children with their parents' columns.
pub(super) struct Brood {
    pub(super) batch: Batch,
    pub(super) runs: Runs,
}

/// Whose children a batch holds: a run for each of some consecutive parents.
pub(super) struct Runs {
    /// The first child's parent, and its place among that one's children.
    pub(super) first_row: usize,
    pub(super) first_ordinal: u64,
    lengths: Vec<u32>,
    total: usize,
}

impl Runs {
    /// Each child's parent, as a row of the parents' batch.
    pub(super) fn parents(&self) -> Vec<u32> {
        self.spread(|row| row as u32, |row, _| row)
    }

    /// Each child's place among its parent's children.
    pub(super) fn ordinals(&self) -> Vec<u64> {
        self.spread(|_| 0, u64::wrapping_add)
    }

    /// Each child's identity, given those of the parents.
    pub(super) fn ids(&self, parents: &RowNumbers) -> RowNumbers {
        match self.lengths.len() {
            1 => RowNumbers::From(child(parents.get(self.first_row), self.first_ordinal)),
            _ => RowNumbers::Listed(self.spread(|row| child(parents.get(row), 0), u64::wrapping_add).into()),
        }
    }

    /// A value for each child, from that of its parent and its ordinal.
    #[inline(always)]
    pub(super) fn spread<T: Copy>(
        &self,
        of_parent: impl Fn(usize) -> T,
        of_child: impl Fn(T, u64) -> T,
    ) -> Vec<T> {
        vectorized!(_ => {
            let mut values = Vec::with_capacity(self.total + FILL);
            let mut ordinal = self.first_ordinal;
            for (row, &length) in (self.first_row..).zip(&self.lengths) {
                let parent = of_parent(row);
                let end = values.len() + length as usize;
                // Filling too far is quicker than counting.
                while values.len() < end {
                    let some: [T; FILL] = std::array::from_fn(|next| of_child(parent, ordinal + next as u64));
                    values.extend_from_slice(&some);
                    values.last_chunk::<FILL>().into_iter().for_each(prefetch_ahead);
                    ordinal += FILL as u64;
                }
                values.truncate(end);
                ordinal = 0;
            }
            values
        })
    }
}

impl Rearrangement for Runs {
    fn apply<T: Copy>(&self, values: &[T]) -> Option<Vec<T>> {
        Some(self.spread(|row| values[row], |value, _| value))
    }
}

impl Children {
    /// Children repeat only those of their parents' columns that are still needed.
    pub(super) fn new(parents: Batch, counts: Vec<u64>, demand: &Demand) -> Result<Self, ArrowError> {
        let parents = parents.retain(|name| demand.columns.contains(name))?;
        let batch_rows = demand.size.rows_of(CHILD_BYTES + widest_row(parents.data.columns()));
        Ok(Self {
            parents,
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
        let total = (reached + begun - self.ordinal) as usize;
        let runs = Runs { first_row: self.row, first_ordinal: self.ordinal, lengths, total };
        self.row += whole;
        self.ordinal = begun;
        Some(self.with_columns(&runs).map(|batch| Brood { batch, runs }))
    }

    fn with_columns(&self, runs: &Runs) -> Result<Batch, ArrowError> {
        let Batch { data, ids, identified, origin_rows, .. } = &self.parents;
        let parents = std::cell::LazyCell::new(|| UInt32Array::from(runs.parents()));
        let repeated =
            |column: &ArrayRef| rearranged(column, runs).map_or_else(|| take(column, &*parents, None), Ok);
        let columns = data.columns().iter().map(repeated).collect::<Result<_, _>>()?;
        let mut batch = Batch {
            data: batch_of(data.schema(), columns, runs.total)?,
            identified: identified.as_ref().and_then(|valid| nested::take_nulls(valid, parents.values())),
            ..self.parents.surroundings()
        };
        if self.has_numbers {
            batch.ids = runs.ids(ids);
            batch.origin_rows = origin_rows.take(parents.values());
        }
        Ok(batch)
    }
}
