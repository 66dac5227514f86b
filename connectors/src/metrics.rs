//! Serves a job's meters to Prometheus.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;
use sortilege_engine::{Error, Meters, Result, StepMeter};
use tiny_http::{Header, Response};

use crate::ServerMeters;

const CONTENT_TYPE: &str = "Content-Type: application/openmetrics-text; version=1.0.0; charset=utf-8";

/// A name, its help, where it is counted, and how many of that make its unit.
type StepCounter = (&'static str, &'static str, fn(&StepMeter) -> &AtomicU64, f64);

const STEP_COUNTERS: [StepCounter; 4] = [
    ("sortilege_rows", "Rows that a step has given", |meter| &meter.rows, 1.0),
    ("sortilege_bytes", "The size of those rows", |meter| &meter.bytes, 1.0),
    ("sortilege_bad_rows", "Bad rows that a step has given null outputs", |meter| &meter.bad_rows, 1.0),
    (
        "sortilege_busy_seconds",
        "A step's working time, summed over threads",
        |meter| &meter.busy_nanoseconds,
        1e9,
    ),
];

#[derive(Debug)]
struct Readings(Arc<Meters>);

impl Collector for Readings {
    fn encode(&self, mut encoder: DescriptorEncoder) -> std::fmt::Result {
        let steps = self.0.steps();
        for (name, help, count, unit) in STEP_COUNTERS {
            let mut family = encoder.encode_descriptor(name, help, None, MetricType::Counter)?;
            for (label, meter) in &steps {
                // The library writes a label as it is.
                let label = [("step", label.escape_default().to_string())];
                ConstCounter::new(count(meter).load(Relaxed) as f64 / unit)
                    .encode(family.encode_family(&label)?)?;
            }
        }
        let gauges = [
            (
                "sortilege_bytes_in_flight",
                "Rows on their way to a sink",
                Some(self.0.bytes_in_flight.load(Relaxed) as f64),
            ),
            (
                "sortilege_checkpoint_age_seconds",
                "The time since the last checkpoint",
                self.0.checkpoint_age().map(|age| age.as_secs_f64()),
            ),
        ];
        for (name, help, value) in gauges {
            if let Some(value) = value {
                ConstGauge::new(value).encode(encoder.encode_descriptor(
                    name,
                    help,
                    None,
                    MetricType::Gauge,
                )?)?;
            }
        }
        Ok(())
    }
}

/// Answers `/healthz` and `/readyz`, and every other HTTP request with the metrics, until it is dropped.
pub struct MetricsServer(Arc<tiny_http::Server>);

impl MetricsServer {
    /// Listens at `host:port`.
    pub fn start(address: &str, meters: Arc<Meters>) -> Result<Self> {
        Self::start_with(address, meters, None)
    }

    /// As [`start`](Self::start), with those of a server too. It is not ready while that drains.
    pub fn start_with(address: &str, meters: Arc<Meters>, served: Option<ServerMeters>) -> Result<Self> {
        let refuse = |cause: &dyn std::fmt::Display| {
            Error::invalid(address, format!("cannot serve metrics there: {cause}"))
        };
        let server = Arc::new(tiny_http::Server::http(address).map_err(|cause| refuse(&cause))?);
        let mut registry = Registry::default();
        let requests = server.clone();
        registry.register_collector(Box::new(Readings(meters)));
        served.iter().for_each(|served| served.register(&mut registry));
        let answering = std::thread::Builder::new().spawn(move || {
            for request in requests.incoming_requests() {
                let is_draining = served.as_ref().is_some_and(|served| served.is_draining.load(Relaxed));
                let health = match request.url().split('?').next() {
                    Some("/readyz") if is_draining => Some((503, "draining\n")),
                    Some("/healthz" | "/readyz") => Some((200, "ok\n")),
                    _ => None,
                };
                if let Some((status, text)) = health {
                    // A prober that has gone needs no answer.
                    let _ = request.respond(Response::from_string(text).with_status_code(status));
                    continue;
                }
                let mut text = String::new();
                let status =
                    prometheus_client::encoding::text::encode(&mut text, &registry).map_or(500, |()| 200);
                let response = CONTENT_TYPE
                    .parse::<Header>()
                    .into_iter()
                    .fold(Response::from_data(text), Response::with_header);
                // A scraper that has gone needs no answer.
                let _ = request.respond(response.with_status_code(status));
            }
        });
        answering.map(|_| Self(server)).map_err(|cause| refuse(&cause))
    }

    /// Where it listens.
    pub fn address(&self) -> Option<SocketAddr> {
        self.0.server_addr().to_ip()
    }
}

impl Drop for MetricsServer {
    fn drop(&mut self) {
        self.0.unblock();
    }
}
