//! The 64-bit numbers that identify rows.

use crate::simd::vectorized;
use std::ops::Range;

use arrow::buffer::BooleanBuffer;
use serde::{Deserialize, Serialize};

/// One number per row of a batch.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum RowNumbers {
    /// The first row's number; each later row has the next.
    From(u64),
    /// Each row's number.
    Listed(Vec<u64>),
}

impl RowNumbers {
    /// These numbers, as a range if they are consecutive, which makes draws quicker.
    pub(crate) fn of(numbers: Vec<u64>) -> Self {
        first_of_range(&numbers).map_or(Self::Listed(numbers), Self::From)
    }

    /// The number of one row.
    #[inline]
    pub fn get(&self, row: usize) -> u64 {
        match self {
            Self::From(first) => first.wrapping_add(row as u64),
            Self::Listed(numbers) => numbers[row],
        }
    }

    /// The numbers of a range of rows.
    pub fn slice(&self, rows: Range<usize>) -> Self {
        match self {
            Self::From(_) => Self::From(self.get(rows.start)),
            Self::Listed(numbers) => Self::Listed(numbers[rows].to_vec()),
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
            Self::Listed(numbers) => for (numbers, word) in numbers.chunks(64).zip(&mut words) {
                *word = numbers.iter().copied().enumerate().fold(0, bit).to_le();
            },
        });
        BooleanBuffer::new(words.into(), 0, rows)
    }

    /// The numbers of the given rows.
    pub fn take(&self, rows: &[u32]) -> Self {
        Self::Listed(match self {
            Self::From(first) => rows.iter().map(|&row| first.wrapping_add(row.into())).collect(),
            Self::Listed(numbers) => rows.iter().map(|&row| numbers[row as usize]).collect(),
        })
    }
}

/// The first of `ids`, if they are consecutive.
pub(crate) fn first_of_range(ids: &[u64]) -> Option<u64> {
    let first = *ids.first()?;
    let differences = |bits, (at, id): (usize, &u64)| bits | id.wrapping_sub(first).wrapping_sub(at as u64);
    let ends_fit = differences(0, (ids.len() - 1, &ids[ids.len() - 1])) == 0;
    (ends_fit && vectorized!(_ => ids.iter().enumerate().fold(0, differences)) == 0).then_some(first)
}

/// The first and the length of a range that holds all of `ids`, if they fill much of it, as after a
/// filter. Making the random numbers of a whole range is then quicker than picking.
pub(crate) fn covering(ids: &[u64]) -> Option<(u64, usize)> {
    let reach = (8 * ids.len() as u64).min(1 << 30);
    let low = ids.first()?.wrapping_sub(reach);
    if ids.len() < 64 || ids.last()?.wrapping_sub(low) >= 2 * reach {
        return None;
    }
    // The lower halves of the offsets are compared, as not all instruction sets order 64-bit numbers.
    let (bits, least, greatest) = vectorized!(_ => ids.iter().fold((0, u32::MAX, 0), |(bits, least, greatest), id| {
        let offset = id.wrapping_sub(low);
        (bits | offset, least.min(offset as u32), greatest.max(offset as u32))
    }));
    let first = low.wrapping_add(least.into());
    let span = u64::from(greatest - least);
    (bits >> 32 == 0 && span < reach && first.checked_add(span).is_some())
        .then_some((first, span as usize + 1))
}

/// The identity of a row's `ordinal`-th child: SplitMix64's output for `parent`, plus `ordinal`.
#[inline]
pub fn child(parent: u64, ordinal: u64) -> u64 {
    let mut mixed = parent.wrapping_add(0x9E37_79B9_7F4A_7C15);
    mixed = (mixed ^ (mixed >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
    (mixed ^ (mixed >> 31)).wrapping_add(ordinal)
}
