//! CSV, TSV and JSON Lines.
//!
//! They state neither types nor row counts, so opening a file reads it through once. That pass finds
//! each column's type from all its values, and where the blocks start that workers later decode.
//! A stream has the types of its first records, and every later value is checked against them.

mod blocks;
mod cells;
mod csv;
mod dialect;
mod grid;
mod guess;
mod json;
mod lines;
mod pipe;
mod reading;
mod records;
mod shape;
mod skim;
mod survey;
mod totals;
mod types;
mod write;

use self::blocks::TextFile;
#[cfg(feature = "kafka")]
pub(crate) use self::json::JsonColumns;
pub(crate) use self::pipe::TextPipe;
pub use self::types::ColumnTypes;
pub(crate) use self::write::TextEncoding;
use crate::codec::InputFile;
use crate::{Failure, Format, ReadOptions};

/// Opens a text file, which unless it is `whole` is the start of a stream.
pub(crate) fn open_text(
    file: InputFile,
    format: Format,
    options: &ReadOptions,
    whole: bool,
) -> Result<TextFile, Failure> {
    match format {
        Format::JsonLines => json::open(file, options),
        _ => csv::open(file, if format == Format::Tsv { b'\t' } else { b',' }, options, whole),
    }
}
