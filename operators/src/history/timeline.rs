//! The changes of one key, with a copy of its entries after every so many.
//!
//! Copies come as seldom as the entries are many. So they take memory in proportion to the changes, and
//! the entries at any time cost about as much to make as to read.

use std::sync::{Arc, OnceLock};

use super::Time;
use super::entries::{Change, Entries};

/// The fewest changes between two copies.
const LEAST_CHANGES: usize = 16;

#[derive(Clone, Default)]
struct Stretch {
    /// The entries before its changes, and the stamp that they have.
    start: Arc<Entries>,
    stamp: i64,
    changes: Vec<Change>,
}

#[derive(Clone, Default)]
pub(crate) struct Timeline {
    /// Each is full.
    earlier: Vec<Arc<Stretch>>,
    last: Stretch,
    /// The entries after all changes, which most rows ask for.
    latest: OnceLock<Arc<Entries>>,
}

/// A place in a timeline.
pub(crate) struct Moment<'a> {
    stretch: &'a Stretch,
    changes: usize,
    latest: Option<&'a OnceLock<Arc<Entries>>>,
}

impl Moment<'_> {
    /// Moments of one key with one stamp have the same entries.
    pub(crate) fn stamp(&self) -> i64 {
        self.stretch.stamp + self.changes as i64
    }

    pub(crate) fn is_latest(&self) -> bool {
        self.latest.is_some()
    }

    /// `before` is an earlier moment of the same key with its entries, from which these may be quicker to make.
    pub(crate) fn entries(&self, before: Option<(i64, &Entries)>) -> Arc<Entries> {
        let Stretch { start, stamp, changes } = self.stretch;
        let (done, from) = before
            .filter(|(own, _)| own >= stamp)
            .map_or((0, start.as_ref()), |(own, entries)| ((own - stamp) as usize, entries));
        let make = || Arc::new(from.changed(&changes[done..self.changes]));
        match self.latest {
            _ if self.changes == 0 => start.clone(),
            Some(latest) => latest.get_or_init(make).clone(),
            None => make(),
        }
    }
}

impl Timeline {
    pub(super) fn is_empty(&self) -> bool {
        self.last.changes.is_empty() && self.last.start.len() == 0
    }

    pub(super) fn push(&mut self, change: Change) {
        let Stretch { start, stamp, changes } = &self.last;
        if changes.len() >= start.len().max(LEAST_CHANGES) {
            let next = Stretch {
                start: start.changed(changes).into(),
                stamp: stamp + changes.len() as i64,
                changes: Vec::new(),
            };
            self.earlier.push(std::mem::replace(&mut self.last, next).into());
        }
        self.last.changes.push(change);
        self.latest.take();
    }

    /// Applies changes for good, in a timeline that keeps none.
    pub(super) fn fold(&mut self, changes: Vec<Change>, stamp: i64) {
        self.last = Stretch { start: self.last.start.changed(&changes).into(), stamp, changes: Vec::new() };
    }

    /// After all changes.
    pub(super) fn latest(&self) -> Arc<Entries> {
        self.at(Time::END).entries(None)
    }

    /// After the changes at or before a time.
    pub(crate) fn at(&self, time: Time) -> Moment<'_> {
        let has_passed = |change: &Change| change.time() <= time;
        let passed = self.earlier.partition_point(|stretch| stretch.changes.last().is_some_and(has_passed));
        let stretch = self.earlier.get(passed).map_or(&self.last, Arc::as_ref);
        let changes = stretch.changes.partition_point(has_passed);
        Moment { stretch, changes, latest: (changes == stretch.changes.len()).then_some(&self.latest) }
    }
}
