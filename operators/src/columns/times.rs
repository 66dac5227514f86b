//! Dates, times and durations, which are whole numbers underneath.

use arrow::array::{Array, ArrayRef};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use std::time::Duration;

use crate::step::Problem;

/// Whether values of this type are one number of days or ticks, which an interval is not.
pub fn is_time(data_type: &DataType) -> bool {
    data_type.is_temporal() && !matches!(data_type, DataType::Interval(_))
}

/// Reads a length of time such as `500ms` or `1h 30min`, in any letter case, so `5M` is five minutes.
pub fn parse_duration(text: &str) -> Result<Duration, Problem> {
    let lower = text.to_lowercase();
    let mut units = lower.split(|c: char| !c.is_alphabetic());
    if units.any(|unit| unit.starts_with("mo") || unit.starts_with('y')) {
        return Err(Problem::Invalid(format!("`{text}` has no fixed length; give months and years in days")));
    }
    humantime::parse_duration(&lower)
        .map_err(|cause| Problem::Invalid(format!("`{text}` is not a length of time: {cause}")))
}

/// A cast that also reaches the times which are stored in 32 bits.
pub fn from_int64(values: &dyn Array, data_type: &DataType) -> Result<ArrayRef, ArrowError> {
    match data_type.is_temporal() && data_type.primitive_width() == Some(4) {
        true => cast(&cast(values, &DataType::Int32)?, data_type),
        false => cast(values, data_type),
    }
}
