//! What a format implements to be written.

use std::fs::File;
use std::io::BufWriter;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Schema};
use sortilege_operators::columns::nested;
use sortilege_operators::step::BatchSize;

use crate::Failure;

/// What an [`Encoding`] writes to.
pub(crate) type Out = BufWriter<File>;

/// How deep lists and structs may be nested in a column. Readers of Arrow and Parquet give up a little
/// beyond this.
pub(crate) const MAX_NESTING: usize = 48;

/// Refuses a schema that could be written but not read back.
pub(crate) fn check_nesting(schema: &Schema) -> Result<(), Failure> {
    fn depth(data_type: &DataType) -> usize {
        match data_type {
            DataType::Struct(members) => {
                1 + members.iter().map(|member| depth(member.data_type())).max().unwrap_or(0)
            }
            DataType::Map(entries, _) => 1 + depth(entries.data_type()),
            other => nested::item(other).map_or(0, |item| 1 + depth(item.data_type())),
        }
    }
    match schema.fields().iter().find(|field| depth(field.data_type()) > MAX_NESTING) {
        Some(deep) => Err(format!("column `{}` is nested more than {MAX_NESTING} deep", deep.name()).into()),
        None => Ok(()),
    }
}

/// How a format turns batches into files.
pub(crate) trait Encoding: Send + Sync + 'static {
    /// Rows that are ready to append to any file.
    type Piece: Send;
    /// A file that is being written.
    type File: Send;

    /// The size that pieces should have. `live` says that a reader is waiting for them.
    fn piece_size(&self, live: bool) -> Option<BatchSize> {
        (!live).then_some(BatchSize { rows: 1 << 13, bytes: 1 << 18 })
    }

    fn encode(&self, batches: Vec<RecordBatch>) -> Result<Self::Piece, Failure>;
    fn begin(&self, out: Out) -> Result<Self::File, Failure>;
    fn append(&self, file: &mut Self::File, piece: Self::Piece) -> Result<(), Failure>;
    /// Writes what ends the file, and flushes.
    fn end(&self, file: Self::File) -> Result<(), Failure>;
}
