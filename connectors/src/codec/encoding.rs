//! What a format implements to be written.

use std::fs::File;
use std::io::BufWriter;

use arrow::array::RecordBatch;
use sortilege_operators::step::BatchSize;

use crate::Failure;

/// What an [`Encoding`] writes to.
pub(crate) type Out = BufWriter<File>;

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
