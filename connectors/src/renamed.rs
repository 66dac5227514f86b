//! A source under other column names.

use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use sortilege_engine::{Error, Fingerprint, Result, Source, Split, Splits};
use sortilege_operators::columns::batch_of;
use sortilege_operators::step::BatchSize;

/// The schema with one column renamed.
pub fn renamed(schema: &Schema, from: &str, to: &str) -> SchemaRef {
    let fields = schema.fields().iter().map(|field| {
        if field.name() == from { field.as_ref().clone().with_name(to).into() } else { field.clone() }
    });
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

/// A source with one column renamed.
pub struct Renamed {
    /// The source.
    pub source: Arc<dyn Source>,
    /// The column's name there.
    pub from: String,
    /// Its new name.
    pub to: String,
}

impl Source for Renamed {
    fn schema(&self) -> SchemaRef {
        renamed(&self.source.schema(), &self.from, &self.to)
    }

    fn rows(&self) -> Option<u64> {
        self.source.rows()
    }

    fn is_live(&self) -> bool {
        self.source.is_live()
    }

    fn is_resident(&self) -> bool {
        self.source.is_resident()
    }

    fn fingerprint(&self) -> Result<Option<Fingerprint>> {
        self.source.fingerprint()
    }

    fn key(&self) -> Vec<String> {
        self.source
            .key()
            .into_iter()
            .map(|name| if name == self.from { self.to.clone() } else { name })
            .collect()
    }

    fn bookmark(&self, rows: u64) -> Vec<u8> {
        self.source.bookmark(rows)
    }

    fn seek(&self, bookmark: &[u8]) -> Result<()> {
        self.source.seek(bookmark)
    }

    fn splits(&self, wanted: &SchemaRef, size: BatchSize) -> Result<Splits> {
        let (splits, wanted) =
            (self.source.splits(&renamed(wanted, &self.to, &self.from), size)?, wanted.clone());
        Ok(Split::map_batches(splits, move |origin, batch| {
            batch_of(wanted.clone(), batch.columns().to_vec(), batch.num_rows())
                .map_err(|cause| Error::read(origin, cause))
        }))
    }
}
