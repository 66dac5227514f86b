//! The command `plot`. The engine sums the rows up as a few curves, which are then drawn.

mod curves;
mod draw;

use std::path::PathBuf;

use clap::{Args, ValueEnum};
use sortilege::{Error, Format, Result};

use super::execute::print;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Kind {
    /// How many rows have each x
    Histogram,
    /// The share of rows above each x, on a logarithmic scale
    Exceedance,
    /// The mean of y over x
    Line,
    /// The median of y over x, with bands that hold a half and nine tenths
    Fan,
}

#[derive(Args)]
pub(super) struct PlotFlags {
    /// Files, patterns or directories
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// Their format, if the extension does not say
    #[arg(long, value_name = "FORMAT")]
    input_format: Option<Format>,
    /// The column of numbers or times along the bottom
    #[arg(long, value_name = "COLUMN")]
    x: String,
    /// The column of numbers up the side, for line and fan
    #[arg(long, value_name = "COLUMN")]
    y: Option<String>,
    /// Draw a curve for each value of this column
    #[arg(long, value_name = "COLUMN")]
    by: Option<String>,
    /// What to draw (default: line with --y, and else histogram)
    #[arg(long)]
    kind: Option<Kind>,
    /// Write this SVG file, instead of drawing in the terminal
    #[arg(short, long, value_name = "PATH")]
    output: Option<PathBuf>,
    /// Replace an existing output
    #[arg(long)]
    overwrite: bool,
}

pub(super) fn run(flags: &PlotFlags) -> Result<()> {
    let kind = flags.kind.unwrap_or(if flags.y.is_some() { Kind::Line } else { Kind::Histogram });
    if matches!(kind, Kind::Line | Kind::Fan) != flags.y.is_some() {
        return Err(Error::invalid("--y", "line and fan need it, and the other kinds do not take it"));
    }
    if let Some(pipe) =
        flags.files.iter().find(|path| *path == "-" || (path.exists() && !path.is_file() && !path.is_dir()))
    {
        return Err(Error::invalid(
            pipe.display(),
            "a plot reads its input twice, so save it to a file first",
        ));
    }
    let Some(path) = &flags.output else { return print(&draw::text(&curves::chart(flags, kind)?)) };
    if !path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("svg")) {
        return Err(Error::invalid(path.display(), "a plot is written as SVG, so name it .svg"));
    }
    if path.exists() && !flags.overwrite {
        return Err(Error::invalid(path.display(), "it exists; pass --overwrite to replace it"));
    }
    let svg = draw::svg(&curves::chart(flags, kind)?)
        .map_err(|cause| Error::write(path.display(), cause.to_string()))?;
    std::fs::write(path, svg).map_err(|cause| Error::write(path.display(), cause))
}
