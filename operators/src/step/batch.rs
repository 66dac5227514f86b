//! Rows on their way through a pipeline.

use std::cell::LazyCell;
use std::ops::Range;
use std::sync::Arc;
use std::sync::LazyLock;

use arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use arrow::buffer::{NullBuffer, ScalarBuffer};
use arrow::compute::take;
use arrow::datatypes::{FieldRef, Fields, Schema};
use arrow::error::ArrowError;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::BadRow;
use crate::arrays::{
    Rearrangement, Stored, batch_of, join_batches, nested, positions, rearranged, take_batch,
};
use crate::random::RowNumbers;

static NO_ROWS: LazyLock<RecordBatch> = LazyLock::new(|| RecordBatch::new_empty(Schema::empty().into()));

/// Arrow rows, with what identifies each to the generator and in messages.
#[derive(Debug, Clone)]
pub struct Batch {
    /// The columns.
    pub data: RecordBatch,
    /// Each row's identity.
    pub ids: RowNumbers,
    /// Null for a row that has no identity, on which random steps give null.
    pub identified: Option<NullBuffer>,
    /// The replication that all these rows belong to.
    pub replication: u64,
    /// The input that the rows come from.
    pub origin: Arc<str>,
    /// Each row's number in that input.
    pub origin_rows: RowNumbers,
    /// The rows of the source that come before that input.
    pub origin_start: u64,
    /// Where its first row stands among a step's rows. The engine sets it for a step that sees rows
    /// out of order.
    pub order: Order,
    /// The pass of each loop that the rows are in, from the outermost.
    pub passes: Vec<u64>,
    /// Told of the passes that loops make over these rows.
    pub watch: Option<Arc<dyn Watch>>,
    /// Rows that the step which has made them found to be bad. The engine takes them over.
    pub faults: Vec<BadRow>,
}

/// Lets a long loop show its progress, and be stopped.
pub trait Watch: std::fmt::Debug + Send + Sync {
    /// Counts a pass over this many rows, and says whether to go on.
    fn pass(&self, rows: usize) -> bool;
}

/// A place in the order of a step's rows. Later rows have greater ones, with gaps between them.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Order {
    /// The source's rows before the split that the row comes from.
    pub split: u64,
    /// It tells apart the pieces of a split that different workers have.
    pub piece: u64,
    /// It grows by one with each row of a piece.
    pub row: u64,
}

impl Batch {
    /// Rows that are identified by their number, counted from `first`.
    pub fn numbered(data: RecordBatch, origin: Arc<str>, first: u64) -> Self {
        let ids = RowNumbers::From(first);
        Self {
            data,
            origin_rows: ids.clone(),
            ids,
            identified: None,
            replication: 0,
            origin,
            origin_start: 0,
            order: Order::default(),
            passes: Vec::new(),
            watch: None,
            faults: Vec::new(),
        }
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.data.num_rows()
    }

    /// The number in the whole source of the row that `row` comes from.
    #[inline]
    pub fn source_row(&self, row: usize) -> u64 {
        self.origin_start.wrapping_add(self.origin_rows.get(row))
    }

    /// The column with this name.
    pub fn column(&self, name: &str) -> Result<&ArrayRef, ArrowError> {
        Ok(self.data.column(self.data.schema_ref().index_of(name)?))
    }

