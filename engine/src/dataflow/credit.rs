//! Back-pressure: each producer's share of the byte budget.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use timely::scheduling::SyncActivator;

use crate::Meters;
use crate::cluster::Loan;

/// What a chunk costs besides its rows, so that empty ones are bounded too.
const CHUNK_BYTES: usize = 4096;

/// The chunks that one producer has made and that are still on their way.
pub(super) struct Credit {
    pub(super) limit: usize,
    bytes: AtomicUsize,
    chunks: AtomicUsize,
    waiting: AtomicBool,
    producer: SyncActivator,
    meters: Option<Arc<Meters>>,
}

impl Credit {
    pub(super) fn new(limit: usize, producer: SyncActivator, meters: Option<Arc<Meters>>) -> Arc<Self> {
        Arc::new(Self { limit, bytes: 0.into(), chunks: 0.into(), waiting: false.into(), producer, meters })
    }

    /// Whether the producer may make a chunk while having fewer than `most` on their way.
    /// If not, it is woken when one arrives.
    pub(super) fn allows(&self, most: usize) -> bool {
        self.waiting.store(true, SeqCst);
        let allowed = self.bytes.load(SeqCst) <= self.limit && self.chunks.load(SeqCst) < most;
        if allowed {
            self.waiting.store(false, SeqCst);
        }
        allowed
    }

    pub(super) fn lease(self: &Arc<Self>, bytes: usize) -> Arc<Lease> {
        self.chunks.fetch_add(1, SeqCst);
        let lease = Lease::Own { credit: self.clone(), bytes: 0.into() };
        lease.grow(bytes.saturating_add(CHUNK_BYTES).min(self.limit + 1));
        Arc::new(lease)
    }
}

/// One chunk's part of a [`Credit`].
pub(super) enum Lease {
    Own {
        credit: Arc<Credit>,
        bytes: AtomicUsize,
    },
    /// Of a producer in another process.
    Borrowed {
        _loan: Loan,
    },
}

impl Lease {
    pub(super) fn grow(&self, more: usize) {
        if let Self::Own { credit, bytes } = self {
            bytes.fetch_add(more, SeqCst);
            credit.bytes.fetch_add(more, SeqCst);
            credit.meters.iter().for_each(|meters| _ = meters.bytes_in_flight.fetch_add(more as u64, SeqCst));
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let Self::Own { credit, bytes } = self else { return };
        let bytes = *bytes.get_mut();
        credit.meters.iter().for_each(|meters| _ = meters.bytes_in_flight.fetch_sub(bytes as u64, SeqCst));
        credit.bytes.fetch_sub(bytes, SeqCst);
        credit.chunks.fetch_sub(1, SeqCst);
        if credit.waiting.swap(false, SeqCst) {
            // It fails only if the worker has ended.
            let _ = credit.producer.activate();
        }
    }
}
