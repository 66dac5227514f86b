//! The settings `per` and `seed`, with which rows choose their random numbers.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use arrow::error::ArrowError;

use crate::columns::{groups, keys};
use crate::fault::Fault;
use crate::random::RowNumbers;
use crate::step::{Batch, Binder, Kernel, Names, Problem, RowStatus, RowStep, SettingError, StepError};

/// Declares the settings. They come before the step's stream, which depends on them.
pub(super) fn declare(
    binder: &mut Binder,
    per: &Option<Names>,
    seed: &Option<String>,
) -> Result<(), SettingError> {
    if let Some(name) = seed {
        binder.read_typed("seed", name, "integers", DataType::is_integer)?;
        binder.declared.seeds = seed.clone();
    }
    if per.is_some() {
        binder.declared.per = Some(groups::bind(binder, "per", per)?);
    }
    Ok(())
}

/// The identities that rows have if `columns` are their key. A null there makes a bad row.
pub(super) fn identities(
    columns: &[String],
    batch: &Batch,
    status: &mut RowStatus,
) -> Result<RowNumbers, ArrowError> {
    status.skip(batch.identified.as_ref());
    let values = batch.columns_named(columns)?;
    for (name, column) in columns.iter().zip(&values) {
        if let Some(nulls) = column.logical_nulls() {
            (!nulls.inner())
                .set_indices()
                .for_each(|row| status.report(row, name, Fault::NullSetting { setting: "per".into() }));
        }
    }
    let mut ids = keys::identities(&values)?;
    ids.resize(batch.rows(), 0);
    Ok(RowNumbers::Listed(ids.into()))
}

/// The kernel, drawing by the columns that were declared, if any were.
pub(super) fn apply(binder: &Binder, kernel: Kernel) -> Result<Kernel, SettingError> {
    if binder.declared.seeds.is_some() && binder.declared.stream.is_none() {
        return Err(
            Problem::Conflict(if binder.declared.sequential { "generator" } else { "uniforms" }).at("seed")
        );
    }
    match (binder.declared.per.clone(), kernel) {
        (None, kernel) => Ok(kernel),
        (Some(columns), Kernel::Row(step)) if binder.declared.stream.is_some() => {
            Ok(Kernel::Row(Arc::new(Shared { step, columns })))
        }
        (_, Kernel::Row(_)) => Err(Problem::Conflict("uniforms").at("per")),
        _ => Err(Problem::Conflict("generator").at("per")),
    }
}

struct Shared {
    step: Arc<dyn RowStep>,
    columns: Vec<String>,
}

impl RowStep for Shared {
    fn compute(&self, batch: &Batch, status: &mut RowStatus) -> Result<Vec<ArrayRef>, StepError> {
        let ids = identities(&self.columns, batch, status)?;
        self.step.compute(&Batch { ids, identified: status.nulls(), ..batch.clone() }, status)
    }

    fn output_bytes(&self, batch: &Batch) -> usize {
        self.step.output_bytes(batch)
    }
}
