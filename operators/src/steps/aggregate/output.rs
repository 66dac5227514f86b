//! The rows that an aggregate gives.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Builder};
use arrow::datatypes::Schema;
use arrow::error::ArrowError;

use super::Step;
use crate::columns::{batch_of, keys};
use crate::random::RowNumbers;
use crate::step::Batch;

/// The results of each function, for the rows of one batch.
pub(super) struct Results(Vec<Int64Builder>);

impl Results {
    pub(super) fn new(step: &Step, rows: usize) -> Self {
        Self((0..step.functions.len()).map(|_| Int64Builder::with_capacity(rows)).collect())
    }

    /// Appends a row, given the bits of each function's result.
    #[inline]
    pub(super) fn push(&mut self, result: impl Fn(usize) -> Option<u64>) {
        self.0
            .iter_mut()
            .enumerate()
            .for_each(|(function, column)| column.append_option(result(function).map(|bits| bits as i64)));
    }

    /// The batch, whose rows are identified by `window` (its start and end, if any) and `keys`.
    /// `emitted` counts the step's rows.
    pub(super) fn finish(
        self,
        step: &Step,
        window: &[ArrayRef],
        keys: &[ArrayRef],
        rows: usize,
        emitted: &mut u64,
    ) -> Result<Batch, ArrowError> {
        let mut ids = keys::identities(&window.iter().take(1).chain(keys).cloned().collect::<Vec<_>>())?;
        ids.resize(rows, 0);
        let results = self
            .0
            .into_iter()
            .enumerate()
            .map(|(function, mut bits)| step.functions.column(function, bits.finish()));
        let columns = window.iter().chain(keys).cloned().map(Ok).chain(results).collect::<Result<_, _>>()?;
        let data = batch_of(Arc::new(Schema::new(step.fields.clone())), columns, rows)?;
        let batch = Batch::numbered(data, "the aggregate's result".into(), *emitted);
        *emitted += rows as u64;
        Ok(Batch { ids: RowNumbers::Listed(ids), ..batch })
    }
}
