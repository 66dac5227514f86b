//! Puts rows in the order of their keys. Nulls come last and NaN is the greatest number, as in DuckDB.

use std::ops::AddAssign;

use arrow::array::ArrayRef;
use arrow::compute::SortOptions;
use arrow::error::ArrowError;
use arrow::row::{RowConverter, Rows, SortField};

use super::groups::{comparable, plain};

const PREFIX_BYTES: usize = 12;

/// Each row's keys, as bytes that compare as the rows do. `descending` may leave out the last columns.
pub(crate) fn sort_keys(columns: &[ArrayRef], descending: &[bool]) -> Result<Rows, ArrowError> {
    let columns = columns.iter().map(|column| comparable(&plain(column)?)).collect::<Result<Vec<_>, _>>()?;
    let fields = columns.iter().enumerate().map(|(at, column)| {
        let options = SortOptions { descending: descending.get(at) == Some(&true), nulls_first: false };
        SortField::new_with_options(column.data_type().clone(), options)
    });
    RowConverter::new(fields.collect())?.convert_columns(&columns)
}

/// The first [`PREFIX_BYTES`] of a key, in the high bits of a number. Most comparisons need no more.
#[inline]
fn prefix(key: &[u8]) -> u128 {
    let number = match (key.first_chunk(), key.last_chunk()) {
        _ if let Some(&first) = key.first_chunk() => u128::from_be_bytes(first),
        (Some(&first), Some(&last)) => {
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
    let edges = Edges::new(splitters.iter().map(|splitter| prefix(splitter.as_ref())).collect());
    let usual_size = keys.num_rows() / (splitters.len() + 1);
    let mut members: Vec<_> = (0..=splitters.len()).map(|_| Vec::with_capacity(usual_size * 5 / 4)).collect();
    for (row, key) in (0..).zip(keys) {
        let own = prefix(key.data());
        let mut range = edges.count_below(own);
        if edges.values[range] == own {
            range += splitters[range..].partition_point(|splitter| splitter.as_ref() <= key.data());
        }
        members[range].push(row);
    }
    members
}

/// Replaces each bucket's count by the sum of those before it, which is where it starts.
pub(crate) fn counts_to_starts<T: Copy + Default + AddAssign>(counts: &mut [T]) {
    let mut start = T::default();
    for count in counts {
        let own = std::mem::replace(count, start);
        start += own;
    }
}

/// Ascending numbers with a guide table, which leaves a binary search only a step or two.
struct Edges {
    /// They are followed by enough greatest numbers that no search passes the end.
    values: Vec<u128>,
    /// For each of some cells of equal width, how many numbers lie in earlier cells.
    guide: Vec<u32>,
    shift: u32,
    /// The steps that search the fullest cell.
    steps: u32,
}

impl Edges {
    const CELL_BITS: u32 = 12;

    fn new(mut values: Vec<u128>) -> Self {
        let span = values.last().map_or(0, |last| last - values[0]);
        let shift = (u128::BITS - span.leading_zeros()).saturating_sub(Self::CELL_BITS);
        let mut guide = vec![0u32; 1 << Self::CELL_BITS];
        values.iter().for_each(|value| guide[((value - values[0]) >> shift) as usize] += 1);
        let steps = u32::BITS - guide.iter().fold(0, |most, &count| count.max(most)).leading_zeros();
        counts_to_starts(&mut guide);
        values.resize(values.len() + (1 << steps), u128::MAX);
        Self { values, guide, shift, steps }
    }

    #[inline(always)]
    fn count_below(&self, number: u128) -> usize {
        let cell = (number.saturating_sub(self.values[0]) >> self.shift).min(self.guide.len() as u128 - 1);
        (0..self.steps).rev().fold(self.guide[cell as usize] as usize, |count, step| {
            count + (usize::from(self.values[count + (1 << step) - 1] < number) << step)
        })
    }
}

/// Deals numbers into buckets by their leading bits, until each is only a few places from its own.
fn sort_numbers(numbers: &mut [u128], room: &mut Vec<u128>) {
    const FEW: usize = 32;
    /// More numbers do not fit the cache, which then must hold the line that each bucket is writing.
    const CACHED: usize = 1 << 18;
    const UNCACHED_BITS: u32 = 10;
    if numbers.len() <= FEW || numbers.is_sorted() {
        return numbers.sort_unstable();
    }
    let (least, greatest) = numbers
        .iter()
        .fold((u128::MAX, 0), |(least, greatest), &number| (least.min(number), greatest.max(number)));
    let bits = if numbers.len() <= CACHED { (numbers.len() / 2).ilog2() } else { UNCACHED_BITS };
    let shift = ((greatest - least).ilog2() + 1).saturating_sub(bits);
    let bucket = |number: u128| ((number - least) >> shift) as usize;
    let mut ends = vec![0u32; 1 << bits];
    numbers.iter().for_each(|&number| ends[bucket(number)] += 1);
    counts_to_starts(&mut ends);
    room.clear();
    room.extend_from_slice(numbers);
    for &number in room.iter() {
        let next = &mut ends[bucket(number)];
        numbers[*next as usize] = number;
        *next += 1;
    }
    let mut start = 0;
    for end in ends {
        let own = &mut numbers[std::mem::replace(&mut start, end) as usize..end as usize];
        if own.len() > FEW / 2 {
            sort_numbers(own, room);
        }
    }
    insertion_sort(numbers);
}

/// One pass over all the small buckets is quicker than a call for each.
fn insertion_sort(numbers: &mut [u128]) {
    for unsorted in 1..numbers.len() {
        let number = numbers[unsorted];
        let mut place = unsorted;
        while place > 0 && numbers[place - 1] > number {
            numbers[place] = numbers[place - 1];
            place -= 1;
        }
        numbers[place] = number;
    }
}

/// The rows' positions in sorted order. Those with equal keys stay in their order.
pub(crate) fn stable_order(keys: &Rows) -> Vec<u32> {
    if keys.iter().is_sorted() {
        return (0..keys.num_rows() as u32).collect();
    }
    let mut entries: Vec<_> = keys.iter().zip(0..).map(|(key, row)| prefix(key.data()) | row).collect();
    sort_entries(&mut entries, keys, 0, keys.lengths().max().unwrap_or(0), &mut Vec::new());
    entries.into_iter().map(|entry| entry as u32).collect()
}

/// Sorts rows whose keys agree in their first `depth` bytes. Each entry has a row's number, and above it the
/// [`prefix`] of the rest of its key.
fn sort_entries(entries: &mut [u128], keys: &Rows, depth: usize, longest: usize, room: &mut Vec<u128>) {
    /// Fewer ties, or deeper ones, are quicker to compare whole.
    const LEAST_TIED: usize = 16;
    const DEEPEST: usize = 8 * PREFIX_BYTES;
    sort_numbers(entries, room);
    let depth = depth + PREFIX_BYTES;
    if longest <= depth {
        return;
    }
    let key = |entry: u128| keys.row(entry as u32 as usize).data();
    for tied in entries.chunk_by_mut(|a, b| a >> 32 == b >> 32) {
        if tied.len() < LEAST_TIED || depth > DEEPEST {
            tied.sort_by_key(|&entry| key(entry));
            continue;
        }
        let mut longest = 0;
        for entry in tied.iter_mut() {
            let key = key(*entry);
            longest = key.len().max(longest);
            *entry = prefix(key.get(depth..).unwrap_or_default()) | u128::from(*entry as u32);
        }
        sort_entries(tied, keys, depth, longest, room);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{Int64Array, StringArray};
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn rows_are_ordered_as_a_stable_sort_orders_them(
            rows in prop::collection::vec((0..3i64, prop::option::of("(0123456789){0,1}(x{90})?[ab]{0,3}")), 1..600),
        ) {
            let numbers = Int64Array::from_iter_values(rows.iter().map(|row| row.0));
            let texts: StringArray = rows.iter().map(|row| row.1.as_deref()).collect();
            let mut expected: Vec<_> = (0..rows.len() as u32).collect();
            expected.sort_by_key(|&row| {
                let (number, text) = &rows[row as usize];
                (number, text.is_none(), text)
            });
            prop_assert_eq!(stable_order(&sort_keys(&[Arc::new(numbers), Arc::new(texts)], &[]).unwrap()), expected);
        }

        /// Some keys differ early, and some only after their prefixes.
        #[test]
        fn each_row_is_in_the_range_that_its_splitters_give(
            texts in prop::collection::vec(prop::option::of("(long common start )?[abz]{0,4}"), 1..200),
            stride in 1..40usize,
        ) {
            let keys = sort_keys(&[Arc::new(StringArray::from(texts))], &[]).unwrap();
            let mut splitters: Vec<_> = keys.iter().skip(3).step_by(stride).map(|key| key.data()).collect();
            splitters.sort_unstable();
            let mut expected = vec![Vec::new(); splitters.len() + 1];
            for (row, key) in (0..).zip(&keys) {
                expected[splitters.iter().filter(|&&splitter| splitter <= key.data()).count()].push(row);
            }
            prop_assert_eq!(members_of_ranges(&keys, &splitters), expected);
        }
    }
}
