//! How much of the input an epoch takes, and how processes share that.
//!
//! An epoch is cut into stripes of consecutive splits, which go to the processes in turn. All list
//! the same splits, so they need no messages for this. A stripe's rows reach the sinks in its own
//! process, and make parts of their own.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::cluster::Peers;

/// With steps that need rows in order, a process can only be as far ahead of the others as its credit
/// allows. So a stripe is then at most this many rows, and splits, for each worker.
const ORDERED_STRIPE: (u64, u64) = (1 << 19, 1 << 9);
/// Otherwise it is only kept short enough to skip quickly.
const FREE_STRIPE_ROWS: u64 = 1 << 32;

/// An epoch ends with the split that reaches one of its limits.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Extent {
    /// Whether the input counts as ended, as a `limit` has its rows.
    pub(crate) is_cut_off: bool,
    pub(super) rows: u64,
    pub(super) time: Option<Duration>,
    pub(super) stripe_rows: u64,
    pub(super) stripe_splits: u64,
}

impl Extent {
    /// For a lone process, which can go by its clock.
    pub(crate) fn lasting(time: Option<Duration>) -> Self {
        Self { is_cut_off: false, rows: u64::MAX, time, stripe_rows: u64::MAX, stripe_splits: u64::MAX }
    }

    /// For several processes, each with this many workers.
    pub(crate) fn shared(rows: u64, processes: usize, workers: usize, ordered: bool) -> Self {
        let rows = rows.max(1);
        let processes = processes as u64;
        let workers = workers as u64;
        let (most_rows, stripe_splits) = if ordered {
            (ORDERED_STRIPE.0 * workers, ORDERED_STRIPE.1 * workers)
        } else {
            (FREE_STRIPE_ROWS, u64::MAX)
        };
        let stripes = processes * rows.div_ceil(processes * most_rows);
        Self { is_cut_off: false, rows, time: None, stripe_rows: rows.div_ceil(stripes), stripe_splits }
    }
}

/// A process's place among all.
#[derive(Debug, Clone, Copy)]
pub(super) struct Share {
    pub(super) process: u64,
    pub(super) processes: u64,
}

impl Share {
    pub(super) const ALL: Self = Self { process: 0, processes: 1 };

    pub(super) fn of(peers: Option<&Peers>) -> Self {
        peers.map_or(Self::ALL, |peers| Self { process: peers.own() as u64, processes: peers.count() as u64 })
    }

    pub(super) fn owner(self, stripe: u64) -> u64 {
        stripe % self.processes
    }
}
