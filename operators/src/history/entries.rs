//! Entries that lie packed in a few buffers, so that a copy with some changed is mostly a `memcpy`.
//! If only weights change, as they mostly do, the copy shares all else.

use std::ops::Range;
use std::sync::Arc;

use arrow::buffer::BooleanBuffer;

use super::Time;

#[derive(Default)]
pub(crate) struct Entries {
    pub(crate) weights: Vec<f64>,
    pub(super) rows: Arc<PackedRows>,
}

#[derive(Default)]
pub(super) struct PackedRows {
    /// For each, where its bytes end, and how many of them are its name. The rest are its columns.
    ends: Vec<(usize, usize)>,
    bytes: Vec<u8>,
}

/// Consecutive changes, as they were given.
pub(super) struct Given {
    pub(super) entries: Entries,
    pub(super) deletes: BooleanBuffer,
    /// One for each run of changes at one time.
    pub(super) times: Vec<Time>,
}

/// It replaces or removes the entry that has the name of one in `source`. A table may hold many
/// millions, so it only points to what it says.
#[derive(Clone)]
pub(super) struct Change {
    pub(super) source: Arc<Given>,
    pub(super) row: u32,
    pub(super) run: u32,
}

impl Change {
    pub(super) fn time(&self) -> Time {
        self.source.times[self.run as usize]
    }

    fn deletes(&self) -> bool {
        self.source.deletes.value(self.row as usize)
    }

    fn name(&self) -> &[u8] {
        self.source.entries.rows.name(self.row as usize)
    }

    fn columns(&self) -> &[u8] {
        self.source.entries.rows.columns(self.row as usize)
    }

    fn weight(&self) -> f64 {
        self.source.entries.weights[self.row as usize]
    }
}

impl PackedRows {
    pub(super) fn with_capacity(rows: usize, bytes: usize) -> Self {
        Self { ends: Vec::with_capacity(rows), bytes: Vec::with_capacity(bytes) }
    }

    /// `name` sorts as the label and then the group do.
    pub(super) fn push(&mut self, name: &[u8], columns: &[u8]) {
        self.bytes.extend_from_slice(name);
        self.bytes.extend_from_slice(columns);
        self.ends.push((self.bytes.len(), name.len()));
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
        self.ends.extend(other.ends[run].iter().map(|&(end, name)| (end.wrapping_add(shift), name)));
    }

    /// The row that has a name, or else the empty range where it would stand.
    fn find(&self, name: &[u8]) -> Range<usize> {
        let mut open = 0..self.ends.len();
        while !open.is_empty() {
            let middle = open.start.midpoint(open.end);
            open = match self.name(middle).cmp(name) {
                std::cmp::Ordering::Less => middle + 1..open.end,
                std::cmp::Ordering::Equal => return middle..middle + 1,
                std::cmp::Ordering::Greater => open.start..middle,
            };
        }
        open
    }
}

impl Entries {
    pub(crate) fn len(&self) -> usize {
        self.weights.len()
    }

    /// These entries, which are sorted by name, after changes that are in the order of their times.
    pub(super) fn changed(&self, changes: &[Change]) -> Self {
        let mut named: Vec<_> = changes.iter().map(|change| (change.name(), change)).collect();
        named.sort_by_key(|&(name, _)| name);
        let lasts = named.chunk_by(|a, b| a.0 == b.0).filter_map(<[_]>::last);
        let placed: Vec<_> = lasts.map(|&(name, change)| (self.rows.find(name), change)).collect();
        let mut weights = Vec::with_capacity(self.len() + placed.len());
        let mut next = 0;
        for (replaced, change) in &placed {
            weights.extend_from_slice(&self.weights[next..replaced.start]);
            weights.extend((!change.deletes()).then(|| change.weight()));
            next = replaced.end;
        }
        weights.extend_from_slice(&self.weights[next..]);
        let keeps_row = |(replaced, change): &(Range<usize>, &Change)| {
            !change.deletes() && !replaced.is_empty() && self.rows.columns(replaced.start) == change.columns()
        };
        if placed.iter().all(keeps_row) {
            return Self { weights, rows: self.rows.clone() };
        }
        let added: usize =
            placed.iter().map(|(_, change)| change.name().len() + change.columns().len()).sum();
        let mut rows = PackedRows::with_capacity(weights.len(), self.rows.bytes.len() + added);
        let mut next = 0;
        for (replaced, change) in placed {
            rows.copy_from(&self.rows, next..replaced.start);
            if !change.deletes() {
                rows.push(change.name(), change.columns());
            }
            next = replaced.end;
        }
        rows.copy_from(&self.rows, next..self.len());
        Self { weights, rows: rows.into() }
    }
}
