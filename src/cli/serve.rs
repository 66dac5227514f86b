//! The command `serve`.

use std::path::PathBuf;
use std::sync::Arc;
use std::thread::Builder;
use std::time::Duration;

use bytesize::ByteSize;
use clap::Args;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use sortilege::connectors::flight::{Pipelines, ServeOptions};
use sortilege::engine::Meters;
use sortilege::{Control, Error, Pipeline, Result};

use super::duration::duration;
use super::flags::ParamFlags;
use super::{execute, processes};

#[derive(Args)]
pub(super) struct ServeFlags {
    /// The pipeline, in TOML; its source and the sink's path are ignored
    pipeline: PathBuf,
    /// Where to listen; beyond loopback, set SORTILEGE_TOKEN
    #[arg(long, value_name = "ADDR", default_value_t = ServeOptions::default().listen)]
    listen: String,
    /// The seed (default: the pipeline's)
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    #[command(flatten)]
    params: ParamFlags,

    /// Threads (default: the cores available)
    #[arg(long, value_name = "N")]
    workers: Option<usize>,
    /// Use TLS, with this certificate chain in PEM
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's key, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// The largest request; an answer may be four times as large (default 64MiB)
    #[arg(long, value_name = "SIZE")]
    max_message: Option<ByteSize>,
    /// The most streams at a time
    #[arg(long, value_name = "N", default_value_t = ServeOptions::default().max_streams)]
    max_streams: usize,
    /// How long streams may go on after SIGTERM (default 10s)
    #[arg(long, value_name = "TIME", value_parser = duration)]
    drain: Option<Duration>,
    /// Where live tables keep their changes, and go on from after a restart
    #[arg(long, value_name = "DIR")]
    record: Option<PathBuf>,
    /// Serve Prometheus metrics, /healthz and /readyz at this host:port
    #[arg(long, value_name = "ADDR")]
    metrics: Option<String>,
}

pub(super) fn run(flags: ServeFlags) -> Result<()> {
    let defaults = ServeOptions::default();
    let control = Control::default();
    let pipeline = flags.seed.into_iter().fold(Pipeline::from_toml(&flags.pipeline)?, Pipeline::seed);
    let meters = flags.metrics.as_ref().map(|_| Arc::<Meters>::default());
    let pipeline = meters.clone().into_iter().fold(flags.params.apply(pipeline), Pipeline::meters);
    let scheme = if flags.tls_cert.is_some() { "grpc+tls" } else { "grpc" };
    let server = pipeline.serve(ServeOptions {
        listen: flags.listen,
        token: processes::token(),
        write_token: std::env::var_os("SORTILEGE_WRITE_TOKEN")
            .map(|token| token.to_string_lossy().into_owned()),
        record: flags.record,
        tls: flags.tls_cert.zip(flags.tls_key),
        max_message: flags.max_message.map_or(defaults.max_message, |size| size.as_u64() as usize),
        max_streams: flags.max_streams,
        workers: flags.workers.unwrap_or(defaults.workers),
        drain: flags.drain.unwrap_or(defaults.drain),
    })?;
    let metrics = flags.metrics.zip(meters);
    let _metrics = metrics
        .map(|(address, meters)| execute::serve_metrics(&address, meters, Some(server.meters())))
        .transpose()?;
    follow_signals(server.pipelines(), control.clone()).map_err(|cause| Error::Worker(cause.to_string()))?;
    execute::note(&format!("listening at {scheme}://{}", server.address()));
    server.run(&control)
}

/// SIGHUP reads the tables again, and Ctrl-C and SIGTERM stop the server, even during that.
fn follow_signals(pipelines: Arc<dyn Pipelines>, control: Control) -> std::io::Result<()> {
    let mut stops = Signals::new([SIGINT, SIGTERM])?;
    let mut reloads = Signals::new([SIGHUP])?;
    Builder::new().spawn(move || stops.forever().for_each(|_| control.cancel()))?;
    Builder::new().spawn(move || reloads.forever().for_each(|_| pipelines.reload())).map(drop)
}
