//! Expressions on one row of numbers and truth values, for a step that cannot take rows side by side.
//!
//! They use the same functions as columns do. Whatever is out of the ordinary, such as a null or an
//! overflow, is only noted, and the caller works that row out as a column of one.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Float64Array, Int64Array};
use arrow::buffer::ScalarBuffer;
use arrow::datatypes::{DataType, Float64Type, Int64Type};

/// The bits of each column's value, by the column's place in the schema.
pub(crate) struct Registers {
    pub(crate) values: Vec<u64>,
    pub(crate) is_unusual: bool,
}

#[derive(Clone)]
pub(crate) enum RowForm {
    Constant(u64),
    Register(usize),
    Call(Arc<dyn Fn(&mut Registers) -> u64 + Send + Sync>),
}

impl RowForm {
    #[inline(always)]
    pub(crate) fn run(&self, registers: &mut Registers) -> u64 {
        match self {
            Self::Constant(bits) => *bits,
            Self::Register(at) => registers.values[*at],
            Self::Call(call) => call(registers),
        }
    }

    /// A function of operands that all have such a form. It gives `None` for what is unusual.
    pub(super) fn of<const N: usize>(
        operands: [&Option<Self>; N],
        function: impl Fn([u64; N]) -> Option<u64> + Send + Sync + 'static,
    ) -> Option<Self> {
        let operands: [Self; N] =
            operands.into_iter().cloned().collect::<Option<Vec<_>>>()?.try_into().ok()?;
        Some(Self::Call(Arc::new(move |registers| {
            let result = function(std::array::from_fn(|at| operands[at].run(registers)));
            registers.is_unusual |= result.is_none();
            result.unwrap_or(0)
        })))
    }
}

/// Whether values of a type fit a register.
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
