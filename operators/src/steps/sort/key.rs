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
use crate::columns::{join_batches, positions, take_batch};
use crate::threads::map_on_threads;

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

impl SortKey {
    pub(super) fn of(&self, rows: &RecordBatch) -> Result<Rows, ArrowError> {
        sort_keys(rows.project(&positions(rows.schema_ref(), &self.columns)?)?.columns(), &self.descending)
    }

    /// There must be one batch at least.
    pub(super) fn sort(&self, batches: Vec<RecordBatch>) -> Result<RecordBatch, ArrowError> {
        let rows = join_batches(batches[0].schema_ref(), &batches)?;
        drop(batches);
        take_batch(&rows, &stable_order(&self.of(&rows)?).into())
    }

    /// The rows of ascending ranges of keys, none of which is empty. Within one they keep their order.
    pub(super) fn divide(
        &self,
        batches: Vec<RecordBatch>,
        threads: usize,
    ) -> Result<VecDeque<Vec<RecordBatch>>, ArrowError> {
        let splitters = self.splitters(&batches)?;
        if splitters.is_empty() {
            return Ok([batches].into_iter().filter(|batches| !batches.is_empty()).collect());
        }
        let mut stretches = Vec::new();
        let mut batches = batches.into_iter().peekable();
        while let Some(first) = batches.next() {
            let mut count = first.num_rows();
            let mut pieces = vec![first];
            while let Some(next) = batches.next_if(|next| count + next.num_rows() <= RANGE_ROWS) {
                count += next.num_rows();
                pieces.push(next);
            }
            stretches.push(pieces);
        }
        let mut ranges = vec![Vec::new(); splitters.len() + 1];
        for parts in map_on_threads(threads, stretches, |pieces| self.deal(&pieces, &splitters)) {
            for (range, part) in ranges.iter_mut().zip(parts?) {
                range.extend((part.num_rows() > 0).then_some(part));
            }
        }
        Ok(ranges.into_iter().filter(|range| !range.is_empty()).collect())
    }

    /// The rows of some batches that lie in each range.
    fn deal(&self, batches: &[RecordBatch], splitters: &[Vec<u8>]) -> Result<Vec<RecordBatch>, ArrowError> {
        let rows = join_batches(batches[0].schema_ref(), batches)?;
        let members = members_of_ranges(&self.of(&rows)?, splitters);
        let dealt = take_batch(&rows, &members.concat().into())?;
        let mut end = 0;
        let part = |members: &Vec<u32>| {
            end += members.len();
            dealt.slice(end - members.len(), members.len())
        };
        Ok(members.iter().map(part).collect())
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
