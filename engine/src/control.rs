//! Watching and stopping a run from outside.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError};

use crate::{Error, Result};

/// How often a waiting thread looks for a failure elsewhere.
pub(crate) const POLL: Duration = Duration::from_millis(20);

/// A handle on one run, which any thread may use.
#[derive(Debug, Clone, Default)]
pub struct Control(Arc<Shared>);

#[derive(Debug, Default)]
struct Shared {
    failure: OnceLock<Error>,
    stopping: AtomicBool,
    rows_read: AtomicU64,
    bad_rows: AtomicU64,
}

impl Control {
    /// Ends the run with [`Error::Interrupted`].
    pub fn cancel(&self) {
        self.fail(Error::Interrupted);
    }

    /// Ends the run as [`cancel`](Self::cancel) does, but first lets a lone process keep what it has
    /// read: in its checkpoint, or in the parts of a stream.
    pub fn stop(&self) {
        self.0.stopping.store(true, Relaxed);
    }

    pub(crate) fn is_stopping(&self) -> bool {
        self.0.stopping.load(Relaxed)
    }

    /// Why the run is ending early, if it is.
    pub fn failure(&self) -> Option<&Error> {
        self.0.failure.get()
    }

    /// The input rows read so far, with those before a resume and those left to other processes.
    pub fn rows_read(&self) -> u64 {
        self.0.rows_read.load(Relaxed)
    }

    /// The bad rows that were given null outputs so far.
    pub fn bad_rows(&self) -> u64 {
        self.0.bad_rows.load(Relaxed)
    }

    /// Ends the run with this error. Only the first is kept; later ones tend to be its effects.
    pub fn fail(&self, error: Error) {
        self.0.failure.get_or_init(|| error);
    }

    pub(crate) fn check(&self) -> Result<()> {
        self.failure().cloned().map_or(Ok(()), Err)
    }

    /// The next message, unless the run fails first. `idle` is called now and then while waiting.
    pub(crate) fn receive<T>(&self, messages: &Receiver<T>, idle: impl Fn()) -> Result<T> {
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
    }
}

pub(crate) fn spawn(work: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    std::thread::Builder::new().spawn(work).map_err(|cause| Error::Worker(cause.to_string()))
}
