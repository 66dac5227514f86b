//! How to run.

use std::path::PathBuf;
use std::time::Duration;

use sortilege_operators::step::BatchSize;

use crate::{Cluster, Control, Error, Result};

const MAX_WORKERS: usize = 512;
const MIN_MEMORY: usize = 1 << 20;

/// How to run. None of it changes the output.
#[derive(Debug, Clone)]
pub struct RunOptions {
    /// Worker threads in this process; by default the cores available.
    pub workers: usize,
    /// The most rows in a batch. Batches are also bounded in bytes.
    pub batch_rows: usize,
    /// This process's budget for rows in flight, in bytes.
    pub memory: usize,
    /// A directory that keeps the run's progress. If it holds some, the run resumes from there.
    pub checkpoint: Option<PathBuf>,
    /// The time between checkpoints, and between the commits of a stream's parts. By default it is
    /// ten seconds, or more if checkpoints would take over a fortieth of the run.
    pub checkpoint_every: Option<Duration>,
    /// The other processes, if this is one of several that run the job together.
    pub cluster: Option<Cluster>,
    /// A handle to watch or cancel the run.
    pub control: Control,
}

impl Default for RunOptions {
    fn default() -> Self {
        Self {
            workers: std::thread::available_parallelism().map_or(1, usize::from).min(MAX_WORKERS),
            batch_rows: 1 << 16,
            memory: 256 << 20,
            checkpoint: None,
            checkpoint_every: None,
            cluster: None,
            control: Control::default(),
        }
    }
}

impl RunOptions {
    /// The default options with this many workers.
    pub fn with_workers(workers: usize) -> Self {
        Self { workers, ..Self::default() }
    }

    pub(super) fn check(&self) -> Result<()> {
        if !(1..=MAX_WORKERS).contains(&self.workers) {
            return Err(Error::invalid("workers", format!("it must be from 1 to {MAX_WORKERS}")));
        }
        if !(1..=i32::MAX as usize).contains(&self.batch_rows) {
            return Err(Error::invalid("batch rows", format!("it must be from 1 to {}", i32::MAX)));
        }
        if self.memory < MIN_MEMORY {
            return Err(Error::invalid("memory", "it must be at least 1MiB"));
        }
        if self.checkpoint_every.is_some_and(|time| time < Duration::from_millis(1)) {
            return Err(Error::invalid("the time between checkpoints", "it must be at least 1ms"));
        }
        Ok(())
    }

    pub(crate) fn batch_size(&self) -> BatchSize {
        BatchSize { rows: self.batch_rows, bytes: (self.memory / (16 * self.workers)).min(4 << 20) }
    }

    /// More threads gain nothing, and timely's channels grow with the square of their number.
    pub(super) fn useful_workers(&self) -> usize {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        self.workers.min((4 * cores).max(16))
    }

    /// How long the next epoch should last, given how long the last one's checkpoint took.
    pub(crate) fn epoch_time(&self, pause: Duration) -> Duration {
        self.checkpoint_every.unwrap_or(Duration::from_secs(10).max(40 * pause))
    }
}
