//! The command line.

mod doctor;
mod duration;
mod execute;
mod flags;
mod inspect;
mod one_step;
mod plot;
mod processes;
pub(crate) mod restarts;
#[cfg(feature = "flight")]
mod serve;

use std::path::PathBuf;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use sortilege::{Error, Pipeline, Result, steps};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

use self::flags::RunFlags;

/// Turn logits, weights and rates into random draws. The same seed gives the same output.
#[derive(Parser)]
#[command(
    name = "sortilege",
    version,
    after_help = "Exit status: 0 done, 1 failed run, 2 wrong call or pipeline."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a pipeline file
    #[command(after_help = "Example:\n  sortilege run job.toml -o draws.parquet --seed 1")]
    Run {
        /// The pipeline, in TOML
        pipeline: PathBuf,
        #[command(flatten)]
        flags: RunFlags,
    },
    /// Check a pipeline file, and show its schemas, streams and what runs where
    Explain {
        /// The pipeline, in TOML
        pipeline: PathBuf,
        #[command(flatten)]
        flags: RunFlags,
    },
    /// Show a file's columns, its stored seed and pipeline, and summaries and histograms
    #[command(after_help = "Example:\n  sortilege inspect logits.parquet")]
    Inspect(inspect::InspectFlags),
    /// Draw a histogram, an exceedance curve, a line or a fan, in the terminal or as SVG
    #[command(
        after_help = "Example:\n  sortilege plot paths.parquet --x day --y price --kind fan -o paths.svg"
    )]
    Plot(plot::PlotFlags),
    /// Print a shell's completions
    #[command(after_help = "Example:\n  sortilege completions bash > sortilege.bash")]
    Completions { shell: clap_complete::Shell },
    /// Show the instruction set and the GPUs, and test each GPU against the CPU
    Doctor(doctor::DoctorFlags),
    /// Answer Arrow Flight DoExchange streams with a pipeline's steps
    #[cfg(feature = "flight")]
    Serve(serve::ServeFlags),
}

fn command() -> clap::Command {
    Cli::command().subcommands(steps::REGISTRY.iter().map(one_step::command))
}

/// Warnings go to standard error, or the events of the level in `SORTILEGE_LOG`.
fn start_logging() -> Result<()> {
    let level = std::env::var("SORTILEGE_LOG")
        .ok()
        .filter(|level| !level.is_empty())
        .map_or(Ok(LevelFilter::WARN), |level| level.parse());
    let level = level.map_err(|cause| Error::invalid("SORTILEGE_LOG", cause))?;
    let own = Targets::new().with_target("sortilege", level).with_default(level.min(LevelFilter::WARN));
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_target(false)
        .log_internal_errors(false);
    tracing_subscriber::registry()
        .with(lines)
        .with(own)
        .try_init()
        .map_err(|cause| Error::Worker(cause.to_string()))
}

pub(crate) fn main() -> Result<()> {
    start_logging()?;
    let matches = command().get_matches();
    if let Some((op, matches)) = matches.subcommand()
        && let Ok(step) = steps::find(op)
    {
        return one_step::run(step, matches);
    }
    match Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit()).command {
        Command::Run { pipeline, flags } => execute::run(Pipeline::from_toml(pipeline)?, &flags),
        #[cfg(feature = "flight")]
        Command::Serve(flags) => serve::run(flags),
        Command::Inspect(flags) => inspect::run(&flags),
        Command::Plot(flags) => plot::run(&flags),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut command(), "sortilege", &mut script);
            execute::print(&String::from_utf8_lossy(&script))
        }
        Command::Doctor(flags) => doctor::run(&flags),
        Command::Explain { pipeline, flags } => {
            let plan = flags.apply(Pipeline::from_toml(pipeline)?)?.explain()?;
            execute::print(&format!("workers: {}\n{plan}", flags.options().workers))
        }
    }
}
