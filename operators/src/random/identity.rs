//! The 64-bit numbers that identify rows.

use std::ops::Range;

use arrow::buffer::{BooleanBuffer, ScalarBuffer};
use serde::{Deserialize, Serialize};

use crate::simd::vectorized;

/// Fewer rows make their random numbers one by one, and so do rows that lie further apart than this.
const LEAST_COVERED: usize = 64;
const MOST_SPARSE: usize = 8;

/// One number per row of a batch.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(from = "StoredNumbers", into = "StoredNumbers")]
pub enum RowNumbers {
    /// The first row's number; each later row has the next.
    From(u64),
    /// A number and each row's distance from it, as after a filter.
    Offsets(u64, ScalarBuffer<u32>),
    /// Each row's number.
    Listed(ScalarBuffer<u64>),
}

/// Their form in checkpoints and messages.
#[derive(Serialize, Deserialize)]
enum StoredNumbers {
    From(u64),
    Listed(Vec<u64>),
}

impl From<RowNumbers> for StoredNumbers {
    fn from(numbers: RowNumbers) -> Self {
        match &numbers {
            RowNumbers::From(first) => Self::From(*first),
            RowNumbers::Offsets(_, all) => Self::Listed(numbers.list(0..all.len()).into()),
            RowNumbers::Listed(all) => Self::Listed(all.to_vec()),
        }
    }
}

impl From<StoredNumbers> for RowNumbers {
    fn from(numbers: StoredNumbers) -> Self {
        match numbers {
            StoredNumbers::From(first) => Self::From(first),
            StoredNumbers::Listed(all) => Self::Listed(all.into()),
        }
    }
}

impl RowNumbers {
    /// These numbers, as a range if they are consecutive, which makes draws quicker.
    pub(crate) fn of(numbers: Vec<u64>) -> Self {
        first_of_range(&numbers).map_or(Self::Listed(numbers.into()), Self::From)
    }

    /// The number of one row.
    #[inline]
    pub fn get(&self, row: usize) -> u64 {
        match self {
            Self::From(first) => first.wrapping_add(row as u64),
            Self::Offsets(base, offsets) => base.wrapping_add(offsets[row].into()),
            Self::Listed(numbers) => numbers[row],
        }
    }

    /// The numbers of a range of rows.
    pub fn slice(&self, rows: Range<usize>) -> Self {
        match self {
            Self::From(_) => Self::From(self.get(rows.start)),
            Self::Offsets(base, offsets) => Self::Offsets(*base, offsets.slice(rows.start, rows.len())),
            Self::Listed(numbers) => Self::Listed(numbers.slice(rows.start, rows.len())),
        }
    }

    /// The same, written out.
    pub fn list(&self, rows: Range<usize>) -> ScalarBuffer<u64> {
        match self {
            Self::From(first) => rows.map(|row| first.wrapping_add(row as u64)).collect(),
            Self::Offsets(base, offsets) => {
                offsets[rows].iter().map(|&at| base.wrapping_add(at.into())).collect()
            }
            Self::Listed(numbers) => numbers.slice(rows.start, rows.len()),
        }
    }

    /// Which of the first `rows` numbers pass a test.
    #[inline(always)]
    pub fn matching(&self, rows: usize, test: impl Fn(u64) -> bool) -> BooleanBuffer {
        let mut words = vec![0u64; rows.div_ceil(64)];
        let bit = |word: u64, (at, number)| word | u64::from(test(number)) << at;
        vectorized!(_ => match self {
            Self::From(first) => for (start, word) in (0..).step_by(64).zip(&mut words) {
                *word = (0..64).map(|at| first.wrapping_add(start + at)).enumerate().fold(0, bit).to_le();
            },
            _ => for (numbers, word) in self.list(0..rows).chunks(64).zip(&mut words) {
                *word = numbers.iter().copied().enumerate().fold(0, bit).to_le();
            },
        });
        BooleanBuffer::new(words.into(), 0, rows)
    }

    /// The numbers of the given rows.
    pub fn take(&self, rows: &ScalarBuffer<u32>) -> Self {
        match self {
            Self::From(first) => Self::Offsets(*first, rows.clone()),
            Self::Offsets(base, offsets) => {
                Self::Offsets(*base, rows.iter().map(|&row| offsets[row as usize]).collect())
            }
            Self::Listed(numbers) => Self::Listed(rows.iter().map(|&row| numbers[row as usize]).collect()),
        }
    }

