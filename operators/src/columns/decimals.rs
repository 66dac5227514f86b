//! Decimals that are computed exactly, as whole numbers of their last digit in 128 bits.

use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType};

/// The least size that has too many digits.
const TOO_LARGE: u128 = 10u128.pow(DECIMAL128_MAX_PRECISION as u32);

/// The digits after the point, if this is a decimal type whose values fit 128 bits.
pub(crate) fn scale(data_type: &DataType) -> Option<i8> {
    match *data_type {
        DataType::Decimal32(precision, scale)
        | DataType::Decimal64(precision, scale)
        | DataType::Decimal128(precision, scale)
        | DataType::Decimal256(precision, scale) => {
            (precision <= DECIMAL128_MAX_PRECISION && scale >= 0).then_some(scale)
        }
        _ => None,
    }
}

/// The type of exact results with this many digits after the point.
pub(crate) fn widest(scale: i8) -> DataType {
    DataType::Decimal128(DECIMAL128_MAX_PRECISION, scale)
}

/// Whether such a type can hold this many of its last digit.
#[inline(always)]
pub(crate) fn fits(units: i128) -> bool {
    units.unsigned_abs() < TOO_LARGE
}

/// How many of the last digit make one.
pub(crate) fn unit(scale: i8) -> i128 {
    10i128.pow(scale as u32)
}

/// The decimal nearest to a float. Checkpoints of format 1 hold decimals as floats.
pub(crate) fn nearest(value: f64, scale: i8) -> i128 {
    (value * unit(scale) as f64).round() as i128
}
