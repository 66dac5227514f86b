//! Hands each of this process's splits to the first worker that asks.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Instant;

use parking_lot::Mutex;
use sortilege_operators::random::RowNumbers;
use sortilege_operators::step::{Batch, Order};
use timely::scheduling::SyncActivator;

use super::chunk::Content;
use super::epoch::{Extent, Share};
use super::feed::{Feed, Next, Numbered};
use super::ledger::{EpochEnd, Ledger};
use super::position::Position;
use super::task::{Task, TaskInput};
use crate::cascade::Shared;
use crate::checkpoint::Progress;
use crate::checkpoint::TURN_ROWS;
use crate::cutoff::Cutoff;
use crate::plan::{EpochEnds, epoch_ends, generator};
use crate::{Control, Plan, Result, RunOptions, Source, Split};

struct State {
    feed: Feed,
    /// A split that belongs to the next stripe, or did not fit the memory for decoding.
    held: Option<Numbered>,
    /// The rows before the next split, through all replications.
    passed: u64,
    turns: u64,
    epoch: u64,
    /// Stripes are numbered through all epochs.
    stripe: u64,
    /// The extents of the epochs that may still begin.
    granted: VecDeque<Extent>,
    /// `None` between epochs.
    walk: Option<Walk>,
    /// Whether no epoch is to follow.
    halted: bool,
    source_failed: bool,
    source_ended: bool,
}

/// The way through one epoch.
struct Walk {
    extent: Extent,
    started: Instant,
    rows: u64,
    /// The splits in the stripe so far, and the epoch's rows before them.
    splits: u64,
    stripe_start: u64,
}

impl Walk {
    fn is_due(&self) -> bool {
        self.rows >= self.extent.rows || self.extent.time.is_some_and(|time| self.started.elapsed() >= time)
    }

    fn stripe_is_full(&self) -> bool {
        let Extent { stripe_rows, stripe_splits, .. } = self.extent;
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
    generator: Option<usize>,
    epoch_ends: EpochEnds,
    ledger: Arc<Ledger>,
    /// Only a lone process may end its input without asking the others.
    cutoff: Option<Arc<Cutoff>>,
}

impl SplitQueue {
    /// Starts where `progress` stands.
    pub(super) fn new(
        plan: &Plan,
        source: Arc<dyn Source>,
        options: &RunOptions,
        share: Share,
        shared: &Shared,
        ledger: Arc<Ledger>,
        progress: &Progress,
    ) -> Result<Arc<Self>> {
        let done = progress.rows_read;
        let readers = Arc::<Readers>::default();
        let woken = readers.clone();
        let feed = Feed::new(plan, source, options, shared.replay.clone(), done, move || woken.wake())?;
        options.control.count_read(done);
        let state = State {
            feed,
            held: None,
            passed: done,
            epoch: 0,
            stripe: 0,
            granted: VecDeque::new(),
            walk: None,
            halted: false,
            source_failed: false,
            source_ended: progress.turns > 0,
            turns: progress.turns,
        };
        Ok(Arc::new(Self {
            state: state.into(),
            readers,
            decoding_limit: options.memory / 2,
            share,
            control: options.control.clone(),
            generator: generator(&plan.nodes).map(|node| node.index),
            epoch_ends: epoch_ends(&plan.nodes),
            ledger,
            cutoff: shared.cutoff.clone().filter(|_| share.processes == 1),
        }))
    }

    /// Lets one more epoch begin.
    pub(super) fn grant(&self, extent: Extent) {
        self.state.lock().granted.push_back(extent);
        self.readers.wake();
    }

    /// Asks to be woken when a split may have become available.
    pub(super) fn subscribe(&self, activator: SyncActivator) {
        self.readers.activators.lock().push(activator);
    }

    fn is_cut_off(&self) -> bool {
        self.cutoff.as_ref().is_some_and(|cutoff| !cutoff.needs(0))
    }

    /// Whether the epoch can end at once, and be kept.
    fn can_stop(&self, walk: &Walk) -> bool {
        walk.extent.time.is_some() && self.epoch_ends == EpochEnds::Anywhere
    }

    fn may_end_before(&self, next: &Next) -> bool {
        match self.epoch_ends {
            EpochEnds::Anywhere => true,
            EpochEnds::BetweenReplications => matches!(next, Next::Split(next) if next.first_id == 0),
            EpochEnds::WithTheInput => false,
        }
    }

    /// An epoch must end on time even if a live source is quiet, and early if the run is stopping.
    pub(super) fn wake_if_due(&self) {
        let Some(state) = self.state.try_lock() else { return };
        let stopping = self.control.is_stopping();
        match &state.walk {
            Some(walk) if stopping && !self.can_stop(walk) => self.control.cancel(),
            Some(walk) if stopping || walk.is_due() || self.is_cut_off() => self.readers.wake(),
            _ => {}
        }
    }

