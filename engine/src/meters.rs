//! Counts of what runs are doing, for a metrics endpoint.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// The meters of every run and prepared pipeline of one job.
#[derive(Debug, Default)]
pub struct Meters {
    steps: Mutex<Vec<(String, Arc<StepMeter>)>>,
    /// The bytes of rows that have been read or made, and not yet written.
    pub bytes_in_flight: AtomicU64,
    checkpointed: Mutex<Option<Instant>>,
}

/// What one step has done.
#[derive(Debug, Default)]
pub struct StepMeter {
    /// The rows that it gave.
    pub rows: AtomicU64,
    /// Their size, in the columns that are still needed.
    pub bytes: AtomicU64,
    /// The bad rows that it found.
    pub bad_rows: AtomicU64,
    /// Its working time, summed over threads.
    pub busy_nanoseconds: AtomicU64,
}

impl Meters {
    /// Each step's label and meter.
    pub fn steps(&self) -> Vec<(String, Arc<StepMeter>)> {
        self.steps.lock().clone()
    }

    /// The time since the checkpoint was last brought up to date.
    pub fn checkpoint_age(&self) -> Option<Duration> {
        self.checkpointed.lock().map(|time| time.elapsed())
    }

    pub(crate) fn step(&self, label: &str) -> Arc<StepMeter> {
        let mut steps = self.steps.lock();
        let at = steps.iter().position(|(known, _)| known == label).unwrap_or_else(|| {
            steps.push((label.into(), Arc::default()));
            steps.len() - 1
        });
        steps[at].1.clone()
    }

    pub(crate) fn note_checkpoint(&self) {
        *self.checkpointed.lock() = Some(Instant::now());
    }
}

impl StepMeter {
    pub(crate) fn time<T>(&self, work: impl FnOnce() -> T) -> T {
        let started = Instant::now();
        let result = work();
        self.busy_nanoseconds.fetch_add(started.elapsed().as_nanos() as u64, Relaxed);
        result
    }
}
