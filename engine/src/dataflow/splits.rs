//! Hands each of this process's splits to the first worker that asks.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sortilege_operators::random::RowNumbers;
use sortilege_operators::step::{Batch, Memo};
use timely::scheduling::SyncActivator;

use super::chunk::Content;
use super::feed::{Feed, Next, Numbered};
use super::position::Position;
use super::round::{Round, Share};
use super::stage::{Task, TaskInput};
use crate::{Control, Plan, Result, RunOptions, Source, Split};

struct State {
    feed: Feed,
    /// A split that belongs to the next stripe, or did not fit the memory for decoding.
    held: Option<Numbered>,
    /// The rows before the next split, through all replications.
    passed: u64,
    ended: bool,
    /// `None` between rounds.
    walk: Option<Walk>,
}

/// The way through one round.
struct Walk {
    round: Round,
    started: Instant,
    rows: u64,
    stripe: u64,
    /// The splits in the stripe so far, and the round's rows before them.
    splits: u64,
    stripe_start: u64,
}

impl Walk {
    fn is_due(&self) -> bool {
        self.rows >= self.round.rows || self.round.time.is_some_and(|time| self.started.elapsed() >= time)
    }

    fn stripe_is_full(&self) -> bool {
        let Round { stripe_rows, stripe_splits, .. } = self.round;
        self.rows / stripe_rows > self.stripe_start / stripe_rows || self.splits >= stripe_splits
    }
}

#[derive(Default)]
struct Readers {
    decoding_bytes: AtomicUsize,
    activators: Mutex<Vec<SyncActivator>>,
}

impl Readers {
    fn wake(&self) {
        for activator in self.activators.lock().iter() {
            // It fails only if the worker has ended.
            let _ = activator.activate();
        }
    }
}

/// The memory that a split takes while it is decoded.
struct Decoding(Arc<Readers>, usize);

impl Drop for Decoding {
    fn drop(&mut self) {
        if self.1 > 0 {
            self.0.decoding_bytes.fetch_sub(self.1, SeqCst);
            self.0.wake();
        }
    }
}

pub(super) struct SplitQueue {
    state: Mutex<State>,
    readers: Arc<Readers>,
    decoding_limit: usize,
    share: Share,
    control: Control,
}

impl SplitQueue {
    /// Starts after `done` rows.
    pub(super) fn new(
        plan: &Plan,
        source: Arc<dyn Source>,
        options: &RunOptions,
        share: Share,
        done: u64,
    ) -> Result<Arc<Self>> {
        let (readers, control) = (Arc::<Readers>::default(), options.control.clone());
        let woken = readers.clone();
        let feed = Feed::new(plan, source, options, done, move || woken.wake())?;
        control.count_read(done);
        let state = Mutex::new(State { feed, held: None, passed: done, ended: false, walk: None });
        Ok(Arc::new(Self { state, readers, decoding_limit: options.memory / 2, share, control }))
    }

    pub(super) fn begin(&self, round: Round) {
        self.readers.activators.lock().clear();
        self.state.lock().walk =
            Some(Walk { round, started: Instant::now(), rows: 0, stripe: 0, splits: 0, stripe_start: 0 });
    }

    /// Asks to be woken, during this round, when a split may have become available.
    pub(super) fn subscribe(&self, activator: SyncActivator) {
        self.readers.activators.lock().push(activator);
    }

    /// A round must end on time even if a live source is quiet, and early if the run is stopping.
    pub(super) fn wake_if_due(&self) {
        let Some(mut state) = self.state.try_lock() else { return };
        let stopping = self.control.is_stopping();
        match &mut state.walk {
            Some(Walk { round: Round { time: None, .. }, .. }) if stopping => self.control.cancel(),
            Some(Walk { round: Round { time: Some(time), .. }, .. }) if stopping => *time = Duration::ZERO,
            _ => {}
        }
        if state.walk.as_ref().is_some_and(Walk::is_due) {
            self.readers.wake();
        }
    }

    /// Whether all of the round has been handed out.
    pub(super) fn is_finished(&self) -> bool {
        self.state.lock().walk.is_none()
    }

    /// The rows passed, and whether the input has ended.
    pub(super) fn position(&self) -> (u64, bool) {
        let state = self.state.lock();
        (state.passed, state.ended)
    }

    /// The next split or the end of a stripe, or `None` if there is none to be had now.
    pub(super) fn take(&self) -> Option<Task> {
        let state = &mut *self.state.lock();
        loop {
            let walk = state.walk.as_mut().filter(|_| self.control.failure().is_none())?;
            let own = self.share.owner(walk.stripe) == self.share.process;
            let (closing, round_ends) = match state.held.take().map_or_else(|| state.feed.next(), Next::Split)
            {
                Next::Pending if !walk.is_due() => return None,
                Next::Pending => (Content::Cut, true),
                Next::End => (Content::End, true),
                Next::Failed(error) if own => (Content::Failed(error), true),
                Next::Failed(error) => {
                    self.control.fail(error);
                    return None;
                }
                Next::Split(next) => {
                    let due = walk.rows > 0 && walk.is_due();
                    if due || walk.stripe_is_full() {
                        state.held = Some(next);
                        (Content::Cut, due)
                    } else if own && !self.has_room(&next.split) {
                        state.held = Some(next);
                        return None;
                    } else {
                        let (position, rows) =
                            (Position::of_split(walk.stripe, walk.splits, false), next.split.rows);
                        (walk.splits, walk.rows, state.passed) = (
                            walk.splits + 1,
                            walk.rows.saturating_add(rows),
                            state.passed.saturating_add(rows),
                        );
                        if own {
                            return Some(Task { position, input: self.open(next), lease: None });
                        }
                        self.control.count_read(rows);
                        continue;
                    }
                }
            };
            let position = Position::of_split(walk.stripe, walk.splits, true);
            (walk.stripe, walk.splits, walk.stripe_start) = (walk.stripe + 1, 0, walk.rows);
            if round_ends {
                (state.walk, state.ended) = (None, matches!(closing, Content::End));
                self.readers.wake();
            }
            if own {
                return Some(Task { position, input: TaskInput::Content(closing), lease: None });
            }
        }
    }

    fn has_room(&self, split: &Split) -> bool {
        let in_use = self.readers.decoding_bytes.load(SeqCst);
        in_use == 0 || in_use.saturating_add(split.decoding_bytes) <= self.decoding_limit
    }

    fn open(&self, Numbered { split, replication, first_id, results }: Numbered) -> TaskInput {
        let Split { origin, first_row, decoding_bytes, batches, .. } = split;
        self.readers.decoding_bytes.fetch_add(decoding_bytes, SeqCst);
        let (decoding, control) = (Decoding(self.readers.clone(), decoding_bytes), self.control.clone());
        let mut read = 0;
        TaskInput::Batches(Box::new(batches.map(move |data| {
            let _held_until_the_split_ends = &decoding;
            let mut batch = Batch::numbered(data?, origin.clone(), first_row + read);
            (batch.ids, batch.replication) = (RowNumbers::From(first_id + read), replication);
            batch.origin_start = first_id.wrapping_sub(first_row);
            batch.memo = Memo::new(results.clone());
            read += batch.rows() as u64;
            control.count_read(batch.rows() as u64);
            Ok(batch)
        })))
    }
}
