//! Expressions on one row of numbers and truth values, for a step that cannot take rows side by side.
//!
//! They give the same values as columns do. Whatever is out of the ordinary, such as a null or an
//! overflow, is only noted, and the caller works that row out as a column of one.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Float64Array, Int64Array};
use arrow::buffer::ScalarBuffer;
use arrow::datatypes::{DataType, Float64Type, Int64Type};

/// It takes the bits of up to three values that [`fit`](fits), and gives those of one or `None` for what is unusual.
/// Bits go as floats, as most values are, so that they need not move between the two kinds of register.
pub(crate) type Function = Arc<dyn Fn(f64, f64, f64) -> Option<f64> + Send + Sync>;

/// The functions of two floats that take less time than a call would.
#[derive(Clone, Copy)]
pub(crate) enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    Least,
    Greatest,
}

#[derive(Clone)]
pub(crate) enum RowForm {
    Constant(u64),
    /// By its position in the schema.
    Column(usize),
    Operation(Operator, Arc<[Self; 2]>),
    Call(Function, Arc<[Self]>),
}

impl RowForm {
    /// A function of operands that all have such a form. It gives `None` for what is unusual.
    pub(super) fn of<const N: usize>(
        operands: [&Option<Self>; N],
        function: impl Fn([u64; N]) -> Option<u64> + Send + Sync + 'static,
    ) -> Option<Self> {
        let function = Arc::new(move |a: f64, b, c| {
            function(std::array::from_fn(|at| [a, b, c][at].to_bits())).map(f64::from_bits)
        });
        Some(Self::Call(function, operands.into_iter().cloned().collect::<Option<_>>()?))
    }

    pub(super) fn operation(operator: Operator, [a, b]: [&Option<Self>; 2]) -> Option<Self> {
        Some(Self::Operation(operator, Arc::new([a.clone()?, b.clone()?])))
    }
}

/// Does what is needed for a NaN. The next row waits for a result, and a call that is seldom made adds
/// nothing to that wait, where a choice between two values would.
#[cold]
#[inline(never)]
pub(super) fn for_nan(work: impl FnOnce() -> f64) -> f64 {
    std::hint::black_box(work())
}

/// Whether values of a type can be worked on a row at a time.
pub(crate) fn fits(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Int64 | DataType::Float64 | DataType::Boolean)
}

/// The bits of each value, if their type [`fits`].
pub(crate) fn bits(column: &dyn Array) -> Option<ScalarBuffer<u64>> {
    Some(match column.data_type() {
        DataType::Int64 => column.as_primitive::<Int64Type>().values().inner().clone().into(),
        DataType::Float64 => column.as_primitive::<Float64Type>().values().inner().clone().into(),
        DataType::Boolean => column.as_boolean().values().iter().map(u64::from).collect(),
        _ => return None,
    })
}

/// The reverse of [`bits`].
pub(crate) fn column(bits: Vec<u64>, data_type: &DataType) -> ArrayRef {
    let buffer = ScalarBuffer::from(bits);
    match data_type {
        DataType::Int64 => Arc::new(Int64Array::new(buffer.into_inner().into(), None)),
        DataType::Float64 => Arc::new(Float64Array::new(buffer.into_inner().into(), None)),
        _ => Arc::new(BooleanArray::new(buffer.iter().map(|&bits| bits != 0).collect(), None)),
    }
}
