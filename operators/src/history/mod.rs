//! Tables that change.
//!
//! A table's changes are *arranged* by each set of columns that a step matches on: for every key there
//! is a timeline, which gives the entries in force at any time, sorted by label. A [`Version`] never
//! changes, and shares with the one before it all that is the same, so readers need no lock. Changes that no row
//! can ask for any more are [compacted](History::compact) into the entries that they left.

mod changes;
mod entries;
mod time;
mod timeline;

use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use arrow::error::ArrowError;
use parking_lot::{Condvar, Mutex};

pub use self::changes::{ChangeError, Changes, Layout};
use self::entries::Change;
pub(crate) use self::entries::Entries;
pub use self::time::Time;
pub(crate) use self::timeline::Timeline;
use crate::columns::batch_of;

/// How often a step that waits for changes asks whether it should go on.
const PATIENCE: Duration = Duration::from_millis(50);

/// A request that has been woken on the writer's core would otherwise wait for the end of its time slice.
const KEYS_BETWEEN_YIELDS: usize = 64;
/// After a longer one the core is known to be busy, and more of them would starve the writer.
const LONGEST_YIELD: Duration = Duration::from_millis(1);

/// The changes that are known at one moment.
#[derive(Clone)]
pub struct Version {
    /// How many sets of changes a live table has taken.
    pub number: i64,
    /// What was in force before this time has been forgotten.
    pub(crate) since: Time,
    /// The changes so far, and how many there must be before it pays to compact them again.
    changes: usize,
    compaction_due: usize,
    arrangements: Vec<imbl::HashMap<u128, Arc<Timeline>>>,
}

impl Version {
    /// The entries in force, in batches; or `None` if no step reads the table, so that they are not kept.
    pub fn entries<'a>(
        &'a self,
        layout: &'a Layout,
    ) -> Option<impl Iterator<Item = Result<RecordBatch, ArrowError>> + 'a> {
        const BATCH_ROWS: usize = 1 << 14;
        let mut keys = self.arrangements.first()?.values().map(|timeline| timeline.latest());
        Some(std::iter::from_fn(move || {
            let mut held = vec![keys.next()?];
            let mut rows = held[0].len();
            while rows < BATCH_ROWS
                && let Some(entries) = keys.next()
            {
                rows += entries.len();
                held.push(entries);
            }
            let all =
                held.iter().flat_map(|entries| (0..entries.len()).map(move |at| (entries.as_ref(), at)));
            Some(layout.unpack(all).and_then(|columns| batch_of(layout.schema.clone(), columns, rows)))
        }))
    }

    /// How many entries are in force.
    pub fn size(&self) -> usize {
        self.arrangements
            .iter()
            .take(1)
            .flat_map(|keys| keys.values())
            .map(|timeline| timeline.latest().len())
            .sum()
    }

    pub(crate) fn timeline(&self, arrangement: usize, key: u128) -> Option<&Timeline> {
        self.arrangements[arrangement].get(&key).map(Arc::as_ref)
    }
}

struct State {
    version: Arc<Version>,
    /// Changes may still come for this time and later ones.
    frontier: Option<Time>,
    failure: Option<String>,
    /// The latest time that a row has asked for: so far, when the last epoch ended, and when the one
    /// before it did. Two epochs flow at once, so only for the third is it certain that all earlier rows are done.
    asked: [Time; 3],
}

/// A table's changes. Only one thread at a time may add to them.
pub struct History {
    /// What the columns are for.
    pub layout: Arc<Layout>,
    state: Mutex<State>,
    advanced: Condvar,
    /// Old versions that readers still hold. The writer frees them, so that no request has to.
    retired: Mutex<Vec<Arc<Version>>>,
}

impl std::fmt::Debug for History {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("History")
    }
}

impl History {
    /// With no changes, and none to wait for.
    pub fn new(layout: Layout) -> Self {
        let version = Version {
            number: 0,
            since: Time::START,
            changes: 0,
            compaction_due: 0,
            arrangements: vec![imbl::HashMap::new(); layout.keys.len()],
        };
        Self::at(layout.into(), version.into())
    }

    fn at(layout: Arc<Layout>, version: Arc<Version>) -> Self {
        Self {
            layout,
            state: Mutex::new(State { version, frontier: None, failure: None, asked: [Time::START; 3] }),
            advanced: Condvar::new(),
            retired: Mutex::default(),
        }
    }

    /// The latest version.
    pub fn version(&self) -> Arc<Version> {
        self.state.lock().version.clone()
    }

    /// A history that stays at a version of this one until it is [pinned](Self::pin) to another.
    pub fn follower(&self) -> Self {
        Self::at(self.layout.clone(), self.version())
    }

    /// Makes this the latest version.
    pub fn pin(&self, version: Arc<Version>) {
        // The old one is freed once the lock has been let go.
        let _old = std::mem::replace(&mut self.state.lock().version, version);
    }

    /// Adds changes that are no earlier than any before them. Of those at one time the later wins.
    pub fn extend(&self, changes: Changes) {
        self.update(changes, None, |timeline, mut own| {
            own.sort_by_key(Change::time);
            own.into_iter().for_each(|change| timeline.push(change));
        });
    }

