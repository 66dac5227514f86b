//! Which slots each result sums up.

use std::ops::Range;

/// Each result has a range of `slots`. Neither the starts nor the ends of the ranges ever go back.
#[derive(Clone, Copy)]
pub(super) struct Spans<'a> {
    pub(super) slots: &'a [u32],
    /// `None` if each result has one slot.
    pub(super) ranges: Option<&'a [Range<u32>]>,
}

impl<'a> Spans<'a> {
    pub(super) fn single(slots: &'a [u32]) -> Self {
        Self { slots, ranges: None }
    }

    /// The number of results.
    pub(super) fn len(&self) -> usize {
        self.ranges.map_or(self.slots.len(), <[_]>::len)
    }

    #[inline]
    pub(super) fn range(&self, result: usize) -> Range<usize> {
        self.ranges
            .map_or(result..result + 1, |ranges| ranges[result].start as usize..ranges[result].end as usize)
    }

    /// Joins the states of each result's slots, in time that does not grow with their overlap.
    ///
    /// A range is cut at `middle`. The part before that is looked up among `suffixes`, which are made
    /// anew only when a range starts past the cut, and the part after it grows slot by slot.
    pub(super) fn fold<T: Copy>(
        &self,
        empty: T,
        state: impl Fn(usize) -> T,
        join: impl Fn(T, T) -> T,
    ) -> Vec<T> {
        let Some(ranges) = self.ranges else {
            return self.slots.iter().map(|&slot| state(slot as usize)).collect();
        };
        let mut suffixes = Vec::new();
        let mut middle = 0;
        let mut end = 0;
        let mut rest = empty;
        let joined = ranges.iter().map(|range| {
            if range.start >= middle {
                suffixes.clear();
                suffixes.push(empty);
                for &slot in self.slots[range.start as usize..range.end as usize].iter().rev() {
                    suffixes.push(join(state(slot as usize), suffixes[suffixes.len() - 1]));
                }
                middle = range.end;
                end = range.end;
                rest = empty;
            }
            for &slot in &self.slots[end as usize..range.end as usize] {
                rest = join(rest, state(slot as usize));
            }
            end = range.end;
            join(suffixes[(middle - range.start) as usize], rest)
        });
        joined.collect()
    }
}
