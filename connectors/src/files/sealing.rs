//! Makes parts durable on threads of their own, so that no worker waits for the disk or for an upload.

use std::collections::VecDeque;
use std::io;
use std::thread::{Builder, JoinHandle};

/// With more, a slow store would let open files pile up.
const MOST_PENDING: usize = 4;

#[derive(Default)]
pub(super) struct Sealing {
    pending: VecDeque<JoinHandle<io::Result<()>>>,
    /// It is reported again to every later caller, as none may take the parts for durable.
    failure: Option<io::Error>,
}

impl Sealing {
    pub(super) fn start(&mut self, seal: impl FnOnce() -> io::Result<()> + Send + 'static) -> io::Result<()> {
        self.wait_for_all_but(MOST_PENDING - 1)?;
        self.pending.push_back(Builder::new().spawn(seal)?);
        Ok(())
    }

    /// Waits for all that have been started.
    pub(super) fn finish(&mut self) -> io::Result<()> {
        self.wait_for_all_but(0)
    }

    fn wait_for_all_but(&mut self, latest: usize) -> io::Result<()> {
        for thread in self.pending.drain(..self.pending.len().saturating_sub(latest)) {
            let sealed = thread.join().unwrap_or_else(|_| Err(io::Error::other("a thread has panicked")));
            self.failure = self.failure.take().or(sealed.err());
        }
        self.failure.as_ref().map_or(Ok(()), |cause| Err(io::Error::new(cause.kind(), cause.to_string())))
    }
}
