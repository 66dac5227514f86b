//! Steps that draw nothing, and so give the same columns in every replication.

use std::sync::Arc;

use arrow::array::ArrayRef;

use crate::step::{Batch, Binder, Kernel, RowStatus, RowStep, StepError};

/// The kernel of a step whose result depends only on the columns that it has declared.
pub(super) fn steady(binder: &Binder, step: impl RowStep + 'static) -> Kernel {
    Kernel::Row(Arc::new(Steady { step, reads: binder.declared.reads.clone() }))
}

struct Steady<S> {
    step: S,
    reads: Vec<String>,
}

impl<S: RowStep> RowStep for Steady<S> {
    fn compute(&self, batch: &Batch, status: &mut RowStatus) -> Result<Vec<ArrayRef>, StepError> {
        batch.recall(self, &self.reads, status, |status| self.step.compute(batch, status))
    }

    fn output_bytes(&self, batch: &Batch) -> usize {
        self.step.output_bytes(batch)
    }
}
