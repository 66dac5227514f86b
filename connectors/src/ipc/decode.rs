//! From IPC messages to splits.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::SchemaRef;
use arrow::ipc::reader::{read_dictionary, read_record_batch};
use sortilege_engine::{RecordBatches, Result, Split, Splits};
use sortilege_operators::columns::memory;
use sortilege_operators::step::BatchSize;

use super::message::Header;
use crate::Failure;
use crate::codec::{Region, guard};

/// A large mapped batch gives its pages back after this many slices.
const SLICES_RESIDENT: u64 = 8;

/// Takes a stream's messages in order.
#[derive(Clone)]
pub(super) struct Decoder {
    name: Arc<str>,
    schema: SchemaRef,
    projection: Arc<[usize]>,
    dictionaries: Arc<HashMap<i64, ArrayRef>>,
    size: BatchSize,
}

impl Decoder {
    pub(super) fn new(name: Arc<str>, schema: SchemaRef, wanted: &SchemaRef, size: BatchSize) -> Self {
        let projection =
            wanted.fields().iter().filter_map(|field| schema.index_of(field.name()).ok()).collect();
        Self { name, schema, projection, dictionaries: Arc::default(), size }
    }

    /// The splits of a record batch; a dictionary has none, and is kept for later batches.
    pub(super) fn splits(&mut self, header: Header, body: Region) -> Result<Splits, Failure> {
        let message = header.message()?;
        let decoding_bytes = header.decoded_bytes(&body.bytes)?;
        if let Some(dictionary) = message.header_as_dictionary_batch() {
            let dictionaries = Arc::make_mut(&mut self.dictionaries);
            read_dictionary(&body.bytes, dictionary, &self.schema, dictionaries, &message.version())?;
            return Ok(Box::new(std::iter::empty()));
        }
        let (batch, rows) = message
            .header_as_record_batch()
            .zip(header.rows)
            .ok_or("it holds a message of an unexpected kind")?;
        if batch.compression().is_none() {
            return Ok(self.clone().sliced(header, body, rows));
        }
        let decoder = self.clone();
        let split =
            Split::decoded_whole(self.name.clone(), rows, self.size, move || decoder.decode(&header, &body));
        Ok(Box::new(std::iter::once(Ok(Split { decoding_bytes, ..split }))))
    }

    /// One split for a record batch, whose body is fetched only by the worker that takes it.
    pub(super) fn deferred(
        &self,
        header: Header,
        rows: u64,
        fetch: impl FnOnce() -> std::io::Result<Region> + Send + 'static,
    ) -> Splits {
        let mut decoder = self.clone();
        let origin = self.name.clone();
        let decoding_bytes = header.body_bytes as usize;
        let splits =
            std::iter::once_with(move || guard(&decoder.name.clone(), || decoder.splits(header, fetch()?)));
        let batches = splits.flat_map(Split::or_failure).flat_map(|split| {
            split.map_or_else(
                |error| Box::new(std::iter::once(Err(error))) as RecordBatches,
                |split| split.batches,
            )
        });
        Box::new(std::iter::once(Ok(Split {
            origin,
            first_row: 0,
            rows,
            decoding_bytes,
            batches: Box::new(batches),
        })))
    }

    pub(super) fn decode(&self, header: &Header, body: &Region) -> Result<RecordBatch> {
        guard(&self.name, || {
            let message = header.message()?;
            let batch = message.header_as_record_batch().ok_or("it is damaged")?;
            let projection = Some(&self.projection[..]);
            Ok(read_record_batch(
                &body.bytes,
                batch,
                self.schema.clone(),
                &self.dictionaries,
                projection,
                &message.version(),
            )?)
        })
    }

    /// Decoding copies nothing, so all workers can take slices of the same batch.
    fn sliced(self, header: Header, body: Region, rows: u64) -> Splits {
        // A sink may write each row's entry of a dictionary out in full.
        let entry_bytes: usize =
            self.dictionaries.values().map(|values| memory::bytes(values) / values.len().max(1)).sum();
        let batch_rows = self.size.rows_of((header.body_bytes / rows.max(1)) as usize + entry_bytes);
        let name = self.name.clone();
        let pages = body.clone();
        let batch = LazyLock::new(move || self.decode(&header, &body));
        Split::ranges(name, rows, batch_rows, move |rows| {
            if (rows.start / batch_rows as u64 + 1).is_multiple_of(SLICES_RESIDENT) {
                pages.release_pages();
            }
            Ok(batch
                .as_ref()
                .map_err(Clone::clone)?
                .slice(rows.start as usize, (rows.end - rows.start) as usize))
        })
    }
}
