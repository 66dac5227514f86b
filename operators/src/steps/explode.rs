//! `explode`.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, Int64Array, UInt64Array};
use arrow::buffer::{Buffer, NullBuffer};
use arrow::compute::take;
use arrow::datatypes::{DataType, Field, FieldRef};
use arrow::error::ArrowError;

use super::children::{Brood, Children};
use crate::Fault;
use crate::arrays::Rearrangement;
use crate::columns::nested;
use crate::kernels::Bounds;
use crate::step::{
    Batch, Binder, ExpandStep, Expansion, Kernel, Names, Problem, RowStatus, SettingError, StepError,
    settings,
};

settings! {
    /// Give one row for each element of a list
    ///
    /// The elements take the place of their lists. An empty list gives no row, and a null one a
    /// row of nulls.
    ///
    /// ```sh
    /// sortilege explode logits.parquet --input logits --index token
    /// ```
    Explode as "explode" {
        /// One list column, or several of equal length
        input: Names,
        /// A new column for each element's position
        index: String,
        /// With one input, another name for its elements
        output: String,
    }
}

impl Explode {
    fn kernel(&self, binder: &mut Binder) -> Result<Kernel, SettingError> {
        let inputs = Binder::required("input", &self.input)?.as_slice().to_vec();
        match inputs.len() {
            0 => return Err(Problem::Missing.at("input")),
            2.. if self.output.is_some() => {
                return Err(Problem::Invalid("several inputs keep their names".into()).at("output"));
            }
            _ => binder.declared.removes = inputs.clone(),
        }
        for name in &inputs {
            let field = binder.read("input", name)?;
            let item =
                nested::item(field.data_type()).ok_or_else(|| Binder::wrong_type("input", field, "lists"))?;
            binder.add("output", item.as_ref().clone().with_name(self.output.as_ref().unwrap_or(name)))?;
        }
        if let Some(index) = &self.index {
            binder.add("index", Field::new(index, DataType::Int64, true))?;
        }
        binder.lineage.multiply_rows();
        Ok(Kernel::Expand(Arc::new(Step { inputs, adds: binder.declared.adds.clone() })))
    }
}

struct Step {
    inputs: Vec<String>,
    adds: Vec<FieldRef>,
}

impl Step {
    fn has_index(&self) -> bool {
        self.adds.len() > self.inputs.len()
    }

    fn with_elements(
        &self,
        brood: Brood,
        lists: &[(ArrayRef, Bounds)],
        good: Option<&NullBuffer>,
    ) -> Result<Batch, ArrowError> {
        let Brood { mut batch, runs } = brood;
        let nulls = good.and_then(|good| nested::take_nulls(good, &runs.sources()));
        let elements = lists.iter().map(|(values, bounds)| {
            if good.is_none() {
                return Ok(
                    values.slice(bounds.start(runs.first_row) + runs.first_ordinal as usize, batch.rows())
                );
            }
            let positions = runs.spread(|row| bounds.start(row) as u64, u64::wrapping_add);
            take(values, &UInt64Array::new(positions.into(), nulls.clone()), None)
        });
        let mut columns = elements.collect::<Result<Vec<_>, _>>()?;
        if self.has_index() {
            columns.push(Arc::new(Int64Array::new(Buffer::from_vec(runs.ordinals()).into(), nulls.clone())));
        }
        batch.identified = NullBuffer::union(batch.identified.as_ref(), nulls.as_ref());
        batch.append(&self.adds, columns)
    }
}

impl ExpandStep for Step {
    fn plan(self: Arc<Self>, batch: &Batch, status: &mut RowStatus) -> Result<Expansion, StepError> {
        let columns = batch.columns_named(&self.inputs)?;
        columns.iter().for_each(|column| status.skip(column.nulls()));
        let lists: Vec<_> = columns.iter().map(nested::elements).collect();
        for (name, (_, bounds)) in self.inputs.iter().zip(&lists).skip(1) {
            report_other_lengths(bounds, &lists[0].1, name, status);
        }
        let bounds = &lists[0].1;
        let mut counts: Vec<_> =
            (0..batch.rows()).map(|row| (bounds.start(row + 1) - bounds.start(row)) as u64).collect();
        let good = status.nulls();
        good.iter().for_each(|good| (!good.inner()).set_indices().for_each(|row| counts[row] = 1));
        Ok(Box::new(move |batch, demand| {
            let mut children =
                Children::new(batch.retain(|name| !self.inputs.contains(name))?, counts, &demand)?;
            Ok(Box::new(std::iter::from_fn(move || {
                Some(
                    children
                        .next()?
                        .and_then(|brood| self.with_elements(brood, &lists, good.as_ref()))
                        .map_err(StepError::from),
                )
            })))
        }))
    }
}

/// Marks the rows whose list in `column` is not as long as it must be.
pub(super) fn report_other_lengths(found: &Bounds, expected: &Bounds, column: &str, status: &mut RowStatus) {
    if found == expected {
        return;
    }
    for row in 0..found.rows() {
        let found = found.range(row).len();
        let expected = expected.range(row).len();
        if found != expected {
            status.report(row, column, Fault::Length { found, expected });
        }
    }
}
