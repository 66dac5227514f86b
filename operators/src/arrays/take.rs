//! Arrow's `take`, with a quicker way for numbers that have no nulls.

use arrow::array::{Array, ArrayData, ArrayRef, RecordBatch, UInt32Array, make_array};
use arrow::buffer::Buffer;
use arrow::compute::take;
use arrow::datatypes::{ArrowNativeType, DataType};
use arrow::error::ArrowError;

use super::batch_of;
use crate::gather::gather;

/// The given rows of each column.
pub(crate) fn take_rows(columns: &[ArrayRef], rows: &UInt32Array) -> Result<Vec<ArrayRef>, ArrowError> {
    let column = |column: &ArrayRef| gathered(column, rows).map_or_else(|| take(column, rows, None), Ok);
    columns.iter().map(column).collect()
}

/// The given rows of a batch.
pub(crate) fn take_batch(batch: &RecordBatch, rows: &UInt32Array) -> Result<RecordBatch, ArrowError> {
    batch_of(batch.schema(), take_rows(batch.columns(), rows)?, rows.len())
}

fn gathered(column: &ArrayRef, rows: &UInt32Array) -> Option<ArrayRef> {
    /// For fewer, taking the column apart costs more than it saves.
    const LEAST_ROWS: usize = 512;
    fn values<T: ArrowNativeType>(data: &ArrayData, rows: &[u32]) -> Option<Buffer> {
        gather(&data.buffer::<T>(0)[..data.len()], rows, |row| row as usize).map(Buffer::from)
    }
    let is_plain = rows.len() >= LEAST_ROWS && column.null_count() + rows.null_count() == 0;
    let values = match column.data_type().primitive_width().filter(|_| is_plain)? {
        4 => values::<u32>(&column.to_data(), rows.values()),
        // Two 32-bit numbers in one value may not lie where a 64-bit one must.
        8 if !matches!(column.data_type(), DataType::Interval(_)) => {
            values::<u64>(&column.to_data(), rows.values())
        }
        _ => None,
    };
    let data = ArrayData::builder(column.data_type().clone()).len(rows.len()).add_buffer(values?);
    data.build().ok().map(make_array)
}
