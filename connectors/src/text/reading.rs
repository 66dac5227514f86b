//! The ways to read a column of text.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BooleanArray, Date32Array, Float64Array, Int64Array, ListArray, NullArray, StringArray,
    TimestampMicrosecondArray, TimestampNanosecondArray,
};
use arrow::array::{Decimal128Array, Decimal256Array, UInt64Array};
use arrow::datatypes::{DataType, i256};
use arrow::datatypes::{Float64Type, Int64Type};

use super::cells::DateOrder::{self, Plain};
use super::cells::whole;
use super::cells::{
    boolean, days, decimal, instant, integer, is_missing, list, micros, nanos, timestamp, trimmed, unguarded,
};
use crate::Failure;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Reading {
    Empty,
    Boolean,
    Integer,
    Unsigned,
    /// Whole numbers as decimals, of at most 38 and 76 digits.
    Long,
    VeryLong,
    /// With this decimal mark, and perhaps with grouped digits.
    Decimal(char),
    Date(DateOrder),
    Timestamp(DateOrder),
    Instant,
    /// The last two, with digits finer than microseconds.
    FineTimestamp,
    FineInstant,
    Integers,
    Decimals,
    Text,
}

impl Reading {
    /// Whether a cell would be read right.
    pub(super) fn admits(self, cell: &str) -> bool {
        is_missing(trimmed(cell)) || self.accepts(trimmed(cell))
    }

    pub(super) fn accepts(self, text: &str) -> bool {
        match self {
            Self::Empty => false,
            Self::Boolean => boolean(text).is_some(),
            Self::Integer => integer(text).is_some(),
            Self::Unsigned => whole::<u64>(text, 20).is_some(),
            Self::Long => whole::<i128>(text, 38).is_some(),
            Self::VeryLong => very_long(text).is_some(),
            Self::Decimal(mark) => decimal(text, mark).is_some(),
            Self::Date(order) => days(text, order).is_some(),
            Self::Timestamp(order) => micros(timestamp(text, order)).is_some(),
            Self::Instant => micros(instant(text)).is_some(),
            Self::FineTimestamp => nanos(timestamp(text, Plain)).is_some(),
            Self::FineInstant => nanos(instant(text)).is_some(),
            Self::Integers => list(text, integer).is_some(),
            Self::Decimals => list(text, |item| item.parse::<f64>().ok()).is_some(),
            Self::Text => true,
        }
    }

    /// The column of cells that it accepts, or that are missing.
    pub(super) fn column<'a>(self, cells: impl ExactSizeIterator<Item = &'a str>) -> ArrayRef {
        let count = cells.len();
        if self == Self::Text {
            return Arc::new(
                cells.map(|text| (!text.is_empty()).then(|| unguarded(text))).collect::<StringArray>(),
            );
        }
        let cells = cells.map(trimmed);
        match self {
            Self::Empty | Self::Text => Arc::new(NullArray::new(count)),
            Self::Boolean => Arc::new(cells.map(boolean).collect::<BooleanArray>()),
            Self::Integer => Arc::new(cells.map(integer).collect::<Int64Array>()),
            Self::Unsigned => Arc::new(cells.map(|text| whole::<u64>(text, 20)).collect::<UInt64Array>()),
            Self::Long => Arc::new(
                cells
                    .map(|text| whole::<i128>(text, 38))
                    .collect::<Decimal128Array>()
                    .with_data_type(DataType::Decimal128(38, 0)),
            ),
            Self::VeryLong => Arc::new(
                cells.map(very_long).collect::<Decimal256Array>().with_data_type(DataType::Decimal256(76, 0)),
            ),
            Self::Decimal(mark) => Arc::new(cells.map(|text| decimal(text, mark)).collect::<Float64Array>()),
            Self::Date(order) => Arc::new(cells.map(|text| days(text, order)).collect::<Date32Array>()),
            Self::Timestamp(order) => Arc::new(
                cells.map(|text| micros(timestamp(text, order))).collect::<TimestampMicrosecondArray>(),
            ),
            Self::Instant => Arc::new(
                cells.map(instant).map(micros).collect::<TimestampMicrosecondArray>().with_timezone("UTC"),
            ),
            Self::FineTimestamp => Arc::new(
                cells.map(|text| nanos(timestamp(text, Plain))).collect::<TimestampNanosecondArray>(),
            ),
            Self::FineInstant => Arc::new(
                cells.map(instant).map(nanos).collect::<TimestampNanosecondArray>().with_timezone("UTC"),
            ),
            Self::Integers => Arc::new(ListArray::from_iter_primitive::<Int64Type, _, _>(
                cells.map(|text| list(text, integer)),
            )),
            Self::Decimals => Arc::new(ListArray::from_iter_primitive::<Float64Type, _, _>(
                cells.map(|text| list(text, |item| item.parse().ok())),
            )),
        }
    }
}

fn very_long(text: &str) -> Option<i256> {
    let digits = text.strip_prefix(['-', '+']).unwrap_or(text);
    digits.bytes().all(|byte| byte.is_ascii_digit()).then(|| whole(text, 76))?
}

/// The numbers in a column that was left as text, though its commas can only mark decimals.
pub(crate) fn decimal_commas(name: &str, texts: &StringArray) -> Result<ArrayRef, Failure> {
    let reading = Reading::Decimal(',');
    let cells = || texts.iter().map(Option::unwrap_or_default);
    match cells().find(|cell| !reading.admits(cell)) {
        Some(other) => Err(format!("column `{name}` has `{other:.40}`, which is not a number").into()),
        None => Ok(reading.column(cells())),
    }
}
