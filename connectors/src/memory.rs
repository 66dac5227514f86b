//! Batches that are already in memory, in and out.

use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchReader};
use arrow::datatypes::{Schema, SchemaRef};
use parking_lot::Mutex;
use sortilege_engine::{Error, Result, Sink, Source, Split, Splits, Write, Writer, conform};
use sortilege_operators::columns::memory::expanded_bytes;
use sortilege_operators::step::BatchSize;

const NAME: &str = "the input";

/// A source of batches in memory.
#[derive(Debug, Clone)]
pub struct MemorySource {
    schema: SchemaRef,
    batches: Vec<RecordBatch>,
}

impl MemorySource {
    /// Batches that all have this schema.
    pub fn new(schema: &Schema, batches: Vec<RecordBatch>) -> Self {
        Self { schema: Arc::new(schema.clone()), batches }
    }
}

impl From<RecordBatch> for MemorySource {
    fn from(batch: RecordBatch) -> Self {
        Self::new(&batch.schema(), vec![batch])
    }
}

impl Source for MemorySource {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn rows(&self) -> Option<u64> {
        Some(self.batches.iter().map(|batch| batch.num_rows() as u64).sum())
    }

    fn is_resident(&self) -> bool {
        true
    }

    fn splits(&self, wanted: &SchemaRef, size: BatchSize) -> Result<Splits> {
        let wanted = wanted.clone();
        Ok(Split::chain(self.batches.clone().into_iter().map(move |batch| slices(&batch, &wanted, size))))
    }
}

fn slices(batch: &RecordBatch, wanted: &SchemaRef, size: BatchSize) -> Result<Splits> {
    let batch = conform(batch, wanted).map_err(|cause| Error::read(NAME, cause))?;
    let batch_rows = size.rows_of(expanded_bytes(&batch) / batch.num_rows().max(1));
    Ok(Split::ranges(NAME.into(), batch.num_rows() as u64, batch_rows, move |rows| {
        Ok(batch.slice(rows.start as usize, (rows.end - rows.start) as usize))
    }))
}

/// A source that pulls from the caller's stream of batches, only as fast as the run goes.
pub struct ReaderSource {
    schema: SchemaRef,
    reader: Mutex<Option<Box<dyn RecordBatchReader + Send>>>,
}

impl ReaderSource {
    /// A source that can be read once.
    pub fn new(reader: impl RecordBatchReader + Send + 'static) -> Self {
        Self { schema: reader.schema(), reader: Mutex::new(Some(Box::new(reader))) }
    }
}

impl Source for ReaderSource {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn is_live(&self) -> bool {
        true
    }

    fn splits(&self, wanted: &SchemaRef, size: BatchSize) -> Result<Splits> {
        let reader =
            self.reader.lock().take().ok_or_else(|| Error::read(NAME, "it can be read only once"))?;
        let wanted = wanted.clone();
        Ok(Split::chain(
            reader.map(move |batch| slices(&batch.map_err(|cause| Error::read(NAME, cause))?, &wanted, size)),
        ))
    }
}

/// A sink that keeps its batches. Clones share them.
#[derive(Debug, Clone, Default)]
pub struct Collect(Arc<Mutex<Vec<RecordBatch>>>);

impl Collect {
    /// Takes the batches received so far.
    pub fn take(&self) -> Vec<RecordBatch> {
        std::mem::take(&mut self.0.lock())
    }
}

impl Sink for Collect {
    fn open(&self, _: &SchemaRef) -> Result<Arc<dyn Writer>> {
        Ok(Arc::new(self.clone()))
    }
}

impl Writer for Collect {
    fn encode(self: Arc<Self>, piece: Vec<RecordBatch>) -> Result<Write> {
        Ok(Box::new(move || {
            self.0.lock().extend(piece);
            Ok(())
        }))
    }

    fn discard(&self) {
        self.take();
    }
}
