//! Row identities from the values of key columns.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::{cast, take};
use arrow::datatypes::{DataType, Int64Type, TimeUnit, UInt64Type};
use arrow::error::ArrowError;
use twox_hash::XxHash3_64;

use super::doubles;
use crate::random::{RowNumbers, child, first_of_range};

/// Completes "must hold".
pub const KEY_TYPES: &str = "numbers, strings, bytes, booleans, dates or times";

/// Whether a column of this type can be a key.
pub fn is_key(data_type: &DataType) -> bool {
    match data_type {
        DataType::Dictionary(_, values) => is_key(values),
        DataType::Interval(_) => false,
        other => !other.is_nested(),
    }
}

/// One number for each row, which depends on the values and not on how they are stored.
/// The first column's word is the parent of the second's, and so on. A null counts as 0.
pub fn identities(columns: &[ArrayRef]) -> Result<Vec<u64>, ArrowError> {
    let mut ids: Option<Vec<u64>> = None;
    for column in columns {
        let mut words = words(column)?;
        if let Some(nulls) = column.logical_nulls() {
            (!nulls.inner()).set_indices().for_each(|row| words[row] = 0);
        }
        for (word, &parent) in words.iter_mut().zip(ids.iter().flatten()) {
            *word = child(parent, *word);
        }
        ids = Some(words);
    }
    Ok(ids.unwrap_or_default())
}

/// As [`identities`], as a range if they are consecutive, which makes draws and checks quicker.
pub fn row_identities(columns: &[ArrayRef]) -> Result<RowNumbers, ArrowError> {
    if let [column] = columns
        && let Some(integers) = column.as_primitive_opt::<Int64Type>().filter(|all| all.null_count() == 0)
        && let Some(first) = first_of_range(bytemuck::cast_slice(integers.values()))
    {
        return Ok(RowNumbers::From(first));
    }
    identities(columns).map(RowNumbers::of)
}

fn words(column: &dyn Array) -> Result<Vec<u64>, ArrowError> {
    fn hashes<T: AsRef<[u8]>>(values: impl Iterator<Item = Option<T>>) -> Vec<u64> {
        values.map(|value| value.map_or(0, |value| XxHash3_64::oneshot(value.as_ref()))).collect()
    }
    match column.data_type() {
        DataType::UInt64 => Ok(column.as_primitive::<UInt64Type>().values().to_vec()),
        DataType::Utf8 => Ok(hashes(column.as_string::<i32>().iter())),
        DataType::LargeUtf8 => Ok(hashes(column.as_string::<i64>().iter())),
        DataType::Utf8View => Ok(hashes(column.as_string_view().iter())),
        DataType::Binary | DataType::LargeBinary | DataType::BinaryView | DataType::FixedSizeBinary(_) => {
            Ok(hashes(cast(column, &DataType::LargeBinary)?.as_binary::<i64>().iter()))
        }
        DataType::Dictionary(..) => {
            let dictionary = column.as_any_dictionary();
            words(&take(dictionary.values(), dictionary.keys(), None)?)
        }
        other if other.is_floating() => {
            Ok(doubles(column)?.values().iter().map(|&x| float_word(x)).collect())
        }
        other if other.is_decimal() => Ok(cast(column, &DataType::Utf8)?
            .as_string::<i32>()
            .iter()
            .map(|x| x.map_or(0, decimal_word))
            .collect()),
        other => {
            let tick = nanoseconds_per_tick(other);
            let ticks = cast(column, &DataType::Int64)?;
            Ok(ticks
                .as_primitive::<Int64Type>()
                .values()
                .iter()
                .map(|&x| x.wrapping_mul(tick) as u64)
                .collect())
        }
    }
}

/// The length of one step of a date or time, or 1 for any other type.
pub(crate) fn nanoseconds_per_tick(data_type: &DataType) -> i64 {
    match data_type {
        DataType::Date32 => 86_400_000_000_000,
        DataType::Date64 => 1_000_000,
        DataType::Timestamp(unit, _)
        | DataType::Time32(unit)
        | DataType::Time64(unit)
        | DataType::Duration(unit) => 1_000_000_000 / ticks_per_second(*unit),
        _ => 1,
    }
}

/// How many of a time unit make a second.
pub fn ticks_per_second(unit: TimeUnit) -> i64 {
    match unit {
        TimeUnit::Second => 1,
        TimeUnit::Millisecond => 1_000,
        TimeUnit::Microsecond => 1_000_000,
        TimeUnit::Nanosecond => 1_000_000_000,
    }
}

/// Whole numbers count as integers, since pandas turns integer columns into floats.
fn float_word(value: f64) -> u64 {
    match value {
        _ if value.is_nan() => f64::NAN.to_bits(),
        _ if (i64::MAX as f64..u64::MAX as f64).contains(&value) => value as u64,
        _ if value == value as i64 as f64 => value as i64 as u64,
        _ => value.to_bits(),
    }
}

/// The shortest text of a decimal.
pub(super) fn without_trailing_zeros(text: &str) -> &str {
    if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.') } else { text }
}

fn decimal_word(text: &str) -> u64 {
    let text = without_trailing_zeros(text);
    let whole = text.parse::<i64>().map(|x| x as u64).or_else(|_| text.parse());
    whole.unwrap_or_else(|_| XxHash3_64::oneshot(text.as_bytes()))
}
