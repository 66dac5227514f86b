//! The command `serve`.

use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use clap::Args;
use sortilege::connectors::flight::ServeOptions;
use sortilege::{Control, Pipeline, Result};

use super::flags::{ParamFlags, duration};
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
    /// Serve Prometheus metrics at this host:port
    #[arg(long, value_name = "ADDR")]
    metrics: Option<String>,
}

pub(super) fn run(flags: ServeFlags) -> Result<()> {
    let (defaults, control) = (ServeOptions::default(), Control::default());
    let pipeline = flags.seed.into_iter().fold(Pipeline::from_toml(&flags.pipeline)?, Pipeline::seed);
    let (pipeline, _metrics) = execute::with_metrics(flags.params.apply(pipeline), flags.metrics.as_deref())?;
    let scheme = if flags.tls_cert.is_some() { "grpc+tls" } else { "grpc" };
    let server = pipeline.serve(ServeOptions {
        listen: flags.listen,
        token: processes::token(),
        tls: flags.tls_cert.zip(flags.tls_key),
        max_message: flags.max_message.map_or(defaults.max_message, |size| size.as_u64() as usize),
        max_streams: flags.max_streams,
        workers: flags.workers.unwrap_or(defaults.workers),
        drain: flags.drain.unwrap_or(defaults.drain),
    })?;
    let signalled = control.clone();
    execute::on_signal(move || signalled.cancel())?;
    execute::note(&format!("listening at {scheme}://{}", server.address()));
    server.run(&control)
}
