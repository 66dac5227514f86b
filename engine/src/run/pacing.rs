//! Processes must agree on where an epoch ends, so for them its time is turned into rows.

use std::time::{Duration, Instant};

/// The most that is put down to an epoch's fixed costs.
const MOST_OVERHEAD: Duration = Duration::from_millis(100);

pub(super) struct Pacing {
    pub(super) began: Instant,
    /// The rows that were done by then.
    rows_before: u64,
    /// How long the last checkpoint took.
    pub(super) pause: Duration,
    /// How long the first epoch took, which has only one split.
    overhead: Option<Duration>,
}

impl Pacing {
    pub(super) fn new(rows_before: u64) -> Self {
        Self { began: Instant::now(), rows_before, pause: Duration::ZERO, overhead: None }
    }

    pub(super) fn note_commit(&mut self, pause: Duration) {
        self.pause = pause;
        self.overhead.get_or_insert(self.began.elapsed().min(MOST_OVERHEAD));
    }

    /// At the rate so far. An epoch is never so short that its fixed costs would keep that rate down.
    pub(super) fn rows_in(&self, time: Duration, rows_done: u64) -> u64 {
        let time = time.max(2 * (self.pause.min(MOST_OVERHEAD) + self.overhead.unwrap_or_default()));
        ((rows_done - self.rows_before) as f64 * time.div_duration_f64(self.began.elapsed())) as u64
    }
}
