//! Puts rows in the order of their keys. Nulls come last and NaN is the greatest number, as in DuckDB.

use arrow::array::ArrayRef;
use arrow::compute::SortOptions;
use arrow::error::ArrowError;
use arrow::row::{RowConverter, Rows, SortField};

use super::groups::{comparable, plain};

/// Each row's keys, as bytes that compare as the rows do. `descending` may leave out the last columns.
pub(crate) fn sort_keys(columns: &[ArrayRef], descending: &[bool]) -> Result<Rows, ArrowError> {
    let columns = columns.iter().map(|column| comparable(&plain(column)?)).collect::<Result<Vec<_>, _>>()?;
    let fields = columns.iter().enumerate().map(|(at, column)| {
        let options = SortOptions { descending: descending.get(at) == Some(&true), nulls_first: false };
        SortField::new_with_options(column.data_type().clone(), options)
    });
    RowConverter::new(fields.collect())?.convert_columns(&columns)
}

/// The first 12 bytes of a key, in the high bits of a number. Most comparisons need no more.
#[inline]
pub(crate) fn prefix(key: &[u8]) -> u128 {
    let number = match (key.first_chunk(), key.last_chunk()) {
        (Some(&first), Some(&last)) if key.len() <= 16 => {
            u128::from(u64::from_be_bytes(first)) << 64
                | u128::from(u64::from_be_bytes(last)) << (128 - 8 * key.len())
        }
        _ => key
            .iter()
            .zip((0..16).rev())
            .fold(0, |number, (&byte, place)| number | u128::from(byte) << (8 * place)),
    };
    number >> 32 << 32
}

/// The rows' positions in sorted order. Those with equal keys stay in their order.
pub(crate) fn stable_order(keys: &Rows) -> Vec<u32> {
    let mut entries: Vec<_> = keys.iter().zip(0..).map(|(key, row)| prefix(key.data()) | row).collect();
    entries.sort_unstable();
    if keys.lengths().any(|length| length > 12) {
        for tied in entries.chunk_by_mut(|a, b| a >> 32 == b >> 32) {
            tied.sort_by_key(|&entry| keys.row(entry as u32 as usize));
        }
    }
    entries.into_iter().map(|entry| entry as u32).collect()
}
