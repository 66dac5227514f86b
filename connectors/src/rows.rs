//! The source that only counts.

use std::sync::Arc;

use arrow::array::{Int64Array, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use sortilege_engine::{Error, Fingerprint, Result, Source, Split, Splits, conform};
use sortilege_operators::step::BatchSize;

/// This many rows, with an int64 column `row` that counts from 0.
#[derive(Debug, Clone, Copy)]
pub struct RowsSource(pub u64);

impl Source for RowsSource {
    fn schema(&self) -> SchemaRef {
        Arc::new(Schema::new(vec![Field::new("row", DataType::Int64, true)]))
    }

    fn rows(&self) -> Option<u64> {
        Some(self.0)
    }

    fn fingerprint(&self) -> Result<Option<Fingerprint>> {
        Ok(Some(vec![("rows".into(), self.0.to_string())]))
    }

    fn splits(&self, wanted: &SchemaRef, size: BatchSize) -> Result<Splits> {
        let schema = self.schema();
        let wanted = wanted.clone();
        Ok(Split::ranges("the rows".into(), self.0, size.rows_of(8), move |rows| {
            let numbers = Int64Array::from_iter_values(rows.start as i64..rows.end as i64);
            let batch = RecordBatch::try_new(schema.clone(), vec![Arc::new(numbers)]);
            batch.and_then(|batch| conform(&batch, &wanted)).map_err(|cause| Error::read("the rows", cause))
        }))
    }
}
