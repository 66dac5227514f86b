//! The flags that every command which runs a pipeline takes.

use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use clap::Args;
use sortilege::connectors::ColumnTypes;
use sortilege::connectors::TextOptions;
use sortilege::{Device, Error, Format, Pipeline, Result, RunOptions};

use super::duration::duration;
use super::processes::ProcessFlags;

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
    /// Read columns of text as these types, such as rate=float64,zip=string
    #[arg(long, value_name = "COLUMN=TYPE", value_delimiter = ',', value_parser = pair)]
    types: Vec<(String, String)>,
    #[command(flatten)]
    pub(super) text: TextFlags,
    /// Whether CSV text that a spreadsheet would run as a formula gets an apostrophe (default true)
    #[arg(long, value_name = "BOOL", hide_possible_values = true)]
    escape_formulas: Option<bool>,
    /// Whether text from a pipe is taken as it comes (default: if it comes slowly)
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true", hide_possible_values = true)]
    trickle: Option<bool>,
    /// A setting for librdkafka (may be repeated)
    #[arg(long, value_name = "SETTING=VALUE", value_parser = pair)]
    kafka: Vec<(String, String)>,
    /// Replace an existing output
    #[arg(long)]
    overwrite: bool,
    /// The seed (default: the pipeline's, or else one from the operating system)
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    #[command(flatten)]
    params: ParamFlags,
    /// Worker threads in each process (default: the cores available)
    #[arg(long, value_name = "N")]
    workers: Option<usize>,
    /// The most rows in a batch (default 65536)
    #[arg(long, value_name = "N")]
    batch_rows: Option<usize>,
    /// The budget for rows in flight (default 256MiB, or with a GPU 64MiB for each worker if that is more)
    #[arg(long, value_name = "SIZE")]
    memory: Option<ByteSize>,
    /// Keep the run's progress in this directory; the same command then resumes it
    #[arg(long, value_name = "DIR")]
    checkpoint: Option<PathBuf>,
    /// The time between checkpoints, and between the commits of a stream's parts (default 10s)
    #[arg(long, value_name = "TIME", value_parser = duration)]
    checkpoint_every: Option<Duration>,
    /// Where to sample: cpu, rocm or cuda
    #[arg(long, default_value = "cpu")]
    device: Device,
    /// Serve Prometheus metrics at this host:port
    #[arg(long, value_name = "ADDR")]
    pub(super) metrics: Option<String>,
    /// Print no progress and no summary
    #[arg(short, long)]
    pub(super) quiet: bool,
    #[command(flatten)]
    pub(super) processes: ProcessFlags,
}

#[derive(Args)]
pub(super) struct ParamFlags {
    /// Give a parameter this value, such as discount=0.05 (may be repeated)
    #[arg(long, value_name = "NAME=VALUE", value_parser = pair)]
    set: Vec<(String, String)>,
}

impl ParamFlags {
    /// A value is read as in a pipeline file, or else as text.
    pub(super) fn apply(&self, pipeline: Pipeline) -> Pipeline {
        self.set.iter().fold(pipeline, |pipeline, (name, text)| {
            let number = || text.parse::<f64>().map(toml::Value::from);
            pipeline.param(
                name,
                text.trim()
                    .parse::<toml::Value>()
                    .or_else(|_| number())
                    .unwrap_or_else(|_| text.as_str().into()),
            )
        })
    }
}

/// What cannot be told from a text file.
#[derive(Args)]
pub(super) struct TextFlags {
    /// Leave out lines of text that start with this character; with '' all lines are data
    #[arg(long, value_name = "CHARACTER")]
    comment: Option<String>,
    /// The decimal mark of numbers in text, if they can be read two ways: . or ,
    #[arg(long, value_name = "MARK")]
    decimal: Option<String>,
    /// The order of dates in text, if they can be read two ways: day-first or month-first
    #[arg(long, value_name = "ORDER")]
    dates: Option<String>,
}

impl TextFlags {
    /// The settings that are given, with their values.
    fn given(&self) -> impl Iterator<Item = (&str, &str)> {
        let values = [&self.comment, &self.decimal, &self.dates];
        TextOptions::SETTINGS
            .into_iter()
            .zip(values)
            .filter_map(|(setting, value)| Some((setting, value.as_deref()?)))
    }

    pub(super) fn options(&self) -> Result<TextOptions> {
        let mut options = TextOptions::default();
        for (setting, value) in self.given() {
            options
                .set(setting, value)
                .map_err(|error| Error::pipeline(format!("--{setting}"), *error.problem))?;
        }
        Ok(options)
    }
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.trim().into(), value.into())).ok_or("expected name=value")
}

impl RunFlags {
    /// The pipeline, with what the flags replace or supply.
    pub(super) fn apply(&self, mut pipeline: Pipeline) -> Result<Pipeline> {
        pipeline = self.params.apply(pipeline);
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
        if !self.types.is_empty() {
            let mut types = ColumnTypes::default();
            self.types
                .iter()
                .try_for_each(|(column, name)| types.declare(column, name))
                .map_err(|unknown| Error::pipeline("--types", unknown))?;
            pipeline = pipeline.types(types);
        }
        pipeline = self
            .text
            .given()
            .try_fold(pipeline, |pipeline, (setting, value)| pipeline.text_setting(setting, value))?;
        pipeline = self.escape_formulas.into_iter().fold(pipeline, Pipeline::escape_formulas);
        pipeline = self.trickle.into_iter().fold(pipeline, Pipeline::trickle);
        pipeline =
            self.kafka.iter().fold(pipeline, |pipeline, (setting, value)| pipeline.kafka(setting, value));
        Ok(self.seed.into_iter().fold(pipeline, Pipeline::seed).overwrite(self.overwrite).device(self.device))
    }

    pub(super) fn options(&self) -> RunOptions {
        let workers =
            self.workers.unwrap_or((RunOptions::default().workers / self.processes.on_this_machine()).max(1));
        let defaults = self.device.options(workers);
        RunOptions {
            batch_rows: self.batch_rows.unwrap_or(defaults.batch_rows),
            memory: self.memory.map_or(defaults.memory, |size| size.as_u64() as usize),
            checkpoint: self.checkpoint.clone(),
            checkpoint_every: self.checkpoint_every,
            ..defaults
        }
    }
}
