//! Rows with their identities as one more column, so that they can be moved and stored together.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt64Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Schema, UInt64Type};
use arrow::error::ArrowError;

use crate::columns::groups;
use crate::columns::{batch_of, memory};
use crate::random::RowNumbers;
use crate::step::Batch;

/// No user's column is likely to have this name.
const IDENTITY: &str = "\0identity";

pub(crate) struct Packing {
    /// That of the step's input.
    schema: Schema,
}

impl Packing {
    pub(crate) fn new(schema: &Schema) -> Self {
        Self { schema: schema.clone() }
    }

    /// `notes` are further columns, whose names begin as that of the identities does.
    pub(crate) fn pack(
        &self,
        batch: &Batch,
        notes: Vec<(&str, ArrayRef)>,
    ) -> Result<RecordBatch, ArrowError> {
        let mut columns = Vec::new();
        for (field, column) in batch.columns() {
            let column = match column.data_type() {
                // The values of all batches together may be too many for narrow keys.
                DataType::Dictionary(_, values) => {
                    cast(&column, &DataType::Dictionary(DataType::Int32.into(), values.clone()))?
                }
                _ => column,
            };
            columns.push((field.name().clone(), memory::detach(&column)?, true));
        }
        columns.extend(notes.into_iter().map(|(name, column)| (name.into(), column, true)));
        let ids = (0..batch.rows()).map(|row| batch.ids.get(row)).collect();
        columns.push((IDENTITY.into(), Arc::new(UInt64Array::new(ids, batch.identified.clone())), true));
        RecordBatch::try_from_iter_with_nullable(columns)
    }

    /// The rows as those of `origin` from `first_row` on.
    pub(crate) fn unpack(
        &self,
        mut rows: RecordBatch,
        origin: &str,
        first_row: u64,
    ) -> Result<Batch, ArrowError> {
        let ids = rows.remove_column(rows.num_columns() - 1);
        let mut fields = Vec::new();
        let mut columns = Vec::<ArrayRef>::new();
        for (field, column) in rows
            .schema_ref()
            .fields()
            .iter()
            .zip(rows.columns())
            .filter(|(field, _)| !field.name().starts_with('\0'))
        {
            // The engine may have added a column of its own.
            let field = self.schema.field_with_name(field.name()).unwrap_or(field);
            // A dictionary whose values no longer fit its own keys keeps the wider ones.
            let column = groups::as_declared(column, field.data_type()).unwrap_or_else(|_| column.clone());
            fields.push(field.clone().with_data_type(column.data_type().clone()));
            columns.push(column);
        }
        Ok(Batch {
            ids: RowNumbers::Listed(ids.as_primitive::<UInt64Type>().values().clone()),
            identified: ids.nulls().filter(|nulls| nulls.null_count() > 0).cloned(),
            ..Batch::numbered(
                batch_of(Schema::new(fields).into(), columns, ids.len())?,
                origin.into(),
                first_row,
            )
        })
    }
}
