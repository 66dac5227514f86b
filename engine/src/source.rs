//! Where rows come from.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::cast;
use arrow::datatypes::SchemaRef;
use arrow::error::ArrowError;
use sortilege_operators::columns::{batch_of, memory::batch_bytes, positions};
use sortilege_operators::columns::{join_batches, memory};
use sortilege_operators::step::BatchSize;

use crate::{Error, Result};

/// Batches that are decoded only when asked for.
pub type RecordBatches = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

/// A source's splits, in row order.
pub type Splits = Box<dyn Iterator<Item = Result<Split>> + Send>;

/// The name of each piece of an input, and a mark that changes when its content does.
pub type Fingerprint = Vec<(String, String)>;

/// An input, cut into splits that workers decode side by side.
pub trait Source: Send + Sync {
    /// All the columns on offer.
    fn schema(&self) -> SchemaRef;

    /// The number of rows, if it is known without reading them.
    fn rows(&self) -> Option<u64> {
        None
    }

    /// Whether the input can be read only once, and may keep its reader waiting.
    fn is_live(&self) -> bool {
        false
    }

    /// Whether it is known to be a stream with no end of its own. Its keys are then not checked.
    fn is_endless(&self) -> bool {
        false
    }

    /// Whether all rows stay in memory through the run, so that a slice of them holds nothing alive.
    fn is_resident(&self) -> bool {
        false
    }

    /// Cuts the input. Batches must have the columns of `wanted`, a subset of the schema.
    /// Listing a split should be cheap; decoding belongs in its `batches`.
    fn splits(&self, wanted: &SchemaRef, size: BatchSize) -> Result<Splits>;

    /// Whether [`splits_at`](Self::splits_at) gives a few rows for less than reading all would take.
    fn can_skip_rows(&self) -> bool {
        false
    }

    /// As [`splits`](Self::splits), with only these rows, whose numbers ascend.
    fn splits_at(&self, _wanted: &SchemaRef, _rows: &[u64]) -> Result<Splits> {
        Err(Error::invalid("source", "it cannot skip rows"))
    }

    /// What tells this input from any other. Without one it cannot be read again after a crash, or
    /// by several processes.
    fn fingerprint(&self) -> Result<Option<Fingerprint>> {
        Ok(None)
    }

    /// The columns that identify a row, unless the job has a `key`. With none, its number does.
    fn key(&self) -> Vec<String> {
        Vec::new()
    }

    /// The partitions of a topic, whose numbers are the first column of its [`key`](Self::key).
    fn partitions(&self) -> Vec<i32> {
        Vec::new()
    }

    /// For a live source with a fingerprint: where it stands after the first `rows` rows of its
    /// splits. `rows` is at the end of a split, and never goes back.
    fn bookmark(&self, _rows: u64) -> Vec<u8> {
        Vec::new()
    }

    /// Makes [`splits`](Self::splits) start at a bookmark.
    fn seek(&self, _bookmark: &[u8]) -> Result<()> {
        Ok(())
    }
}

/// Consecutive rows that one worker decodes.
pub struct Split {
    /// The input's name in messages.
    pub origin: Arc<str>,
    /// The number of the first row in that input.
    pub first_row: u64,
    /// How many rows `batches` yields.
    pub rows: u64,
    /// The memory that decoding takes beyond a batch, such as a large page.
    /// Fewer splits are read at once when it is large.
    pub decoding_bytes: usize,
    /// The rows.
    pub batches: RecordBatches,
}

impl Split {
    /// Cuts `rows` rows into splits of one batch each, which `decode` makes on a worker.
    pub fn ranges(
        origin: Arc<str>,
        rows: u64,
        batch_rows: usize,
        decode: impl Fn(Range<u64>) -> Result<RecordBatch> + Send + Sync + 'static,
    ) -> Splits {
        let decode = Arc::new(decode);
        Box::new((0..rows).step_by(batch_rows).map(move |first_row| {
            let decode = decode.clone();
            let rows = (rows - first_row).min(batch_rows as u64);
            let batches = Box::new(std::iter::once_with(move || decode(first_row..first_row + rows)));
            Ok(Self { origin: origin.clone(), first_row, rows, decoding_bytes: 0, batches })
        }))
    }

