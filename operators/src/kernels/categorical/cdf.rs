//! The order of the running sum, and the rule that turns a uniform number into a class.

use crate::kernels::Real;

/// Sums restart every this many classes, so that groups can be summed side by side.
const GROUP: usize = 16;

/// Replaces weights by their running sum, and returns the last entry.
///
/// An entry is the sum of its group so far, plus the entry that ends the group before. So entries
/// never decrease, and a weight of zero repeats the entry before it exactly.
#[inline(always)]
pub(crate) fn accumulate<T: Real>(weights: &mut [T]) -> T {
    let mut base = T::rounded(0.0);
    let (groups, rest) = weights.as_chunks_mut::<GROUP>();
    for group in groups {
        base = accumulate_group(group, base);
    }
    accumulate_group(rest, base)
}

#[inline(always)]
fn accumulate_group<T: Real>(weights: &mut [T], base: T) -> T {
    let mut sum = T::rounded(-0.0);
    for weight in weights {
        sum += *weight;
        *weight = base + sum;
    }
    base + sum
}

/// What a CDF's entry must exceed for `uniform` to fall at or before it.
///
/// It stays below the last entry, so a uniform of 1 takes the last possible class.
#[inline(always)]
pub(crate) fn target(uniform: f64, last: f64) -> f64 {
    let target = uniform * last;
    let highest = f64::from_bits(last.to_bits() - 1);
    if target < highest { target } else { highest }
}

/// The first class whose entry is strictly above `target`.
#[inline(always)]
pub(crate) fn first_above<T: Real>(cdf: &[T], target: f64) -> usize {
    let passed = |&entry: &T| entry.into() <= target;
    // Counting has no branch to mispredict.
    if cdf.len() <= 32 {
        cdf.iter().filter(|entry| passed(entry)).count()
    } else {
        cdf.partition_point(passed)
    }
}

/// Sums in sixteen lanes, in an order that no instruction set changes.
#[inline(always)]
pub(super) fn sum(values: &[f64]) -> f64 {
    let (chunks, rest) = values.as_chunks::<16>();
    let mut total = rest.iter().sum();
    if !chunks.is_empty() {
        let mut lanes = [0.0; 16];
        for chunk in chunks {
            for (lane, value) in lanes.iter_mut().zip(chunk) {
                *lane += value;
            }
        }
        total += lanes.iter().sum::<f64>();
    }
    total
}
