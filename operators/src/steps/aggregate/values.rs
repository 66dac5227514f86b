//! Every value of every slot, for exact quantiles and tail means.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::Float64Array;
use arrow::buffer::NullBuffer;
use serde::{Deserialize, Serialize};

use super::bands::{Band, Omitted};
use super::ranks::{Statistic, near, place};
use super::rows::tagged_float;
use super::spans::Spans;
use crate::columns::order::counts_to_starts;
use crate::simd::vectorized;
use crate::step::saved::as_bytes;

/// A sliding window is kept sorted if at most this many values enter and leave it in one step.
const FEW_CHANGES: usize = 32;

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
    /// For the slots that have been [narrowed](Self::narrow), which happens after the last checkpoint.
    #[serde(skip)]
    pub(super) omitted: BTreeMap<u32, Omitted>,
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
        for (slot, omitted) in other.omitted {
            self.omitted.entry(slots[slot as usize]).or_default().add(&omitted);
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
        let omitted = std::mem::take(&mut self.omitted);
        *self = Self { sealed: sorted.into(), ends: places, omitted, ..Self::default() };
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
        let omitted = (0..).zip(slots).filter_map(|(new, old)| Some((new, self.omitted.get(old)?.clone())));
        Self {
            grouped: vec![Grouped { tags: self.sealed.clone(), runs }],
            omitted: omitted.collect(),
            ..Self::default()
        }
    }

    /// For each slot, a band for each statistic. It must be sealed.
    pub(super) fn bands(&self, wanted: &[Statistic]) -> Vec<Band> {
        let mut bands = Vec::with_capacity(self.ends.len() * wanted.len());
        let mut held = Vec::new();
        for slot in 0..self.ends.len() as u32 {
            let count = self.run_of(slot).len();
            if count == 0 {
                bands.extend(wanted.iter().map(|_| Band::EMPTY));
                continue;
            }
            let edges: Vec<_> = wanted.iter().map(|&statistic| Band::ranks(statistic, count)).collect();
            let skipped = self.arrange(&[slot], Some(&mut edges.concat()), &mut held);
            bands.extend(
                edges
                    .iter()
                    .map(|[low, high]| Band { least: held[low - skipped], most: held[high - skipped] }),
            );
        }
        bands
    }

    /// Keeps only the values that lie in one of their slot's `bands`. It must be sealed.
    pub(super) fn narrow<'a>(&mut self, bands: impl Iterator<Item = &'a [Band]>) {
        let mut kept = Vec::new();
        let mut ends = Vec::with_capacity(self.ends.len());
        for (slot, bands) in (0..).zip(bands) {
            self.omitted.insert(slot, Omitted::outside(bands, self.of_slot(slot), &mut kept));
            ends.push(kept.len());
        }
        self.sealed = kept.into();
        self.ends = ends;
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
            // Only whole groups are narrowed, and their spans have one slot.
            let omitted = slots.first().and_then(|slot| self.omitted.get(slot));
            let below = |statistic: usize| omitted.map_or(0, |omitted| omitted.below[statistic]);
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
            let count = count + omitted.map_or(0, |omitted| omitted.total);
            let mut skipped = 0;
            if before.is_none() {
                ranks.clear();
                for (at, statistic) in wanted.iter().enumerate().filter(|_| count > 0) {
                    ranks.extend(statistic.ranks(count).0.map(|rank| rank - below(at)));
                }
                skipped = self.arrange(slots, (!keep_sorted).then_some(&mut ranks), &mut held);
            }
            for (at, (column, statistic)) in columns.iter_mut().zip(wanted).enumerate() {
                column.push(if count == 0 {
                    0.0
                } else {
                    statistic.read(count, |rank| &held[rank - below(at) - skipped..], number)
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
    fn arrange(&self, slots: &[u32], ranks: Option<&mut Vec<usize>>, out: &mut Vec<i64>) -> usize {
        let ranks = ranks.map(|ranks| {
            ranks.sort_unstable();
            ranks.dedup();
            &ranks[..]
        });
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
