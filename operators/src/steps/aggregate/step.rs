//! An aggregate that is bound to its input: how it reads rows, and how it lays out results.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, UInt32Array, new_empty_array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, FieldRef, Int64Type, Schema};
use arrow::error::ArrowError;

use super::clock::Clock;
use super::columns::Columns;
use super::rows::Rows;
use crate::columns::order::{sort_keys, stable_order};
use crate::columns::{KeptGroups, batch_of, groups, keys, nested};
use crate::random::RowNumbers;
use crate::step::{Batch, RowStatus, StepError};

pub(super) struct Step {
    pub(super) clock: Option<Clock>,
    pub(super) by: Vec<String>,
    pub(super) key_types: Vec<DataType>,
    pub(super) columns: Columns,
    /// Whether a row without an identity stands for an empty period, and so adds to nothing.
    pub(super) placeholders: bool,
    /// The result's: any window's start and end, the keys, and the user's columns.
    pub(super) fields: Vec<FieldRef>,
}

impl Step {
    /// What a batch contributes, its bad rows included.
    pub(super) fn rows(&self, batch: &Batch, status: &mut RowStatus) -> Result<Rows, StepError> {
        let rows = self.rows_without_keys(batch, status)?;
        Ok(Rows { keys: self.row_keys(batch)?, ..rows })
    }

    /// The same, for rows whose groups are known.
    pub(super) fn rows_without_keys(&self, batch: &Batch, status: &mut RowStatus) -> Result<Rows, StepError> {
        let mask = batch.identified.clone().filter(|_| self.placeholders);
        let arguments = self.columns.functions.evaluate(batch, status)?;
        let arguments = arguments.into_iter().map(|values| nested::with_nulls(values, mask.clone()));
        Ok(Rows {
            keys: Vec::new(),
            arguments: arguments.collect::<Result<_, _>>()?,
            counted: batch.identified.clone(),
            are_counted: false,
            len: batch.rows(),
            order: batch.order,
        })
    }

    pub(super) fn row_keys(&self, batch: &Batch) -> Result<Vec<ArrayRef>, ArrowError> {
        let key =
            |(name, data_type): (&String, _)| groups::comparable(&cast(batch.column(name)?, data_type)?);
        self.by.iter().zip(&self.key_types).map(key).collect()
    }

    /// The key columns of some groups, which may be none.
    pub(super) fn keys(&self, groups: &KeptGroups) -> Result<Vec<ArrayRef>, ArrowError> {
        match groups.count() {
            0 => Ok(self.key_types.iter().map(new_empty_array).collect()),
            _ => groups.keys(),
        }
    }

    /// The batch whose rows are identified by `window` (its start and end, if any) and `keys`.
    /// `emitted` counts the step's rows.
    pub(super) fn output(
        &self,
        window: &[ArrayRef],
        keys: &[ArrayRef],
        results: Vec<ArrayRef>,
        rows: usize,
        emitted: &mut u64,
    ) -> Result<Batch, ArrowError> {
        let mut ids = keys::identities(&window.iter().take(1).chain(keys).cloned().collect::<Vec<_>>())?;
        ids.resize(rows, 0);
        let columns = self.columns.finish([window, keys].concat(), results, rows)?;
        let data = batch_of(Arc::new(Schema::new(self.fields.clone())), columns, rows)?;
        let batch = Batch::numbered(data, "the aggregate's result".into(), *emitted);
        *emitted += rows as u64;
        Ok(Batch { ids: RowNumbers::Listed(ids.into()), ..batch })
    }
}

/// The order of `count` distinct keys. Nulls sort last, as in DuckDB.
pub(super) fn key_order(keys: &[ArrayRef], count: usize) -> Result<UInt32Array, ArrowError> {
    // Keys that came in order, as row numbers do, need not be written out as bytes to be compared.
    let ascends = |key: &ArrayRef| {
        key.as_primitive_opt::<Int64Type>()
            .is_some_and(|key| key.null_count() == 0 && key.values().is_sorted_by(|a, b| a < b))
    };
    if count <= 1 || keys.first().is_some_and(ascends) {
        return Ok((0..count as u32).collect());
    }
    Ok(stable_order(&sort_keys(keys, &[])?).into())
}
