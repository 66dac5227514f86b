//! The time of a change, in a form that orders the values of all types exactly.

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use arrow::error::ArrowError;

use crate::columns::{doubles, equality, groups, is_time};

/// A whole number, or nanoseconds, and the bits of a fraction.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[repr(Rust, packed(8))]
pub struct Time(i128, u64);

impl Time {
    /// Before all others.
    pub const START: Self = Self(i128::MIN, 0);
    /// After all others.
    pub(crate) const END: Self = Self(i128::MAX, u64::MAX);

    /// A time that is at least `length` before this one.
    pub(super) fn earlier_by(self, length: i64) -> Self {
        Self({ self.0 }.saturating_sub(length.into()), 0)
    }

    pub(crate) fn fits(data_type: &DataType) -> bool {
        data_type.is_numeric() || data_type.is_null() || is_time(data_type)
    }

    /// `None` for a null or NaN.
    pub fn of_column(column: &ArrayRef) -> Result<Vec<Option<Self>>, ArrowError> {
        let column = groups::plain(column)?;
        if column.data_type().is_floating() || column.data_type().is_decimal() {
            let time = |value: f64| Self(value.floor() as i128, (value - value.floor()).max(0.0).to_bits());
            return Ok(doubles(&column)?
                .iter()
                .map(|value| value.filter(|value| !value.is_nan()).map(time))
                .collect());
        }
        let nulls = column.logical_nulls();
        let wholes = equality::codes(&[column])?.into_iter().enumerate();
        Ok(wholes
            .map(|(row, whole)| {
                nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)).then_some(Self(whole as i128, 0))
            })
            .collect())
    }
}
