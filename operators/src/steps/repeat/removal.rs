//! Drops rows from a tile. The last rows move into the gaps, so that the work grows with the
//! number of gaps and not with that of rows.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, DictionaryArray, PrimitiveArray, UInt32Array, downcast_primitive};
use arrow::buffer::ScalarBuffer;
use arrow::compute::take;
use arrow::datatypes::{ArrowNativeType, ArrowPrimitiveType, DataType, Int32Type};
use arrow::error::ArrowError;

pub(super) struct Removal {
    /// The rows that stay.
    pub(super) len: usize,
    /// Each gap among the first `len` rows, and the later row that fills it.
    moves: Vec<(u32, u32)>,
}

impl Removal {
    /// Drops some ascending `rows` of `count`.
    pub(super) fn of(rows: &[u32], count: usize) -> Self {
        let len = count - rows.len();
        let (gaps, beyond) = rows.split_at(rows.partition_point(|&row| (row as usize) < len));
        let mut beyond = beyond.iter().peekable();
        let later = (len as u32..count as u32).filter(|row| beyond.next_if_eq(&row).is_none());
        Self { len, moves: gaps.iter().copied().zip(later).collect() }
    }

    /// It is copied only if something else holds it.
    pub(super) fn buffer<T: ArrowNativeType>(&self, values: ScalarBuffer<T>) -> ScalarBuffer<T> {
        let mut values = Vec::from(values);
        self.moves.iter().for_each(|&(gap, row)| values[gap as usize] = values[row as usize]);
        values.truncate(self.len);
        values.into()
    }

    /// The array must have no nulls.
    pub(super) fn primitive<T: ArrowPrimitiveType>(&self, array: PrimitiveArray<T>) -> PrimitiveArray<T> {
        let (data_type, values, _) = array.into_parts();
        PrimitiveArray::new(self.buffer(values), None).with_data_type(data_type)
    }

    pub(super) fn column(&self, column: ArrayRef) -> Result<ArrayRef, ArrowError> {
        fn owned<A: Array + Clone + 'static>(column: ArrayRef) -> Result<A, ArrayRef> {
            column.as_any().downcast_ref().cloned().ok_or(column)
        }
        macro_rules! primitive {
            ($type:ty) => {
                owned::<PrimitiveArray<$type>>(column)
                    .map(|column| Arc::new(self.primitive(column)) as ArrayRef)
            };
        }
        let moved = match column.data_type() {
            _ if column.null_count() > 0 => Err(column),
            DataType::Dictionary(..) => owned::<DictionaryArray<Int32Type>>(column).map(|labels| {
                let (keys, values) = labels.into_parts();
                // SAFETY: the keys are some of those that were valid for these values.
                Arc::new(unsafe { DictionaryArray::new_unchecked(self.primitive(keys), values) }) as ArrayRef
            }),
            data_type => downcast_primitive! { data_type => (primitive), _ => Err(column) },
        };
        moved.or_else(|column| self.taken(&column))
    }

    fn taken(&self, column: &dyn Array) -> Result<ArrayRef, ArrowError> {
        take(column, &UInt32Array::new(self.buffer((0..column.len() as u32).collect()), None), None)
    }
}
