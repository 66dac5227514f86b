//! `lookup`.

use arrow::array::{ArrayRef, UInt32Array};
use arrow::compute::take_arrays;
use std::sync::Arc;

use super::as_of::AsOf;
use super::matching::{self, Index, invalid};
use crate::Fault;
use crate::columns::memory::widest_row;
use crate::columns::positions;
use crate::step::{
    Batch, Binder, Kernel, Names, RowStatus, RowStep, SettingError, StepError, Table, settings,
};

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
        /// For a table that changes, the column of times; each row sees the changes up to its own
        as_of: String,
        /// The table's columns to copy (default: all but those matched)
        carry: Names,
    }
}

impl Lookup {
    fn kernel(&self, binder: &mut Binder) -> Result<Kernel, SettingError> {
        let table = binder.any_table(Binder::required("table", &self.table)?)?;
        table.label.as_ref().ok_or_else(|| invalid(&table, "it needs a `label`"))?;
        Binder::required("match", &self.r#match)?;
        let keys = table.keys("lookup", &self.r#match);
        binder.declared.pure = true;
        if let Some(as_of) = AsOf::bind(binder, &table, &keys, &self.r#match, &self.as_of)? {
            let layout = &as_of.history.layout;
            let unwanted = [&keys, layout.time.as_slice(), layout.deleted.as_slice()].concat();
            let columns = self.bind_carry(binder, &table, &unwanted)?;
            return Ok(Kernel::Row(Arc::new(Changing { as_of, columns })));
        }
        let (index, numbers) = Index::bind(binder, &table, &keys, &self.r#match)?;
        if let Some((row, first)) = numbers.iter().enumerate().find(|&(row, &number)| number as usize != row)
        {
            return Err(invalid(
                &table,
                format!("rows {first} and {row} have the same ({})", keys.join(", ")),
            ));
        }
        let columns: Vec<_> = self
            .bind_carry(binder, &table, &keys)?
            .into_iter()
            .map(|at| table.data.column(at).clone())
            .collect();
        let entry_bytes = widest_row(&columns);
        Ok(Kernel::Row(Arc::new(Step { index, columns, entry_bytes })))
    }

    /// Declares the columns to copy, which by default are all but the `unwanted`, and gives their places.
    fn bind_carry(
        &self,
        binder: &mut Binder,
        table: &Table,
        unwanted: &[String],
    ) -> Result<Vec<usize>, SettingError> {
        let schema = table.data.schema_ref();
        let others =
            schema.fields().iter().map(|field| field.name().clone()).filter(|name| !unwanted.contains(name));
        let names = self.carry.as_ref().map_or_else(|| others.collect(), |names| names.as_slice().to_vec());
        for name in &names {
            binder.add("carry", matching::column(binder, table, "carry", name)?.0.as_ref().clone())?;
        }
        positions(schema, &names).map_err(|cause| invalid(table, cause))
    }
}

/// The step for a table that changes, with the places of the columns to copy.
struct Changing {
    as_of: AsOf,
    columns: Vec<usize>,
}

impl RowStep for Changing {
    fn compute(&self, batch: &Batch, status: &mut RowStatus) -> Result<Vec<ArrayRef>, StepError> {
        let mut found = Vec::new();
        let mut sources = vec![None; batch.rows()];
        self.as_of.visit(batch, status, |askers, status| {
            for &row in askers.rows {
                match askers.entries.len() {
                    1 => sources[row as usize] = Some(found.len() as u32),
                    _ => status.report(
                        row as usize,
                        self.as_of.place(),
                        Fault::Parameters(
                            "several groups have that label, so `match` must give the group too".into(),
                        ),
                    ),
                }
            }
            found.push(askers.entries);
            Ok(())
        })?;
        let all = self.as_of.history.layout.unpack(found.iter().map(|entries| (entries.as_ref(), 0)))?;
        let columns: Vec<_> = self.columns.iter().map(|&at| all[at].clone()).collect();
        Ok(take_arrays(&columns, &UInt32Array::from(sources), None)?)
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
