//! Joins columns into a record batch.

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::compute::{cast, concat};
use arrow::datatypes::DataType;
use arrow::datatypes::{Schema, SchemaRef};
use arrow::error::ArrowError;
use std::sync::Arc;

/// A batch of `rows` rows. They must be stated, as there may be no column to count them in.
pub fn batch_of(schema: SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch, ArrowError> {
    RecordBatch::try_new_with_options(schema, columns, &RecordBatchOptions::new().with_row_count(Some(rows)))
}

/// Joins batches. A dictionary gets wider keys if its own cannot number the values of them all.
pub fn join_batches<'a>(
    schema: &SchemaRef,
    batches: impl IntoIterator<Item = &'a RecordBatch>,
) -> Result<RecordBatch, ArrowError> {
    let batches: Vec<_> = batches.into_iter().collect();
    if batches.is_empty() {
        return Ok(RecordBatch::new_empty(schema.clone()));
    }
    let mut fields = schema.fields().to_vec();
    let mut columns = Vec::new();
    for (at, field) in fields.iter_mut().enumerate() {
        let pieces: Vec<_> = batches.iter().map(|batch| batch.column(at).as_ref()).collect();
        let column = match (concat(&pieces), field.data_type()) {
            (Err(ArrowError::DictionaryKeyOverflowError), DataType::Dictionary(_, values)) => {
                let wider = DataType::Dictionary(DataType::Int32.into(), values.clone());
                let pieces =
                    pieces.into_iter().map(|piece| cast(piece, &wider)).collect::<Result<Vec<_>, _>>()?;
                Arc::make_mut(field).set_data_type(wider);
                concat(&pieces.iter().map(AsRef::as_ref).collect::<Vec<_>>())
            }
            (joined, _) => joined,
        };
        columns.push(column?);
    }
    let schema = Schema::new_with_metadata(fields, schema.metadata().clone());
    batch_of(schema.into(), columns, batches.iter().map(|batch| batch.num_rows()).sum())
}

/// The positions of named columns. Each is sought from the one before, so names in order are quick
/// however many there are.
pub fn positions<'a>(
    schema: &Schema,
    names: impl IntoIterator<Item = &'a String>,
) -> Result<Vec<usize>, ArrowError> {
    let fields = schema.fields();
    let mut next = 0;
    let position = |name: &String| {
        let onward = (next..fields.len()).find(|&at| fields[at].name() == name);
        onward.map_or_else(|| schema.index_of(name), Ok).inspect(|at| next = at + 1)
    };
    names.into_iter().map(position).collect()
}