    /// A split that one worker decodes in one go, and then works through in batches.
    pub fn decoded_whole(
        origin: Arc<str>,
        rows: u64,
        size: BatchSize,
        decode: impl FnOnce() -> Result<RecordBatch> + Send + 'static,
    ) -> Self {
        let batches = std::iter::once_with(decode).flat_map(move |batch| {
            let rows = batch.as_ref().map_or(1, RecordBatch::num_rows);
            let batch_rows = size.rows_of(batch.as_ref().map_or(0, batch_bytes) / rows.max(1));
            let slice = move |first: usize| {
                Ok(batch.as_ref().map_err(Clone::clone)?.slice(first, batch_rows.min(rows - first)))
            };
            (0..rows).step_by(batch_rows).map(slice)
        });
        Self { origin, first_row: 0, rows, decoding_bytes: 0, batches: Box::new(batches) }
    }

    /// The split without its first `rows` rows.
    pub(crate) fn skip(self, rows: u64) -> Self {
        let mut left = rows;
        let batches = self.batches.map(move |batch| {
            let batch = batch?;
            let skipped = left.min(batch.num_rows() as u64) as usize;
            left -= skipped as u64;
            Ok(batch.slice(skipped, batch.num_rows() - skipped))
        });
        Self { first_row: self.first_row + rows, rows: self.rows - rows, batches: Box::new(batches), ..self }
    }

    /// Changes each batch of each split, given its input's name.
    pub fn map_batches(
        splits: Splits,
        change: impl Fn(&str, RecordBatch) -> Result<RecordBatch> + Send + Sync + 'static,
    ) -> Splits {
        let change = Arc::new(change);
        Box::new(splits.map(move |split| {
            let split = split?;
            let change = change.clone();
            let origin = split.origin.clone();
            Ok(Self { batches: Box::new(split.batches.map(move |batch| change(&origin, batch?))), ..split })
        }))
    }

    /// Joins the splits of consecutive parts of one input, numbering their rows throughout.
    pub fn chain(parts: impl Iterator<Item = Result<Splits>> + Send + 'static) -> Splits {
        let mut rows = 0u64;
        Box::new(parts.flat_map(Self::or_failure).map(move |split| {
            let split = Self { first_row: rows, ..split? };
            rows = rows.saturating_add(split.rows);
            Ok(split)
        }))
    }

    /// The splits, or else one that is the error.
    pub fn or_failure(splits: Result<Splits>) -> Splits {
        splits.unwrap_or_else(|error| Box::new(std::iter::once(Err(error))))
    }
}

/// For each of consecutive parts of these lengths, the ascending `rows` that lie in it, counted from its start.
pub fn rows_by_part(lengths: impl Iterator<Item = u64>, mut rows: &[u64]) -> impl Iterator<Item = Vec<u64>> {
    let mut start = 0u64;
    lengths.map(move |length| {
        let own;
        (own, rows) = rows.split_at(rows.partition_point(|&row| row - start < length));
        let own = own.iter().map(|row| row - start).collect();
        start = start.saturating_add(length);
        own
    })
}

/// The columns of `wanted`, taken from `batch` by name. Their types must match, apart from the
/// names and nullability of nested fields.
pub fn conform(batch: &RecordBatch, wanted: &SchemaRef) -> Result<RecordBatch, ArrowError> {
    let positions = positions(batch.schema_ref(), wanted.fields().iter().map(|field| field.name()))?;
    let columns = wanted.fields().iter().zip(positions).map(|(field, at)| {
        let column = batch.column(at);
        match column.data_type() {
            found if found == field.data_type() => Ok(column.clone()),
            found if found.equals_datatype(field.data_type()) => cast(column, field.data_type()),
            found => {
                let name = field.name();
                let expected = field.data_type();
                Err(ArrowError::SchemaError(format!(
                    "column `{name}` has type {found}, but {expected} was expected"
                )))
            }
        }
    });
    batch_of(wanted.clone(), columns.collect::<Result<_, _>>()?, batch.num_rows())
}

/// All of a source, read on this thread.
pub fn read_all(source: &dyn Source) -> Result<RecordBatch> {
    let schema = source.schema();
    let mut batches = Vec::new();
    for split in source.splits(&schema, BatchSize { rows: 1 << 16, bytes: 1 << 24 })? {
        batches.extend(split?.batches.collect::<Result<Vec<_>>>()?);
    }
    let whole = join_batches(&schema, &batches);
    drop(batches);
    // A copy does not change with a file that was mapped.
    whole.and_then(|whole| memory::copy_batch(&whole)).map_err(|cause| Error::read("a table", cause))
}