    /// The columns with these names.
    pub fn columns_named<'a>(
        &self,
        names: impl IntoIterator<Item = &'a String>,
    ) -> Result<Vec<ArrayRef>, ArrowError> {
        Ok(positions(self.data.schema_ref(), names)?
            .into_iter()
            .map(|at| self.data.column(at).clone())
            .collect())
    }

    /// A range of the rows.
    pub fn slice(&self, rows: Range<usize>) -> Self {
        Self {
            data: self.data.slice(rows.start, rows.len()),
            ids: self.ids.slice(rows.clone()),
            identified: self.identified.as_ref().map(|valid| valid.slice(rows.start, rows.len())),
            origin_rows: self.origin_rows.slice(rows),
            ..self.surroundings()
        }
    }

    /// What other rows from the same place have in common with these.
    pub(crate) fn surroundings(&self) -> Self {
        Self {
            replication: self.replication,
            origin_start: self.origin_start,
            passes: self.passes.clone(),
            watch: self.watch.clone(),
            ..Self::numbered(NO_ROWS.clone(), self.origin.clone(), 0)
        }
    }

    /// The given rows, which keep their identities.
    pub fn take(&self, rows: impl Into<ScalarBuffer<u32>>) -> Result<Self, ArrowError> {
        let rows = rows.into();
        self.take_as(rows.clone(), self.ids.take(&rows))
    }

    /// The given rows, with new identities.
    pub fn take_as(&self, rows: impl Into<ScalarBuffer<u32>>, ids: RowNumbers) -> Result<Self, ArrowError> {
        let rows = rows.into();
        Ok(Self {
            ids,
            origin_rows: self.origin_rows.take(&rows),
            identified: self.identified.as_ref().and_then(|valid| nested::take_nulls(valid, &rows)),
            data: take_batch(&self.data, &UInt32Array::new(rows, None))?,
            ..self.surroundings()
        })
    }

    /// The rows that `order` makes of these. They keep their identities and places in the input only
    /// `with_numbers`, as a last step does not need those.
    pub(crate) fn rearrange(
        &self,
        order: &impl Rearrangement,
        with_numbers: bool,
    ) -> Result<Self, ArrowError> {
        let sources = LazyCell::new(|| UInt32Array::from(order.sources()));
        let column =
            |column: &ArrayRef| rearranged(column, order).map_or_else(|| take(column, &*sources, None), Ok);
        let columns = self.data.columns().iter().map(column).collect::<Result<_, _>>()?;
        let mut batch = Self {
            data: batch_of(self.data.schema(), columns, order.count())?,
            identified: self
                .identified
                .as_ref()
                .and_then(|valid| nested::take_nulls(valid, sources.values())),
            ..self.surroundings()
        };
        if with_numbers {
            batch.ids = self.ids.take(sources.values());
            batch.origin_rows = self.origin_rows.take(sources.values());
        }
        Ok(batch)
    }

    /// The same rows with other columns.
    pub fn with_columns(
        mut self,
        columns: impl Iterator<Item = (FieldRef, ArrayRef)>,
    ) -> Result<Self, ArrowError> {
        let (fields, columns): (Vec<_>, Vec<_>) = columns.unzip();
        self.data = batch_of(Arc::new(Schema::new(fields)), columns, self.rows())?;
        Ok(self)
    }

    /// Each column with its field.
    pub fn columns(&self) -> impl Iterator<Item = (FieldRef, ArrayRef)> + use<> {
        let data = self.data.clone();
        (0..data.num_columns())
            .map(move |at| (data.schema_ref().fields()[at].clone(), data.column(at).clone()))
    }

    /// Joins batches of one replication. Messages will name the first one's input.
    pub fn concat(batches: &[Self]) -> Result<Self, ArrowError> {
        let origin_start = batches[0].origin_start;
        let rows = || batches.iter().flat_map(|batch| (0..batch.rows()).map(move |row| (batch, row)));
        let identified =
            rows().map(|(batch, row)| batch.identified.as_ref().is_none_or(|valid| valid.is_valid(row)));
        Ok(Self {
            data: join_batches(batches[0].data.schema_ref(), batches.iter().map(|batch| &batch.data))?,
            ids: RowNumbers::Listed(rows().map(|(batch, row)| batch.ids.get(row)).collect()),
            identified: Some(identified.collect::<NullBuffer>()).filter(|valid| valid.null_count() > 0),
            origin_rows: RowNumbers::Listed(
                rows().map(|(batch, row)| batch.source_row(row).wrapping_sub(origin_start)).collect(),
            ),
            ..batches[0].surroundings()
        })
    }

    /// Adds columns at the end.
    pub fn append(self, fields: &[FieldRef], columns: Vec<ArrayRef>) -> Result<Self, ArrowError> {
        let (schema, mut all, rows) = self.data.into_parts();
        let added = columns.len().min(fields.len());
        all.extend(columns.into_iter().take(added));
        let fields: Fields = schema.fields().iter().chain(&fields[..added]).cloned().collect();
        Ok(Self { data: batch_of(Schema::new(fields).into(), all, rows)?, ..self })
    }

    /// Keeps the columns whose names pass a test.
    pub fn retain(self, keep: impl Fn(&String) -> bool) -> Result<Self, ArrowError> {
        if self.data.schema_ref().fields().iter().all(|field| keep(field.name())) {
            return Ok(self);
        }
        let (schema, columns, rows) = self.data.into_parts();
        let kept = schema.fields().iter().zip(columns).filter(|(field, _)| keep(field.name()));
        let (fields, columns): (Vec<_>, _) = kept.map(|(field, column)| (field.clone(), column)).unzip();
        Ok(Self { data: batch_of(Schema::new(fields).into(), columns, rows)?, ..self })
    }
}

/// A batch as it is serialized, apart from where its input starts. Checkpoints of format 1 hold these.
#[derive(Serialize, Deserialize)]
pub(crate) struct StoredBatch {
    data: Stored,
    ids: RowNumbers,
    identified: Option<Vec<bool>>,
    replication: u64,
    origin: Arc<str>,
    origin_rows: RowNumbers,
}

impl From<StoredBatch> for Batch {
    fn from(stored: StoredBatch) -> Self {
        Self {
            ids: stored.ids,
            identified: stored.identified.map(Into::into),
            replication: stored.replication,
            origin_rows: stored.origin_rows,
            ..Self::numbered(stored.data.0, stored.origin, 0)
        }
    }
}

impl Serialize for Batch {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let stored = StoredBatch {
            data: Stored(self.data.clone()),
            ids: self.ids.clone(),
            identified: self.identified.as_ref().map(|valid| valid.iter().collect()),
            replication: self.replication,
            origin: self.origin.clone(),
            origin_rows: self.origin_rows.clone(),
        };
        (stored, self.origin_start).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Batch {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (stored, origin_start) = <(StoredBatch, u64)>::deserialize(deserializer)?;
        Ok(Self { origin_start, ..stored.into() })
    }
}
