//! An Arrow Flight server that answers each batch of a DoExchange stream with one batch, and takes
//! changes to live tables through DoPut.

mod access;
mod exchange;
mod live;
mod put;
mod requests;
mod service;
mod snapshot;
mod workers;

use std::io;
use std::net::{SocketAddr, TcpListener, ToSocketAddrs};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use arrow::datatypes::Schema;
use arrow_flight::flight_service_server::FlightServiceServer;
use futures::{StreamExt, future, stream};
use sortilege_engine::{Control, Error, Prepared, Result};
use tokio::net::TcpStream;
use tokio::sync::{Semaphore, mpsc, watch};
use tonic::codec::CompressionEncoding;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Identity, ServerTlsConfig};
use tonic_health::ServingStatus;

use self::access::Tokens;
pub use self::live::LiveTable;
use self::service::Service;
use self::workers::Workers;
use crate::ServerMeters;

/// What a client may send ahead on one stream.
const STREAM_WINDOW: u32 = 2 << 20;
/// How long a client may take to begin, and how many may be doing so.
const GREETING: Duration = Duration::from_secs(10);
const SILENT_CONNECTIONS: usize = 256;
/// How long the last answers and refusals get to go out.
const FAREWELL: Duration = Duration::from_secs(1);

/// What a server serves.
pub trait Pipelines: Send + Sync {
    /// Makes a stream's pipeline from its schema.
    fn prepare(&self, schema: &Schema) -> Result<Prepared>;

    /// A number that changes when streams should make their pipelines anew.
    fn generation(&self) -> u64;

    /// Reads the tables that are not live again. One that is wrong stays as it was, and the log says why.
    fn reload(&self);
}

/// How to serve.
#[derive(Clone)]
pub struct ServeOptions {
    /// `host:port`. Port 0 takes a free one.
    pub listen: String,
    /// What clients must send as `authorization: Bearer TOKEN`. It is needed beyond loopback.
    pub token: Option<String>,
    /// What changes to live tables need in its place. With only `token`, none are taken.
    pub write_token: Option<String>,
    /// The directory in which live tables keep their changes.
    pub record: Option<PathBuf>,
    /// The PEM files of a certificate chain and its key.
    pub tls: Option<(PathBuf, PathBuf)>,
    /// The most bytes in a request, also once it is decompressed. An answer may take four times as many.
    pub max_message: usize,
    /// The most streams at a time.
    pub max_streams: usize,
    /// Threads.
    pub workers: usize,
    /// How long streams may go on once the server is told to stop.
    pub drain: Duration,
}

impl Default for ServeOptions {
    fn default() -> Self {
        Self {
            listen: "127.0.0.1:50051".into(),
            token: None,
            write_token: None,
            record: None,
            tls: None,
            max_message: 64 << 20,
            max_streams: 256,
            workers: sortilege_engine::RunOptions::default().workers,
            drain: Duration::from_secs(10),
        }
    }
}

/// Where a server is in its life.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Phase {
    Serving,
    Draining,
    Closing,
}

/// A server that has its address, and has not yet taken a stream.
pub struct Server {
    listener: TcpListener,
    address: SocketAddr,
    builder: tonic::transport::Server,
    options: ServeOptions,
    pipelines: Arc<dyn Pipelines>,
    tables: Arc<[LiveTable]>,
    meters: ServerMeters,
}

impl Server {
    /// Checks the options, and starts to listen.
    pub fn bind(
        options: ServeOptions,
        pipelines: Arc<dyn Pipelines>,
        tables: Vec<LiveTable>,
    ) -> Result<Self> {
        let refuse = |problem: &dyn std::fmt::Display| Error::invalid(&options.listen, problem);
        let addresses: Vec<_> = options
            .listen
            .to_socket_addrs()
            .map_err(|cause| refuse(&format!("expected host:port ({cause})")))?
            .collect();
        if addresses.iter().any(|address| !address.ip().is_loopback()) {
            if options.token.as_deref().is_none_or(str::is_empty) {
                return Err(refuse(&"an address beyond loopback needs a shared secret in SORTILEGE_TOKEN"));
            }
            if options.tls.is_none() {
                tracing::warn!("without TLS, anyone on the network can read the token and the data");
            }
        }
        for (name, value, most) in [
            ("workers", options.workers, 512),
            ("max streams", options.max_streams, 1 << 16),
            ("max message", options.max_message, 1 << 30),
        ] {
            if !(1..=most).contains(&value) {
                return Err(Error::invalid(name, format!("it must be from 1 to {most}")));
            }
        }
        // A stream that is not read must not use up the window of others on its connection.
        let mut builder = tonic::transport::Server::builder()
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(i32::MAX as u32)
            .max_concurrent_streams(None)
            .max_frame_size(1 << 20)
            .http2_keepalive_interval(Some(Duration::from_secs(60)));
        if let Some((certificate, key)) = &options.tls {
            let read =
                |path: &PathBuf| std::fs::read(path).map_err(|cause| Error::invalid(path.display(), cause));
            let tls = ServerTlsConfig::new().identity(Identity::from_pem(read(certificate)?, read(key)?));
            builder = builder.tls_config(tls.timeout(GREETING)).map_err(|cause| {
                let cause = std::error::Error::source(&cause).unwrap_or(&cause);
                Error::invalid(
                    certificate.display(),
                    format!("it and its key are no TLS identity in PEM: {cause}"),
                )
            })?;
        }
        let bound =
            TcpListener::bind(&addresses[..]).and_then(|listener| Ok((listener.local_addr()?, listener)));
        let (address, listener) = bound.map_err(|cause| refuse(&format!("cannot listen there: {cause}")))?;
        let meters = ServerMeters::default();
        tables.iter().for_each(|table| meters.note_version(&table.name, table.history.version().number));
        Ok(Self { listener, address, builder, options, pipelines, tables: tables.into(), meters })
    }

