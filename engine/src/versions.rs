//! Holds each live table at one version for the length of a request.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use arrow::error::ArrowError;
use sortilege_operators::columns::batch_of;
use sortilege_operators::history::History;

use crate::Job;

struct Pinned {
    /// The column for its version.
    column: String,
    latest: Arc<History>,
    /// What the steps read.
    seen: Arc<History>,
}

pub(crate) struct Versions(Vec<Pinned>);

impl Versions {
    /// Gives the job its own view of each live table.
    pub(crate) fn new(job: &mut Job) -> Self {
        let live = job.tables.iter_mut().filter(|table| table.is_live).filter_map(|table| {
            let latest = table.history.clone()?;
            let seen = Arc::new(latest.follower());
            Arc::make_mut(table).history = Some(seen.clone());
            Some(Pinned { column: table.version_column(), latest, seen })
        });
        Self(live.collect())
    }

    pub(crate) fn is_column(&self, name: &str) -> bool {
        self.0.iter().any(|pinned| pinned.column == name)
    }

    /// A schema with the versions' columns last, in place of any that it had.
    pub(crate) fn schema(&self, schema: &Schema) -> SchemaRef {
        let own = self.0.iter().map(|pinned| Arc::new(Field::new(&pinned.column, DataType::Int64, true)));
        let others = schema.fields().iter().filter(|field| !self.is_column(field.name())).cloned();
        Schema::new_with_metadata(others.chain(own).collect::<Vec<_>>(), schema.metadata().clone()).into()
    }

    /// Moves on to the latest versions.
    pub(crate) fn pin(&self) {
        self.0.iter().for_each(|pinned| pinned.seen.pin(pinned.latest.version()));
    }

    /// A batch with the columns of the [`schema`](Self::schema) that is made of its own.
    pub(crate) fn append(&self, batch: RecordBatch) -> Result<RecordBatch, ArrowError> {
        if self.0.is_empty() {
            return Ok(batch);
        }
        let rows = batch.num_rows();
        let fields = batch.schema_ref().fields().iter();
        let others = fields
            .zip(batch.columns())
            .filter(|(field, _)| !self.is_column(field.name()))
            .map(|(_, column)| column.clone());
        let own = self
            .0
            .iter()
            .map(|pinned| Arc::new(Int64Array::from_value(pinned.seen.version().number, rows)) as ArrayRef);
        batch_of(self.schema(batch.schema_ref()), others.chain(own).collect(), rows)
    }
}