    /// Makes the version with this number, and forgets all before it, as no row can ask for that any more.
    pub fn replace(&self, changes: Changes, number: i64) {
        self.update(changes, Some(number), |timeline, own| timeline.fold(own, number));
    }

    fn update(&self, changes: Changes, number: Option<i64>, apply: impl Fn(&mut Timeline, Vec<Change>)) {
        let mut yields = number.is_some();
        let last = self.version();
        let mut next = Version::clone(&last);
        next.number = number.unwrap_or(next.number);
        next.changes += changes.batch.num_rows();
        // A key that comes back after it was forgotten must not get a stamp that it has had.
        let fresh = || Timeline::starting_at(last.changes as i64).into();
        for (arrangement, by_key) in next.arrangements.iter_mut().zip(changes.by_key) {
            for (done, (key, own)) in (1usize..).zip(by_key) {
                if yields && done.is_multiple_of(KEYS_BETWEEN_YIELDS) {
                    let start = Instant::now();
                    std::thread::yield_now();
                    yields = start.elapsed() < LONGEST_YIELD;
                }
                let timeline = Arc::make_mut(arrangement.entry(key).or_insert_with(fresh));
                apply(timeline, own);
                if timeline.is_empty() {
                    arrangement.remove(&key);
                }
            }
        }
        self.publish(next, last);
    }

    fn publish(&self, next: Version, last: Arc<Version>) {
        self.pin(next.into());
        let mut retired = self.retired.lock();
        retired.push(last);
        retired.retain(|version| Arc::strong_count(version) > 1);
    }

    /// Says that an epoch of the rows that ask is done, or that a request begins.
    pub fn end_epoch(&self) {
        self.state.lock().asked.copy_within(..2, 1);
    }

    /// Forgets what was in force more than `lateness` before the times that rows have reached. It does so
    /// after as many changes as it has to go through, which keeps its cost for each change constant.
    pub fn compact(&self, lateness: i64) {
        let [.., reached] = self.state.lock().asked;
        let since = reached.earlier_by(lateness);
        let last = self.version();
        if since <= last.since || last.changes < last.compaction_due {
            return;
        }
        let mut next = Version { since, compaction_due: last.changes, ..Version::clone(&last) };
        for (compacted, arrangement) in next.arrangements.iter_mut().zip(&last.arrangements) {
            for (key, timeline) in arrangement {
                if timeline.has_changes_until(since) {
                    let mut timeline = Timeline::clone(timeline);
                    timeline.compact(since);
                    match timeline.is_empty() {
                        true => compacted.remove(key),
                        false => compacted.insert(*key, timeline.into()),
                    };
                }
            }
            next.compaction_due += compacted.values().map(|timeline| timeline.first_size()).sum::<usize>();
        }
        self.publish(next, last);
    }

    /// Says that changes may still come for this time and later ones, or with `None` that no more will.
    pub fn advance(&self, frontier: Option<Time>) {
        self.state.lock().frontier = frontier;
        self.advanced.notify_all();
    }

    /// Says why no more changes can be read.
    pub fn fail(&self, cause: String) {
        self.state.lock().failure = Some(cause);
        self.advanced.notify_all();
    }

    /// A version that has all changes up to a time. It waits for one for as long as `goes_on`.
    pub(crate) fn complete_until(
        &self,
        time: Time,
        goes_on: impl Fn() -> bool,
    ) -> Result<Arc<Version>, String> {
        let mut state = self.state.lock();
        while state.frontier.is_some_and(|frontier| frontier <= time) {
            if let Some(cause) =
                state.failure.clone().or_else(|| (!goes_on()).then(|| "it was interrupted".into()))
            {
                return Err(cause);
            }
            self.advanced.wait_for(&mut state, PATIENCE);
        }
        state.asked[0] = state.asked[0].max(time);
        Ok(state.version.clone())
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::record_batch;

    use super::*;
    use crate::step::Table;

    /// Label 0 changes at every time, and each other label is there for one.
    fn changes_at(time: i64) -> RecordBatch {
        record_batch!(
            ("label", Int64, [0, time, time + 1]),
            ("at", Int64, [time, time, time]),
            ("gone", Boolean, [false, true, false])
        )
        .unwrap()
    }

    #[test]
    fn compaction_lets_go_of_old_changes_and_of_keys_that_are_gone() {
        let table = Table {
            name: "t".into(),
            data: changes_at(1),
            weight: None,
            label: Some("label".into()),
            group: Vec::new(),
            history: None,
            is_live: false,
        };
        let layout = Layout::new(&table, Some("at".into()), Some("gone".into()), vec![vec!["label".into()]]);
        let history = History::new(layout.unwrap());
        let mut sources = Vec::new();
        for time in 1..2000 {
            let changes = history.layout.check(&changes_at(time)).unwrap();
            let change = &changes.by_key[0].values().next().unwrap()[0];
            let now = change.time();
            sources.push(Arc::downgrade(&change.source));
            history.extend(changes);
            history.complete_until(now, || true).unwrap();
            history.end_epoch();
            history.compact(10);
        }
        let held = sources.iter().filter(|source| source.strong_count() > 0).count();
        assert!((10..60).contains(&held), "{held}");
        assert!(history.version().arrangements[0].len() < 60);
        assert_eq!(history.version().size(), 2);
    }
}
