//! Which rows of a batch get a result.

use arrow::array::BooleanBufferBuilder;
use arrow::buffer::NullBuffer;
use serde::{Deserialize, Serialize};

use crate::{Fault, RowFaults};

/// A row that cannot be computed.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct BadRow {
    /// Its position in the batch.
    pub row: usize,
    /// The column that holds the cause.
    pub column: String,
    /// The cause.
    pub fault: Fault,
}

/// Tracks the rows whose outputs are null: quietly for a null input, or with a fault.
/// Only the first thing found about a row counts.
#[derive(Debug)]
pub struct RowStatus {
    rows: usize,
    valid: Option<BooleanBufferBuilder>,
    bad: Vec<BadRow>,
}

impl RowStatus {
    /// All rows start out good.
    pub fn new(rows: usize) -> Self {
        Self { rows, valid: None, bad: Vec::new() }
    }

    /// With these rows already bad.
    pub(crate) fn with_bad_rows(rows: usize, bad: &[BadRow]) -> Self {
        let mut status = Self::new(rows);
        bad.iter().for_each(|bad| status.report(bad.row, &bad.column, bad.fault.clone()));
        status
    }

    /// Gives null outputs, and no fault, to the rows that are null here.
    pub fn skip(&mut self, nulls: Option<&NullBuffer>) {
        if let Some(nulls) = nulls.filter(|nulls| nulls.null_count() > 0) {
            let valid = self.nulls().map_or_else(|| nulls.inner().clone(), |old| old.inner() & nulls.inner());
            self.valid.insert(BooleanBufferBuilder::new(self.rows)).append_buffer(&valid);
        }
    }

    /// Whether the row still gets a result.
    #[inline]
    pub fn is_good(&self, row: usize) -> bool {
        self.valid.as_ref().is_none_or(|valid| valid.get_bit(row))
    }

    /// Marks a bad row.
    pub fn report(&mut self, row: usize, column: &str, fault: Fault) {
        if self.is_good(row) {
            let valid = self.valid.get_or_insert_with(|| {
                let mut valid = BooleanBufferBuilder::new(self.rows);
                valid.append_n(self.rows, true);
                valid
            });
            valid.set_bit(row, false);
            self.bad.push(BadRow { row, column: column.into(), fault });
        }
    }

    /// Marks the bad rows that a kernel found.
    pub fn report_all(&mut self, column: &str, faults: RowFaults) {
        for (row, fault) in faults {
            self.report(row, column, fault);
        }
    }

    /// Takes over what was found for other rows, each of which stands for one of these.
    pub fn adopt(&mut self, other: Self, row_of: impl Fn(usize) -> usize) {
        other.bad.into_iter().for_each(|bad| self.report(row_of(bad.row), &bad.column, bad.fault));
    }

    /// The null mask for the step's outputs.
    pub fn nulls(&self) -> Option<NullBuffer> {
        self.valid.as_ref().map(|valid| valid.finish_cloned().into())
    }

    /// The bad rows, in no particular order.
    pub fn into_bad_rows(self) -> Vec<BadRow> {
        self.bad
    }
}
