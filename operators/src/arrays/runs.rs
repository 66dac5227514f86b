//! Repeats each of some consecutive rows a number of times.

use super::Rearrangement;
use crate::simd::{prefetch_ahead, vectorized};

/// The values that are written at a time.
const FILL: usize = 16;

/// A run of copies for each row from `first_row` on.
pub(crate) struct Runs {
    pub(crate) first_row: usize,
    /// The copies of that row which have come before these.
    pub(crate) first_ordinal: u64,
    lengths: Vec<u32>,
    total: usize,
}

impl Runs {
    pub(crate) fn new(first_row: usize, first_ordinal: u64, lengths: Vec<u32>) -> Self {
        let total = lengths.iter().map(|&length| length as usize).sum();
        Self { first_row, first_ordinal, lengths, total }
    }

    pub(crate) fn lengths(&self) -> &[u32] {
        &self.lengths
    }

    pub(crate) fn is_single(&self) -> bool {
        self.lengths.len() == 1
    }

    /// Each copy's place among those of its row.
    pub(crate) fn ordinals(&self) -> Vec<u64> {
        self.spread(|_| 0, u64::wrapping_add)
    }

    /// A value for each copy, from that of its row and its ordinal.
    #[inline(always)]
    pub(crate) fn spread<T: Copy>(
        &self,
        of_row: impl Fn(usize) -> T,
        of_copy: impl Fn(T, u64) -> T,
    ) -> Vec<T> {
        vectorized!(_ => {
            let mut values = Vec::with_capacity(self.total + FILL);
            let mut ordinal = self.first_ordinal;
            for (row, &length) in (self.first_row..).zip(&self.lengths) {
                let value = of_row(row);
                let end = values.len() + length as usize;
                // Filling too far is quicker than counting.
                while values.len() < end {
                    let some: [T; FILL] = std::array::from_fn(|next| of_copy(value, ordinal + next as u64));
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
    fn count(&self) -> usize {
        self.total
    }

    fn sources(&self) -> Vec<u32> {
        self.spread(|row| row as u32, |row, _| row)
    }

    fn apply<T: Copy>(&self, values: &[T]) -> Option<Vec<T>> {
        let values = values.get(..self.first_row + self.lengths.len())?;
        Some(self.spread(|row| values[row], |value, _| value))
    }
}
