//! Finds where a most-likely prefix ends, without sorting.
//!
//! Classes rank by value, and then by position. Masses are integers, whose sums need no order.

use std::cmp::Ordering;

/// Eight for each halving of the weight.
const BINS: usize = 256;

#[derive(Debug, Clone, Copy)]
pub(super) struct Entry {
    value: f64,
    position: u32,
    mass: u64,
}

impl Entry {
    fn rank(&self, other: &Self) -> Ordering {
        other.value.total_cmp(&self.value).then(self.position.cmp(&other.position))
    }

    /// Whether a class ranks no lower than this one.
    #[inline(always)]
    pub(super) fn admits(self, position: usize, value: f64) -> bool {
        (value > self.value) | ((value == self.value) & (position as u32 <= self.position))
    }
}

#[derive(Debug, Default)]
pub(super) struct Cutter(Vec<Entry>);

/// Adding zero makes -0 rank as 0.
fn entry(position: usize, value: f64, mass: u64) -> Entry {
    Entry { value: value + 0.0, position: position as u32, mass }
}

impl Cutter {
    /// The class of rank `k`, counted from 1.
    pub(super) fn at_rank(&mut self, values: &[f64], k: usize) -> Entry {
        self.0.clear();
        self.0.extend(values.iter().enumerate().map(|(position, &value)| entry(position, value, 0)));
        *self.0.select_nth_unstable_by(k - 1, Entry::rank).1
    }

    /// The last class of the shortest prefix whose mass is at least `needed`, and that mass.
    /// A class's mass is its weight times `unit`, rounded down.
    pub(super) fn at_mass(
        &mut self,
        values: &[f64],
        weights: &[f64],
        unit: f64,
        needed: u64,
    ) -> Option<(Entry, u64)> {
        let mass = |weight: f64| (weight * unit) as i64 as u64;
        let bin = |weight: f64| (((4f64.to_bits() - weight.to_bits()) >> 49) as usize).min(BINS - 1);
        let mut before = 0;
        let mut boundary = None;
        if weights.len() > 64 {
            let mut masses = [0; BINS];
            weights.iter().for_each(|&weight| masses[bin(weight)] += mass(weight));
            boundary = Some(masses.iter().position(|&mass| {
                let reached = before + mass >= needed;
                before += if reached { 0 } else { mass };
                reached
            })?);
        }
        self.0.clear();
        let undecided =
            (0..weights.len()).filter(|&at| boundary.is_none_or(|boundary| bin(weights[at]) == boundary));
        self.0.extend(undecided.map(|at| entry(at, values[at], mass(weights[at]))));
        let mut entries = &mut self.0[..];
        while !entries.is_empty() {
            let (higher, &mut middle, lower) = entries.select_nth_unstable_by(entries.len() / 2, Entry::rank);
            let above = before + higher.iter().map(|entry| entry.mass).sum::<u64>();
            if above >= needed {
                entries = higher;
            } else if above + middle.mass >= needed {
                return Some((middle, above + middle.mass));
            } else {
                before = above + middle.mass;
                entries = lower;
            }
        }
        None
    }
}
