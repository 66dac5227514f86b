//! Compares values across types, for matching rows to tables and choices to labels.
//!
//! A row's 64-bit identity will not do: a float's bits are also some integer. So each value gets a
//! code of 128 bits, which is the number itself where that is whole, and otherwise a hash.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type, UInt64Type};
use arrow::error::ArrowError;
use twox_hash::XxHash3_128;

use super::{doubles, groups, keys};

/// Whether values of two types can be equal.
pub(crate) fn comparable(a: &DataType, b: &DataType) -> bool {
    keys::is_key(a) && keys::is_key(b) && (kind(a) == kind(b) || a.is_null() || b.is_null())
}

#[derive(PartialEq)]
enum Kind {
    Number,
    Instant,
    TimeOfDay,
    Duration,
    Bytes,
}

fn kind(data_type: &DataType) -> Kind {
    match data_type {
        DataType::Dictionary(_, values) => kind(values),
        DataType::Timestamp(..) | DataType::Date32 | DataType::Date64 => Kind::Instant,
        DataType::Time32(_) | DataType::Time64(_) => Kind::TimeOfDay,
        DataType::Duration(_) => Kind::Duration,
        other if other.is_numeric() || *other == DataType::Boolean => Kind::Number,
        _ => Kind::Bytes,
    }
}

/// One code for each row of some columns. Those of rows with a null are unspecified.
pub(crate) fn codes(columns: &[ArrayRef]) -> Result<Vec<u128>, ArrowError> {
    let Some((first, others)) = columns.split_first() else { return Ok(Vec::new()) };
    let mut joined = column_codes(first)?;
    for column in others {
        for (so_far, code) in joined.iter_mut().zip(column_codes(column)?) {
            *so_far = hash(bytemuck::bytes_of(&[*so_far, code]));
        }
    }
    Ok(joined)
}

fn column_codes(column: &ArrayRef) -> Result<Vec<u128>, ArrowError> {
    fn hashes<T: AsRef<[u8]>>(values: impl Iterator<Item = Option<T>>) -> Vec<u128> {
        values.map(|value| value.map_or(0, |value| hash(value.as_ref()))).collect()
    }
    Ok(match column.data_type() {
        DataType::Dictionary(..) => column_codes(&groups::plain(column)?)?,
        DataType::UInt64 => column.as_primitive::<UInt64Type>().values().iter().map(|&x| x.into()).collect(),
        DataType::Utf8 => hashes(column.as_string::<i32>().iter()),
        DataType::LargeUtf8 => hashes(column.as_string::<i64>().iter()),
        DataType::Utf8View => hashes(column.as_string_view().iter()),
        DataType::Null => vec![0; column.len()],
        other if kind(other) == Kind::Bytes => {
            hashes(cast(column, &DataType::LargeBinary)?.as_binary::<i64>().iter())
        }
        other if other.is_floating() => doubles(column)?.values().iter().map(|&x| float_code(x)).collect(),
        other if other.is_decimal() => {
            let texts = cast(column, &DataType::Utf8)?;
            texts.as_string::<i32>().iter().map(|text| text.map_or(0, decimal_code)).collect()
        }
        other => {
            let tick = i128::from(keys::nanoseconds_per_tick(other));
            let ticks = cast(column, &DataType::Int64)?;
            ticks
                .as_primitive::<Int64Type>()
                .values()
                .iter()
                .map(|&x| (i128::from(x) * tick) as u128)
                .collect()
        }
    })
}

fn hash(bytes: &[u8]) -> u128 {
    XxHash3_128::oneshot(bytes)
}

fn float_code(value: f64) -> u128 {
    // No decimal or integer reaches 1e38, which leaves the codes from 2^127 on free.
    const FLOATS: u128 = 1 << 127;
    match value {
        _ if value.is_nan() => FLOATS | u128::from(f64::NAN.to_bits()),
        _ if value.fract() == 0.0 && value.abs() < 1e38 => value as i128 as u128,
        _ => FLOATS | u128::from(value.to_bits()),
    }
}

/// A decimal equals the float that is written with the same digits.
fn decimal_code(text: &str) -> u128 {
    let text = keys::without_trailing_zeros(text);
    let float = || text.parse::<f64>().ok().filter(|float| float.to_string() == text).map(float_code);
    text.parse::<i128>()
        .ok()
        .map(|whole| whole as u128)
        .or_else(float)
        .unwrap_or_else(|| hash(text.as_bytes()))
}
