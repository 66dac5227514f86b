//! Entries that lie packed in a few buffers, so that a copy with some changed is mostly a `memcpy`.

use std::ops::Range;
use std::sync::Arc;

use super::Time;

#[derive(Default)]
pub(crate) struct Entries {
    pub(crate) weights: Vec<f64>,
    /// For each, where its bytes end, and how many of them are its name. The rest are its columns.
    ends: Vec<(usize, usize)>,
    bytes: Vec<u8>,
}

/// It replaces or removes the entry that has the name of one in `source`.
#[derive(Clone)]
pub(super) struct Change {
    pub(super) time: Time,
    pub(super) source: Arc<Entries>,
    pub(super) row: usize,
    pub(super) deletes: bool,
}

impl Change {
    fn name(&self) -> &[u8] {
        self.source.name(self.row)
    }
}

impl Entries {
    pub(crate) fn len(&self) -> usize {
        self.weights.len()
    }

    /// `name` sorts as the label and then the group do.
    pub(super) fn push(&mut self, name: &[u8], columns: &[u8], weight: f64) {
        self.bytes.extend_from_slice(name);
        self.bytes.extend_from_slice(columns);
        self.ends.push((self.bytes.len(), name.len()));
        self.weights.push(weight);
    }

    fn start(&self, at: usize) -> usize {
        at.checked_sub(1).map_or(0, |before| self.ends[before].0)
    }

    fn name(&self, at: usize) -> &[u8] {
        &self.bytes[self.start(at)..][..self.ends[at].1]
    }

    pub(super) fn columns(&self, at: usize) -> &[u8] {
        &self.bytes[self.start(at) + self.ends[at].1..self.ends[at].0]
    }

    fn copy_from(&mut self, other: &Self, run: Range<usize>) {
        let shift = self.bytes.len().wrapping_sub(other.start(run.start));
        self.bytes.extend_from_slice(&other.bytes[other.start(run.start)..other.start(run.end)]);
        self.ends.extend(other.ends[run.clone()].iter().map(|&(end, name)| (end.wrapping_add(shift), name)));
        self.weights.extend_from_slice(&other.weights[run]);
    }

    /// These entries, which are sorted by name, after changes that are in the order of their times.
    pub(super) fn changed(&self, changes: &[Change]) -> Self {
        let mut changes: Vec<_> = changes.iter().collect();
        changes.sort_by_key(|change| change.name());
        let most = self.len() + changes.len();
        let added: usize = changes
            .iter()
            .map(|change| change.source.ends[change.row].0 - change.source.start(change.row))
            .sum();
        let mut result = Self {
            weights: Vec::with_capacity(most),
            ends: Vec::with_capacity(most),
            bytes: Vec::with_capacity(self.bytes.len() + added),
        };
        let mut next = 0;
        for last in changes.chunk_by(|a, b| a.name() == b.name()).filter_map(<[_]>::last) {
            let mut open = next..self.len();
            while !open.is_empty() {
                let middle = open.start.midpoint(open.end);
                open =
                    if self.name(middle) < last.name() { middle + 1..open.end } else { open.start..middle };
            }
            result.copy_from(self, next..open.start);
            next = open.start + usize::from(open.start < self.len() && self.name(open.start) == last.name());
            if !last.deletes {
                result.copy_from(&last.source, last.row..last.row + 1);
            }
        }
        result.copy_from(self, next..self.len());
        result
    }
}
