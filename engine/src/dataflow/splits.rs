//! Numbers a source's splits, and hands each to the first worker that asks.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use crossbeam_channel::{Receiver, TryRecvError};
use parking_lot::Mutex;
use sortilege_operators::random::RowNumbers;
use sortilege_operators::step::Batch;
use timely::scheduling::SyncActivator;

use super::RunOptions;
use super::chunk::Content;
use super::position::Position;
use super::replay::Replay;
use super::stage::{Task, TaskInput};
use crate::{Control, Error, Plan, Result, Source, Split, catch_panic};

/// A split with its replication, and the number of its first row in the whole input.
type Numbered = Result<(Split, u64, u64)>;

enum Feed {
    Direct(Box<dyn Iterator<Item = Numbered> + Send>),
    /// A live source is read on a thread of its own, so that no worker waits for it.
    Live(Receiver<Numbered>),
}

struct State {
    /// `None` once the end or a failure has been handed out.
    feed: Option<Feed>,
    /// A split that did not fit the memory for decoding.
    held: Option<Numbered>,
    handed_out: u64,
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
    control: Control,
}

impl SplitQueue {
    pub(super) fn new(plan: &Plan, source: Arc<dyn Source>, options: &RunOptions) -> Result<Arc<Self>> {
        let (live, wanted, size) = (source.is_live(), plan.input.clone(), options.batch_size());
        let replications = if source.rows() == Some(0) { 0 } else { plan.replications };
        let replay = (replications > 1).then(|| Replay::new(options.memory / 4));
        let numbered = (0..replications).flat_map(move |replication| {
            let splits = Split::or_failure(source.splits(&wanted, size));
            let (replay, mut rows) = (replay.clone(), 0u64);
            splits.enumerate().map(move |(index, split)| {
                let split = match &replay {
                    Some(replay) => replay.split(index, split?),
                    None => split?,
                };
                let first = rows;
                rows = rows.wrapping_add(split.rows);
                Ok((split, replication, first))
            })
        });
        let readers = Arc::<Readers>::default();
        let feed = match live {
            true => Feed::Live(read_ahead(numbered, readers.clone(), options)?),
            false => Feed::Direct(Box::new(numbered)),
        };
        let state = Mutex::new(State { feed: Some(feed), held: None, handed_out: 0 });
        Ok(Arc::new(Self {
            state,
            readers,
            decoding_limit: options.memory / 2,
            control: options.control.clone(),
        }))
    }

    /// Asks to be woken when a split may have become available.
    pub(super) fn subscribe(&self, activator: SyncActivator) {
        self.readers.activators.lock().push(activator);
    }

    pub(super) fn is_finished(&self) -> bool {
        self.state.lock().feed.is_none()
    }

    /// The next split, or `None` if there is none to be had now.
    pub(super) fn take(&self) -> Option<Task> {
        let state = &mut *self.state.lock();
        let next = match (state.held.take(), state.feed.as_mut()?) {
            (Some(held), _) => Some(held),
            (None, Feed::Direct(splits)) => splits.next(),
            (None, Feed::Live(splits)) => match splits.try_recv() {
                Err(TryRecvError::Empty) => return None,
                received => received.ok(),
            },
        };
        let in_use = self.readers.decoding_bytes.load(SeqCst);
        let input = match next {
            Some(Ok((ref split, ..)))
                if in_use > 0 && in_use.saturating_add(split.decoding_bytes) > self.decoding_limit =>
            {
                state.held = next;
                return None;
            }
            Some(Ok((split, replication, first_id))) => self.open(split, replication, first_id),
            Some(Err(error)) => TaskInput::Content(Content::Failed(error)),
            None => TaskInput::Content(Content::End),
        };
        if let TaskInput::Content(_) = input {
            state.feed = None;
            self.readers.wake();
        }
        state.handed_out += 1;
        Some(Task { position: Position::of_split(state.handed_out - 1), input, lease: None })
    }

    fn open(&self, split: Split, replication: u64, first_id: u64) -> TaskInput {
        let Split { origin, first_row, decoding_bytes, batches, .. } = split;
        self.readers.decoding_bytes.fetch_add(decoding_bytes, SeqCst);
        let (decoding, control) = (Decoding(self.readers.clone(), decoding_bytes), self.control.clone());
        let mut read = 0;
        TaskInput::Batches(Box::new(batches.map(move |data| {
            let _held_until_the_split_ends = &decoding;
            let mut batch = Batch::numbered(data?, origin.clone(), first_row + read);
            (batch.ids, batch.replication) = (RowNumbers::From(first_id + read), replication);
            read += batch.rows() as u64;
            control.count_read(batch.rows());
            Ok(batch)
        })))
    }
}

fn read_ahead(
    mut splits: impl Iterator<Item = Numbered> + Send + 'static,
    readers: Arc<Readers>,
    options: &RunOptions,
) -> Result<Receiver<Numbered>> {
    // Enough that no worker waits while this thread waits for a core.
    let ((sender, receiver), control) =
        (crossbeam_channel::bounded(2 * options.workers), options.control.clone());
    let reader = std::thread::Builder::new().spawn(move || {
        let read =
            catch_panic(|| splits.try_for_each(|split| sender.send(split).ok().map(|()| readers.wake())));
        if let Err(panic) = read {
            control.fail(Error::Worker(panic));
        }
        drop(sender);
        readers.wake();
    });
    reader.map_err(|cause| Error::Worker(cause.to_string()))?;
    Ok(receiver)
}
