//! Sorts rows that are in memory.
//!
//! Fetching rows from all over a large table misses the cache for each value. So such a table is first
//! divided into ranges of keys, each of which is then sorted within the cache.

use std::collections::VecDeque;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::take_record_batch;
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use arrow::row::Rows;

use crate::columns::order::{members_of_ranges, sort_keys, stable_order};
use crate::columns::{join_batches, memory, positions};

/// About the rows in a range, and those that are divided at a time.
const RANGE_ROWS: usize = 1 << 16;
/// With more ranges, each would get too few of those rows.
const MOST_RANGES: usize = 256;
const SAMPLES_PER_RANGE: usize = 32;

#[derive(Clone)]
pub(super) struct SortKey {
    pub(super) columns: Vec<String>,
    pub(super) descending: Vec<bool>,
}

/// Rows in memory, and the order of those that are still to come.
pub(super) struct Sorted {
    pub(super) rows: RecordBatch,
    pub(super) order: UInt32Array,
    pub(super) row_bytes: usize,
}

impl SortKey {
    pub(super) fn of(&self, rows: &RecordBatch) -> Result<Rows, ArrowError> {
        sort_keys(rows.project(&positions(rows.schema_ref(), &self.columns)?)?.columns(), &self.descending)
    }

    pub(super) fn sort(&self, batches: Vec<RecordBatch>) -> Result<Option<Sorted>, ArrowError> {
        let Some(first) = batches.first() else { return Ok(None) };
        let rows = join_batches(first.schema_ref(), &batches)?;
        drop(batches);
        let row_bytes = memory::batch_bytes(&rows) / rows.num_rows().max(1);
        Ok(Some(Sorted { order: stable_order(&self.of(&rows)?).into(), rows, row_bytes }))
    }

    /// The rows of ascending ranges of keys, none of which is empty. Within one they keep their order.
    pub(super) fn divide(&self, batches: Vec<RecordBatch>) -> Result<VecDeque<Vec<RecordBatch>>, ArrowError> {
        let splitters = self.splitters(&batches)?;
        if splitters.is_empty() {
            return Ok([batches].into_iter().filter(|batches| !batches.is_empty()).collect());
        }
        let mut ranges = vec![Vec::new(); splitters.len() + 1];
        let mut batches = batches.into_iter().peekable();
        while let Some(first) = batches.next() {
            let mut count = first.num_rows();
            let mut pieces = vec![first];
            while let Some(next) = batches.next_if(|next| count + next.num_rows() <= RANGE_ROWS) {
                count += next.num_rows();
                pieces.push(next);
            }
            let rows = join_batches(pieces[0].schema_ref(), &pieces)?;
            for (range, members) in ranges.iter_mut().zip(members_of_ranges(&self.of(&rows)?, &splitters)) {
                if !members.is_empty() {
                    range.push(take_record_batch(&rows, &UInt32Array::from(members))?);
                }
            }
        }
        Ok(ranges.into_iter().filter(|range| !range.is_empty()).collect())
    }

    fn splitters(&self, batches: &[RecordBatch]) -> Result<Vec<Vec<u8>>, ArrowError> {
        let rows: usize = batches.iter().map(RecordBatch::num_rows).sum();
        let ranges = (rows / RANGE_ROWS).min(MOST_RANGES);
        if ranges < 2
            || batches[0].schema_ref().flattened_fields().iter().any(|field| shares_values(field.data_type()))
        {
            return Ok(Vec::new());
        }
        let stride = rows / (ranges * SAMPLES_PER_RANGE);
        let mut samples = Vec::new();
        let mut before = 0usize;
        for batch in batches {
            let sampled = (before.next_multiple_of(stride) - before..batch.num_rows()).step_by(stride);
            let sampled = UInt32Array::from_iter_values(sampled.map(|row| row as u32));
            if !sampled.is_empty() {
                samples.extend(
                    self.of(&take_record_batch(batch, &sampled)?)?.iter().map(|key| key.data().to_vec()),
                );
            }
            before += batch.num_rows();
        }
        samples.sort_unstable();
        Ok(samples.into_iter().step_by(SAMPLES_PER_RANGE).skip(1).collect())
    }
}

/// Each piece of such a column holds all of its batch's values, which every range would go through again.
fn shares_values(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Dictionary(..) | DataType::ListView(_) | DataType::LargeListView(_))
}
