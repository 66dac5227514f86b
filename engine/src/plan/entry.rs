//! The steps that the engine puts before the user's: its own columns, and identities from `key`.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, new_null_array};
use arrow::datatypes::{DataType, Field};
use sortilege_operators::Fault;
use sortilege_operators::columns::keys;
use sortilege_operators::step::REPLICATION;
use sortilege_operators::step::{
    Batch, Binder, ExpandStep, Expansion, Kernel, Operator, Problem, RowStatus, RowStep, SettingError,
    StepError, one_batch,
};

use super::ERROR_COLUMN;
use crate::{Job, OnError};

pub(super) fn steps(job: &Job) -> Vec<Box<dyn Operator>> {
    let mut steps: Vec<Box<dyn Operator>> = Vec::new();
    if job.on_error == OnError::Null {
        steps.push(Box::new(EngineColumn::Error));
    }
    if job.replications.is_some() {
        steps.push(Box::new(EngineColumn::Replication));
    }
    if !job.key.is_empty() {
        steps.push(Box::new(Key(job.key.clone())));
    }
    steps
}

#[derive(Clone, Copy)]
enum EngineColumn {
    Error,
    Replication,
}

impl Operator for EngineColumn {
    fn op(&self) -> &str {
        match self {
            Self::Error => "on_error",
            Self::Replication => "replications",
        }
    }

    fn bind(&self, binder: &mut Binder) -> Result<Kernel, SettingError> {
        let field = match self {
            Self::Error => Field::new(ERROR_COLUMN, DataType::Utf8, true),
            Self::Replication => Field::new(REPLICATION, DataType::Int64, true),
        };
        let taken =
            format!("it adds a column `{}`, which the input already has; rename that one", field.name());
        binder.add(self.op(), field).map_err(|_| Problem::Invalid(taken).at(self.op()))?;
        Ok(Kernel::Row(Arc::new(*self)))
    }
}

impl RowStep for EngineColumn {
    fn compute(&self, batch: &Batch, _: &mut RowStatus) -> Result<Vec<ArrayRef>, StepError> {
        Ok(vec![match self {
            Self::Error => new_null_array(&DataType::Utf8, batch.rows()),
            Self::Replication => Arc::new(Int64Array::from_value(batch.replication as i64, batch.rows())),
        }])
    }
}

#[derive(Clone)]
struct Key(Vec<String>);

impl Operator for Key {
    fn op(&self) -> &str {
        "key"
    }

    fn bind(&self, binder: &mut Binder) -> Result<Kernel, SettingError> {
        for column in &self.0 {
            binder.read_typed("key", column, keys::KEY_TYPES, keys::is_key)?;
        }
        binder.declared.pure = true;
        Ok(Kernel::Expand(Arc::new(self.clone())))
    }
}

impl ExpandStep for Key {
    fn plan(self: Arc<Self>, batch: &Batch, status: &mut RowStatus) -> Result<Expansion, StepError> {
        let columns = batch.columns_named(&self.0)?;
        for (name, nulls) in
            self.0.iter().zip(&columns).filter_map(|(name, column)| Some((name, column.logical_nulls()?)))
        {
            (!nulls.inner()).set_indices().for_each(|row| status.report(row, name, Fault::NullKey));
        }
        let ids = keys::row_identities(&columns)?;
        let identified = status.nulls();
        Ok(one_batch(|batch, _| Ok(Batch { ids, identified, ..batch })))
    }
}
