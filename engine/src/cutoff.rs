//! Tells the steps before a `limit` that it has all its rows.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU64, AtomicUsize};

pub(crate) struct Cutoff {
    /// The nodes before this one need no more rows.
    first_needed: AtomicUsize,
    /// The source's rows that the output comes from.
    source_rows: AtomicU64,
}

impl Cutoff {
    pub(crate) fn new() -> Self {
        Self { first_needed: 0.into(), source_rows: u64::MAX.into() }
    }

    /// Notes that a node wants no more rows.
    pub(crate) fn reach(&self, node: usize, source_rows: u64) {
        self.source_rows.fetch_min(source_rows, SeqCst);
        self.first_needed.fetch_max(node + 1, SeqCst);
    }

    /// Whether rows on their way into this node can still reach a sink.
    pub(crate) fn needs(&self, node: usize) -> bool {
        node >= self.first_needed.load(SeqCst)
    }

    pub(crate) fn source_rows(&self) -> u64 {
        self.source_rows.load(SeqCst)
    }
}
