//! Dates, times and durations, which are whole numbers underneath.

use arrow::array::{Array, ArrayRef};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use arrow::error::ArrowError;

/// Whether values of this type are one number of days or ticks, which an interval is not.
pub fn is_time(data_type: &DataType) -> bool {
    data_type.is_temporal() && !matches!(data_type, DataType::Interval(_))
}

/// A cast that also reaches the times which are stored in 32 bits.
pub fn from_int64(values: &dyn Array, data_type: &DataType) -> Result<ArrayRef, ArrowError> {
    match data_type.is_temporal() && data_type.primitive_width() == Some(4) {
        true => cast(&cast(values, &DataType::Int32)?, data_type),
        false => cast(values, data_type),
    }
}
