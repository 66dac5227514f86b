//! Drops rows from a tile. The last rows move into the gaps, so that the work grows with the
//! number of gaps and not with that of rows.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, DictionaryArray, PrimitiveArray, UInt32Array, downcast_primitive};
use arrow::buffer::BooleanBuffer;
use arrow::compute::take;
use arrow::datatypes::{ArrowPrimitiveType, DataType, Int32Type};
use arrow::error::ArrowError;

use crate::bits::set_rows;

pub(super) struct Removal {
    /// The rows that stay.
    pub(super) len: usize,
    /// Each gap among the first `len` rows, and the later row that fills it.
    moves: Vec<(u32, u32)>,
}

impl Removal {
    pub(super) fn keeping(rows: &BooleanBuffer) -> Self {
        let len = rows.count_set_bits();
        let gaps = !&rows.slice(0, len);
        let later = rows.slice(len, rows.len() - len);
        Self {
            len,
            moves: set_rows(&gaps)
                .into_iter()
                .zip(set_rows(&later))
                .map(|(gap, row)| (gap, len as u32 + row))
                .collect(),
        }
    }

    pub(super) fn apply<T: Copy>(&self, values: &mut Vec<T>) {
        self.moves.iter().for_each(|&(gap, row)| values[gap as usize] = values[row as usize]);
        values.truncate(self.len);
    }

    /// The array must have no nulls. It is copied only if something else holds it.
    pub(super) fn primitive<T: ArrowPrimitiveType>(&self, array: PrimitiveArray<T>) -> PrimitiveArray<T> {
        let (data_type, values, _) = array.into_parts();
        let mut values = Vec::from(values);
        self.apply(&mut values);
        PrimitiveArray::new(values.into(), None).with_data_type(data_type)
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
        let mut rows = (0..column.len() as u32).collect();
        self.apply(&mut rows);
        take(column, &UInt32Array::from(rows), None)
    }
}