    /// What it counts, for a [`MetricsServer`](crate::MetricsServer).
    pub fn meters(&self) -> ServerMeters {
        self.meters.clone()
    }

    /// What it serves, with which another thread can [reload](Pipelines::reload) the tables.
    pub fn pipelines(&self) -> Arc<dyn Pipelines> {
        self.pipelines.clone()
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Serves until `control` is cancelled, and then drains.
    pub fn run(self, control: &Control) -> Result<()> {
        let address = self.address;
        let unstarted = |cause: io::Error| Error::Worker(cause.to_string());
        let (workers, runtimes) = Workers::start(self.options.workers).map_err(unstarted)?;
        let own = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(unstarted)?;
        let served = own.block_on(self.serve(workers, control));
        runtimes.into_iter().for_each(tokio::runtime::Runtime::shutdown_background);
        served.map_err(|cause| Error::write(address, cause))
    }

    async fn serve(self, workers: Workers, control: &Control) -> Result<(), crate::Failure> {
        let ServeOptions { token, write_token, max_message, max_streams, drain, .. } = self.options;
        let (phases, phase) = watch::channel(Phase::Serving);
        let service = Service {
            pipelines: self.pipelines,
            tables: self.tables,
            meters: self.meters.clone(),
            max_message,
            max_streams,
            places: Arc::new(Semaphore::new(max_streams)),
            phase: phase.clone(),
            workers: workers.clone(),
            home: 0,
        };
        let tokens = Tokens::new(token, write_token);
        // Probes send no token, so the health check needs none.
        let (health, health_service) = tonic_health::server::health_reporter();
        health.set_serving::<FlightServiceServer<Service>>().await;
        let start = |home| {
            let tokens = tokens.clone();
            let meters = self.meters.clone();
            let service = FlightServiceServer::new(Service { home, ..service.clone() })
                .max_decoding_message_size(max_message)
                .accept_compressed(CompressionEncoding::Gzip)
                .accept_compressed(CompressionEncoding::Deflate);
            let service = InterceptedService::new(service, move |request| {
                tokens.admit(request).inspect_err(|status| service::note_failure(&meters, status))
            });
            let (door, mut sockets) = mpsc::unbounded_channel();
            let incoming =
                stream::poll_fn(move |context| sockets.poll_recv(context)).map(TcpStream::from_std);
            let router = self.builder.clone().add_service(service).add_service(health_service.clone());
            let draining = reached(phase.clone(), Phase::Draining);
            (door, workers.spawn(home, router.serve_with_incoming_shutdown(incoming, draining)))
        };
        let (doors, servers): (Vec<_>, Vec<_>) = (0..workers.count()).map(start).unzip();
        self.listener.set_nonblocking(true)?;
        tokio::spawn(accept(tokio::net::TcpListener::from_std(self.listener)?, workers, doors));
        let serving = async {
            for served in future::try_join_all(servers).await? {
                served?;
            }
            Ok(())
        };
        let stopping = async {
            while control.failure().is_none() {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
            tracing::info!("draining");
            self.meters.is_draining.store(true, Relaxed);
            health.set_service_status("", ServingStatus::NotServing).await;
            health.set_not_serving::<FlightServiceServer<Service>>().await;
            for (phase, time) in [(Phase::Draining, drain), (Phase::Closing, FAREWELL)] {
                phases.send_replace(phase);
                tokio::time::sleep(time).await;
            }
        };
        tokio::select! {
            served = serving => served,
            () = stopping => Ok(()),
        }
    }
}

/// Hands each connection to a worker, until they take no more.
async fn accept(
    listener: tokio::net::TcpListener,
    workers: Workers,
    doors: Vec<mpsc::UnboundedSender<std::net::TcpStream>>,
) {
    let incoming = TcpIncoming::from(listener).with_nodelay(Some(true));
    let mut sockets = incoming.map(spoken).buffer_unordered(SILENT_CONNECTIONS);
    let mut next = 0;
    while let Some(socket) = sockets.next().await {
        let Some(Ok(socket)) = socket.map(TcpStream::into_std) else { continue };
        let worker = workers.least_busy(next);
        next = worker + 1;
        if doors[worker].send(socket).is_err() {
            break;
        }
    }
}

/// The connection, once its client has sent something.
async fn spoken(accepted: io::Result<TcpStream>) -> Option<TcpStream> {
    match accepted {
        Ok(socket) => tokio::time::timeout(GREETING, socket.readable()).await.ok().map(|_| socket),
        // Such as when no descriptor is left, which trying again at once would not mend.
        Err(cause) => {
            tracing::debug!(%cause, "cannot accept a connection");
            tokio::time::sleep(Duration::from_secs(1)).await;
            None
        }
    }
}

async fn reached(mut phase: watch::Receiver<Phase>, wanted: Phase) {
    // With the sender gone, every phase is past.
    let _ = phase.wait_for(|&phase| phase >= wanted).await;
}
