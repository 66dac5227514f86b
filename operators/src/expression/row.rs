//! Expressions on one row of numbers and truth values, for a step that cannot take rows side by side.
//!
//! They use the same functions as columns do. Whatever is out of the ordinary, such as a null or an
//! overflow, is only noted, and the caller works that row out as a column of one.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Float64Array, Int64Array};
use arrow::buffer::ScalarBuffer;
use arrow::datatypes::{DataType, Float64Type, Int64Type};

/// The bits of a value of any type that [`fits`]. They are kept as a float, as most are, so that calls
/// hand them on without moving them between the processor's two kinds of register.
pub(crate) type Register = f64;

/// It takes a register for each column of the schema, and a flag to set if anything is unusual.
type Call = dyn Fn(&[Register], &mut bool) -> Register + Send + Sync;

#[derive(Clone)]
pub(crate) enum RowForm {
    Constant(u64),
    Register(usize),
    Call(Arc<Call>),
}

impl RowForm {
    #[inline(always)]
    pub(crate) fn run(&self, registers: &[Register], is_unusual: &mut bool) -> Register {
        match self {
            Self::Constant(bits) => Register::from_bits(*bits),
            Self::Register(at) => registers[*at],
            Self::Call(call) => call(registers, is_unusual),
        }
    }

    /// A function of operands that all have such a form. It gives `None` for what is unusual.
    pub(super) fn of<const N: usize>(
        operands: [&Option<Self>; N],
        function: impl Fn([u64; N]) -> Option<u64> + Send + Sync + 'static,
    ) -> Option<Self> {
        let operands: [Self; N] =
            operands.into_iter().cloned().collect::<Option<Vec<_>>>()?.try_into().ok()?;
        Some(Self::Call(Arc::new(move |registers, is_unusual| {
            let mut values = [0.0; N];
            for at in 0..N {
                values[at] = operands[at].run(registers, is_unusual);
            }
            let result = function(values.map(Register::to_bits));
            if result.is_none() {
                *is_unusual = true;
            }
            Register::from_bits(result.unwrap_or(0))
        })))
    }
}

/// Does what is needed for a NaN. The next row waits for a result, and a call that is seldom made adds
/// nothing to that wait, where a choice between two values would.
#[cold]
#[inline(never)]
pub(super) fn for_nan(work: impl FnOnce() -> f64) -> f64 {
    std::hint::black_box(work())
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
