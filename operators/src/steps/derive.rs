//! `derive` and `filter`.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{Field, FieldRef, Schema};

use crate::columns::nested;
use crate::expression::Footprint;
use crate::expression::{Expression, truth};
use crate::step::Gap;
use crate::step::{
    Batch, Binder, ExpandStep, Expansion, Expressions, Kernel, Problem, RowStatus, RowStep, SettingError,
    StepError, one_batch, settings,
};

settings! {
    /// Compute new columns from SQL expressions
    ///
    /// ```sh
    /// sortilege derive events.csv --columns 'expected=rate * exp(mu + sigma * sigma / 2)'
    /// ```
    Derive as "derive" {
        /// name = expression; each may use those before it
        columns: Expressions,
    }
}

settings! {
    /// Keep the rows for which a SQL expression is true
    ///
    /// Rows keep their identities, so later draws are those of the unfiltered job.
    ///
    /// ```sh
    /// sortilege filter people.csv --where 'car is null and bus > 0'
    /// ```
    Filter as "filter" {
        /// The condition
        r#where: String,
    }
}

impl Derive {
    fn kernel(&self, binder: &mut Binder) -> Result<Kernel, SettingError> {
        let mut columns = Vec::<(FieldRef, Expression)>::new();
        for (name, text) in Binder::required("columns", &self.columns)?.iter() {
            let schema =
                Schema::new(binder.declared.fields_after(binder.schema).cloned().collect::<Vec<_>>());
            let mut inner = binder.against(&schema);
            let mut expression = Expression::bind(&mut inner, "columns", &text)?;
            for (field, earlier) in &columns {
                expression.footprint.substitute(field.name(), &earlier.footprint);
            }
            let gap = binder.lineage.gap_in(&inner.declared.reads).cloned();
            binder.lineage.gaps.extend(gap.map(|gap| Gap { column: name.clone(), is_minimum: false, ..gap }));
            let reads = inner.declared.reads.into_iter().filter(|read| binder.schema.index_of(read).is_ok());
            binder.declared.reads.extend(reads.collect::<Vec<_>>());
            let field = Field::new(name, expression.data_type.clone(), true);
            binder.add("columns", field.clone())?;
            columns.push((Arc::new(field), expression));
        }
        let footprint = Expression::footprint_of(columns.iter().map(|(_, expression)| expression));
        binder.declared.pure = true;
        Ok(Kernel::Row(Arc::new(Derived { columns, footprint })))
    }
}

struct Derived {
    columns: Vec<(FieldRef, Expression)>,
    footprint: Footprint,
}

impl RowStep for Derived {
    fn output_bytes(&self, batch: &Batch) -> usize {
        self.footprint.bytes(batch)
    }

    fn compute(&self, batch: &Batch, status: &mut RowStatus) -> Result<Vec<ArrayRef>, StepError> {
        let mut batch = Batch { data: batch.data.clone(), ..batch.surroundings() };
        let mut columns = Vec::new();
        for (field, expression) in &self.columns {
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
        let truth = truth(&condition).ok_or_else(|| {
            Problem::Invalid(format!("it gives {}, but must give a truth value", condition.data_type))
                .at("where")
        })?;
        binder.declared.pure = true;
        Ok(Kernel::Expand(Arc::new(Condition(truth))))
    }
}

struct Condition(Expression);

impl ExpandStep for Condition {
    fn output_bytes(&self, batch: &Batch) -> usize {
        self.0.footprint.bytes(batch)
    }

    fn plan(self: Arc<Self>, batch: &Batch, status: &mut RowStatus) -> Result<Expansion, StepError> {
        let truths = nested::with_nulls(self.0.evaluate(batch, "where", status)?, status.nulls())?;
        let kept = nested::rows_that_are(true, &truths);
        Ok(one_batch(move |batch, demand| {
            let batch = batch.retain(|name| demand.columns.contains(name))?;
            if kept.count_set_bits() == batch.rows() {
                return Ok(batch);
            }
            batch.rearrange(&kept, demand.numbers)
        }))
    }
}
