//! CSV, TSV and JSON Lines.
//!
//! They state neither types nor row counts, so opening a file reads it through once. That pass finds
//! each column's type from all its values, and where the blocks start that workers later decode.
//! A stream has the types of its first records, and every later value is checked against them.

mod blocks;
mod cells;
mod csv;
mod dialect;
mod flatten;
mod grid;
mod guess;
mod hashes;
mod header;
mod json;
mod lines;
mod options;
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
pub(crate) use self::guess::DECIMAL_COMMAS;
#[cfg(feature = "kafka")]
pub(crate) use self::json::JsonColumns;
pub use self::options::TextOptions;
pub(crate) use self::pipe::TextPipe;
pub(crate) use self::reading::decimal_commas;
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
