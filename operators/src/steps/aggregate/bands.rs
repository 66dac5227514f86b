//! The stretches of values in which statistics lie, and counts of the values outside them.

use serde::{Deserialize, Serialize};

use super::ranks::{Statistic, keep_between};

/// The tags among which a statistic is found.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(super) struct Band {
    pub(super) least: i64,
    pub(super) most: i64,
}

impl Band {
    pub(super) const EMPTY: Self = Self { least: i64::MAX, most: i64::MIN };

    /// The ranks of a band's edges among one worker's `count` values.
    ///
    /// At level q, at most (count - 1) q of them are below the lower edge. Over all workers that adds up to no
    /// more than the lower rank in the whole group, and likewise above. The same holds with count q
    /// for a tail mean, whose upper edge is the greatest value. One more rank covers rounding.
    pub(super) fn ranks(statistic: Statistic, count: usize) -> [usize; 2] {
        let [low, high] = statistic.ranks(count).0;
        [low.saturating_sub(1), (high + 1).min(count - 1)]
    }

    pub(super) fn widen(&mut self, other: Self) {
        self.least = self.least.min(other.least);
        self.most = self.most.max(other.most);
    }
}

/// Counts of the values of a group that lie in no band.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Omitted {
    pub(super) total: usize,
    /// Those that are below each statistic's band.
    pub(super) below: Vec<usize>,
}

impl Omitted {
    /// Counts them, and adds the other values to `kept`.
    pub(super) fn outside(bands: &[Band], values: &[i64], kept: &mut Vec<i64>) -> Self {
        let mut order: Vec<_> = (0..bands.len()).filter(|_| !values.is_empty()).collect();
        order.sort_unstable_by_key(|&at| bands[at].least);
        let start = kept.len();
        let mut below = vec![0; bands.len()];
        let mut rest = &order[..];
        while let Some(&first) = rest.first() {
            // Bands that overlap are taken as one, so that no value is kept twice.
            let mut joined = bands[first];
            let mut count = 1;
            while let Some(&next) = rest.get(count).filter(|&&next| bands[next].least <= joined.most) {
                joined.widen(bands[next]);
                count += 1;
            }
            let kept_below = kept.len() - start;
            let all_below = keep_between(values, joined.least, joined.most, kept);
            rest[..count].iter().for_each(|&at| below[at] = all_below - kept_below);
            rest = &rest[count..];
        }
        Self { total: values.len() - (kept.len() - start), below }
    }

    pub(super) fn add(&mut self, other: &Self) {
        self.total += other.total;
        self.below.resize(other.below.len(), 0);
        self.below.iter_mut().zip(&other.below).for_each(|(own, other)| *own += other);
    }
}
