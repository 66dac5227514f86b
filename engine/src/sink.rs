//! Where rows go.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use sortilege_operators::step::BatchSize;

use crate::Result;

/// An output that is not yet open.
pub trait Sink: Send + Sync {
    /// Starts to write rows of this schema.
    fn open(&self, schema: &SchemaRef) -> Result<Arc<dyn Writer>>;
}

/// Appends an encoded piece to its output.
pub type Write = Box<dyn FnOnce() -> Result<()> + Send>;

/// An open output. Pieces are encoded on all workers at once, and written one at a time in order.
pub trait Writer: Send + Sync {
    /// The size to gather batches up to before encoding them. With none, each batch is a piece.
    fn piece_size(&self) -> Option<BatchSize> {
        None
    }

    /// Does the work that needs no order, and returns the rest.
    fn encode(self: Arc<Self>, piece: Vec<RecordBatch>) -> Result<Write>;

    /// Completes the output and makes it durable, after the last piece.
    fn finish(&self) -> Result<()> {
        Ok(())
    }

    /// Makes the output visible, once every sink has finished.
    fn commit(&self) -> Result<()> {
        Ok(())
    }

    /// Removes what a failed run wrote. It must not wait for a write that is under way.
    fn discard(&self) {}
}
