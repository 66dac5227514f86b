//! What a server counts of its requests.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

type Label = [(&'static str, String); 1];

/// Its clones share their counts.
#[derive(Debug, Clone)]
pub struct ServerMeters {
    pub(crate) requests: Counter,
    errors: Family<Label, Counter>,
    pub(crate) latency: Histogram,
    pub(crate) open_streams: Gauge,
    versions: Family<Label, Gauge>,
    pub(crate) is_draining: Arc<AtomicBool>,
}

impl Default for ServerMeters {
    fn default() -> Self {
        Self {
            requests: Counter::default(),
            errors: Family::default(),
            // From 25 microseconds to 13 seconds.
            latency: Histogram::new(exponential_buckets(25e-6, 2.0, 20)),
            open_streams: Gauge::default(),
            versions: Family::default(),
            is_draining: Arc::default(),
        }
    }
}

impl ServerMeters {
    /// Counts a call that has ended with this code.
    pub fn note_error(&self, code: String) {
        self.errors.get_or_create(&[("code", code)]).inc();
    }

    /// Notes a live table's latest version.
    pub fn note_version(&self, table: &str, version: i64) {
        // The library writes a label as it is.
        self.versions
            .get_or_create(&[("table", table.escape_default().to_string())])
            .inner()
            .fetch_max(version, Relaxed);
    }

    pub(crate) fn register(&self, registry: &mut Registry) {
        registry.register("sortilege_requests", "Batches that clients have sent", self.requests.clone());
        registry.register("sortilege_request_errors", "Calls that have failed", self.errors.clone());
        registry.register("sortilege_request_seconds", "The time to answer a batch", self.latency.clone());
        registry.register("sortilege_open_streams", "Streams under way", self.open_streams.clone());
        registry.register("sortilege_table_version", "A live table's version", self.versions.clone());
    }
}
