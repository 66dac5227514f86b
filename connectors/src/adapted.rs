//! Changes to a column of a text file that a pipeline turns out to need.
//!
//! People retype headers, and a quoted `1,2` may be a number or a list. The reader cannot know, so
//! the planner's error decides, and the plan is tried again.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use sortilege_engine::{Error, Fingerprint, Result, Source, Split, Splits};
use sortilege_operators::columns::batch_of;
use sortilege_operators::step::{BatchSize, Binder, Problem, TYPE_NOTE};

use crate::codec::guard;
use crate::text::{DECIMAL_COMMAS, decimal_commas};

/// A change to one column.
#[derive(Debug, Clone)]
pub struct Adaptation {
    before: Field,
    after: Field,
}

impl Adaptation {
    /// The change to `schema` that would mend a plan's error, if there is one.
    pub fn for_error(error: &Error, schema: &Schema) -> Option<Self> {
        let Error::Pipeline { problem, .. } = error else { return None };
        if let Problem::Unknown(unknown) = problem.as_ref() {
            let (found, wanted) =
                unknown.respelled_column().filter(|(_, wanted)| schema.index_of(wanted).is_err())?;
            let before = schema
                .field_with_name(found)
                .ok()
                .filter(|field| field.metadata().contains_key(TYPE_NOTE))?;
            return Some(Self { before: before.clone(), after: before.clone().with_name(wanted) });
        }
        // An error about a column's type quotes that column's note.
        let message = problem.to_string();
        let mut candidates =
            schema.fields().iter().filter(|field| field.metadata().contains_key(DECIMAL_COMMAS));
        let before = candidates.find(|field| message.contains(&Binder::type_note(field)))?;
        let after = Field::new(before.name(), DataType::Float64, true).with_metadata([(TYPE_NOTE, "")]);
        Some(Self { before: before.as_ref().clone(), after })
    }

    /// The batch with the change made, if it has the column.
    pub fn apply(&self, batch: &RecordBatch, origin: &str) -> Result<RecordBatch> {
        guard(origin, || {
            let mut columns = batch.columns().to_vec();
            if let Ok(at) = batch.schema_ref().index_of(self.before.name())
                && self.before.data_type() != self.after.data_type()
            {
                columns[at] = decimal_commas(self.before.name(), columns[at].as_string())?;
            }
            Ok(batch_of(replaced(batch.schema_ref(), &self.before, &self.after), columns, batch.num_rows())?)
        })
    }
}

fn replaced(schema: &Schema, old: &Field, new: &Field) -> SchemaRef {
    let fields = schema
        .fields()
        .iter()
        .map(|field| if field.name() == old.name() { new.clone().into() } else { field.clone() });
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

/// A source with one column changed.
pub struct Adapted {
    source: Arc<dyn Source>,
    change: Adaptation,
}

impl Adapted {
    /// `change` must have been made for this source's schema.
    pub fn new(source: Arc<dyn Source>, change: Adaptation) -> Self {
        Self { source, change }
    }
}

impl Source for Adapted {
    fn schema(&self) -> SchemaRef {
        replaced(&self.source.schema(), &self.change.before, &self.change.after)
    }

    fn rows(&self) -> Option<u64> {
        self.source.rows()
    }

    fn is_live(&self) -> bool {
        self.source.is_live()
    }

    fn is_endless(&self) -> bool {
        self.source.is_endless()
    }

    fn is_resident(&self) -> bool {
        self.source.is_resident()
    }

    fn fingerprint(&self) -> Result<Option<Fingerprint>> {
        self.source.fingerprint()
    }

    fn key(&self) -> Vec<String> {
        let Adaptation { before, after } = &self.change;
        self.source
            .key()
            .into_iter()
            .map(|name| if name == *before.name() { after.name().clone() } else { name })
            .collect()
    }

    fn bookmark(&self, rows: u64) -> Vec<u8> {
        self.source.bookmark(rows)
    }

    fn seek(&self, bookmark: &[u8]) -> Result<()> {
        self.source.seek(bookmark)
    }

    fn splits(&self, wanted: &SchemaRef, size: BatchSize) -> Result<Splits> {
        let change = self.change.clone();
        let splits = self.source.splits(&replaced(wanted, &change.after, &change.before), size)?;
        Ok(Split::map_batches(splits, move |origin, batch| change.apply(&batch, origin)))
    }
}
