//! Watching and stopping a run from outside.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread::JoinHandle;
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError};
use parking_lot::Mutex;
use sortilege_operators::step::Watch;

use crate::error::{Error, Result};

/// How often a waiting thread looks for a failure elsewhere.
pub(crate) const POLL: Duration = Duration::from_millis(20);

/// A handle on the runs that are given it, which any thread may use.
///
/// It ends those that are under way, or if none is, the next to start. It reports on the latest.
#[derive(Debug, Clone, Default)]
pub struct Control(Arc<Shared>, Epoch);

/// The epoch that bad rows are counted for through a handle.
type Epoch = Option<u64>;

#[derive(Debug, Default)]
struct Shared {
    failure: Mutex<Option<Error>>,
    stopping: AtomicBool,
    rows_read: AtomicU64,
    bad_rows: AtomicU64,
    row_passes: AtomicU64,
    bad_by_epoch: Mutex<BTreeMap<u64, u64>>,
    runs: Mutex<Runs>,
}

/// Each run has a control of its own, so that its failure does not outlive it.
#[derive(Debug, Default)]
struct Runs {
    under_way: Vec<Control>,
    latest: Option<Control>,
}

/// A run's place among those of a handle, which it gives up when this is dropped.
pub(crate) struct Registration {
    handle: Control,
    pub(crate) own: Control,
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.handle.0.runs.lock().under_way.retain(|run| !Arc::ptr_eq(&run.0, &self.own.0));
    }
}

impl Control {
    /// Ends the run with [`Error::Interrupted`].
    pub fn cancel(&self) {
        self.fail(Error::Interrupted);
    }

    /// Ends the run as [`cancel`](Self::cancel) does, but first lets a lone process keep what it has
    /// read: in its checkpoint, or in the parts of a stream.
    pub fn stop(&self) {
        self.each(|run| run.stopping.store(true, Relaxed));
    }

    /// Ends the run with this error. Only the first is kept; later ones tend to be its effects.
    pub fn fail(&self, error: Error) {
        self.each(|run| _ = run.failure.lock().get_or_insert_with(|| error.clone()));
    }

    /// Why the run is ending early, if it is.
    pub fn failure(&self) -> Option<Error> {
        let own = self.0.failure.lock().clone();
        own.or_else(|| self.latest(|run| run.failure.lock().clone()))
    }

    /// The input rows read so far, with those before a resume and those left to other processes.
    pub fn rows_read(&self) -> u64 {
        self.latest(|run| run.rows_read.load(Relaxed))
    }

    /// The bad rows that were given null outputs so far.
    pub fn bad_rows(&self) -> u64 {
        self.latest(|run| run.bad_rows.load(Relaxed))
    }

    /// The passes that loops have made so far in this process, counted for each row.
    pub fn row_passes(&self) -> u64 {
        self.latest(|run| run.row_passes.load(Relaxed))
    }

    fn each(&self, change: impl Fn(&Shared)) {
        match &self.0.runs.lock().under_way[..] {
            [] => change(&self.0),
            runs => runs.iter().for_each(|run| change(&run.0)),
        }
    }

    fn latest<T>(&self, read: impl Fn(&Shared) -> T) -> T {
        read(&self.0.runs.lock().latest.as_ref().unwrap_or(self).0)
    }

    /// Starts a run, which takes over any order that was waiting for one.
    pub(crate) fn register(&self) -> Registration {
        let mut runs = self.0.runs.lock();
        let own = Self(
            Arc::new(Shared {
                failure: self.0.failure.lock().take().into(),
                stopping: self.0.stopping.swap(false, Relaxed).into(),
                ..Shared::default()
            }),
            None,
        );
        runs.under_way.push(own.clone());
        runs.latest = Some(own.clone());
        Registration { handle: self.clone(), own }
    }

    pub(crate) fn is_stopping(&self) -> bool {
        self.0.stopping.load(Relaxed)
    }

    pub(crate) fn check(&self) -> Result<()> {
        self.0.failure.lock().clone().map_or(Ok(()), Err)
    }

    /// The next message, unless the run fails first. `idle` is called now and then while waiting.
    pub(crate) fn receive<T>(&self, messages: &Receiver<T>, mut idle: impl FnMut()) -> Result<T> {
        loop {
            let received = messages.recv_timeout(POLL);
            self.check()?;
            match received {
                Ok(message) => return Ok(message),
                Err(RecvTimeoutError::Timeout) => idle(),
                Err(RecvTimeoutError::Disconnected) => return Err(Error::Worker("it ended early".into())),
            }
        }
    }

    pub(crate) fn count_read(&self, rows: u64) {
        self.0.rows_read.fetch_add(rows, Relaxed);
    }

    pub(crate) fn count_bad(&self, rows: usize) {
        self.0.bad_rows.fetch_add(rows as u64, Relaxed);
        if let Some(epoch) = self.1 {
            *self.0.bad_by_epoch.lock().entry(epoch).or_default() += rows as u64;
        }
    }

    /// A handle for the work on one epoch.
    pub(crate) fn in_epoch(&self, epoch: u64) -> Self {
        Self(self.0.clone(), Some(epoch))
    }

    pub(crate) fn take_bad_rows(&self, epoch: u64) -> u64 {
        self.0.bad_by_epoch.lock().remove(&epoch).unwrap_or(0)
    }

    /// For a request that failed, whose bad rows do not count.
    pub(crate) fn reset_bad_rows(&self, rows: u64) {
        self.0.bad_rows.store(rows, Relaxed);
    }
}

impl Watch for Control {
    fn pass(&self, rows: usize) -> bool {
        self.0.row_passes.fetch_add(rows as u64, Relaxed);
        self.check().is_ok()
    }
}

pub(crate) fn spawn(work: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    std::thread::Builder::new().spawn(work).map_err(|cause| Error::Worker(cause.to_string()))
}
