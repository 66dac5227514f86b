//! `derive` and `filter`.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::prep_null_mask_filter;
use arrow::datatypes::{DataType, Field, FieldRef, Schema};

use crate::columns::nested;
use crate::expression::Expression;
use crate::step::{
    Batch, Binder, ExpandStep, Expansion, Expressions, Kernel, Problem, RowStatus, RowStep, SettingError,
    StepError, one_batch, settings,
};

settings! {
    /// Compute new columns from SQL expressions
    Derive as "derive" {
        /// name = expression; each may use those before it
        columns: Expressions,
    }
}

settings! {
    /// Keep the rows for which a SQL expression is true
    ///
    /// Rows keep their identities, so later draws are those of the unfiltered job.
    Filter as "filter" {
        /// The condition
        r#where: String,
    }
}

impl Derive {
    fn kernel(&self, binder: &mut Binder) -> Result<Kernel, SettingError> {
        let mut columns = Vec::new();
        for (name, text) in Binder::required("columns", &self.columns)?.iter() {
            let schema = Schema::new(
                binder.schema.fields().iter().chain(&binder.declared.adds).cloned().collect::<Vec<_>>(),
            );
            let mut inner = binder.against(&schema);
            let expression = Expression::bind(&mut inner, "columns", &text)?;
            let reads = inner.declared.reads.into_iter().filter(|read| binder.schema.index_of(read).is_ok());
            binder.declared.reads.extend(reads.collect::<Vec<_>>());
            let field = Field::new(name, expression.data_type.clone(), true);
            binder.add("columns", field.clone())?;
            columns.push((Arc::new(field), expression));
        }
        Ok(Kernel::Row(Arc::new(Derived(columns))))
    }
}

struct Derived(Vec<(FieldRef, Expression)>);

impl RowStep for Derived {
    fn compute(&self, batch: &Batch, status: &mut RowStatus) -> Result<Vec<ArrayRef>, StepError> {
        let (mut batch, mut columns) = (batch.clone(), Vec::new());
        for (field, expression) in &self.0 {
            let values = expression.evaluate(&batch, field.name(), status)?;
            batch = batch.append(std::slice::from_ref(field), vec![values.clone()])?;
            columns.push(values);
        }
        Ok(columns
            .into_iter()
            .map(|values| nested::with_nulls(values, status.nulls()))
            .collect::<Result<_, _>>()?)
    }
}

impl Filter {
    fn kernel(&self, binder: &mut Binder) -> Result<Kernel, SettingError> {
        let condition = Expression::bind(binder, "where", Binder::required("where", &self.r#where)?)?;
        if !(condition.data_type.is_numeric()
            || matches!(condition.data_type, DataType::Boolean | DataType::Null))
        {
            return Err(Problem::Invalid(format!(
                "it gives {}, but must give a truth value",
                condition.data_type
            ))
            .at("where"));
        }
        Ok(Kernel::Expand(Arc::new(Condition(
            condition.converted(&DataType::Boolean, true).map_err(|problem| problem.at("where"))?,
        ))))
    }
}

struct Condition(Expression);

impl ExpandStep for Condition {
    fn plan(self: Arc<Self>, batch: &Batch, status: &mut RowStatus) -> Result<Expansion, StepError> {
        let truths = nested::with_nulls(self.0.evaluate(batch, "where", status)?, status.nulls())?;
        let truths = if truths.null_count() > 0 {
            prep_null_mask_filter(truths.as_boolean())
        } else {
            truths.as_boolean().clone()
        };
        Ok(one_batch(move |batch, demand| {
            let batch = batch.retain(|name| demand.columns.contains(name))?;
            match truths.true_count() == batch.rows() {
                true => Ok(batch),
                false => batch.take(&truths.values().set_indices_u32().collect::<Vec<_>>()),
            }
        }))
    }
}
