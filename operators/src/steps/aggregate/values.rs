//! Every value of every group, for quantiles.

use std::ops::RangeInclusive;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::function::ranks;
use crate::kernels::exact_sum::Term;
use crate::simd::vectorized;

/// Tags that are further apart stand for different floats.
const DISTINCT: i64 = 2048;
/// The values that show roughly where a large group's quantiles are, and by how many ranks they may
/// miss: six standard deviations.
const SAMPLE: usize = 4096;
const MISS: usize = 192;

/// It serializes as a list of (group, tag).
#[derive(Default)]
pub(super) struct Values {
    tags: Vec<i64>,
    /// Each tag's group, or none while there is only group 0.
    groups: Vec<u32>,
    /// Once sealed: tags in order, each with how often it counts, and where each group's end.
    counted: Vec<(i64, u64)>,
    ends: Vec<usize>,
}

impl Values {
    /// Adds a value for each of `groups`.
    pub(super) fn extend(&mut self, groups: &[u32], tags: impl Iterator<Item = i64>) {
        if !self.groups.is_empty() || groups.iter().fold(0, |any, group| any | group) != 0 {
            self.groups.resize(self.tags.len(), 0);
            self.groups.extend_from_slice(groups);
        }
        vectorized!(_ => self.tags.extend(tags));
    }

    /// Makes the terms of `groups` groups, which give only the quantiles between `levels`.
    pub(super) fn seal(&mut self, groups: usize, levels: (f64, f64)) {
        let (mut tags, ends) = std::mem::take(self).by_group(groups);
        for (start, &end) in std::iter::once(0).chain(ends.iter().copied()).zip(&ends) {
            if start < end {
                count_between(&mut tags[start..end], levels, &mut self.counted);
            }
            self.ends.push(self.counted.len());
        }
    }

    /// The tags in order of group, and where each group's end.
    fn by_group(self, groups: usize) -> (Vec<i64>, Vec<usize>) {
        if self.groups.is_empty() {
            let ends = vec![self.tags.len(); groups];
            return (self.tags, ends);
        }
        let (mut places, mut sorted, mut start) = (vec![0; groups], vec![0; self.tags.len()], 0);
        self.groups.iter().for_each(|&group| places[group as usize] += 1);
        places.iter_mut().for_each(|place| start += std::mem::replace(place, start));
        for (&group, &tag) in self.groups.iter().zip(&self.tags) {
            sorted[places[group as usize]] = tag;
            places[group as usize] += 1;
        }
        (sorted, places)
    }

    /// A group's terms, once sealed.
    pub(super) fn terms(&self, group: usize) -> impl Iterator<Item = Term> {
        let start = group.checked_sub(1).map_or(0, |before| self.ends[before]);
        self.counted[start..self.ends[group]].iter().map(|&(tag, times)| (tag, times.into()))
    }
}

/// Counts the values between two quantiles, in order. Those on either side count as one of them.
fn count_between(values: &mut [i64], (low, high): (f64, f64), out: &mut Vec<(i64, u64)>) {
    let total = values.len();
    let [[low, _], [_, high]] =
        [low, high].map(|level| ranks(total as u64 - 1, level).0.map(|rank| rank as usize));
    let mut nearby = near(values, low..=high);
    let (skipped, values) = nearby.as_mut().map_or((0, values), |(skipped, near)| (*skipped, near));
    let (low, high) = (low - skipped, high - skipped);
    // A tail takes in all that equal its quantile, so those are counted too.
    let cut = values.select_nth_unstable(low).1.saturating_sub(DISTINCT);
    let mut start = low;
    for at in (0..low).rev() {
        if values[at] >= cut {
            start -= 1;
            values.swap(at, start);
        }
    }
    let (between, &mut highest, _) = values[start..].select_nth_unstable(high - start);
    between.sort_unstable();
    out.extend((skipped + start > 0).then(|| (cut - 1, (skipped + start) as u64)));
    out.extend(between.chunk_by(i64::eq).map(|same| (same[0], same.len() as u64)));
    out.push((highest, (total - skipped - high) as u64));
}

/// The few of many values that lie near some ranks, and how many are below them. One pass finds
/// these, where selecting takes several. Any that equal the lowest rank's as floats are among them.
fn near(values: &[i64], ranks: RangeInclusive<usize>) -> Option<(usize, Vec<i64>)> {
    let stride = values.len() / SAMPLE;
    if stride < 8 || ranks.end() - ranks.start() > values.len() / 8 {
        return None;
    }
    let mut sample: Vec<_> = values.iter().step_by(stride).copied().collect();
    sample.sort_unstable();
    let least = (ranks.start() / stride).checked_sub(MISS).map_or(i64::MIN, |rank| sample[rank]);
    let most = sample.get(ranks.end() / stride + MISS).copied().unwrap_or(i64::MAX);
    let floor = least.saturating_sub(DISTINCT);
    let (mut below, mut short, mut near, mut kept) = (0, 0, Vec::new(), [0; 256]);
    vectorized!(_ => for chunk in values.chunks(kept.len()) {
        below += chunk.iter().filter(|&&value| value < floor).count();
        short += chunk.iter().filter(|&&value| value < least).count();
        let mut count = 0;
        for &value in chunk {
            kept[count % 256] = value;
            count += usize::from(value.wrapping_sub(floor) as u64 <= most.abs_diff(floor));
        }
        near.extend_from_slice(&kept[..count]);
    });
    (short <= *ranks.start() && below + near.len() > *ranks.end()).then_some((below, near))
}

impl Serialize for Values {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let group = |at| self.groups.get(at).copied().unwrap_or(0u32);
        serializer.collect_seq(self.tags.iter().enumerate().map(|(at, tag)| (group(at), tag)))
    }
}

impl<'de> Deserialize<'de> for Values {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (groups, tags): (Vec<_>, Vec<_>) =
            Vec::<(u32, i64)>::deserialize(deserializer)?.into_iter().unzip();
        let mut values = Self::default();
        values.extend(&groups, tags.into_iter());
        Ok(values)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::random::child;

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        /// With a period of 9 the sample of a large group misleads.
        #[test]
        fn the_ranks_between_the_levels_are_those_of_a_sort(
            seed: u64,
            count in prop_oneof![1..50usize, 32_768..41_000usize],
            spread in prop::sample::select(vec![1, 30, 100_000, u64::MAX]),
            period in prop::sample::select(vec![1, 9]),
            low in prop_oneof![Just(0.0), Just(1.0), 0.0..1.0f64],
            width in prop::sample::select(vec![0.0, 0.05, 1.0]),
        ) {
            let value = |at: usize| (child(seed ^ at as u64, 0) % spread) as i64 >> (at % period);
            let (mut values, mut counted) = ((0..count).map(value).collect::<Vec<_>>(), Vec::new());
            let high = (low + width).min(1.0);
            count_between(&mut values.clone(), (low, high), &mut counted);
            let got: Vec<_> = counted.iter().flat_map(|&(tag, times)| std::iter::repeat_n(tag, times as usize)).collect();
            values.sort_unstable();
            let [[low, _], [_, high]] = [low, high].map(|level| ranks(count as u64 - 1, level).0);
            let first = values.partition_point(|&value| value < values[low as usize].saturating_sub(DISTINCT));
            prop_assert!(got.is_sorted() && got.len() == count);
            prop_assert!(got[first..=high as usize] == values[first..=high as usize]);
        }
    }
}