    /// Whether rows of a range have changed places, so that neighbours no longer share random blocks.
    pub(crate) fn is_shuffled(&self) -> bool {
        matches!(self, Self::Offsets(_, offsets) if !offsets.is_sorted())
    }

    /// Writes a value for each row from `first_row` on. `of_range` writes those of consecutive numbers, which is
    /// so much quicker than `of_list` that it also serves numbers that only fill much of a range.
    pub(crate) fn fill<T: Copy + Default>(
        &self,
        first_row: usize,
        out: &mut [T],
        of_range: impl FnOnce(u64, &mut [T]),
        of_list: impl FnOnce(&[u64], &mut [T]),
    ) {
        let rows = first_row..first_row + out.len();
        if let Self::From(_) = self {
            return of_range(self.get(first_row), out);
        }
        let Some((first, count)) = self.covering(rows.clone()) else { return of_list(&self.list(rows), out) };
        // With a length that is a power of two, a mask takes the place of a test for each row.
        let mut all = vec![T::default(); count.next_power_of_two()];
        of_range(first, &mut all[..count]);
        match self {
            Self::Offsets(base, offsets) => {
                let least = first.wrapping_sub(*base) as u32;
                pick(&all, &offsets[rows], |offset| (offset - least) as usize, out);
            }
            _ => pick(&all, &self.list(rows), |number| number.wrapping_sub(first) as usize, out),
        }
    }

    /// The first and the length of a range that holds the numbers of these rows, if they fill much of it.
    fn covering(&self, rows: Range<usize>) -> Option<(u64, usize)> {
        let reach = Some(rows.len())
            .filter(|&count| count >= LEAST_COVERED)?
            .saturating_mul(MOST_SPARSE)
            .min(1 << 30) as u64;
        let widen = |(least, greatest): (u32, u32), offset: u32| (least.min(offset), greatest.max(offset));
        let (base, (least, greatest)) = match self {
            Self::Offsets(base, offsets) => {
                (*base, vectorized!(_ => offsets[rows].iter().copied().fold((u32::MAX, 0), widen)))
            }
            _ => {
                let numbers = self.list(rows);
                let base = numbers.first()?.wrapping_sub(reach);
                (numbers.last()?.wrapping_sub(base) < 2 * reach).then_some(())?;
                // The lower halves of the offsets are compared, as not all instruction sets order 64-bit numbers.
                let (bits, ends) = vectorized!(_ => numbers.iter().fold((0, (u32::MAX, 0)), |(bits, ends), number| {
                    let offset = number.wrapping_sub(base);
                    (bits | offset, widen(ends, offset as u32))
                }));
                (bits >> 32 == 0).then_some((base, ends))?
            }
        };
        let span = u64::from(greatest - least);
        (span < reach).then_some((base.wrapping_add(least.into()), span as usize + 1))
    }
}

/// The length of `values` must be a power of two.
#[inline(always)]
fn pick<T: Copy, N: Copy>(values: &[T], numbers: &[N], place: impl Fn(N) -> usize, out: &mut [T]) {
    let mask = values.len() - 1;
    let values = &values[..=mask];
    out.iter_mut().zip(numbers).for_each(|(out, &number)| *out = values[place(number) & mask]);
}

/// The first of `ids`, if they are consecutive.
pub(crate) fn first_of_range(ids: &[u64]) -> Option<u64> {
    let first = *ids.first()?;
    let differences = |bits, (at, id): (usize, &u64)| bits | id.wrapping_sub(first).wrapping_sub(at as u64);
    let ends_fit = differences(0, (ids.len() - 1, &ids[ids.len() - 1])) == 0;
    (ends_fit && vectorized!(_ => ids.iter().enumerate().fold(0, differences)) == 0).then_some(first)
}

/// The identity of a row's `ordinal`-th child: SplitMix64's output for `parent`, plus `ordinal`.
#[inline]
pub fn child(parent: u64, ordinal: u64) -> u64 {
    let mut mixed = parent.wrapping_add(0x9E37_79B9_7F4A_7C15);
    mixed = (mixed ^ (mixed >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
    (mixed ^ (mixed >> 31)).wrapping_add(ordinal)
}
