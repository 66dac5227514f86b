//! Finds the values that have some ranks, without sorting the others.

use std::ops::RangeInclusive;

use fearless_simd::{i64x8, prelude::*};

use crate::bits::{set_values, test_pairs};
use crate::kernels::exact_sum;
use crate::simd::vectorized;

/// The values that show roughly where a large group's quantiles are, and by how many ranks they may
/// miss: six standard deviations.
const SAMPLE: usize = 4096;
const MISS: usize = 192;
/// This many values stay in cache while they are tested and copied.
const CACHED_VALUES: usize = 1 << 14;

/// A number that is read from sorted values.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Statistic {
    /// It is interpolated linearly between the two nearest values, as NumPy does by default.
    Quantile(f64),
    /// The mean of the greatest 1 - q share, with part of the value at its edge.
    TailMean(f64),
}

impl Statistic {
    /// The ranks that must be in their sorted places, and the weight that goes with one of them.
    pub(super) fn ranks(self, count: usize) -> ([usize; 2], f64) {
        match self {
            Self::Quantile(level) => {
                let rank = (count - 1) as f64 * level;
                ([rank.floor() as usize, rank.ceil() as usize], rank.fract())
            }
            Self::TailMean(level) => {
                let size = count as f64 - count as f64 * level;
                // A tenth of 20 is 2, though 0.9 is not a float.
                let size = if (size - size.round()).abs() <= count as f64 * f64::EPSILON {
                    size.round()
                } else {
                    size
                };
                let size = size.max(1.0);
                ([count - size.ceil() as usize, count - 1], size)
            }
        }
    }

    /// `from_rank` gives the values from a rank on.
    pub(super) fn read<'a>(
        self,
        count: usize,
        from_rank: impl Fn(usize) -> &'a [i64],
        number: impl Fn(i64) -> f64,
    ) -> f64 {
        let (ranks, weight) = self.ranks(count);
        let [low, high] = ranks.map(|rank| number(from_rank(rank)[0]));
        match (self, high - low) {
            _ if low == high => low,
            (Self::Quantile(_), gap) if gap.is_finite() && weight < 0.5 => low + gap * weight,
            (Self::Quantile(_), gap) if gap.is_finite() => high - gap * (1.0 - weight),
            (Self::Quantile(_), _) => low * (1.0 - weight) + high * weight,
            (Self::TailMean(_), _) => {
                let beyond = &from_rank(ranks[0])[1..];
                let edge = low * (weight - beyond.len() as f64);
                let terms = beyond.iter().map(|&tag| number(tag)).chain([edge]).map(exact_sum::term);
                exact_sum::quotient(
                    &terms.map(|(exponent, amount)| (exponent, amount.into())).collect::<Vec<_>>(),
                    weight,
                )
            }
        }
    }
}

/// Puts the values of some ascending ranks in their sorted places. The first value has rank `offset`.
pub(super) fn place(values: &mut [i64], ranks: &[usize], offset: usize) {
    let middle = ranks.len() / 2;
    if let Some(&rank) = ranks.get(middle) {
        let (below, _, above) = values.select_nth_unstable(rank - offset);
        place(below, &ranks[..middle], offset);
        place(above, &ranks[middle + 1..], rank + 1);
    }
}

/// The few of many values that lie near some ranks, and how many are below them. One pass finds
/// these, where selecting takes several.
pub(super) fn near(values: &[i64], ranks: RangeInclusive<usize>) -> Option<(usize, Vec<i64>)> {
    let stride = values.len() / SAMPLE;
    if stride < 8 || ranks.end() - ranks.start() > values.len() / 8 {
        return None;
    }
    let mut sample: Vec<_> = values.iter().step_by(stride).copied().collect();
    sample.sort_unstable();
    let least = (ranks.start() / stride).checked_sub(MISS).map_or(i64::MIN, |rank| sample[rank]);
    let most = sample.get(ranks.end() / stride + MISS).copied().unwrap_or(i64::MAX);
    let mut near = Vec::new();
    let below = keep_between(values, least, most, &mut near);
    (below <= *ranks.start() && below + near.len() > *ranks.end()).then_some((below, near))
}

/// Adds the values from `least` to `most` to `kept`, and returns how many are below them.
pub(super) fn keep_between(values: &[i64], least: i64, most: i64, kept: &mut Vec<i64>) -> usize {
    let mut below = 0;
    for cached in values.chunks(CACHED_VALUES) {
        let (under, over) = vectorized!(simd => (
            test_pairs(simd, [cached, &[least]], #[inline(always)] |value: i64x8<_>, least| value.simd_lt(least)),
            test_pairs(simd, [cached, &[most]], #[inline(always)] |value: i64x8<_>, most| value.simd_gt(most)),
        ));
        below += under.count_set_bits();
        kept.extend(set_values(&!&(&under | &over), cached));
    }
    below
}
