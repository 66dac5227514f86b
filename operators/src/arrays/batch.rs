//! Joins columns into a record batch.

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{Schema, SchemaRef};
use arrow::error::ArrowError;

/// A batch of `rows` rows. They must be stated, as there may be no column to count them in.
pub fn batch_of(schema: SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch, ArrowError> {
    RecordBatch::try_new_with_options(schema, columns, &RecordBatchOptions::new().with_row_count(Some(rows)))
}

/// The positions of named columns. Each is sought from the one before, so names in order are quick
/// however many there are.
pub fn positions<'a>(
    schema: &Schema,
    names: impl IntoIterator<Item = &'a String>,
) -> Result<Vec<usize>, ArrowError> {
    let (fields, mut next) = (schema.fields(), 0);
    let position = |name: &String| {
        let onward = (next..fields.len()).find(|&at| fields[at].name() == name);
        onward.map_or_else(|| schema.index_of(name), Ok).inspect(|at| next = at + 1)
    };
    names.into_iter().map(position).collect()
}
