//! CSV, TSV and JSON Lines.
//!
//! They state neither types nor row counts, so opening one reads it through once. That pass finds
//! each column's type from all its values, and where the blocks start that workers later decode.

mod blocks;
mod csv;
mod dialect;
mod json;
mod reading;
mod write;

pub(crate) use self::csv::open_csv;
pub(crate) use self::json::open_json_lines;
pub(crate) use self::write::TextEncoding;
