//! The flags that every command which runs a pipeline takes.

use std::path::PathBuf;

use bytesize::ByteSize;
use clap::Args;
use sortilege::{Format, Pipeline, Result, RunOptions};

#[derive(Args)]
#[command(next_help_heading = "Running")]
pub(super) struct RunFlags {
    /// Read this file, pattern or directory, or - for standard input (may be repeated)
    #[arg(short, value_name = "PATH")]
    pub(super) inputs: Vec<PathBuf>,
    /// Write this file, a directory of parts if it ends in /, or - for standard output
    #[arg(short, value_name = "PATH")]
    output_path: Option<PathBuf>,
    /// The output's format, if its extension does not say
    #[arg(long)]
    format: Option<Format>,
    /// The input's format, if its extension does not say
    #[arg(long, value_name = "FORMAT")]
    input_format: Option<Format>,
    /// Replace an existing output
    #[arg(long)]
    overwrite: bool,
    /// The seed (default: the pipeline's, or else one from the operating system)
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Worker threads (default: the cores available)
    #[arg(long, value_name = "N")]
    workers: Option<usize>,
    /// The most rows in a batch (default 65536)
    #[arg(long, value_name = "N")]
    batch_rows: Option<usize>,
    /// The budget for rows in flight (default 256MiB)
    #[arg(long, value_name = "SIZE")]
    memory: Option<ByteSize>,
    /// Where to compute
    #[arg(long, value_parser = ["cpu"], default_value = "cpu")]
    device: String,
    /// Print no progress and no summary
    #[arg(short, long)]
    pub(super) quiet: bool,
}

impl RunFlags {
    /// The pipeline, with what the flags replace or supply.
    pub(super) fn apply(&self, mut pipeline: Pipeline) -> Result<Pipeline> {
        if !self.inputs.is_empty() {
            pipeline = pipeline.read(&self.inputs);
        }
        if let Some(path) = &self.output_path {
            pipeline = pipeline.redirect(path)?;
        }
        if let Some(format) = self.format {
            pipeline = if pipeline.has_destination() { pipeline } else { pipeline.write("-") }.format(format);
        }
        pipeline = self.input_format.into_iter().fold(pipeline, Pipeline::input_format);
        Ok(self.seed.into_iter().fold(pipeline, Pipeline::seed).overwrite(self.overwrite))
    }

    pub(super) fn options(&self) -> RunOptions {
        let defaults = RunOptions::default();
        RunOptions {
            workers: self.workers.unwrap_or(defaults.workers),
            batch_rows: self.batch_rows.unwrap_or(defaults.batch_rows),
            memory: self.memory.map_or(defaults.memory, |size| size.as_u64() as usize),
            ..defaults
        }
    }
}
