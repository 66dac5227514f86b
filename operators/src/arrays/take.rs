//! Arrow's `take`, with a quicker way for values of one width that have no nulls.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayData, ArrayRef, AsArray, RecordBatch, StringViewArray, UInt32Array, make_array,
};
use arrow::buffer::{BooleanBuffer, Buffer};
use arrow::compute::take;
use arrow::datatypes::{ArrowNativeType, DataType};
use arrow::error::ArrowError;

use super::batch_of;
use crate::bits::{set_rows, set_values};
use crate::gather::gather;

/// For fewer rows, taking a column apart costs more than it saves.
const LEAST_ROWS: usize = 512;

/// A way to make some rows from others.
pub(crate) trait Rearrangement {
    /// The number of rows that it makes.
    fn count(&self) -> usize;

    /// The row that each is a copy of.
    fn sources(&self) -> Vec<u32>;

    /// The values at those rows, without listing them. It is `None` if one is not there.
    fn apply<T: Copy>(&self, values: &[T]) -> Option<Vec<T>>;
}

impl Rearrangement for [u32] {
    fn count(&self) -> usize {
        self.len()
    }

    fn sources(&self) -> Vec<u32> {
        self.to_vec()
    }

    fn apply<T: Copy>(&self, values: &[T]) -> Option<Vec<T>> {
        gather(values, self, |row| row as usize)
    }
}

/// A mask keeps the rows that are true.
impl Rearrangement for BooleanBuffer {
    fn count(&self) -> usize {
        self.count_set_bits()
    }

    fn sources(&self) -> Vec<u32> {
        set_rows(self)
    }

    fn apply<T: Copy>(&self, values: &[T]) -> Option<Vec<T>> {
        (values.len() == self.len()).then(|| set_values(self, values))
    }
}

/// The given rows of each column.
pub(crate) fn take_rows(columns: &[ArrayRef], rows: &UInt32Array) -> Result<Vec<ArrayRef>, ArrowError> {
    let is_plain = rows.len() >= LEAST_ROWS && rows.null_count() == 0;
    let column = |column: &ArrayRef| {
        is_plain
            .then(|| rearranged(column, &rows.values()[..]))
            .flatten()
            .map_or_else(|| take(column, rows, None), Ok)
    };
    columns.iter().map(column).collect()
}

/// The given rows of a batch.
pub(crate) fn take_batch(batch: &RecordBatch, rows: &UInt32Array) -> Result<RecordBatch, ArrowError> {
    batch_of(batch.schema(), take_rows(batch.columns(), rows)?, rows.len())
}

/// `None` for a column that has nulls, or whose values are not of one usual width.
pub(crate) fn rearranged<R: Rearrangement + ?Sized>(column: &ArrayRef, order: &R) -> Option<ArrayRef> {
    fn numbers<T: ArrowNativeType, R: Rearrangement + ?Sized>(
        data: ArrayData,
        order: &R,
    ) -> Option<ArrayRef> {
        let values = order.apply(&data.buffer::<T>(0)[..data.len()])?;
        let builder = ArrayData::builder(data.data_type().clone()).len(values.len());
        builder.add_buffer(Buffer::from(values)).build().ok().map(make_array)
    }
    match column.data_type() {
        _ if column.null_count() > 0 => None,
        DataType::Utf8View => {
            let texts = column.as_string_view();
            let views = order.apply(texts.views())?;
            // SAFETY: each view is a copy of one that is valid for these buffers.
            Some(Arc::new(unsafe {
                StringViewArray::new_unchecked(views.into(), texts.data_buffers().clone(), None)
            }))
        }
        // Two 32-bit numbers in one value may not lie where a 64-bit one must.
        DataType::Interval(_) => None,
        other => match other.primitive_width()? {
            4 => numbers::<u32, R>(column.to_data(), order),
            8 => numbers::<u64, R>(column.to_data(), order),
            _ => None,
        },
    }
}
