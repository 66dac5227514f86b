//! About how much memory an expression takes to work out, so that batches can be cut to fit.

use std::collections::BTreeMap;

use arrow::array::ArrayRef;
use arrow::datatypes::Field;

use crate::columns::memory;
use crate::step::Batch;

/// No result is much larger than the columns and literals that it is made of, taken together.
#[derive(Debug, Clone, Default)]
pub(crate) struct Footprint {
    /// The bytes that each row takes for literals and for columns of a fixed width.
    row_bytes: usize,
    /// The other columns, with how often each is used.
    columns: BTreeMap<String, usize>,
}

impl Footprint {
    pub(super) fn of_column(field: &Field) -> Self {
        match field.data_type().primitive_width() {
            Some(row_bytes) => Self { row_bytes, columns: BTreeMap::new() },
            None => Self { row_bytes: 0, columns: [(field.name().clone(), 1)].into() },
        }
    }

    pub(super) fn of_literal(value: &ArrayRef) -> Self {
        Self { row_bytes: memory::bytes(value), columns: BTreeMap::new() }
    }

    /// Adds another footprint, `times` over.
    pub(crate) fn add(&mut self, other: &Self, times: usize) {
        self.row_bytes = self.row_bytes.saturating_add(other.row_bytes.saturating_mul(times));
        for (column, uses) in &other.columns {
            let total = self.columns.entry(column.clone()).or_default();
            *total = total.saturating_add(uses.saturating_mul(times));
        }
    }

    /// Puts what a column is made of in its place, as a batch does not have it yet.
    pub(crate) fn substitute(&mut self, column: &str, definition: &Self) {
        if let Some(uses) = self.columns.remove(column) {
            self.add(definition, uses);
        }
    }

    pub(crate) fn bytes(&self, batch: &Batch) -> usize {
        let column_bytes = |name| batch.column(name).map_or(0, |column| memory::expanded(column));
        let columns = self.columns.iter().map(|(name, &uses)| column_bytes(name).saturating_mul(uses));
        columns.fold(self.row_bytes.saturating_mul(batch.rows()), usize::saturating_add)
    }
}
