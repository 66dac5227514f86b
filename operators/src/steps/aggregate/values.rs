//! Every value of every slot, for exact quantiles and tail means.

use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use arrow::array::Float64Array;
use arrow::buffer::NullBuffer;
use serde::{Deserialize, Serialize};

use super::rows::tagged_float;
use super::spans::Spans;
use crate::columns::order::counts_to_starts;
use crate::kernels::exact_sum;
use crate::simd::vectorized;

/// The values that show roughly where a large group's quantiles are, and by how many ranks they may
/// miss: six standard deviations.
const SAMPLE: usize = 4096;
const MISS: usize = 192;
/// A sliding window is kept sorted if at most this many values enter and leave it in one step.
const FEW_CHANGES: usize = 32;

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
    fn ranks(self, count: usize) -> ([usize; 2], f64) {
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
    fn read<'a>(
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

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Values {
    /// Values that are already grouped by slot, and so can be moved many at a time.
    grouped: Vec<Grouped>,
    #[serde(with = "as_bytes")]
    tags: Vec<i64>,
    /// Each tag's slot, or none while there is only slot 0.
    slots: Vec<u32>,
    /// Once sealed, all tags in order of slot, and where each slot's end.
    #[serde(skip)]
    sealed: Arc<Vec<i64>>,
    #[serde(skip)]
    ends: Vec<usize>,
}

/// Runs of tags, each with its slot. They stay where they were sealed, unless they leave the process.
#[derive(Clone, Serialize, Deserialize)]
#[serde(from = "Packed", into = "Packed")]
struct Grouped {
    tags: Arc<Vec<i64>>,
    runs: Vec<(u32, Range<usize>)>,
}

impl From<Grouped> for Packed {
    fn from(Grouped { tags, runs }: Grouped) -> Self {
        Self {
            tags: runs.iter().map(|(_, run)| &tags[run.clone()]).collect::<Vec<_>>().concat(),
            runs: runs.into_iter().map(|(slot, run)| (slot, run.len())).collect(),
        }
    }
}

impl From<Packed> for Grouped {
    fn from(Packed { tags, runs }: Packed) -> Self {
        let mut end = 0;
        let run = |(slot, length)| {
            end += length;
            (slot, end - length..end)
        };
        Self { tags: tags.into(), runs: runs.into_iter().map(run).collect() }
    }
}

#[derive(Serialize, Deserialize)]
struct Packed {
    #[serde(with = "as_bytes")]
    tags: Vec<i64>,
    /// The slot and the length of each run of them.
    runs: Vec<(u32, usize)>,
}

/// Tags use all their bits, so they are stored as they lie in memory.
mod as_bytes {
    use serde::{Deserialize, Deserializer, Serializer};

    pub(super) fn serialize<S: Serializer>(tags: &[i64], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(bytemuck::cast_slice(tags))
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<i64>, D::Error> {
        Ok(<&[u8]>::deserialize(deserializer)?
            .as_chunks()
            .0
            .iter()
            .copied()
            .map(i64::from_le_bytes)
            .collect())
    }
}

impl Values {
    pub(super) fn len(&self) -> usize {
        let runs = self.grouped.iter().flat_map(|grouped| &grouped.runs);
        self.tags.len() + runs.map(|(_, run)| run.len()).sum::<usize>()
    }

    /// Adds each slot of `other`, which is not sealed, to the one of these that `slots` gives for it.
    pub(super) fn merge(&mut self, mut other: Self, slots: &[u32]) {
        other.slots.resize(other.tags.len(), 0);
        other.slots.iter_mut().for_each(|slot| *slot = slots[*slot as usize]);
        self.extend(&other.slots, other.tags.into_iter());
        for mut grouped in other.grouped {
            grouped.runs.iter_mut().for_each(|(slot, _)| *slot = slots[*slot as usize]);
            self.grouped.push(grouped);
        }
    }

    /// Adds a value for each of `slots`.
    pub(super) fn extend(&mut self, slots: &[u32], tags: impl Iterator<Item = i64>) {
        if !self.slots.is_empty() || slots.iter().fold(0, |any, slot| any | slot) != 0 {
            self.slots.resize(self.tags.len(), 0);
            self.slots.extend_from_slice(slots);
        }
        vectorized!(_ => self.tags.extend(tags));
    }

    /// Makes it ready to be read, once. No more may be added.
    pub(super) fn seal(&mut self, slots: usize) {
        if self.slots.is_empty() && self.grouped.is_empty() {
            self.ends = vec![self.tags.len(); slots];
            self.sealed = std::mem::take(&mut self.tags).into();
            return;
        }
        let mut places = vec![0; slots];
        let mut sorted = vec![0; self.len()];
        self.slots.resize(self.tags.len(), 0);
        self.slots.iter().for_each(|&slot| places[slot as usize] += 1);
        let runs = self.grouped.iter().flat_map(|grouped| &grouped.runs);
        runs.for_each(|(slot, run)| places[*slot as usize] += run.len());
        counts_to_starts(&mut places);
        for (&slot, &tag) in self.slots.iter().zip(&self.tags) {
            sorted[places[slot as usize]] = tag;
            places[slot as usize] += 1;
        }
        for Grouped { tags, runs } in &self.grouped {
            for (slot, run) in runs {
                let place = &mut places[*slot as usize];
                sorted[*place..][..run.len()].copy_from_slice(&tags[run.clone()]);
                *place += run.len();
            }
        }
        *self = Self { sealed: sorted.into(), ends: places, ..Self::default() };
    }

    fn run_of(&self, slot: u32) -> Range<usize> {
        (slot as usize).checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[slot as usize]
    }

    fn of_slot(&self, slot: u32) -> &[i64] {
        &self.sealed[self.run_of(slot)]
    }

    /// These slots alone, numbered anew. It must be sealed, and the result is not.
    pub(super) fn select(&self, slots: &[u32]) -> Self {
        let runs = (0..).zip(slots).map(|(new, &old)| (new, self.run_of(old))).collect();
        Self { grouped: vec![Grouped { tags: self.sealed.clone(), runs }], ..Self::default() }
    }

    /// A column for each statistic, with a row for each span. `float` says what the tags stand for.
    pub(super) fn statistics(&self, spans: Spans, wanted: &[Statistic], float: bool) -> Vec<Float64Array> {
        let number = |tag: i64| if float { tagged_float(tag) } else { tag as f64 };
        let values = |range: Range<usize>| spans.slots[range].iter().flat_map(|&slot| self.of_slot(slot));
        let slides = |from: &Range<usize>, to: &Range<usize>| {
            to.start < from.end
                && values(from.start..to.start).chain(values(from.end..to.end)).nth(FEW_CHANGES).is_none()
        };
        let mut columns = vec![Vec::with_capacity(spans.len()); wanted.len()];
        let mut valid = Vec::with_capacity(spans.len());
        let mut held = Vec::new();
        let mut ranks = Vec::new();
        // The span before, if `held` has its values in order.
        let mut sorted: Option<Range<usize>> = None;
        for result in 0..spans.len() {
            let range = spans.range(result);
            let slots = &spans.slots[range.clone()];
            let keep_sorted = result + 1 < spans.len() && slides(&range, &spans.range(result + 1));
            let before = sorted.take();
            let count = match &before {
                Some(before) => {
                    values(before.end..range.end)
                        .for_each(|&tag| held.insert(held.partition_point(|&other| other <= tag), tag));
                    values(before.start..range.start)
                        .for_each(|&tag| _ = held.remove(held.partition_point(|&other| other <= tag) - 1));
                    held.len()
                }
                None => slots.iter().map(|&slot| self.of_slot(slot).len()).sum(),
            };
            ranks.clear();
            ranks.extend(wanted.iter().filter(|_| count > 0).flat_map(|statistic| statistic.ranks(count).0));
            let mut skipped = 0;
            if before.is_none() {
                ranks.sort_unstable();
                ranks.dedup();
                skipped = self.arrange(slots, if keep_sorted { None } else { Some(&ranks) }, &mut held);
            }
            for (column, statistic) in columns.iter_mut().zip(wanted) {
                column.push(if count == 0 {
                    0.0
                } else {
                    statistic.read(count, |rank| &held[rank - skipped..], number)
                });
            }
            valid.push(count > 0);
            sorted = keep_sorted.then_some(range);
        }
        let nulls = valid.contains(&false).then(|| NullBuffer::from(valid));
        columns.into_iter().map(|column| Float64Array::new(column.into(), nulls.clone())).collect()
    }

    /// Sets `out` to the slots' values, with those of some `ranks`, or of all, in their sorted places.
    /// It may leave out values that are below or above all these, and returns how many are below.
    fn arrange(&self, slots: &[u32], ranks: Option<&[usize]>, out: &mut Vec<i64>) -> usize {
        out.clear();
        let mut skipped = 0;
        match (slots, ranks) {
            (&[only], Some(ranks @ [first, ..]))
                if let Some((below, near)) = near(self.of_slot(only), *first..=ranks[ranks.len() - 1]) =>
            {
                skipped = below;
                *out = near;
            }
            _ => slots.iter().for_each(|&slot| out.extend_from_slice(self.of_slot(slot))),
        }
        match ranks {
            Some(ranks) => place(out, ranks, skipped),
            None => out.sort_unstable(),
        }
        skipped
    }
}

/// Puts the values of some ascending ranks in their sorted places. The first value has rank `offset`.
fn place(values: &mut [i64], ranks: &[usize], offset: usize) {
    let middle = ranks.len() / 2;
    if let Some(&rank) = ranks.get(middle) {
        let (below, _, above) = values.select_nth_unstable(rank - offset);
        place(below, &ranks[..middle], offset);
        place(above, &ranks[middle + 1..], rank + 1);
    }
}

/// The few of many values that lie near some ranks, and how many are below them. One pass finds
/// these, where selecting takes several.
fn near(values: &[i64], ranks: RangeInclusive<usize>) -> Option<(usize, Vec<i64>)> {
    let stride = values.len() / SAMPLE;
    if stride < 8 || ranks.end() - ranks.start() > values.len() / 8 {
        return None;
    }
    let mut sample: Vec<_> = values.iter().step_by(stride).copied().collect();
    sample.sort_unstable();
    let least = (ranks.start() / stride).checked_sub(MISS).map_or(i64::MIN, |rank| sample[rank]);
    let most = sample.get(ranks.end() / stride + MISS).copied().unwrap_or(i64::MAX);
    let mut below = 0;
    let mut near = Vec::new();
    let mut kept = [0; 256];
    vectorized!(_ => for chunk in values.chunks(kept.len()) {
        below += chunk.iter().filter(|&&value| value < least).count();
        let mut count = 0;
        for &value in chunk {
            kept[count % 256] = value;
            count += usize::from(value.wrapping_sub(least) as u64 <= most.abs_diff(least));
        }
        near.extend_from_slice(&kept[..count]);
    });
    (below <= *ranks.start() && below + near.len() > *ranks.end()).then_some((below, near))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_groups_give_what_sorting_gives() {
        let shapes: [fn(i64) -> i64; 3] = [|at| at * 7919 % 100_003, |at| at % 24, |at| -at];
        for shape in shapes {
            let mut tags: Vec<_> = (0..100_000).map(shape).collect();
            let mut values = Values::default();
            values.extend(&vec![0; tags.len()], tags.iter().copied());
            values.seal(1);
            tags.sort_unstable();
            let read = |statistic| values.statistics(Spans::single(&[0]), &[statistic], false)[0].value(0);
            assert_eq!(read(Statistic::Quantile(0.5)), (tags[49_999] + tags[50_000]) as f64 / 2.0);
            assert_eq!(read(Statistic::Quantile(0.0)), tags[0] as f64);
            assert_eq!(read(Statistic::TailMean(0.99)), tags[99_000..].iter().sum::<i64>() as f64 / 1000.0);
        }
    }
}
