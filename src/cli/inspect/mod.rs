//! The command `inspect`.

mod histogram;
mod summary;

use std::fmt::Write;
use std::path::PathBuf;

use clap::Args;
use indicatif::HumanCount;
use sortilege::connectors::{ReadOptions, open_source, printable};
use sortilege::engine::SEED_KEY;
use sortilege::step::BatchSize;
use sortilege::{Error, Format, Result};

use self::summary::Summary;
use super::execute::print;
use super::flags::TextFlags;

#[derive(Args)]
pub(super) struct InspectFlags {
    /// Files, patterns or directories, or - for standard input
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// Their format, if the extension does not say
    #[arg(long, value_name = "FORMAT")]
    input_format: Option<Format>,
    #[command(flatten)]
    text: TextFlags,
}

pub(super) fn run(flags: &InspectFlags) -> Result<()> {
    let options = ReadOptions {
        format: flags.input_format,
        text: flags.text.options()?,
        stream: Some(false),
        ..ReadOptions::default()
    };
    let source = open_source(&flags.files, &options)?;
    let schema = source.schema();
    let mut rows = 0;
    let mut summaries: Vec<_> = schema.fields().iter().map(|field| Summary::new(field)).collect();
    for split in source.splits(&schema, BatchSize { rows: 1 << 16, bytes: 1 << 20 })? {
        let split = split?;
        for batch in split.batches {
            let batch = batch?;
            rows += batch.num_rows() as u64;
            let added = summaries
                .iter_mut()
                .zip(batch.columns())
                .try_for_each(|(summary, column)| summary.add(column));
            added.map_err(|cause| Error::read(&split.origin, cause))?;
        }
    }
    let mut text = format!("rows: {}\n", HumanCount(rows));
    for (label, key) in [
        ("seed", SEED_KEY),
        ("written by Sortilege", "sortilege.version"),
        ("pipeline", "sortilege.pipeline"),
    ] {
        let Some(value) = schema.metadata().get(key) else { continue };
        let start = if value.contains('\n') { "\n  " } else { " " };
        let lines: Vec<String> =
            value.lines().map(|line| line.chars().filter(|c| !c.is_control()).collect()).collect();
        let _ = writeln!(text, "{label}:{start}{}", lines.join("\n  "));
    }
    for (field, summary) in schema.fields().iter().zip(&summaries) {
        let _ = write!(
            text,
            "\n{}: {}\n{summary}",
            printable(field.name()),
            printable(&field.data_type().to_string())
        );
    }
    print(&text)
}
