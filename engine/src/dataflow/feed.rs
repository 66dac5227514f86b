//! A source's splits through all replications, numbered, from any row on.

use std::sync::Arc;

use crossbeam_channel::{Receiver, TryRecvError};

use crate::control::spawn;
use crate::replay::Replay;
use crate::{Error, Plan, Result, RunOptions, Source, Split, catch_panic};

pub(super) struct Numbered {
    pub(super) split: Split,
    pub(super) replication: u64,
    /// The number of its first row in the whole input.
    pub(super) first_id: u64,
}

pub(super) enum Next {
    Split(Numbered),
    /// The input has ended, and the node at this place in the plan generates rows.
    Turn(usize),
    /// A live source has nothing yet.
    Pending,
    End,
    Failed(Error),
}

pub(super) enum Feed {
    Direct(Box<dyn Iterator<Item = Result<Numbered>> + Send>),
    /// A live source is read on a thread of its own, so that no worker waits for it.
    Live(Receiver<Result<Numbered>>),
}

impl Feed {
    /// Starts after `done` rows. A live source has been told where that is, and calls `wake` when
    /// there is news.
    pub(super) fn new(
        plan: &Plan,
        source: Arc<dyn Source>,
        options: &RunOptions,
        replay: Option<Arc<Replay>>,
        done: u64,
        wake: impl Fn() + Send + 'static,
    ) -> Result<Self> {
        let live = source.is_live();
        let wanted = plan.input.clone();
        let size = options.batch_size();
        let (replications, mut unwanted) = match source.rows() {
            _ if live => (0..1, 0),
            Some(0) => (0..0, 0),
            Some(rows) => (done / rows..plan.replications, done % rows),
            None => (0..plan.replications, done),
        };

        let numbered = replications.flat_map(move |replication| {
            let splits = Split::or_failure(source.splits(&wanted, size));
            let replay = replay.clone();
            let mut rows = if live { done } else { 0 };
            splits.enumerate().map(move |(index, split)| {
                let split = match &replay {
                    Some(replay) => replay.split(index, split?),
                    None => split?,
                };
                let first_id = rows;
                rows = rows.wrapping_add(split.rows);
                Ok(Numbered { split, replication, first_id })
            })
        });
        let mut numbered = numbered.filter_map(move |numbered| match numbered {
            Ok(Numbered { split, replication, first_id }) if unwanted > 0 => {
                let skipped = unwanted.min(split.rows);
                unwanted -= skipped;
                (skipped < split.rows).then(|| {
                    Ok(Numbered { split: split.skip(skipped), replication, first_id: first_id + skipped })
                })
            }
            wanted => Some(wanted),
        });
        if !live {
            return Ok(Self::Direct(Box::new(numbered)));
        }
        // Enough that no worker waits while this thread waits for a core.
        let (sender, receiver) = crossbeam_channel::bounded(2 * options.workers);
        let control = options.control.clone();
        spawn(move || {
            let read =
                catch_panic(|| numbered.try_for_each(|split| sender.send(split).ok().map(|()| wake())));
            if let Err(panic) = read {
                control.fail(Error::Worker(panic));
            }
            drop(sender);
            wake();
        })?;
        Ok(Self::Live(receiver))
    }

    pub(super) fn next(&mut self) -> Next {
        let next = match self {
            Self::Direct(splits) => splits.next(),
            Self::Live(splits) => match splits.try_recv() {
                Err(TryRecvError::Empty) => return Next::Pending,
                received => received.ok(),
            },
        };
        next.map_or(Next::End, |split| split.map_or_else(Next::Failed, Next::Split))
    }
}
