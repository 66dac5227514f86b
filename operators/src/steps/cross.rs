//! `cross`.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, UInt64Array};
use arrow::compute::take_arrays;
use arrow::datatypes::FieldRef;
use arrow::error::ArrowError;

use super::children::{Brood, Children};
use super::matching::{self, invalid};
use crate::columns::keys;
use crate::columns::memory::widest_row;
use crate::random::RowNumbers;
use crate::step::{
    Batch, BatchSize, Binder, Demand, ExpandStep, Expansion, Kernel, Names, RowStatus, SettingError,
    StepError, Table, settings,
};

settings! {
    /// Give each row once for each entry of a shared table
    ///
    /// Random steps after it draw anew for each entry, unless their `per` says otherwise.
    ///
    /// ```sh
    /// sortilege cross people.csv --table events.csv --table-label event --carry event,rate
    /// ```
    Cross as "cross" {
        /// The table
        table: String,
        /// The table's columns to copy (default: all)
        carry: Names,
    }
}

impl Cross {
    fn kernel(&self, binder: &mut Binder) -> Result<Kernel, SettingError> {
        let table = binder.table(Binder::required("table", &self.table)?)?;
        let all = table.data.schema_ref().fields().iter().map(|field| field.name().clone());
        let mut columns = Vec::new();
        for name in self.carry.as_ref().map_or_else(|| all.collect(), |names| names.as_slice().to_vec()) {
            let (field, values) = matching::column(binder, &table, "carry", &name)?;
            binder.add("carry", field.as_ref().clone())?;
            columns.push(values);
        }
        let words = table.label.as_ref().map(|label| label_words(binder, &table, label)).transpose()?;
        binder.lineage.multiply_rows();
        binder.declared.pure = true;
        let adds = binder.declared.adds.clone();
        Ok(Kernel::Expand(Arc::new(Step {
            entries: table.data.num_rows() as u64,
            entry_bytes: widest_row(&columns),
            words,
            columns,
            adds,
        })))
    }
}

/// What tells the entries apart: their labels, or where those repeat, their groups too.
fn label_words(binder: &mut Binder, table: &Table, label: &String) -> Result<Vec<u64>, SettingError> {
    for names in [vec![label], table.group.iter().chain([label]).collect()] {
        let mut reader = binder.against(table.data.schema_ref());
        let column = |name: &&String| {
            reader
                .read_typed("table", name, keys::KEY_TYPES, keys::is_key)
                .map(|_| table.data[name.as_str()].clone())
        };
        let words = keys::identities(&names.iter().map(column).collect::<Result<Vec<_>, _>>()?)
            .map_err(|cause| invalid(table, cause))?;
        if words.iter().collect::<HashSet<_>>().len() == words.len() {
            return Ok(words);
        }
    }
    Err(invalid(
        table,
        format!(
            "entries with the same `{label}` would share their random numbers; give each a label of its own, or the table none"
        ),
    ))
}

struct Step {
    entries: u64,
    entry_bytes: usize,
    words: Option<Vec<u64>>,
    columns: Vec<ArrayRef>,
    adds: Vec<FieldRef>,
}

impl Step {
    fn with_entries(&self, Brood { mut batch, runs }: Brood, has_numbers: bool) -> Result<Batch, ArrowError> {
        let ordinals = runs.ordinals();
        if let Some(words) = self.words.as_ref().filter(|_| has_numbers) {
            // A child's identity is a number of its parent's plus its ordinal.
            let id = |(row, &ordinal): (usize, &u64)| {
                batch.ids.get(row).wrapping_sub(ordinal).wrapping_add(words[ordinal as usize])
            };
            batch.ids = RowNumbers::Listed(ordinals.iter().enumerate().map(id).collect());
        }
        batch.append(&self.adds, take_arrays(&self.columns, &UInt64Array::from(ordinals), None)?)
    }
}

impl ExpandStep for Step {
    fn plan(self: Arc<Self>, _: &Batch, _: &mut RowStatus) -> Result<Expansion, StepError> {
        Ok(Box::new(move |batch, demand| {
            let size = BatchSize { rows: demand.size.rows_of(self.entry_bytes), ..demand.size };
            let has_numbers = demand.numbers;
            let counts = vec![self.entries; batch.rows()];
            let mut children = Children::new(batch, counts, &Demand { size, ..demand })?;
            Ok(Box::new(std::iter::from_fn(move || {
                Some(
                    children
                        .next()?
                        .and_then(|brood| self.with_entries(brood, has_numbers))
                        .map_err(StepError::from),
                )
            })))
        }))
    }
}
