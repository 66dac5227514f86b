//! Kernels over *operands*: columns with a value for each row, or with one value that stands for all.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, PrimitiveArray, UInt32Array, downcast_primitive_array,
};
use arrow::array::{Float64Array, Int64Array};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::cast;
use arrow::compute::kernels::zip::zip;
use arrow::compute::take;
use arrow::datatypes::{ArrowPrimitiveType, DataType, Float64Type, Int32Type, Int64Type};

use super::Evaluated;
use crate::bits::Blocks;
use crate::columns::nested;
use crate::kernels::Bounds;
use crate::simd::vectorized;

/// The operand with a value for each row.
pub(super) fn expand(operand: ArrayRef, rows: usize) -> Evaluated {
    if operand.len() == rows {
        Ok(operand)
    } else {
        repeat_each(&operand, &Bounds::Fixed { rows: 1, width: rows })
    }
}

/// Each value as often as its row of `bounds` is long.
pub(super) fn repeat_each(values: &dyn Array, bounds: &Bounds) -> Evaluated {
    fn repeated<T: Clone>(value: impl Fn(usize) -> T, bounds: &Bounds) -> Vec<T> {
        let mut repeated = Vec::with_capacity(bounds.total());
        (0..bounds.rows()).for_each(|row| repeated.resize(bounds.start(row + 1), value(row)));
        repeated
    }
    fn primitive<T: ArrowPrimitiveType>(values: &PrimitiveArray<T>, bounds: &Bounds) -> ArrayRef {
        Arc::new(
            PrimitiveArray::<T>::new(repeated(|row| values.value(row), bounds).into(), None)
                .with_data_type(values.data_type().clone()),
        )
    }
    if values.null_count() == 0 {
        downcast_primitive_array! {
            values => return Ok(primitive(values, bounds)),
            _ => {}
        }
    }
    take(values, &UInt32Array::from(repeated(|row| row as u32, bounds)), None)
}

/// The rows that are null in any operand.
pub(super) fn nulls(operands: &[ArrayRef], rows: usize) -> Option<NullBuffer> {
    let own = operands.iter().filter(|operand| operand.null_count() > 0).filter_map(|operand| {
        match operand.len() == rows {
            true => operand.nulls().cloned(),
            false => Some(NullBuffer::new_null(rows)),
        }
    });
    own.reduce(|a, b| NullBuffer::new(a.inner() & b.inner()))
}

/// A function of each row's two values.
#[inline(always)]
pub(super) fn map_pairs<T: Copy, R>(a: &[T], b: &[T], function: impl Fn(T, T) -> R) -> Vec<R> {
    let mut results = Vec::with_capacity(a.len().max(b.len()));
    append_pairs([a, b], function, &mut results);
    results
}

/// As [`map_pairs`], at the end of `results`.
#[inline(always)]
pub(super) fn append_pairs<T: Copy, R>(
    [a, b]: [&[T]; 2],
    function: impl Fn(T, T) -> R,
    results: &mut Vec<R>,
) {
    vectorized!(_ => match (a, b) {
        (&[a], _) => results.extend(b.iter().map(|&b| function(a, b))),
        (_, &[b]) => results.extend(a.iter().map(|&a| function(a, b))),
        _ => results.extend(a.iter().zip(b).map(|(&a, &b)| function(a, b))),
    })
}

/// As Arrow's `cast`, which takes the usual conversions one value at a time.
pub(super) fn convert(values: &ArrayRef, data_type: &DataType) -> Evaluated {
    let mask = values.as_boolean_opt().map(BooleanArray::values);
    let converted: ArrayRef = match (values.data_type(), data_type, mask) {
        (DataType::Int64, DataType::Float64, _) => Arc::new(Float64Array::from(map_pairs(
            &[0],
            values.as_primitive::<Int64Type>().values(),
            // Both halves convert exactly, and not all instruction sets convert 64-bit integers.
            |_, whole| f64::from((whole >> 32) as i32) * 4_294_967_296.0 + f64::from(whole as u32),
        ))),
        (_, DataType::Int64, Some(mask)) => {
            select_values::<Int64Type>(mask, &Int64Array::from(vec![1]), &Int64Array::from(vec![0]))
        }
        (_, DataType::Float64, Some(mask)) => {
            select_values::<Float64Type>(mask, &Float64Array::from(vec![1.0]), &Float64Array::from(vec![0.0]))
        }
        _ => return cast(values, data_type),
    };
    nested::with_nulls(converted, values.nulls().cloned())
}

/// `yes` in the rows of `mask`, and `no` in the others.
pub(super) fn select(mask: &BooleanBuffer, yes: ArrayRef, no: ArrayRef) -> Evaluated {
    let rows = mask.len();
    match yes.data_type() {
        _ if yes.null_count() + no.null_count() > 0 => {}
        DataType::Float64 => return Ok(select_values::<Float64Type>(mask, &yes, &no)),
        DataType::Int64 => return Ok(select_values::<Int64Type>(mask, &yes, &no)),
        DataType::Int32 => return Ok(select_values::<Int32Type>(mask, &yes, &no)),
        DataType::Boolean => {
            let chosen = &(mask & expand(yes, rows)?.as_boolean().values())
                | &(&!mask & expand(no, rows)?.as_boolean().values());
            return Ok(Arc::new(BooleanArray::from(chosen)));
        }
        _ => {}
    }
    zip(&BooleanArray::from(mask.clone()), &expand(yes, rows)?, &expand(no, rows)?)
}

fn select_values<T: ArrowPrimitiveType>(mask: &BooleanBuffer, yes: &dyn Array, no: &dyn Array) -> ArrayRef {
    let [yes, no] = [yes, no].map(|operand| Blocks::new(operand.as_primitive::<T>().values(), mask.len()));
    let mut chosen = Vec::with_capacity(mask.len() + 64);
    vectorized!(_ => for (block, word) in mask.bit_chunks().iter_padded().enumerate() {
        let pairs = yes.get(block).iter().zip(no.get(block));
        chosen.extend(pairs.enumerate().map(|(bit, (&yes, &no))| std::hint::select_unpredictable(word >> bit & 1 != 0, yes, no)));
    });
    chosen.truncate(mask.len());
    Arc::new(PrimitiveArray::<T>::new(chosen.into(), None))
}
