//! Back-pressure: each producer's share of the byte budget.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use timely::scheduling::SyncActivator;

/// What a chunk costs besides its rows, so that empty ones are bounded too.
const CHUNK_BYTES: usize = 4096;

/// The chunks that one producer has made and that are still on their way.
pub(super) struct Credit {
    limit: usize,
    bytes: AtomicUsize,
    chunks: AtomicUsize,
    waiting: AtomicBool,
    producer: SyncActivator,
}

impl Credit {
    pub(super) fn new(limit: usize, producer: SyncActivator) -> Arc<Self> {
        Arc::new(Self { limit, bytes: 0.into(), chunks: 0.into(), waiting: false.into(), producer })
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
        let lease = Lease { credit: self.clone(), bytes: 0.into() };
        lease.grow(bytes.saturating_add(CHUNK_BYTES).min(self.limit + 1));
        Arc::new(lease)
    }
}

/// One chunk's part of a [`Credit`].
pub(super) struct Lease {
    credit: Arc<Credit>,
    bytes: AtomicUsize,
}

impl Lease {
    pub(super) fn grow(&self, bytes: usize) {
        self.bytes.fetch_add(bytes, SeqCst);
        self.credit.bytes.fetch_add(bytes, SeqCst);
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.credit.bytes.fetch_sub(*self.bytes.get_mut(), SeqCst);
        self.credit.chunks.fetch_sub(1, SeqCst);
        if self.credit.waiting.swap(false, SeqCst) {
            // It fails only if the worker has ended.
            let _ = self.credit.producer.activate();
        }
    }
}
