//! Drops rows from a tile. The last rows move into the gaps, so that the work is one copy of each
//! column however the gaps lie.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, DictionaryArray, PrimitiveArray, UInt32Array, downcast_primitive_array,
};
use arrow::buffer::BooleanBuffer;
use arrow::compute::take;
use arrow::datatypes::{ArrowPrimitiveType, Int32Type};
use arrow::error::ArrowError;

pub(super) struct Removal {
    /// The rows that stay.
    pub(super) len: usize,
    /// Each gap among the first `len` rows, and the later row that fills it.
    moves: Vec<(usize, usize)>,
}

impl Removal {
    pub(super) fn keeping(rows: &BooleanBuffer) -> Self {
        let len = rows.count_set_bits();
        let gaps = !&rows.slice(0, len);
        let later = rows.slice(len, rows.len() - len);
        Self { len, moves: gaps.set_indices().zip(later.set_indices().map(|row| len + row)).collect() }
    }

    pub(super) fn apply<T: Copy>(&self, values: &mut Vec<T>) {
        self.moves.iter().for_each(|&(gap, row)| values[gap] = values[row]);
        values.truncate(self.len);
    }

    /// The array must have no nulls.
    pub(super) fn primitive<T: ArrowPrimitiveType>(&self, array: &PrimitiveArray<T>) -> PrimitiveArray<T> {
        let mut values = array.values().to_vec();
        self.apply(&mut values);
        PrimitiveArray::new(values.into(), None).with_data_type(array.data_type().clone())
    }

    pub(super) fn column(&self, column: &dyn Array) -> Result<ArrayRef, ArrowError> {
        if column.null_count() == 0 {
            downcast_primitive_array! {
                column => return Ok(Arc::new(self.primitive(column))),
                _ => {}
            }
        }
        if let Some(labels) = column.as_dictionary_opt::<Int32Type>() {
            let keys = self.column(labels.keys())?.as_primitive::<Int32Type>().clone();
            // SAFETY: the keys are some of those that were valid for these values.
            return Ok(Arc::new(unsafe { DictionaryArray::new_unchecked(keys, labels.values().clone()) }));
        }
        let mut rows = (0..column.len() as u32).collect();
        self.apply(&mut rows);
        take(column, &UInt32Array::from(rows), None)
    }
}
