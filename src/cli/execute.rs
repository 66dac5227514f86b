//! Runs a pipeline for a person at a terminal: progress, Ctrl-C, preview and summary.

use std::io::{self, IsTerminal, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use indicatif::{HumanCount, ProgressBar, ProgressStyle};
use sortilege::connectors::ServerMeters;
use sortilege::connectors::{MetricsServer, Preview};
use sortilege::engine::Meters;
use sortilege::{Control, Error, Pipeline, Result, Run, Summary};

use super::flags::RunFlags;
use super::processes;
use super::restarts;

/// How long an interrupted run gets to keep what it has read.
const STOPPING: Duration = Duration::from_secs(2);
const REFRESH: Duration = Duration::from_millis(200);

pub(super) fn run(pipeline: Pipeline, flags: &RunFlags) -> Result<()> {
    if let Some(restarts) = flags.processes.restarts.filter(|_| !restarts::is_attempt()) {
        let stopping = Arc::new(AtomicBool::new(false));
        let signalled = stopping.clone();
        on_signal(move || signalled.store(true, Ordering::SeqCst))?;
        std::process::exit(restarts::supervise(restarts, stopping, note)?);
    }
    let mut pipeline = flags.apply(pipeline)?;
    let preview = (!pipeline.has_destination()).then(Preview::default);
    pipeline = preview.iter().cloned().fold(pipeline, Pipeline::sink);
    let (pipeline, _metrics) =
        with_metrics(pipeline, flags.metrics.as_deref().filter(|_| !processes::is_copy()))?;
    let mut options = flags.options();
    let checked = pipeline.check_on(options.workers)?;
    let control = options.control.clone();
    on_signal(move || {
        control.stop();
        std::thread::sleep(STOPPING);
        control.cancel();
    })?;
    let orphaned = options.control.clone();
    restarts::watch_parent(move || orphaned.cancel())?;
    let _copies;
    (options.cluster, _copies) = flags.processes.cluster(&options.control)?;
    let run = checked.start(&options)?;
    if processes::is_copy() {
        return run.complete().map(drop);
    }
    if let Some(seed) = run.plan().fresh_seed() {
        note(&format!("seed {seed} (pass --seed {seed} to repeat this run)"));
    }
    if let Some(rows) = run.resumed_rows().filter(|_| !flags.quiet) {
        note(&format!("resuming after {}", count(rows, "row")));
    }
    let sinks = checked.plan().output_schemas().count();
    let result = match !flags.quiet && io::stderr().is_terminal() {
        true => run_with_progress(run, checked.rows(), &options.control),
        false => run.complete(),
    };
    let summary = result.map_err(|error| match error.is_closed_output() && sinks > 1 {
        // That is no quiet end if other outputs are lost with it.
        true => {
            Error::write("standard output", "its reader closed the pipe before the other sinks were finished")
        }
        false => error,
    })?;
    if let Some(preview) = &preview {
        print(&format!("{}\n", preview.table()?))?;
    }
    if !flags.quiet {
        note(&describe(&summary, preview.is_some()));
    }
    if summary.bad_rows > 0 {
        note(&format!(
            "{}; column `error` says why, for those that reach a sink",
            count(summary.bad_rows, "bad row")
        ));
    }
    Ok(())
}

/// Ctrl-C and SIGTERM.
pub(super) fn on_signal(handler: impl FnMut() + Send + 'static) -> Result<()> {
    ctrlc::set_handler(handler).map_err(|cause| Error::Worker(cause.to_string()))
}

/// The pipeline with meters, which are served for as long as the second result lives.
pub(super) fn with_metrics(
    pipeline: Pipeline,
    address: Option<&str>,
) -> Result<(Pipeline, Option<MetricsServer>)> {
    let Some(address) = address else { return Ok((pipeline, None)) };
    let meters = Arc::<Meters>::default();
    let server = serve_metrics(address, meters.clone(), None)?;
    Ok((pipeline.meters(meters), Some(server)))
}

pub(super) fn serve_metrics(
    address: &str,
    meters: Arc<Meters>,
    served: Option<ServerMeters>,
) -> Result<MetricsServer> {
    let server = MetricsServer::start_with(address, meters, served)?;
    server.address().inspect(|address| note(&format!("metrics at http://{address}/metrics")));
    Ok(server)
}

fn run_with_progress(run: Run, rows: Option<u64>, control: &Control) -> Result<Summary> {
    let (bar, template) = match rows {
        Some(rows) => (ProgressBar::new(rows), "{wide_bar} {human_pos}/{human_len} rows, {eta} left{msg}"),
        None => (ProgressBar::no_length(), "{spinner} {human_pos} rows in {elapsed}{msg}"),
    };
    bar.set_style(ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar()));
    let (running, ended) = mpsc::channel::<()>();
    std::thread::scope(|scope| {
        scope.spawn(move || {
            while ended.recv_timeout(REFRESH) == Err(RecvTimeoutError::Timeout) {
                bar.set_position(control.rows_read());
                if let passes @ 1.. = control.row_passes() {
                    bar.set_message(format!(", {} passes of a row", HumanCount(passes)));
                }
            }
            bar.finish_and_clear();
        });
        let _running = running;
        run.complete()
    })
}

fn describe(summary: &Summary, previewed: bool) -> String {
    let written: Vec<_> = summary.rows_written.iter().map(|&rows| count(rows, "row")).collect();
    let read = count(summary.rows_read, "row");
    let written = written.join(" and ");
    let hint = if previewed { "; pass -o PATH to save them" } else { "" };
    let exchanged = match summary.bytes_exchanged {
        0 => String::new(),
        bytes => format!(", with {} between processes", count(bytes, "byte")),
    };
    format!("{read} in, {written} out in {:.2} s{exchanged}{hint}", summary.elapsed.as_secs_f64())
}

fn count(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", HumanCount(number), if number == 1 { "" } else { "s" })
}

/// Writes to standard output, which may be closed.
pub(super) fn print(text: &str) -> Result<()> {
    io::stdout().write_all(text.as_bytes()).map_err(|cause| Error::write("standard output", cause))
}

/// A closed standard error is no reason to fail a run.
pub(super) fn note(line: &str) {
    let _ = writeln!(io::stderr(), "{line}");
}
