//! The command line.

mod execute;
mod flags;
mod one_step;
mod processes;

use std::path::PathBuf;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use sortilege::{Pipeline, Result, steps};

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
}

pub(crate) fn main() -> Result<()> {
    let matches = Cli::command().subcommands(steps::REGISTRY.iter().map(one_step::command)).get_matches();
    if let Some((op, matches)) = matches.subcommand()
        && let Ok(step) = steps::find(op)
    {
        return one_step::run(step, matches);
    }
    match Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit()).command {
        Command::Run { pipeline, flags } => execute::run(Pipeline::from_toml(pipeline)?, &flags),
        Command::Explain { pipeline, flags } => {
            let checked = flags.apply(Pipeline::from_toml(pipeline)?)?.check()?;
            execute::print(&format!("workers: {}\n{}", flags.options().workers, checked.plan()))
        }
    }
}
