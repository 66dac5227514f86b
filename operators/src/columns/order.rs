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
fn prefix(key: &[u8]) -> u128 {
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

/// The rows in each of the ranges between ascending `splitters`. A splitter begins its range.
pub(crate) fn members_of_ranges(keys: &Rows, splitters: &[impl AsRef<[u8]>]) -> Vec<Vec<u32>> {
    let mut edges: Vec<_> = splitters.iter().map(|splitter| prefix(splitter.as_ref())).collect();
    edges.resize((splitters.len() + 1).next_power_of_two(), u128::MAX);
    let prefixes: Vec<_> = keys.iter().map(|key| prefix(key.data())).collect();
    // All rows take each step of the binary search together, so that no step waits for the one before.
    let mut ranges = vec![0; prefixes.len()];
    for level in (0..edges.len().ilog2()).rev() {
        for (range, &own) in ranges.iter_mut().zip(&prefixes) {
            *range += usize::from(edges[*range + (1 << level) - 1] < own) << level;
        }
    }
    let mut members = vec![Vec::new(); splitters.len() + 1];
    for (row, (mut range, own)) in ranges.into_iter().zip(prefixes).enumerate() {
        if edges[range] == own {
            range += splitters[range..].partition_point(|splitter| splitter.as_ref() <= keys.row(row).data());
        }
        members[range].push(row as u32);
    }
    members
}

/// Deals numbers into buckets by their leading bits for as long as that beats comparing them.
fn sort_numbers(numbers: &mut [u128], room: &mut Vec<u128>) {
    const FEW: usize = 64;
    const MOST_BITS: u32 = 10;
    if numbers.len() <= FEW || numbers.is_sorted() {
        return numbers.sort_unstable();
    }
    let (least, greatest) = numbers
        .iter()
        .fold((u128::MAX, 0), |(least, greatest), &number| (least.min(number), greatest.max(number)));
    let bits = (numbers.len() / 4).ilog2().min(MOST_BITS);
    let shift = ((greatest - least).ilog2() + 1).saturating_sub(bits);
    let bucket = |number: u128| ((number - least) >> shift) as usize;
    let mut ends = vec![0; 1 << bits];
    numbers.iter().for_each(|&number| ends[bucket(number)] += 1);
    let mut start = 0;
    ends.iter_mut().for_each(|count| start += std::mem::replace(count, start));
    room.clear();
    room.extend_from_slice(numbers);
    for &number in room.iter() {
        let next = &mut ends[bucket(number)];
        numbers[*next] = number;
        *next += 1;
    }
    let mut start = 0;
    for end in ends {
        sort_numbers(&mut numbers[std::mem::replace(&mut start, end)..end], room);
    }
}

/// The rows' positions in sorted order. Those with equal keys stay in their order.
pub(crate) fn stable_order(keys: &Rows) -> Vec<u32> {
    let mut entries: Vec<_> = keys.iter().zip(0..).map(|(key, row)| prefix(key.data()) | row).collect();
    sort_numbers(&mut entries, &mut Vec::new());
    if keys.lengths().any(|length| length > 12) {
        for tied in entries.chunk_by_mut(|a, b| a >> 32 == b >> 32) {
            tied.sort_by_key(|&entry| keys.row(entry as u32 as usize));
        }
    }
    entries.into_iter().map(|entry| entry as u32).collect()
}