    /// Whether all of an epoch has been handed out.
    pub(super) fn has_passed(&self, epoch: u64) -> bool {
        self.state.lock().epoch > epoch
    }

    /// The epoch's next split or the end of a stripe, or `None` if there is none to be had now.
    pub(super) fn take(&self, epoch: u64) -> Option<Task> {
        let state = &mut *self.state.lock();
        while state.epoch == epoch && !state.halted && self.control.failure().is_none() {
            let walk = match &mut state.walk {
                Some(walk) => walk,
                none => none.insert(Walk {
                    extent: state.granted.pop_front()?,
                    started: Instant::now(),
                    rows: 0,
                    splits: 0,
                    stripe_start: 0,
                }),
            };
            let own = self.share.owner(state.stripe) == self.share.process;
            let order = Order { split: state.passed.saturating_add(state.turns), ..Order::default() };
            let position = |last| Position::of_split(state.stripe, walk.splits, last).at(epoch, order);
            let stopping = self.control.is_stopping() && self.can_stop(walk);
            let next = match state.source_failed || walk.extent.is_cut_off || self.is_cut_off() {
                true => Next::End,
                false => match state
                    .held
                    .take()
                    .map(Next::Split)
                    .or_else(|| (!state.source_ended).then(|| state.feed.next()))
                {
                    None | Some(Next::End) => self.generator.map_or(Next::End, Next::Turn),
                    Some(next) => next,
                },
            };
            state.source_ended |= matches!(next, Next::Turn(_));
            let has_work = walk.rows > 0 || matches!(next, Next::Pending);
            let due = stopping || (has_work && walk.is_due() && self.may_end_before(&next));
            let (closing, epoch_ends) = match next {
                Next::Pending if !due => return None,
                Next::Pending => (Content::Cut, true),
                Next::Turn(_) if due || walk.stripe_is_full() => (Content::Cut, due),
                Next::Turn(node) => {
                    let task = Task {
                        position: position(false),
                        input: TaskInput::Content(Content::Turn(node)),
                        lease: None,
                    };
                    walk.splits += 1;
                    walk.rows = walk.rows.saturating_add(TURN_ROWS);
                    state.turns += 1;
                    if own {
                        return Some(task);
                    }
                    continue;
                }
                Next::End => (Content::End, true),
                // Other processes may not fail at the same place, and would then cut the input otherwise.
                Next::Failed(error) if self.share.processes > 1 => {
                    self.control.fail(error);
                    return None;
                }
                Next::Failed(error) => {
                    let task = Task {
                        position: position(false),
                        input: TaskInput::Content(Content::Failed(error)),
                        lease: None,
                    };
                    walk.splits += 1;
                    state.source_failed = true;
                    return Some(task);
                }
                Next::Split(next) => {
                    if due || walk.stripe_is_full() {
                        state.held = Some(next);
                        (Content::Cut, due)
                    } else if own && !self.has_room(&next.split) {
                        state.held = Some(next);
                        return None;
                    } else {
                        let position = position(false);
                        let rows = next.split.rows;
                        walk.splits += 1;
                        walk.rows = walk.rows.saturating_add(rows);
                        state.passed = state.passed.saturating_add(rows);
                        if own {
                            return Some(Task { position, input: self.open(next), lease: None });
                        }
                        self.control.count_read(rows);
                        continue;
                    }
                }
            };
            let position = position(true);
            state.stripe += 1;
            walk.splits = 0;
            walk.stripe_start = walk.rows;
            if epoch_ends {
                let is_last = matches!(closing, Content::End);
                self.ledger.close(
                    epoch,
                    EpochEnd { rows: state.passed, turns: state.turns, is_last, is_stopped: stopping },
                );
                state.halted = is_last || stopping;
                state.walk = None;
                state.epoch += 1;
                self.readers.wake();
            }
            if own {
                return Some(Task { position, input: TaskInput::Content(closing), lease: None });
            }
        }
        None
    }

    fn has_room(&self, split: &Split) -> bool {
        let in_use = self.readers.decoding_bytes.load(SeqCst);
        in_use == 0 || in_use.saturating_add(split.decoding_bytes) <= self.decoding_limit
    }

    fn open(&self, Numbered { split, replication, first_id }: Numbered) -> TaskInput {
        let Split { origin, first_row, decoding_bytes, batches, .. } = split;
        self.readers.decoding_bytes.fetch_add(decoding_bytes, SeqCst);
        let decoding = Decoding(self.readers.clone(), decoding_bytes);
        let control = self.control.clone();
        let mut read = 0;
        TaskInput::Batches(Box::new(batches.map(move |data| {
            let _held_until_the_split_ends = &decoding;
            let mut batch = Batch::numbered(data?, origin.clone(), first_row + read);
            batch.ids = RowNumbers::From(first_id + read);
            batch.replication = replication;
            batch.origin_start = first_id.wrapping_sub(first_row);

            read += batch.rows() as u64;
            control.count_read(batch.rows() as u64);
            Ok(batch)
        })))
    }
}
