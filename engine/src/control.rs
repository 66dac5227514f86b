//! Watching and stopping a run from outside.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use crate::Error;

/// A handle on one run, which any thread may use.
#[derive(Debug, Clone, Default)]
pub struct Control(Arc<Shared>);

#[derive(Debug, Default)]
struct Shared {
    failure: OnceLock<Error>,
    rows_read: AtomicU64,
    bad_rows: AtomicU64,
}

impl Control {
    /// Ends the run with [`Error::Interrupted`].
    pub fn cancel(&self) {
        self.fail(Error::Interrupted);
    }

    /// Why the run is ending early, if it is.
    pub fn failure(&self) -> Option<&Error> {
        self.0.failure.get()
    }

    /// The input rows read so far.
    pub fn rows_read(&self) -> u64 {
        self.0.rows_read.load(Relaxed)
    }

    /// The bad rows that were given null outputs so far.
    pub fn bad_rows(&self) -> u64 {
        self.0.bad_rows.load(Relaxed)
    }

    /// Only the first failure is kept; later ones tend to be its effects.
    pub(crate) fn fail(&self, error: Error) {
        self.0.failure.get_or_init(|| error);
    }

    pub(crate) fn count_read(&self, rows: usize) {
        self.0.rows_read.fetch_add(rows as u64, Relaxed);
    }

    pub(crate) fn count_bad(&self, rows: usize) {
        self.0.bad_rows.fetch_add(rows as u64, Relaxed);
    }
}
