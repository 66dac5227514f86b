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
    /// Each has changes.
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
    /// An empty one, whose stamps count up from this.
    pub(super) fn starting_at(stamp: i64) -> Self {
        Self { last: Stretch { stamp, ..Stretch::default() }, ..Self::default() }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.earlier.is_empty() && self.last.changes.is_empty() && self.last.start.len() == 0
    }

    /// The entries and the changes in its first stretch, which is what [`compact`](Self::compact) goes through.
    pub(super) fn first_size(&self) -> usize {
        self.stretch(0).start.len() + self.stretch(0).changes.len()
    }

    pub(super) fn has_changes_until(&self, time: Time) -> bool {
        self.stretch(0).changes.first().is_some_and(|change| change.time() <= time)
    }

    /// Applies the changes at or before a time for good. Moments from then on stay as they are.
    pub(super) fn compact(&mut self, time: Time) {
        let (passed, count) = self.locate(time);
        self.earlier.drain(..passed);
        let Stretch { start, stamp, changes } =
            self.earlier.first_mut().map_or(&mut self.last, Arc::make_mut);
        let later = changes.split_off(count);
        *start = start.changed(&std::mem::replace(changes, later)).into();
        *stamp += count as i64;
    }

    /// The earlier stretches that have passed at a time, and the changes of the next that have.
    fn locate(&self, time: Time) -> (usize, usize) {
        let has_passed = |change: &Change| change.time() <= time;
        let passed = self.earlier.partition_point(|stretch| stretch.changes.last().is_some_and(has_passed));
        (passed, self.stretch(passed).changes.partition_point(has_passed))
    }

    fn stretch(&self, at: usize) -> &Stretch {
        self.earlier.get(at).map_or(&self.last, Arc::as_ref)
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
        let (passed, changes) = self.locate(time);
        let stretch = self.stretch(passed);
        Moment { stretch, changes, latest: (changes == stretch.changes.len()).then_some(&self.latest) }
    }
}
