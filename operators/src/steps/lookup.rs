//! `lookup`.

use arrow::array::{ArrayRef, UInt32Array};
use arrow::compute::take_arrays;
use std::sync::Arc;

use super::matching::{self, Index, invalid};

use crate::columns::memory::widest_row;
use crate::step::{Batch, Binder, Kernel, Names, RowStatus, RowStep, SettingError, StepError, settings};

settings! {
    /// Copy columns from each row's entry in a shared table
    ///
    /// ```sh
    /// sortilege lookup zones.csv --table people.csv --table-label person --match person --carry bus
    /// ```
    Lookup as "lookup" {
        /// The table
        table: String,
        /// The column that holds the entry's label; or its group and then its label
        r#match: Names,
        /// The table's columns to copy (default: all but those matched)
        carry: Names,
    }
}

impl Lookup {
    fn kernel(&self, binder: &mut Binder) -> Result<Kernel, SettingError> {
        let table = binder.table(Binder::required("table", &self.table)?)?;
        let label = table.label.clone().ok_or_else(|| invalid(&table, "it needs a `label`"))?;
        let grouped = Binder::required("match", &self.r#match)?.as_slice().len() > 1;
        let keys: Vec<_> = table.group.iter().filter(|_| grouped).cloned().chain([label]).collect();
        let (index, numbers) = Index::bind(binder, &table, &keys, &self.r#match)?;
        if let Some((row, first)) = numbers.iter().enumerate().find(|&(row, &number)| number as usize != row)
        {
            return Err(invalid(
                &table,
                format!("rows {first} and {row} have the same ({})", keys.join(", ")),
            ));
        }
        let others = table
            .data
            .schema_ref()
            .fields()
            .iter()
            .map(|field| field.name().clone())
            .filter(|name| !keys.contains(name));
        let mut columns = Vec::new();
        for name in self.carry.as_ref().map_or_else(|| others.collect(), |names| names.as_slice().to_vec()) {
            let (field, values) = matching::column(binder, &table, "carry", &name)?;
            binder.add("carry", field.as_ref().clone())?;
            columns.push(values);
        }
        let entry_bytes = widest_row(&columns);
        binder.declared.pure = true;
        Ok(Kernel::Row(Arc::new(Step { index, columns, entry_bytes })))
    }
}

struct Step {
    index: Index,
    columns: Vec<ArrayRef>,
    entry_bytes: usize,
}

impl RowStep for Step {
    fn compute(&self, batch: &Batch, status: &mut RowStatus) -> Result<Vec<ArrayRef>, StepError> {
        let entries = self.index.read(batch, status)?;
        Ok(take_arrays(&self.columns, &UInt32Array::new(entries.into(), status.nulls()), None)?)
    }

    fn output_bytes(&self, batch: &Batch) -> usize {
        self.entry_bytes * batch.rows()
    }
}
